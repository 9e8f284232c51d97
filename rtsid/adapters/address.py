"""A rig's address on a network or a bus, such as tcp://motor.local:5000."""

from __future__ import annotations

import re
from typing import NamedTuple
from urllib.parse import unquote, urlsplit

from rtsid.errors import InputError

PASSWORD_VARIABLE = "RTSID_MQTT_PASSWORD"
_SCHEME = re.compile(r"([A-Za-z][A-Za-z0-9+]*)://")


def scheme_of(port: str) -> str | None:
    """None for a serial port. It refuses a password, before any message or recording can hold it."""
    if not (match := _SCHEME.match(port)):
        return None
    if ":" in port[match.end() :].rpartition("@")[0] or "?" in port:
        raise InputError(
            f"an address holds no password and no ?settings. Use --option, and put a password in {PASSWORD_VARIABLE}."
        )
    return match[1].lower()


class Address(NamedTuple):
    host: str
    port: int
    path: str
    user: str | None

    @classmethod
    def parse(cls, url: str, usual_port: int | None = None) -> Address:
        try:
            parts = urlsplit(url, allow_fragments=False)
            host, port = parts.hostname, usual_port if parts.port is None else parts.port
            if host and port and host.encode("idna"):
                return cls(host, port, unquote(parts.path).strip("/"), parts.username and unquote(parts.username))
        except ValueError:
            pass
        raise InputError(f'"{url}" should be {scheme_of(url)}://HOST{"[:PORT]" if usual_port else ":PORT"}.')

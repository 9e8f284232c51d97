"""Opens the station's sockets before the rig is touched, and starts its process."""

from __future__ import annotations

import contextlib
import os
import re
import secrets
import socket
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

from rtsid.errors import InputError
from rtsid.runtime.remote import send_model, socket_path
from rtsid.runtime.steering import Steering
from rtsid.runtime.worker import Worker
from rtsid.station.setup import Setup, serve

TOKEN_VARIABLE = "RTSID_TOKEN"
_ADDRESS = re.compile(r"(?:\[(?P<ipv6>[^\]]+)\]:|(?P<host>[^:]*):)?(?P<port>[0-9]{1,5})")
_TOKEN = re.compile(r"[A-Za-z0-9_.~-]{16,200}")
_LAST_PORT = 65_535
_LOOPBACK = "127.0.0.1"


@contextlib.contextmanager
def station(
    title: str, address: str | None, say: Callable[[str], None]
) -> Iterator[tuple[Steering | None, Setup | None]]:
    """Starts the station, and gives the loop's link to it and where it listens.

    Both are None if its socket cannot be opened and no page was asked for, since the run can go on without.
    """
    with contextlib.ExitStack() as stack:
        token = _token() if address else ""
        web, url = _listen(address, token) if address else (None, "")
        if web:
            stack.enter_context(web)
        try:
            path = socket_path(os.getpid())
            local = stack.enter_context(_listen_locally(path))
        except InputError as error:
            if web:
                raise
            say(f"`rtsid status`, `set` and `stop` cannot reach this run: {error}")
            yield None, None
            return
        stack.callback(path.unlink, missing_ok=True)
        listeners = [local, web] if web else [local]
        setup = Setup(os.getpid(), title, path, local.fileno(), web.fileno() if web else None, token, url)
        worker = Worker(serve, setup, descriptors=tuple(each.fileno() for each in listeners))
        # Only the station holds the web socket, so a page sees if it dies. The local one stays, for `rtsid stop`.
        if web:
            web.close()
        steering = Steering(worker, partial(send_model, path) if web else None)
        stack.callback(steering.close)
        yield steering, setup


def _token() -> str:
    token = os.environ.get(TOKEN_VARIABLE) or secrets.token_urlsafe(18)
    if not _TOKEN.fullmatch(token):
        raise InputError(f"{TOKEN_VARIABLE} must have 16 to 200 letters, digits or any of _.~-")
    return token


def _listen(address: str, token: str) -> tuple[socket.socket, str]:
    if not (parts := _ADDRESS.fullmatch(address.strip())) or int(parts["port"]) > _LAST_PORT:
        raise InputError(f'--serve is "{address}". Write a port, as in 8080, or HOST:PORT, as in 0.0.0.0:8080.')
    host, family = parts["ipv6"] or parts["host"] or _LOOPBACK, socket.AF_INET6 if parts["ipv6"] else socket.AF_INET
    try:
        listener = socket.create_server((host, int(parts["port"])), family=family)
    except (OSError, TypeError) as error:
        cause = str(getattr(error, "strerror", error)).partition(" (")[0].lower()
        raise InputError(f"cannot serve on {address}: {cause}.") from error
    shown = socket.gethostname() if host in ("0.0.0.0", "::") else f"[{host}]" if parts["ipv6"] else host
    return listener, f"http://{shown}:{listener.getsockname()[1]}/?token={token}"


def _listen_locally(path: Path) -> socket.socket:
    listener = socket.socket(socket.AF_UNIX)
    try:
        path.unlink(missing_ok=True)
        listener.bind(str(path))
        path.chmod(0o600)
        listener.listen()
    except OSError as error:
        listener.close()
        raise InputError(f"cannot open {path}: {error.strerror or error}.") from error
    return listener

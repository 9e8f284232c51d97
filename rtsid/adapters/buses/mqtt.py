"""A rig behind an MQTT broker, through Eclipse Paho."""

from __future__ import annotations

import os
import socket
import threading
from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

import msgspec
from paho.mqtt.client import Client, MQTTMessage
from paho.mqtt.enums import CallbackAPIVersion

from rtsid.adapters.address import PASSWORD_VARIABLE, Address, scheme_of
from rtsid.adapters.buses.base import ANSWER_S, BusAdapter
from rtsid.adapters.dialect import LinkSettings
from rtsid.adapters.sockets import CONNECT_S, expire_undelivered
from rtsid.adapters.template import CommandTemplate
from rtsid.errors import InputError

_KEEPALIVE_S = 3  # Paho looks at the clock once a second, and a broker allows half as much again
_LARGEST_PAYLOAD = 1 << 16  # bytes: parsing holds the interpreter lock, which a tick may be waiting for
_SWITCH = {"on": 1.0, "off": 0.0, "true": 1.0, "false": 0.0}


class MqttAdapter(BusAdapter):
    """`mqtt://[USER@]HOST[:PORT][/PREFIX]`. A signal's address is `TOPIC`, or `TOPIC#KEY.KEY` for one in JSON.

    Commands go out at most once and are not retained, so the broker keeps none. Each command topic has a connection
    of its own, whose will is the safe value: the broker sends that if this program dies.
    """

    def __init__(self, settings: LinkSettings, addresses: Mapping[str, str], options: Mapping[str, Any]) -> None:
        super().__init__(settings, addresses)
        self._tls, self._options = scheme_of(self.name) == "mqtts", options
        settings.refuse_options(options, ["ca_certs", "certfile", "keyfile"] if self._tls else [])
        self._broker = Address.parse(self.name, 8883 if self._tls else 1883)
        self._reads: dict[str, list[tuple[int, list[str]]]] = defaultdict(list)
        self._writes: dict[str, list[tuple[int, list[str]]]] = defaultdict(list)
        for place, name in enumerate(self._read_names):
            self._locate(self._reads, place, name, name)
        for place, signal in enumerate(self.rig.driven):
            self._locate(self._writes, place, signal.name, f"{signal.name}/set")
        for topic, fields in self._writes.items():
            if len(fields) > 1 and not all(keys for _, keys in fields):
                raise InputError(f"several inputs share the topic {topic}, so each needs a #KEY. Check --map.")
        self._rounding = CommandTemplate(None, self.rig.driven)
        self._reader: Client | None = None
        self._writers: dict[str, Client] = {}

    def _locate(self, topics: dict[str, list[tuple[int, list[str]]]], place: int, name: str, usual: str) -> None:
        address = self._addresses.setdefault(name.casefold(), "/".join(filter(None, (self._broker.path, usual))))
        topic, _, keys = address.partition("#")
        if not topic or "+" in topic or address.endswith("#"):
            raise InputError(f'"{address}" should be a topic without wildcards, or TOPIC#KEY. Check --map.')
        topics[topic].append((place, keys.split(".") if keys else []))

    def arm(self) -> None:
        super().arm()
        for topic, payload in self._payloads(self._safe).items():
            writer = Client(CallbackAPIVersion.VERSION2, reconnect_on_failure=False)
            writer.will_set(topic, payload, qos=1)
            self._writers[topic] = self._start(writer, [])

    def _connect(self) -> None:
        reader = Client(CallbackAPIVersion.VERSION2)
        reader.reconnect_delay_set(1, 1)
        reader.on_message = self._take
        self._reader = self._start(reader, list(self._reads))

    def _start(self, client: Client, topics: list[str]) -> Client:
        answered, refusals = threading.Event(), []

        def on_connect(client: Client, data: Any, flags: Any, reason: Any, properties: Any) -> None:
            if reason.is_failure:
                refusals.append(reason)
            elif topics:
                client.subscribe([(topic, 0) for topic in topics])
            answered.set()

        client.on_connect, client.connect_timeout = on_connect, CONNECT_S
        client.on_socket_open = lambda client, data, opened: expire_undelivered(opened)  # type: ignore[arg-type]
        if self._broker.user:
            client.username_pw_set(self._broker.user, os.environ.get(PASSWORD_VARIABLE))
        try:
            if self._tls:
                client.tls_set(**self._options)
            client.connect(self._broker.host, self._broker.port, _KEEPALIVE_S)
        except (OSError, ValueError) as error:
            raise InputError(f"cannot connect to {self.name}: {getattr(error, 'strerror', None) or error}.") from error
        client.loop_start()
        if not answered.wait(CONNECT_S) or refusals:
            _stop(client)
            advice = f"The user goes in the address, as USER@HOST, and the password in {PASSWORD_VARIABLE}."
            why = f"refuses: {refusals[0]}. {advice}" if refusals else "does not answer as an MQTT broker."
            raise InputError(f"{self.name} {why}")
        client.on_disconnect = lambda *_: self._lose()
        return client

    def _take(self, client: Client, data: Any, message: MQTTMessage) -> None:
        for place, keys in self._reads.get(message.topic, ()):
            if message.retain and place in self._timed:  # a measurement that the broker kept may be of any age
                continue
            try:
                self._hear(place, _number(message.payload, keys, self._read_names[place]))
            except LookupError:
                continue  # a device may send its signals in turn
            except (ValueError, TypeError, OverflowError, RecursionError):
                self.counts["messages without a number"] += 1
        self._news.set()

    def _payloads(self, command: Sequence[float]) -> dict[str, bytes]:
        payloads = {}
        for topic, fields in self._writes.items():
            document: dict[str, Any] = {}
            for place, keys in fields:
                branch, (*path, last) = document, ["", *keys]
                for key in path:
                    branch = branch.setdefault(key, {})
                branch[last] = int(value) if (value := float(command[place])).is_integer() else value
            payloads[topic] = msgspec.json.encode(document[""])
        return payloads

    def _send(self, command: Sequence[float]) -> list[float]:
        sent = self._rounding.format(command)[1]
        for topic, payload in self._payloads(sent).items():
            self._writers[topic].publish(topic, payload)
        return sent

    def _send_safe(self, confirm: bool) -> bool:
        """It follows the commands down their own connection, if that is still there."""
        assert self._reader
        receipts = []
        for topic, payload in self._payloads(self._safe).items():
            writer = self._writers.get(topic)
            receipts.append((writer if writer and writer.is_connected() else self._reader).publish(topic, payload, 1))
        with suppress(RuntimeError):
            for receipt in receipts * confirm:
                receipt.wait_for_publish(ANSWER_S / len(receipts))
            return all(receipt.is_published() for receipt in receipts)
        return False

    def _disconnect(self) -> None:
        for writer in self._writers.values():
            _stop(writer, with_will=self._owes_stop)
        if self._reader:
            _stop(self._reader)
        self._reader, self._writers = None, {}


def _stop(client: Client, with_will: bool = False) -> None:
    client.on_disconnect = None
    if with_will and isinstance(connection := client.socket(), socket.socket):
        with suppress(OSError):
            connection.shutdown(socket.SHUT_RDWR)
    client.disconnect()
    client.loop_stop()


def _number(payload: bytes | bytearray, keys: Sequence[str], name: str) -> float:
    """Without keys, a JSON object is looked up by the signal's name."""
    if len(payload) > _LARGEST_PAYLOAD:
        raise ValueError
    value: Any = payload.decode().strip()
    if keys or value.startswith("{"):
        value = msgspec.json.decode(payload)
        for key in keys or [name]:
            value = value[int(key) if isinstance(value, list) else key]
    return float(_SWITCH.get(value.lower(), value) if isinstance(value, str) else value)

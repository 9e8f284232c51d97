"""From what a user says about a rig's link to its adapter."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping
from typing import Any

from rtsid.adapters.address import scheme_of
from rtsid.adapters.base import Adapter
from rtsid.adapters.dialect import Dialect, LinkSettings
from rtsid.adapters.framed import FramedDialect
from rtsid.adapters.port import Port, SerialPort
from rtsid.adapters.serial_link import DatagramAdapter, SerialAdapter
from rtsid.adapters.tclab import TclabDialect
from rtsid.adapters.text import TextDialect
from rtsid.errors import InputError
from rtsid.files import StrPath
from rtsid.rig import Rig, Signals

# A TCLab says nothing until asked, and asking is writing, so it is never tried unless named.
PROTOCOLS: dict[str, tuple[type[Dialect], ...]] = {
    "auto": (FramedDialect, TextDialect),
    "text": (TextDialect,),
    "framed": (FramedDialect,),
    "tclab": (TclabDialect,),
}
_EXTRAS = {"can": "can", "mqtt": "mqtt", "mqtts": "mqtt", "modbus": "modbus"}


def serial_adapter(
    port: StrPath | Port,
    *,
    baud: int = 115200,
    outputs: Signals = (),
    inputs: Signals = (),
    rate_hz: float | None = None,
    command: str | None = None,
    start: Iterable[str] = (),
    stop: Iterable[str] = (),
    signals: Iterable[str] = (),
    inputs_before: bool = False,
    protocol: str = "auto",
    columns: Iterable[str] = (),
    time: str | None = None,
    addresses: Mapping[str, str] | None = None,
    dbc: StrPath | None = None,
    options: Mapping[str, Any] | None = None,
) -> Adapter:
    """The adapter for a serial port, or for an address such as tcp://HOST:PORT. Its `open` completes `rig`.

    The arguments are the flags of `rtsid run`. `addresses` is `--map`.
    """
    if protocol not in PROTOCOLS:
        raise InputError(f'there is no protocol "{protocol}". Name one of {", ".join(PROTOCOLS)}.')
    rig = Rig(outputs, inputs) if rate_hz is None else Rig(outputs, inputs, rate_hz)
    name = os.fspath(port) if isinstance(port, str | os.PathLike) else port.name
    scheme, options = scheme_of(name), options or {}
    settings = LinkSettings(
        port=name,
        outputs=rig.outputs,
        inputs=rig.inputs,
        rate_hz=rate_hz,
        command=command,
        start=_texts(start),
        stop=_texts(stop),
        signals=_texts(signals),
        inputs_before=inputs_before,
        columns=_texts(columns),
        time=time,
        datagrams=scheme == "udp",
        stamped=scheme == "udp" and options.get("stamps") is not False,
    )
    if dbc is not None and scheme != "can":
        raise InputError("--dbc is only for can://.")
    if scheme in _EXTRAS:
        return _bus_adapter(str(scheme), settings, addresses or {}, options, dbc, baud)
    if addresses:
        raise InputError(f"--map is for can://, mqtt:// and modbus://. The board on {name} names its own signals.")
    settings.refuse_options(options, ["listen", "stamps"] if scheme == "udp" else [])
    link = make_port(name, baud, options, protocol) if isinstance(port, str | os.PathLike) else port
    kind = DatagramAdapter if settings.datagrams else SerialAdapter
    return kind(link, rig, [dialect(settings) for dialect in PROTOCOLS[protocol]])


def make_port(name: str, baud: int, options: Mapping[str, Any], protocol: str) -> Port:
    if (scheme := scheme_of(name)) is None:
        return SerialPort(name, baud)
    from rtsid.adapters.sockets import TcpPort, UdpPort

    if scheme == "tcp":
        return TcpPort(name)
    if scheme == "udp":
        # An Arduino's UDP class cannot see an empty datagram, but a sketch for text might take a byte for a command.
        return UdpPort(name, options.get("listen", 0), hello=b"\0" if protocol == "framed" else b"")
    raise InputError(f"there is no link {scheme}://. Name a serial port, or one of tcp, udp, {', '.join(_EXTRAS)}.")


def _bus_adapter(
    scheme: str,
    settings: LinkSettings,
    addresses: Mapping[str, str],
    options: Mapping[str, Any],
    dbc: StrPath | None,
    baud: int,
) -> Adapter:
    try:
        if scheme == "can":
            from rtsid.adapters.buses.can_bus import CanAdapter

            return CanAdapter(settings, addresses, options, dbc)
        if scheme == "modbus":
            from rtsid.adapters.buses.modbus import ModbusAdapter

            return ModbusAdapter(settings, addresses, options, baud)
        from rtsid.adapters.buses.mqtt import MqttAdapter

        return MqttAdapter(settings, addresses, options)
    except ImportError as error:
        raise InputError(f'{scheme}:// needs a library: pip install "rtsid[{_EXTRAS[scheme]}]"') from error


def _texts(texts: Iterable[str]) -> tuple[str, ...]:
    return (texts,) if isinstance(texts, str) else tuple(texts)

"""From what a user says about a serial rig to its adapter."""

from __future__ import annotations

import os
from collections.abc import Iterable

from rtsid.adapters.base import Adapter
from rtsid.adapters.dialect import Dialect, Settings
from rtsid.adapters.framed import FramedDialect
from rtsid.adapters.port import Port, SerialPort
from rtsid.adapters.serial_link import SerialAdapter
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
) -> Adapter:
    """The arguments are the flags of `rtsid run`. `open` recognises the board, and completes `rig`."""
    if protocol not in PROTOCOLS:
        raise InputError(f'there is no protocol "{protocol}". Name one of {", ".join(PROTOCOLS)}.')
    rig = Rig(outputs, inputs) if rate_hz is None else Rig(outputs, inputs, rate_hz)
    link = SerialPort(os.fspath(port), baud) if isinstance(port, str | os.PathLike) else port
    settings = Settings(
        link.name, rig.outputs, rig.inputs, rate_hz, command, _texts(start), _texts(stop), _texts(signals),
        inputs_before, _texts(columns), time,
    )  # fmt: skip
    return SerialAdapter(link, rig, [dialect(settings) for dialect in PROTOCOLS[protocol]])


def _texts(texts: Iterable[str]) -> tuple[str, ...]:
    return (texts,) if isinstance(texts, str) else tuple(texts)

"""Finding out what is on a serial port, by listening."""

from __future__ import annotations

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from serial.tools import list_ports

from rtsid.adapters.address import scheme_of
from rtsid.adapters.baud import BAUD_RATES, MOST_CHUNKS, Chunks, has_text, hear, is_noise, readable_rates
from rtsid.adapters.cadence import Cadence
from rtsid.adapters.dialect import BOOT_S, Dialect, LinkSettings
from rtsid.adapters.framed import FramedDialect
from rtsid.adapters.frames import FrameReader
from rtsid.adapters.port import RESTART_NOTE, SerialPort, stable_name
from rtsid.adapters.steady import SteadyLines
from rtsid.adapters.strays import StaleFilter
from rtsid.adapters.tclab import TclabDialect
from rtsid.errors import InputError
from rtsid.logs.text.decoration import printable
from rtsid.logs.text.lines import LineReader, Record
from rtsid.logs.timing.clock import RigClock
from rtsid.rig import FASTEST_HZ, SLOWEST_HZ, Rig, Signal

_SLOWEST_WAIT_S = 4.5 / SLOWEST_HZ  # for the few lines from which the slowest rig's rate can be told
_STEP_QUANTILE, _STEP_FACTOR = 0.9, 3  # a second difference this far above that quantile is a step, and not noise
_INPUT_NAME = re.compile(
    r"(?i)(.*[\W_])?(pwm|duty|u|q|cmd|command|control|drive|dac|throttle|power|heater|torque|force|volts?)\d*([\W_].*)?"
)


@dataclass
class PortProbe:
    port: str
    baud: int
    protocol: str
    rig: Rig
    """For text lines, which signals are inputs is a guess from their names."""
    samples: int
    gaps: int
    arrival_jitter_ms: float
    clock_jitter_ms: float | None
    """By the board's own clock, if it reports one."""
    signals: dict[str, dict[str, Any]]
    notes: list[str]
    columns: tuple[str, ...] = ()
    """The names in a header. A sketch prints that once, and opening the port again does not restart it."""


def serial_ports() -> list[dict[str, str]]:
    """USB devices first."""
    ports = sorted(list_ports.comports(), key=lambda port: (port.vid is None, port.device))
    return [{"port": stable_name(port.device), "description": printable(port.description)} for port in ports]


def probe(name: str, baud: int | None, seconds: float, tclab: bool = False) -> PortProbe:
    """Nothing is written, except that a TCLab, if said to be one, is asked for its readings."""
    if scheme_of(name):
        raise InputError(f"probe is for serial ports. To see what {name} sends, use `rtsid run` without --arm.")
    port = SerialPort(name, baud or BAUD_RATES[0])
    port.open()
    try:
        opened_s = port.now()
        if tclab:
            return _probe_board(port, TclabDialect(LinkSettings(name)), "tclab", [(opened_s, b"")], seconds)
        for heard in readable_rates(port, (baud,) if baud else 2 * BAUD_RATES):
            if found := _probe_rate(port, [(opened_s, b""), *heard], seconds):
                return found
        tried = f"{baud} baud" if baud else "any usual baud rate"
        raise InputError(f"{name} sends neither lines of text nor frames at {tried}. Check --baud.")
    except OSError as error:
        raise InputError(f"{name} went away while it was being probed.") from error
    finally:
        port.close()


def _probe_board(port: SerialPort, dialect: Dialect, protocol: str, heard: Chunks, seconds: float) -> PortProbe:
    opened_s, started_s, cadence, stamps = heard[0][0], port.now(), Cadence(), []
    dialect.connected(opened_s, will_arm=False)
    while not _enough(cadence, seconds):
        now, data = heard.pop(0) if heard else hear(port)
        readings = dialect.feed(data, now)
        cadence.add([Record((), [*r.y, *(r.u or ())], r.gap) for r in readings], now)  # type: ignore[list-item]
        stamps += [(reading.time_s, reading.gap) for reading in readings]
        if now >= dialect.speaks_at_s:
            port.write(dialect.unprompted(now))
        if now - started_s > (seconds + _SLOWEST_WAIT_S if dialect.rig else BOOT_S):
            raise InputError(f"{port.name} stopped sending." if dialect.rig else dialect.unrecognised())
    assert dialect.rig
    times, gaps = np.array(stamps).T
    steps = np.diff(times)[gaps[1:] == 0].tolist() if isinstance(dialect, FramedDialect) else []
    signals = dialect.rig.outputs + dialect.rig.inputs
    return _summarise(port, protocol, dialect.rig, cadence, dict(zip(signals, _columns(cadence), strict=True)), steps)


def _probe_rate(port: SerialPort, heard: Chunks, seconds: float) -> PortProbe | None:
    """None if text gives way to noise: it was a boot log, and the sketch uses another baud rate."""
    opened_s, started_s = heard[0][0], port.now()
    stale, lines, frames = StaleFilter(opened_s), SteadyLines(), FrameReader()
    unexplained: Chunks = []  # since the last sample or line of text
    while not _enough(lines.series.cadence, seconds):
        now, data = heard.pop(0) if heard else hear(port)
        if any(frames.feed(data)):
            heard = [(opened_s, b""), *unexplained, (now, data), *heard]
            return _probe_board(port, FramedDialect(LinkSettings(port.name)), "framed", heard, seconds)
        if data:
            unexplained = [*unexplained[-MOST_CHUNKS:], (now, data)]
        if lines.feed(stale.feed(data, now), now) or has_text(unexplained):
            unexplained = []
        reader = lines.series.reader
        if not lines.series.cadence.known and is_noise(unexplained):
            return None
        if now - started_s > (seconds + _SLOWEST_WAIT_S if reader.names else BOOT_S):
            last = f" Its last line was {reader.messages[-1][:60]!a}." if reader.messages else ""
            raise InputError(f"{port.name} prints text at {port.baud} baud, but no steady lines of numbers.{last}")
    return _probe_text(port, lines.series.reader, lines.series.cadence)


def _probe_text(port: SerialPort, reader: LineReader, cadence: Cadence) -> PortProbe:
    names = cadence.records[0].names
    units = reader.units if reader.names == names else ("",) * len(names)
    steps = cadence.clock_steps_s(units, None)
    clock = RigClock.find(names, units, cadence.arrival_period_s()) if 2 * len(steps) >= len(cadence.records) else None
    columns = {Signal(n, unit=u): values for n, u, values in zip(names, units, _columns(cadence), strict=True)}
    if clock:
        del columns[list(columns)[clock.index]]
    inputs = [signal for signal in columns if _INPUT_NAME.fullmatch(signal.name)]
    inputs = inputs if len(inputs) < len(columns) else []
    rate_hz = min(max(cadence.rate_hz(units, None), SLOWEST_HZ), FASTEST_HZ)
    rig = Rig([signal for signal in columns if signal not in inputs], inputs, rate_hz)
    result = _summarise(port, "text", rig, cadence, columns, steps if clock else [])
    result.notes += map(str, reader.notes)
    result.columns = names if reader.headed else ()
    return result


def _enough(cadence: Cadence, seconds: float) -> bool:
    return cadence.known and cadence.arrivals[-1][1] - cadence.arrivals[0][1] >= seconds


def _columns(cadence: Cadence) -> NDArray[np.float64]:
    return np.array([record.values for record in cadence.records]).T


def _summarise(
    port: SerialPort, protocol: str, rig: Rig, cadence: Cadence, columns: dict[Signal, Any], steps_s: list[float]
) -> PortProbe:
    counts, times = np.array(cadence.arrivals).T
    waits_s = np.diff(np.repeat(times[1:], np.diff(counts).astype(int)))
    signals = {
        signal.name: {"role": "output" if signal in rig.outputs else "input", "unit": signal.unit}
        | _statistics(values, rig.rate_hz)
        for signal, values in columns.items()
    }
    gaps = sum(record.gap for record in cadence.records[1:])
    name = stable_name(port.name)
    notes = [RESTART_NOTE] if port.restarted else []
    if name != port.name and Path(name).parent.name == "by-path":
        notes.append("The board has no serial number of its own, so it is named by its USB socket. Keep it there.")
    clock_ms = 1e3 * float(np.std(steps_s)) if steps_s else None
    return PortProbe(
        port=name,
        baud=port.baud,
        protocol=protocol,
        rig=rig,
        samples=len(cadence.records),
        gaps=gaps,
        arrival_jitter_ms=1e3 * waits_s.std(),
        clock_jitter_ms=clock_ms,
        signals=signals,
        notes=notes,
    )


def _statistics(values: NDArray[np.float64], rate_hz: float) -> dict[str, float]:
    known = values[np.isfinite(values)]
    if len(known) < 3:
        return dict.fromkeys(("mean", "min", "max", "noise", "changes_hz"), np.nan)
    # Second differences remove a slow movement and leave 6 times the noise's variance. The cap removes steps.
    differences = np.abs(np.diff(known, 2))
    noise = np.sqrt(
        np.mean(differences[differences <= _STEP_FACTOR * np.quantile(differences, _STEP_QUANTILE)] ** 2) / 6
    )
    changes_hz = rate_hz * np.count_nonzero(np.diff(known)) / (len(values) - 1)
    return {"mean": known.mean(), "min": known.min(), "max": known.max(), "noise": noise, "changes_hz": changes_hz}

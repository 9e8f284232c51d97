"""Finding out what is on a serial port, by listening."""

from __future__ import annotations

import re
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray
from serial.tools import list_ports

from rtsid.adapters.baud import BAUD_RATES, PATIENCE_S, Chunks, find_baud, has_frames, hear
from rtsid.adapters.cadence import Cadence
from rtsid.adapters.dialect import Dialect, Settings
from rtsid.adapters.framed import FramedDialect
from rtsid.adapters.port import SerialPort, stable_name
from rtsid.adapters.strays import StaleFilter
from rtsid.adapters.tclab import TclabDialect
from rtsid.errors import InputError
from rtsid.logs.clock import RigClock
from rtsid.logs.lines import LineReader, Record
from rtsid.rig import FASTEST_HZ, SLOWEST_HZ, Rig, Signal

_SLOWEST_WAIT_S = 4.5 / SLOWEST_HZ
_INPUT_NAME = re.compile(
    r"(?i)(.*[\W_])?(pwm|duty|u|q|cmd|command|control|drive|dac|throttle|power|heater|torque|force|volts?)\d*([\W_].*)?"
)


@dataclass
class Survey:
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
    notes: list[str] = field(default_factory=list)


def serial_ports() -> list[dict[str, str]]:
    """USB devices first."""
    ports = sorted(list_ports.comports(), key=lambda port: (port.vid is None, port.device))
    return [{"port": stable_name(port.device) or port.device, "description": port.description} for port in ports]


def survey(name: str, baud: int | None, seconds: float, tclab: bool = False) -> Survey:
    """Nothing is written, except that a TCLab, if said to be one, is asked for its readings."""
    port = SerialPort(name, baud or BAUD_RATES[0])
    port.open()
    try:
        opened_s = port.now()
        if tclab:
            return _survey_board(port, TclabDialect(Settings(name)), "tclab", [(opened_s, b"")], seconds)
        heard = [(opened_s, b""), *find_baud(port, (baud,) if baud else 2 * BAUD_RATES)]
        if has_frames(heard):
            return _survey_board(port, FramedDialect(Settings(name)), "framed", heard, seconds)
        return _survey_text(port, heard, seconds)
    except OSError as error:
        raise InputError(f"{name} went away while it was being probed.") from error
    finally:
        port.close()


def _survey_board(port: SerialPort, dialect: Dialect, protocol: str, heard: Chunks, seconds: float) -> Survey:
    opened_s, cadence, stamps = heard[0][0], Cadence(), []
    dialect.connected(opened_s, will_arm=False)
    while not _enough(cadence, seconds):
        now, data = heard.pop(0) if heard else hear(port)
        readings = dialect.feed(data, now)
        cadence.add([Record((), [*r.y, *(r.u or ())], r.gap) for r in readings], now)  # type: ignore[list-item]
        stamps += [(reading.time_s, reading.gap) for reading in readings]
        if now >= dialect.speaks_at_s:
            port.write(dialect.unprompted(now))
        if now - opened_s > (seconds + _SLOWEST_WAIT_S if dialect.rig else PATIENCE_S):
            raise InputError(f"{port.name} stopped sending." if dialect.rig else dialect.unrecognised())
    assert dialect.rig
    times, gaps = np.array(stamps).T
    steps = np.diff(times)[gaps[1:] == 0].tolist() if protocol == "framed" else []
    signals = dialect.rig.outputs + dialect.rig.inputs
    return _summarise(port, protocol, dialect.rig, cadence, dict(zip(signals, _columns(cadence), strict=True)), steps)


def _survey_text(port: SerialPort, heard: Chunks, seconds: float) -> Survey:
    started_s, stale, reader, cadence = port.now(), StaleFilter(heard[0][0]), LineReader(), Cadence()
    while not _enough(cadence, seconds):
        now, data = heard.pop(0) if heard else hear(port)
        records = reader.feed(stale.feed(data, now))
        if records and cadence.records and records[0].names != cadence.records[0].names:
            cadence = Cadence()
        cadence.add([record for record in records if record.names == records[0].names], now)
        if now - started_s > (seconds + _SLOWEST_WAIT_S if reader.names else PATIENCE_S):
            last = f" Its last line was {reader.messages[-1][:60]!a}." if reader.messages else ""
            raise InputError(f"{port.name} prints text at {port.baud} baud, but no steady lines of numbers.{last}")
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
    result.notes += reader.notes
    return result


def _enough(cadence: Cadence, seconds: float) -> bool:
    return cadence.known and cadence.arrivals[-1][1] - cadence.arrivals[0][1] >= seconds


def _columns(cadence: Cadence) -> NDArray[np.float64]:
    return np.array([record.values for record in cadence.records]).T


def _summarise(
    port: SerialPort, protocol: str, rig: Rig, cadence: Cadence, columns: dict[Signal, Any], steps_s: list[float]
) -> Survey:
    counts, times = np.array(cadence.arrivals).T
    waits_s = np.diff(np.repeat(times[1:], np.diff(counts).astype(int)))
    signals = {
        signal.name: {"role": "output" if signal in rig.outputs else "input", "unit": signal.unit}
        | _statistics(values, rig.rate_hz)
        for signal, values in columns.items()
    }
    gaps = sum(record.gap for record in cadence.records[1:])
    name = stable_name(port.name) or port.name
    clock_ms = 1e3 * float(np.std(steps_s)) if steps_s else None
    return Survey(name, port.baud, protocol, rig, len(cadence.records), gaps, 1e3 * waits_s.std(), clock_ms, signals)


def _statistics(values: NDArray[np.float64], rate_hz: float) -> dict[str, float]:
    known = values[np.isfinite(values)]
    if len(known) < 3:
        return dict.fromkeys(("mean", "min", "max", "noise", "changes_hz"), np.nan)
    # Second differences remove a slow movement and leave 6 times the noise's variance. The cap removes steps.
    bends = np.abs(np.diff(known, 2))
    noise = np.sqrt(np.mean(bends[bends <= 3 * np.quantile(bends, 0.9)] ** 2) / 6)
    changes_hz = rate_hz * np.count_nonzero(np.diff(known)) / (len(values) - 1)
    return {"mean": known.mean(), "min": known.min(), "max": known.max(), "noise": noise, "changes_hz": changes_hz}

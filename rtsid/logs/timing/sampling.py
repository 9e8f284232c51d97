"""How a table was sampled: its sample time, and the rows before which samples were lost or a run began."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from rtsid.errors import InputError
from rtsid.logs.names import find, unnamed
from rtsid.logs.table import Flags, Floats, Table
from rtsid.logs.timing import clock

_RUN_NAMES = ("run", "trial", "experiment")
_DAY_PERIODS = (3600.0, 43200.0, 86400.0)
_EPOCHS = {"s": 1e9, "ms": 1e12, "us": 1e15, "ns": 1e18}
_UNIT_NAMES = {"s": "seconds", "ms": "milliseconds", "us": "microseconds", "ns": "nanoseconds"}
_LOOKED_AT = 20_000


@dataclass
class Sampling:
    gaps: Flags
    """True for a row that does not follow the one before by one sample time."""
    dt: float | None = None
    clock: str | None = None
    """The column that tells the time."""
    why_unknown: str = "it has no time column. Give the sample time with --dt, or name the column with --time."
    notes: list[str] = field(default_factory=list)


class _Steps(NamedTuple):
    """From row to row, in the clock's own unit."""

    usual: float
    lost: Flags
    restarts: Flags
    bursty: bool


def find_sampling(table: Table, time: str | None = None, dt: float | None = None, used: Sequence[str] = ()) -> Sampling:
    """`time` is a column, or `column:unit`. A given `dt` wins. A column in `used` is a signal, and no clock."""
    dt = None if dt is None else checked_dt(dt)
    names = [name for name in table.columns if all(find(signal, [name]) is None for signal in used)]
    sampling = Sampling(table.gaps.copy())
    stamps = None if table.stamps_s is None else _measure(table.stamps_s, _DAY_PERIODS)
    name, unit = _choose_clock(table, names, time, sampling)
    if name is not None and (steps := _measure(table.columns[name], clock.COUNTER_PERIODS)):
        hint_s = dt or (stamps.usual if stamps else None)
        _adopt(sampling, name, steps, _seconds(table, name, unit, steps.usual, hint_s, sampling))
    elif stamps:
        _adopt(sampling, table.stamps_name, stamps, 1.0)
    elif name is not None or table.stamps_s is not None:
        sampling.why_unknown = "its clock ticks too seldom to tell the sample time. Give that with --dt."
    if dt is not None:
        if sampling.dt and abs(sampling.dt / dt - 1) > 0.05:
            sampling.notes.append(f'--dt is {dt:g} s, although "{sampling.clock}" steps by {sampling.dt:g} s.')
        sampling.dt = dt
    for run in (names[index] for word in _RUN_NAMES if (index := find(word, names)) is not None):
        changes = np.abs(np.diff(table.columns[run])) > 0
        if 0 < 2 * np.count_nonzero(changes) < table.rows:
            sampling.gaps[1:] |= changes
            sampling.notes.append(f'"{run}" marks {np.count_nonzero(changes) + 1:,} runs.')
    return sampling


def checked_dt(dt: float) -> float:
    if not 0 < dt < math.inf:
        raise InputError(f"--dt must be a positive number of seconds, not {dt:g}.")
    return dt


def _choose_clock(
    table: Table, names: Sequence[str], time: str | None, sampling: Sampling
) -> tuple[str | None, str | None]:
    if time and table.stamps_s is not None and find(time, [table.stamps_name]) is not None:
        return None, None
    if time:
        index, unit = clock.named_clock(time, list(table.columns), table.source)
        name = list(table.columns)[index]
        if not _rises(table.columns[name]):
            raise InputError(f'{table.source}: "{name}" does not rise as time does. Check --time.')
        return name, unit
    likeness = {name: clock.likeness(name, table.units[name]) for name in names}
    clocks = [name for name in names if likeness[name] == 2 and _rises(table.columns[name])]
    clocks += [name for name in names if likeness[name] == 1 and _evenness(table.columns[name]) > 0.7]
    if clocks:
        # A board's clock is steadier than the computer's that logged it.
        return max(clocks, key=lambda name: (round(_evenness(table.columns[name]), 1), likeness[name])), None
    if stuck := next((name for name in names if likeness[name] == 2), None):
        sampling.why_unknown = _not_a_clock(table, stuck)
    first = table.columns.get(unnamed(0))
    if first is not None and unnamed(0) in names and _evenness(first) > 0.9 and not _counts_rows(first):
        return unnamed(0), None
    return None, None


def _not_a_clock(table: Table, name: str) -> str:
    """Raises if the file would be misread even with --dt."""
    values = table.columns[name]
    if _evenness(-values) > 0.7:
        raise InputError(f'{table.source}: "{name}" runs backwards. Sort the rows with the oldest first.')
    fault = (
        "stands still" if 2 * np.count_nonzero(_first_steps(values)) < min(len(values), _LOOKED_AT) else "does not rise"
    )
    for other, column in table.columns.items():
        if len(column) > 10 and _evenness(column) > 0.95 and not _counts_rows(column):
            raise InputError(
                f'{table.source}: "{name}" {fault} while "{other}" rises evenly, so the header seems to name the '
                "columns in another order than the rows have them. Name them in the right order with --columns, "
                "or name the time column with --time."
            )
    return f'"{name}" {fault}. Give the sample time with --dt, or name the time column with --time.'


def _first_steps(values: Floats) -> Floats:
    with np.errstate(all="ignore"):
        steps = np.diff(values[:_LOOKED_AT])
    return steps[np.isfinite(steps)]


def _median(values: Floats) -> float:
    """Of an even number of values the lower middle one, so that it is a step which the clock really takes."""
    return float(np.sort(values)[(len(values) - 1) // 2]) if len(values) else 0.0


def _rises(values: Floats) -> bool:
    steps = _first_steps(values)
    forward, back = np.count_nonzero(steps > 0), np.count_nonzero(steps < 0)
    return bool(forward > 4 * back and (forward >= 5 or 2 * forward >= len(steps)))


def _evenness(values: Floats) -> float:
    """The share of the steps that go forward by about the usual one."""
    steps = _first_steps(values)
    usual = _median(steps)
    return float(np.mean(np.abs(steps - usual) <= 0.2 * usual)) if usual > 0 else 0.0


def _counts_rows(values: Floats) -> bool:
    return _median(_first_steps(values)) == 1


def _measure(times: Floats, periods: Sequence[float]) -> _Steps | None:
    """None if the clock hardly moves."""
    with np.errstate(all="ignore"):
        steps = np.diff(times)
    steps[np.isinf(steps)] = math.nan
    if len(steps) and 1e9 < times[0] < 4e9:  # a double holds seconds since 1970 only to a quarter of a microsecond
        steps = steps.round(6)
    some = steps[:: len(steps) // _LOOKED_AT | 1]
    some = some[some >= 0]
    if not some.any():
        return None
    tick = _median(some[some > 0])
    for row in np.flatnonzero(steps < 0):
        steps[row] = clock.unwrapped_step(steps[row], tick, periods)
    restarts = steps < 0
    steps[restarts] = math.nan
    median = _median(some)
    if median == 0 or np.mean(some < 0.5 * median) > 0.02 or _rounded(steps, median):
        return _measure_bursts(steps, some, restarts)
    lost = _never_made_up(steps, median, (clock.LATE - 1) * median, 8)
    mean = _mean_step(steps, lost)
    # Stalls pull the mean off a round period; a clock that rounds pulls the median off the true one.
    return _Steps(median if abs(mean / median - 1) < 0.01 else mean, lost, restarts, False)


def _rounded(steps: Floats, median: float) -> bool:
    """Steps of 1 and 2 in the last digit, at a steady average, are a period in between and no lost samples."""
    first = steps[: len(steps[:_LOOKED_AT]) // 32 * 32]
    if len(first) < 128 or abs(math.log10(median) - round(math.log10(median))) > 1e-3:
        return False
    spans = first.reshape(-1, 32).sum(axis=1) / median
    low, middle, high = np.sort(np.nan_to_num(spans))[len(spans) * np.array([1, 5, 9]) // 10]
    return bool(middle > 33.5 and high - low < 1.5)


def _measure_bursts(steps: Floats, some: Floats, restarts: Flags) -> _Steps | None:
    """For stamps that are coarse or come in bursts, only the average pace means anything."""
    moves = np.sort(some[some > 0])
    longest = float(moves[-min(max(3, len(some) // 100), len(moves) // 2 + 1)])
    lost = _never_made_up(steps, _mean_step(steps, steps > 3 * longest), 2 * longest, 64)
    # The pace shows between one tick of the clock and the next.
    ticks = np.flatnonzero(steps[: 10 * _LOOKED_AT] != 0)
    sound = (steps[ticks] > 0) & ~lost[ticks]
    between = sound[1:] & sound[:-1]
    if np.count_nonzero(between) < 2:
        return None
    with np.errstate(all="ignore"):
        usual = steps[ticks[1:]][between].sum() / np.diff(ticks)[between].sum()
    return _Steps(float(f"{usual:.4g}"), lost, restarts, True)


def _mean_step(steps: Floats, lost: Flags) -> float:
    kept = (steps >= 0) & ~lost
    with np.errstate(all="ignore"):
        return float(np.sum(steps, where=kept) / max(int(np.count_nonzero(kept)), 1))


def _never_made_up(steps: Floats, usual: float, slack: float, patience: int) -> Flags:
    """The long steps that the following ones do not make up for. A sample that is merely late is not lost."""
    rows = np.flatnonzero(steps > usual + slack)
    with np.errstate(all="ignore"):
        delay = steps[rows] - usual + np.minimum(np.nan_to_num(steps[rows - 1] - usual), 0) * (rows > 0)
        for ahead in range(1, patience + 2):
            rows, delay = rows[delay > slack], delay[delay > slack]
            delay += np.nan_to_num(steps.take(rows + ahead, mode="clip") - usual)
    lost = np.zeros(len(steps), bool)
    lost[rows] = True
    return lost


def _seconds(
    table: Table, name: str, unit: str | None, step: float, hint_s: float | None, sampling: Sampling
) -> float | None:
    """How many seconds the column counts as 1. None if that is ambiguous."""
    values = table.columns[name][:_LOOKED_AT]
    if unit := unit or clock.unit_of(name, table.units[name]):
        return clock.SECONDS_IN[unit]
    start = float(np.nanmin(values, initial=math.inf))
    if 3e4 < start < 8e4 and step < 1e-3:  # a spreadsheet's dates
        return clock.SECONDS_IN["days"]
    if hint_s:
        return clock.SECONDS_IN[clock.nearest_unit(step, hint_s)]
    whole = not (np.mod(values, 1) > 0).any()
    for unit, epoch in _EPOCHS.items():
        if epoch < start < 4 * epoch and (unit != "s" or step < 100):
            return clock.SECONDS_IN[unit]
    # Rigs are sampled from 0.1 Hz to 1 kHz. A step of 1 is taken for a second, not for that very limit.
    units = [unit for unit in _UNIT_NAMES if 1e-3 <= step * clock.SECONDS_IN[unit] * (1 + 1e-9) <= 10.001]
    if step < 1.5 or (not whole and step <= 10):
        units = ["s"]
    if len(units) != 1:
        options = " or ".join(f"--time {name}:{unit}" for unit in units or ["us", "ns"])
        sampling.why_unknown = f'"{name}" steps by {step:g}, and its unit is not clear. Say {options}, or give --dt.'
        return None
    if units != ["s"] or whole:
        sampling.notes.append(
            f'"{name}" steps by {step:g}, which is taken as {_UNIT_NAMES[units[0]]}. If not, say --time {name}:UNIT.'
        )
    return clock.SECONDS_IN[units[0]]


def _adopt(sampling: Sampling, name: str, steps: _Steps, seconds: float | None) -> None:
    sampling.clock = name
    if seconds and 0 < steps.usual * seconds < math.inf:
        sampling.dt = float(f"{steps.usual * seconds:.{4 if seconds > 3600 else 6}g}")
    sampling.gaps[1:] |= steps.lost | steps.restarts
    if lost := np.count_nonzero(steps.lost):
        sampling.notes.append(f'"{name}" skips ahead in {lost:,} {"place" if lost == 1 else "places"}.')
    if restarts := np.count_nonzero(steps.restarts):
        sampling.notes.append(f'"{name}" starts again in {restarts:,} {"place" if restarts == 1 else "places"}.')
    if steps.bursty:
        sampling.notes.append(
            f'"{name}" is coarse or uneven, so the rows are taken as evenly spaced at its average pace.'
        )

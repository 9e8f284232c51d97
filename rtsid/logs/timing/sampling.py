"""How a table was sampled: its sample time, and the rows before which samples were lost or a run began."""

from __future__ import annotations

import math
import shlex
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np

from rtsid.arrays import Flags, Floats
from rtsid.errors import InputError
from rtsid.logs.names import counted, find, unnamed
from rtsid.logs.table import Table
from rtsid.logs.timing import clock
from rtsid.logs.timing.clock import Likeness
from rtsid.logs.timing.steps import LOOKED_AT, Steps, lower_median, measure, steps_of

_RUN_NAMES = ("run", "trial", "experiment")
_DAY_PERIODS = (3600.0, 43200.0, 86400.0)
_EPOCHS = {"s": 1e9, "ms": 1e12, "us": 1e15, "ns": 1e18}
_UNIT_NAMES = {"s": "seconds", "ms": "milliseconds", "us": "microseconds", "ns": "nanoseconds"}
DT_TOLERANCE = 0.05  # sample times within this share of each other are the same

# Which column is the clock.
_EVEN_STEP = 0.2  # a step within this share of the usual one is even
_EVEN_IF_NAMED = 0.7  # share of even steps that a column needs if its name may be a clock's
_EVEN_IF_UNNAMED = 0.9  # if it is the first of a file without a header
_EVEN_IF_MISNAMED = 0.95  # if the header gives it another name
_FEWEST_ROWS_IF_MISNAMED = 10
_FEWEST_TICKS = 5  # of a clock that stands still in most rows

# Which unit it has.
_FASTEST_LOOP_S, _SLOWEST_LOOP_S = 1e-3, 10.0
_SLOWEST_LOGGER_S = 3600.0
_LOGGER_PERIODS_S = (15, 30, 45, 90)  # besides whole minutes
_BRIEFEST_SLOW_LOG_S = 180.0
_SPREADSHEET_DAYS = (3e4, 8e4)  # dates from 1982 to 2119
_LONGEST_STEP_IN_DAYS = 1e-3
_LONGEST_UNIX_STEP_S = 100
_SURELY_SECONDS = 1.5  # any shorter step


@dataclass
class Sampling:
    """A table's gaps and sample time. If `dt` is None, `why_unknown` says what to do about it."""

    gaps: Flags
    """True for a row that does not follow the one before by one sample time."""
    dt: float | None = None
    clock: str | None = None
    """The column that tells the time."""
    why_unknown: str = "it has no time column. Give the sample time with --dt, or name the column with --time."
    notes: list[str] = field(default_factory=list)
    unit_s: float | None = None
    """How many seconds the clock counts as 1."""
    steps: Steps | None = None
    lasting_notes: list[str] = field(default_factory=list)
    """Those of `notes` that still hold if the table is resampled."""

    def add_lasting_note(self, note: str) -> None:
        self.notes.append(note)
        self.lasting_notes.append(note)


def find_sampling(table: Table, time: str | None = None, dt: float | None = None, used: Sequence[str] = ()) -> Sampling:
    """`time` is a column, or `column:unit`. A given `dt` wins. A column in `used` is a signal, and no clock."""
    dt = None if dt is None else checked_dt(dt)
    names = [name for name in table.columns if all(find(signal, [name]) is None for signal in used)]
    sampling, columns = Sampling(table.gaps.copy()), list(table.columns.values())
    stamps = None if table.stamps_s is None else measure(table.stamps_s, _DAY_PERIODS, columns)
    name, unit = (table.clock, None) if table.clock and not time else _choose_clock(table, names, time, sampling)
    if name is not None and (steps := measure(table.columns[name], clock.COUNTER_PERIODS, columns)):
        hint_s = dt or (stamps.usual if stamps else None)
        _adopt(sampling, name, steps, _seconds(table, name, unit, steps, hint_s, sampling))
    elif stamps:
        _adopt(sampling, table.stamps_name, stamps, 1.0)
    elif name is not None or table.stamps_s is not None:
        sampling.why_unknown = "its clock ticks too seldom to tell the sample time. Give that with --dt."
    if dt is not None:
        if sampling.dt and abs(sampling.dt / dt - 1) > DT_TOLERANCE:
            sampling.notes.append(f'--dt is {dt:g} s, although "{sampling.clock}" steps by {sampling.dt:g} s.')
        sampling.dt = dt
    for run, changes in marked_runs(table, names):
        sampling.gaps[1:] |= changes
        sampling.add_lasting_note(f'"{run}" marks {np.count_nonzero(changes) + 1:,} runs.')
    return sampling


def marked_runs(table: Table, names: Sequence[str]) -> Iterator[tuple[str, Flags]]:
    """Each column among `names` that numbers runs, and the steps in which it changes."""
    for run in (names[index] for word in _RUN_NAMES if (index := find(word, names)) is not None):
        changes = np.abs(np.diff(table.columns[run])) > 0
        if 0 < 2 * np.count_nonzero(changes) < table.rows:
            yield run, changes


def unwrapped_times(table: Table, name: str) -> Floats:
    """The column `name`, or else the stamps, counting on where it wraps."""
    stamped = name not in table.columns and table.stamps_s is not None
    times = np.array(table.stamps_s if stamped else table.columns[name])
    known = np.flatnonzero(np.isfinite(times))
    plain = np.diff(times[known])
    wraps = steps_of(times[known], _DAY_PERIODS if stamped else clock.COUNTER_PERIODS) - plain
    times[known[1:]] += np.nancumsum(np.rint(wraps) * (plain < 0))
    return times


def row_seconds(table: Table, sampling: Sampling, dt: float) -> Floats:
    """Each row's time from the first. Only across gaps does that take the clock."""
    even = np.arange(table.rows, dtype=float) * dt
    if not (sampling.gaps[1:].any() and sampling.clock and sampling.unit_s):
        return even
    times = unwrapped_times(table, sampling.clock) * sampling.unit_s
    known = np.isfinite(times)
    return np.interp(even, even[known], times[known] - times[known][0])


def checked_dt(dt: float) -> float:
    if not 0 < dt < math.inf:
        raise InputError(f"--dt must be a positive number of seconds, not {dt:g}.")
    return dt


def _choose_clock(
    table: Table, names: Sequence[str], time: str | None, sampling: Sampling
) -> tuple[str | None, str | None]:
    """The time column, if one is, and the unit that `time` gives it."""
    if time and table.stamps_s is not None and find(time, [table.stamps_name]) is not None:
        return None, None
    if time:
        index, unit = clock.named_clock(time, list(table.columns), table.source)
        name = list(table.columns)[index]
        if not _rises(table.columns[name]):
            raise InputError(f'{table.source}: "{name}" does not rise as time does. Check --time.')
        return name, unit
    likeness = {name: clock.likeness(name, table.units[name]) for name in names}
    clocks = [name for name in names if likeness[name] is Likeness.CERTAIN and _rises(table.columns[name])]
    clocks += [
        name
        for name in names
        if likeness[name] is Likeness.POSSIBLE and _evenness(table.columns[name]) > _EVEN_IF_NAMED
    ]
    if not clocks and table.stamps_s is None:  # an uneven `t`
        clocks = [name for name in names if clock.only_time(name) and _rises(table.columns[name])]
    if clocks:
        # A board's clock is steadier than the computer's that logged it.
        return max(clocks, key=lambda name: (round(_evenness(table.columns[name]), 1), likeness[name])), None
    if stuck := next((name for name in names if likeness[name] is Likeness.CERTAIN), None):
        sampling.why_unknown = _not_a_clock(table, stuck)
    first = table.columns.get(unnamed(0))
    if first is not None and unnamed(0) in names and _evenness(first) > _EVEN_IF_UNNAMED and not _counts_rows(first):
        return unnamed(0), None
    return None, None


def _not_a_clock(table: Table, name: str) -> str:
    """Why a column that is named as a clock is none. Raises if the file would be misread even with --dt."""
    values = table.columns[name]
    if _evenness(-values) > _EVEN_IF_NAMED:
        raise InputError(f'{table.source}: "{name}" runs backwards. Sort the rows with the oldest first.')
    fault = (
        "stands still" if 2 * np.count_nonzero(_first_steps(values)) < min(len(values), LOOKED_AT) else "does not rise"
    )
    for other, column in table.columns.items():
        if (
            len(column) > _FEWEST_ROWS_IF_MISNAMED
            and _evenness(column) > _EVEN_IF_MISNAMED
            and not _counts_rows(column)
        ):
            raise InputError(
                f'{table.source}: "{name}" {fault} while "{other}" rises evenly, so the header seems to name the '
                "columns in another order than the rows have them. Name them in the right order with --columns, "
                "or name the time column with --time."
            )
    return f'"{name}" {fault}. Give the sample time with --dt, or name the time column with --time.'


def _first_steps(values: Floats) -> Floats:
    with np.errstate(all="ignore"):
        steps = np.diff(values[:LOOKED_AT])
    return steps[np.isfinite(steps)]


def _rises(values: Floats) -> bool:
    steps = _first_steps(values)
    forward, back = np.count_nonzero(steps > 0), np.count_nonzero(steps < 0)
    return bool(forward > 4 * back and (forward >= _FEWEST_TICKS or 2 * forward >= len(steps)))


def _evenness(values: Floats) -> float:
    """The share of the steps that go forward by about the usual one."""
    steps = _first_steps(values)
    usual = lower_median(steps)
    return float(np.mean(np.abs(steps - usual) <= _EVEN_STEP * usual)) if usual > 0 else 0.0


def _counts_rows(values: Floats) -> bool:
    return lower_median(_first_steps(values)) == 1


def _seconds(
    table: Table, name: str, unit: str | None, steps: Steps, hint_s: float | None, sampling: Sampling
) -> float | None:
    """How many seconds the column counts as 1. None if that is ambiguous."""
    values, step = table.columns[name][:LOOKED_AT], steps.usual
    if unit := unit or clock.unit_of(name, table.units[name]):
        return clock.SECONDS_IN[unit]
    start = float(np.nanmin(values, initial=math.inf))
    if _SPREADSHEET_DAYS[0] < start < _SPREADSHEET_DAYS[1] and step < _LONGEST_STEP_IN_DAYS:
        return clock.SECONDS_IN["days"]
    if hint_s:
        return clock.SECONDS_IN[clock.nearest_unit(step, hint_s)]
    whole = not (np.mod(values, 1) > 0).any()
    dated = next((unit for unit, epoch in _EPOCHS.items() if epoch < start < 4 * epoch), None)
    # micros() passes through the same numbers as Unix time, in longer steps.
    if dated and (dated != "s" or step < _LONGEST_UNIX_STEP_S):
        return clock.SECONDS_IN[dated]
    # A step of 1 is a second, not a loop at its fastest.
    if step < _SURELY_SECONDS or (not whole and step <= _SLOWEST_LOOP_S):
        units = ["s"]
    else:
        units = [unit for unit in _UNIT_NAMES if _plausible(step * clock.SECONDS_IN[unit], steps.uneven)]
        # Boards count in whole numbers.
        if "s" not in units and step < 1000 and (dated or not whole or _too_brief(table, step / 1000)):
            units.insert(0, "s")
    if len(units) != 1:
        options = " or ".join(f"--time {shlex.quote(f'{name}:{unit}')}" for unit in units or ["us", "ns"])
        sampling.why_unknown = f'"{name}" steps by {step:g}, and its unit is not clear. Say {options}, or give --dt.'
        return None
    if units != ["s"] or whole:
        sampling.add_lasting_note(
            f'"{name}" steps by {step:g}, which is taken as {_UNIT_NAMES[units[0]]}. If not, say --time {name}:UNIT.'
        )
    return clock.SECONDS_IN[units[0]]


def _too_brief(table: Table, step_s: float) -> bool:
    """Whether at this step the log would be over before a slow quantity in it, such as a temperature, has moved."""
    slow = any(clock.is_slow(name, table.units[name]) for name in table.columns)
    return slow and step_s * table.rows < _BRIEFEST_SLOW_LOG_S


def _plausible(step_s: float, uneven: bool) -> bool:
    """A loop may have any period. A slower logger has one from the clock's face, unless it writes on each change."""
    if step_s * (1 + 1e-9) < _FASTEST_LOOP_S or step_s > _SLOWEST_LOGGER_S + 1:
        return False
    on_the_face = min(abs(step_s - period) for period in (*_LOGGER_PERIODS_S, 60 * max(round(step_s / 60), 1))) <= 1
    return step_s <= _SLOWEST_LOOP_S * 1.0001 or on_the_face or uneven


def _adopt(sampling: Sampling, name: str, steps: Steps, seconds: float | None) -> None:
    """Take the sample time and the gaps from this clock, which counts `seconds` as 1."""
    sampling.clock, sampling.unit_s, sampling.steps = name, seconds, steps
    if seconds and 0 < steps.usual * seconds < math.inf:
        sampling.dt = float(f"{steps.usual * seconds:.{4 if seconds > 3600 else 6}g}")
    sampling.gaps[1:] |= steps.restarts if steps.uneven else steps.lost | steps.restarts
    if not steps.uneven and (lost := np.count_nonzero(steps.lost)):
        sampling.notes.append(f'"{name}" skips ahead in {counted(int(lost), "place")}.')
    if restarts := np.count_nonzero(steps.restarts):
        sampling.notes.append(f'"{name}" starts again in {counted(int(restarts), "place")}.')
    if steps.bursty:
        sampling.notes.append(
            f'"{name}" is coarse or comes in bursts, so the rows are taken as evenly spaced at its average pace.'
        )

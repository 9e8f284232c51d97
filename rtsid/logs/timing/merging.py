"""From the tables of a log, each with its own clock and pace, to one whose rows are a sample time apart."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from rtsid.arrays import Flags, Floats, Rows
from rtsid.errors import InputError
from rtsid.logs.names import distinct, find, listed
from rtsid.logs.table import OmissionNote, Table, has_columns, spelled
from rtsid.logs.timing import clock
from rtsid.logs.timing.resampling import TimeGrid, grid_along, grid_over, resample
from rtsid.logs.timing.sampling import Sampling, checked_dt, find_sampling, marked_runs, unwrapped_times
from rtsid.logs.timing.traces import MOST_LOST, TimedColumns, trace_of

# All the topics of a flight log at the rate of its fastest would take gigabytes, and are only looked at.
_MOST_VALUES_TO_LOOK_AT = 1_000_000
# Topics that share a table fill its rows in turn, a few at a time. A failing sensor leaves longer stretches.
_LONGEST_TURN = 10
_FULLEST_TURN = 0.75  # share of the rows that such a topic may fill
# If no output is measured in this share of the rows, the rows are far finer than a fit can use.
_SPARSEST = 0.03
# Rows from several topics may be written a little out of order. A clock that goes back by more rows has restarted.
_MOST_ROWS_OUT_OF_ORDER = 20
# No clock counts this far, so a later time is a damaged one.
_LATEST_S = 1e12


@dataclass(frozen=True)
class MergeRequest:
    """The columns that are needed, and the flags that say how they are timed. Without outputs, all are needed."""

    outputs: Sequence[str] = ()
    inputs: Sequence[str] = ()
    no_clocks: Sequence[str] = ()
    """Named as outputs or inputs themselves, and not just used in a formula."""
    time: str | None = None
    dt: float | None = None
    inputs_before: bool = False
    step_s: float | None = None
    """The step to resample to, if `dt` gives none. A log that is even keeps its own."""

    @property
    def names(self) -> list[str]:
        return [*self.outputs, *self.inputs]


class Merged(NamedTuple):
    table: Table
    sampling: Sampling
    traces: Sequence[TimedColumns] = ()
    """What was read, if the table is resampled from it."""


class _Timed(NamedTuple):
    table: Table
    clock: str
    unit_s: float


def merge(tables: Sequence[Table], request: MergeRequest) -> Merged:
    """One table with the requested columns, and its sampling. It is resampled only if it has to be."""
    # Whoever asked for a name that is lacking will list what there is. The grid itself has a time.
    if not has_columns(tables, [name for name in request.names if find(name, ["time"]) is None]):
        request = replace(request, outputs=(), inputs=())
    tables, notes = _needed(tables, request), [note for table in tables for note in table.notes]
    timed: list[_Timed] = []
    if len(tables) > 1:
        timed, untimed = _with_clocks(tables, request)
        if len(timed) < 2 or (untimed and request.names):
            tables, timed = [_without_clocks(tables, timed, untimed, request, notes)], []
        elif untimed:
            notes.append(f"No time is known for {listed([name for t, _ in untimed for name in t.columns])}.")
    notes = list(dict.fromkeys(notes))
    with np.errstate(all="ignore"):
        return _resampled(timed, request, notes) if timed else _alone(replace(tables[0], notes=notes), request)


def _needed(tables: Sequence[Table], request: MergeRequest) -> Sequence[Table]:
    """A name that several tables have is their clock, which does not make them needed."""
    counts = Counter(name for table in tables for name in table.columns)
    names = [name for name in spelled(request.names, tables) if counts[name] == 1]
    return [table for table in tables if any(name in table.columns for name in names)] or tables


def _with_clocks(tables: Sequence[Table], request: MergeRequest) -> tuple[list[_Timed], list[tuple[Table, str]]]:
    """The tables whose time is known, and the others with the reason. Short ones go by the longest one's clock."""
    timed: dict[int, _Timed] = {}
    units_s: dict[str, float] = {}
    untimed = []
    for place, table in sorted(enumerate(tables), key=lambda item: -item[1].rows):
        name = table.clock or next((name for name in units_s if name in table.columns), None)
        if name is not None:
            unit = clock.unit_of(name, table.units[name])
            timed[place] = _Timed(table, name, clock.SECONDS_IN[unit] if unit else units_s[name])
            continue
        sampling = find_sampling(table, request.time, request.dt, request.no_clocks)
        if sampling.clock and sampling.unit_s:
            units_s[sampling.clock] = sampling.unit_s
            timed[place] = _Timed(table, sampling.clock, sampling.unit_s)
        elif sampling.clock:
            raise InputError(f"{table.source}: {sampling.why_unknown}")
        elif table.stamps_s is not None:
            timed[place] = _Timed(table, table.stamps_name, 1.0)
        else:
            untimed.append((table, sampling.why_unknown))
    return [timed[place] for place in sorted(timed)], untimed


def _without_clocks(
    tables: Sequence[Table],
    timed: Sequence[_Timed],
    untimed: Sequence[tuple[Table, str]],
    request: MergeRequest,
    notes: list[str],
) -> Table:
    """Tables without a clock go side by side with those of the same length."""
    main = timed[0].table if timed else max(tables, key=lambda table: table.rows * len(table.columns))
    alike = [main, *(table for table, _ in untimed if table.rows == main.rows and table is not main)]
    if left := [name for table in tables if all(table is not other for other in alike) for name in table.columns]:
        if request.names:
            raise InputError(
                f"{main.source}: {listed(left)} cannot be lined up with {listed(list(main.columns))}. "
                "They need a time column each, or the same number of rows."
            )
        notes.append(OmissionNote(f"Not shown, having another length and no time: {listed(left)}.", left))
    return replace(
        main,
        columns={name: values for table in alike for name, values in table.columns.items()},
        units={name: unit for table in alike for name, unit in table.units.items()},
        gaps=np.logical_or.reduce([table.gaps for table in alike]),
    )


def _alone(table: Table, request: MergeRequest) -> Merged:
    """A table whose rows are even stays as it is."""
    sampling = find_sampling(table, request.time, request.dt, request.no_clocks)
    steps = sampling.steps
    if steps and sampling.clock and sampling.unit_s:
        names = [name for name in spelled(request.names, [table]) or table.columns if name != sampling.clock]
        surely = (
            steps.uneven or steps.doubled or _takes_turns(table, _to_fill(table, names, request), bool(request.names))
        )
        if names and (surely or np.mean(steps.lost) > MOST_LOST):
            notes = table.notes + sampling.lasting_notes
            merged = _resampled([_Timed(table, sampling.clock, sampling.unit_s)], request, notes)
            if surely or all(trace.on_change for trace in merged.traces):
                return merged
    return Merged(table, sampling)


def _to_fill(table: Table, names: Sequence[str], request: MergeRequest) -> list[str]:
    """The columns that need a value in each row. An output's empty cell only says that it was not measured."""
    outputs = spelled(request.outputs, [table])
    if not any(np.mean(np.isfinite(table.columns[name])) >= _SPARSEST for name in outputs):
        return list(names)
    in_formulas = spelled([name for name in request.outputs if name not in request.no_clocks], [table])
    return [name for name in names if name not in outputs or name in in_formulas]


def _takes_turns(table: Table, names: Sequence[str], named: bool) -> bool:
    """Several topics in one table, each row with the cells of the others empty."""
    lacking = [np.isnan(table.columns[name]) for name in names]
    if table.rows < 2 * _LONGEST_TURN or not lacking or not (any if named else all)(map(np.any, lacking)):
        return False
    empty = np.logical_or.reduce(lacking)
    for name, values in table.columns.items():
        known = np.isfinite(values)
        count, turns = int(known.sum()), int((known[1:] & ~known[:-1]).sum()) + 1
        in_turn = name in names or np.mean(known[empty]) > 0.5  # and not just a column of rare remarks
        if in_turn and 0 < count < min(_FULLEST_TURN * table.rows, _LONGEST_TURN * turns):
            return True
    return False


def _resampled(timed: Sequence[_Timed], request: MergeRequest, notes: list[str]) -> Merged:
    """Put the needed columns of tables with known times on one even grid."""
    tables = [each.table for each in timed]
    source = ", ".join(dict.fromkeys(table.source for table in tables))
    needed = spelled(request.names, tables) or [name for table in tables for name in table.columns]
    outputs = set(spelled(request.outputs, tables) or needed)
    traces, run_starts_s = _traces(timed, request, set(needed), outputs)
    try:
        grid = _grid(traces, outputs, run_starts_s, request)
    except InputError as error:
        raise InputError(f"{source}: {error}") from None
    columns: dict[str, Floats] = {}
    gaps, inputs = grid.gaps.copy(), set(needed) - outputs
    for trace in traces:
        values, holes = resample(trace, grid, run_starts_s, inputs, request.inputs_before)
        columns |= values
        gaps |= holes & bool(request.names)
    # A lone table keeps its clock's name and unit, which a formula may use.
    lone = timed[0] if len({each.clock for each in timed}) == 1 and timed[0].clock in tables[0].columns else None
    name = lone.clock if lone else distinct([*columns, "time"])[-1]
    units = {column: unit for table in tables for column, unit in table.units.items() if column in columns}
    columns = {name: grid.times_s / (lone.unit_s if lone else 1.0), **columns}
    units[name] = lone.table.units[name] if lone else "s"
    if request.names:
        columns, gaps = _where_all_are_known(columns, gaps, source)
    gaps[0] = False
    skipped = max((table.skipped for table in tables), key=lambda counts: sum(counts.values()))
    table = Table(source, columns, units, gaps, skipped=skipped, notes=[*notes, _note(traces, grid, request)])
    return Merged(table, Sampling(gaps, grid.step_s, name), traces)


def _traces(
    timed: Sequence[_Timed], request: MergeRequest, needed: set[str], outputs: set[str]
) -> tuple[list[TimedColumns], Floats]:
    """The needed signals at their own times, and the times at which a new run starts."""
    traces, run_starts_s = [], np.empty(0)
    for table, name, unit_s in timed:
        times_s = unwrapped_times(table, name) * unit_s
        times_s[np.abs(times_s) > _LATEST_S] = np.nan
        times_s, run_starts_s = _end_to_end(table, times_s, request)
        if len(run_starts_s) and len(timed) > 1:
            raise InputError(f'{table.source}: "{name}" starts again, so its signals cannot be lined up. Split it.')
        for rows, names in _read_together(table, times_s, name):
            if needed.intersection(names):
                columns = {column: table.columns[column][rows] for column in names}
                trace = trace_of(times_s[rows], columns, outputs, table.on_change)
                traces.append(replace(trace, columns={n: values for n, values in columns.items() if n in needed}))
    return traces, run_starts_s


def _end_to_end(table: Table, times_s: Floats, request: MergeRequest) -> tuple[Floats, Floats]:
    """Times in which each run follows the one before, and the times at which the later runs start."""
    known = np.flatnonzero(np.isfinite(times_s))
    steps = np.diff(times_s[known])
    usual = steps[steps > 0].mean() if (steps > 0).any() else 0.0
    restarts = (steps < -_MOST_ROWS_OUT_OF_ORDER * usual) | ((steps < -usual) & (times_s[known[1:]] <= times_s[0]))
    starts = restarts.copy()
    for _, changes in marked_runs(table, [name for name in table.columns if find(name, request.no_clocks) is None]):
        starts |= changes[known[1:] - 1]
    times_s[known[1:]] += np.cumsum((usual - steps) * (starts & (steps <= 0)))
    return times_s, times_s[known[1:]][starts]


def _read_together(table: Table, times_s: Floats, clock_name: str) -> Iterator[tuple[slice | Rows, list[str]]]:
    """The columns that have values in the same rows, and those rows by time. Of rows at one time, the last counts."""
    groups, timed = defaultdict(list), np.isfinite(times_s)
    for name, values in table.columns.items():
        if name != clock_name:
            groups[np.packbits(np.isfinite(values)).tobytes()].append(name)
    for names in groups.values():
        rows = np.flatnonzero(timed & np.isfinite(table.columns[names[0]]))
        if len(rows) == table.rows and (np.diff(times_s) > 0).all():
            yield slice(None), names
        elif len(rows):
            rows = rows[np.argsort(times_s[rows], kind="stable")]
            yield rows[np.append(np.diff(times_s[rows]) > 0, True)], names


def _grid(traces: Sequence[TimedColumns], outputs: set[str], run_starts_s: Floats, request: MergeRequest) -> TimeGrid:
    """The times to resample to. They follow the slowest output, since rows between its readings would be made up."""
    step_s = request.step_s if request.dt is None else checked_dt(request.dt)
    width = 1 + sum(len(trace.columns) for trace in traces)
    paced = [trace for trace in traces if trace.step_s > 0 and outputs.intersection(trace.columns)]
    if not paced:
        raise InputError(f"there are too few readings of {listed(sorted(outputs))} to tell a sample time.")
    if request.names or len(traces) == 1:
        return grid_along(max(paced, key=lambda trace: trace.step_s), step_s, run_starts_s, width)
    longest = max(paced, key=lambda trace: len(trace.times_s))
    most_values = max(_MOST_VALUES_TO_LOOK_AT, 2 * len(longest.times_s) * (1 + len(longest.columns)))
    return grid_over(traces, step_s or longest.step_s, most_values // width)


def _where_all_are_known(columns: dict[str, Floats], gaps: Flags, source: str) -> tuple[dict[str, Floats], Flags]:
    known = np.logical_and.reduce([np.isfinite(values) for values in columns.values()])
    if not known.any():
        names = listed(list(columns)[1:])
        raise InputError(f"{source}: there is no time at which {names} all have a value. Do they share a clock?")
    gaps[1:] |= ~known[:-1]
    return {name: values[known] for name, values in columns.items()}, gaps[known]


def _note(traces: Sequence[TimedColumns], grid: TimeGrid, request: MergeRequest) -> str:
    """The sentence that tells why the log was resampled."""
    if len(traces) > 1:
        cause = "The signals have their own times"
    elif traces[0].on_change:
        cause = "The log has a row for each change"
    elif traces[0].even:
        return "Rows that repeat a time, or have no values, are left out."
    else:
        cause = "The rows come at uneven times"
    if len(traces) > 1 and not request.names:
        return f"{cause}. They are shown every {grid.step_s:g} s, and a fit goes by the slowest of its outputs."
    return f"{cause}, so the values are resampled every {grid.step_s:g} s. --dt sets another step."

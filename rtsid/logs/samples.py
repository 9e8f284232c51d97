"""From a log or a recording to what estimators take: outputs, inputs, gaps and a sample time."""

from __future__ import annotations

import itertools
import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, TypedDict, Unpack

import numpy as np

from rtsid.arrays import Flags, Floats
from rtsid.errors import InputError
from rtsid.files import StrPath
from rtsid.logs.columns.derived import Derived, feeding, sources
from rtsid.logs.columns.stated_steps import Step, parse_steps, stated_input
from rtsid.logs.names import counted, find, listed, require, split_unit
from rtsid.logs.overview import statistics
from rtsid.logs.recording import Recording, is_recording, read_recording
from rtsid.logs.sources import Source, as_sources, read_tables
from rtsid.logs.table import OmissionNote, ReaderOptions, Table
from rtsid.logs.timing.merging import MergeRequest, merge
from rtsid.logs.timing.sampling import Sampling, checked_dt, row_seconds
from rtsid.logs.timing.traces import TimedColumns
from rtsid.model.storage import is_model

if TYPE_CHECKING:
    from rtsid.identify.process.review import InputSource

Names = str | Sequence[str]
_BLOCK_ROWS = 16_384
_MAGIC_BYTES = 32  # enough to tell a model file by
_MOST_LOST = 1e9  # samples in one gap, so that the count fits an integer


class ReadOptions(TypedDict, total=False):
    """Each is the flag of `rtsid fit` with the same name."""

    dt: float | None
    time: str | None
    signals: Sequence[str]
    steps: Sequence[str]
    inputs_before: bool
    columns: Sequence[str]
    decimal: str | None
    encoding: str | None
    dbc: StrPath | None


@dataclass(frozen=True, repr=False)
class Log:
    """A log or a recording, as it stands."""

    table: Table
    sampling: Sampling
    recording: Recording | None
    traces: Sequence[TimedColumns] = ()
    """What was read, if the table is resampled from it."""

    @property
    def notes(self) -> list[str]:
        return [*map(str, self.table.notes), *self.sampling.notes]  # plain text, for JSON

    @property
    def rows(self) -> int:
        """Of a long recording, the table holds only the newest."""
        return self.recording.overview.signals.rows if self.recording else self.table.rows

    def statistics(self, name: str) -> dict[str, float]:
        """Of one column, in all the rows."""
        if self.recording:
            return self.recording.overview.signals.statistics(list(self.table.columns).index(name))
        return statistics(self.table.columns[name])


@dataclass(frozen=True, repr=False)
class Samples:
    """`y[k]` is measured, then `u[k]` acts until the next row. A missing value is NaN."""

    source: str
    outputs: list[str]
    inputs: list[str]
    y: Floats
    u: Floats
    gaps: Flags
    """True for a row that does not follow the one before."""
    dt: float
    units: dict[str, str] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    recording: Recording | None = None
    lost: dict[int, int] = field(default_factory=dict)
    """For a row after a gap, how many samples the clock shows to be missing."""
    input_source: InputSource = "logged"
    stream: Callable[[], Iterator[Samples]] | None = None
    """Gives all the rows in pieces, if these are only the newest of a long recording."""

    @property
    def rows(self) -> int:
        return self.recording.overview.signals.rows if self.recording else len(self.y)

    def pieces(self) -> Iterator[Samples]:
        return self.stream() if self.stream else iter([self])

    @property
    def usable(self) -> Flags:
        """The rows that have every input. An output may be NaN, which says that it was not measured."""
        broken = ~np.isfinite(self.y) if self.recording else np.isinf(self.y)  # a run drops such a sample
        return np.logical_and(np.isfinite(self.u).all(axis=1), ~broken.any(axis=1))

    @property
    def sound_samples(self) -> int:
        """How many of the whole rows may be learned from."""
        sound = self.recording.sound_samples if self.recording else None
        return self.rows if sound is None else sound

    @property
    def spread(self) -> list[float]:
        """Each output's standard deviation: the error of guessing its mean."""
        return np.nanstd(np.clip(self.y, -1e150, 1e150), axis=0).tolist()

    def runs(self) -> Iterator[slice]:
        """The stretches of usable rows without a gap, if anything was measured in them."""
        whole = self.usable
        joined = whole[1:] & whole[:-1] & ~self.gaps[1:]
        starts = np.flatnonzero(whole & ~np.append(False, joined))
        ends = np.flatnonzero(whole & ~np.append(joined, False)) + 1
        return (rows for rows in map(slice, starts.tolist(), ends.tolist()) if np.isfinite(self.y[rows]).any())

    def __repr__(self) -> str:
        return f"<Samples of {self.source}: {len(self.y):,} rows from {listed(self.inputs)} to {listed(self.outputs)}>"


def as_names(names: Names) -> list[str]:
    return [names] if isinstance(names, str) else list(names)


def is_model_file(path: StrPath) -> bool:
    """False for a file that cannot be read, so that the reader of logs says why."""
    try:
        if not Path(path).is_file():
            return False
        with Path(path).open("rb") as file:
            return is_model(file.read(_MAGIC_BYTES))
    except OSError:
        return False


def read_samples(
    path: Source | Sequence[Source],
    outputs: Names = (),
    inputs: Names = (),
    *,
    progress: Callable[[float], None] = lambda share: None,
    advice: str = "",
    step_s: float | None = None,
    brief: bool = False,
    **options: Unpack[ReadOptions],
) -> Samples:
    """A recording knows its own outputs and inputs. For a log, name them."""
    outputs, inputs = as_names(outputs), as_names(inputs)
    log = read_log(path, outputs, inputs, progress, step_s, brief, **options)
    return samples_of(log, outputs, inputs, advice, **options)


def read_log(
    path: Source | Sequence[Source],
    outputs: Sequence[str] = (),
    inputs: Sequence[str] = (),
    progress: Callable[[float], None] = lambda share: None,
    step_s: float | None = None,
    brief: bool = False,
    **options: Unpack[ReadOptions],
) -> Log:
    """Several files are the signals of one run. `step_s` is the step for a log that has to be resampled.

    With `brief`, only the newest rows of a long recording are held.
    """
    if unknown := set(options) - set(ReadOptions.__annotations__):
        raise TypeError(f"unexpected keyword argument {unknown.pop()!r}")
    files, signals, dt = as_sources(path), as_names(options.get("signals", ())), options.get("dt")
    for file in (file for file in files if isinstance(file, str | os.PathLike)):
        if is_model_file(file):
            raise InputError(f"{file} is a model, and holds no samples. Name a log or a recording.")
        if len(files) == 1 and is_recording(file):
            return log_of(read_recording(file, brief, progress), str(file), dt)
    named = [*outputs, *(() if _steps(options) else inputs)]
    wanted = sources(named, signals)
    reading = ReaderOptions(
        wanted,
        columns=options.get("columns", ()),
        decimal=options.get("decimal"),
        encoding=options.get("encoding"),
        dbc=options.get("dbc"),
        progress=progress,
    )
    tables = read_tables(files, reading)
    measured = feeding(outputs, signals)
    others = [name for name in wanted if name not in measured]
    request = MergeRequest(
        outputs=measured,
        inputs=others,
        no_clocks=named,
        time=options.get("time"),
        dt=dt,
        inputs_before=options.get("inputs_before", False),
        step_s=step_s,
    )
    table, sampling, traces = merge(tables, request)
    return Log(table, sampling, None, traces)


def log_of(recording: Recording, source: str, dt: float | None = None) -> Log:
    """Its gaps and sample time are the ones that the run went by, so its clock is not looked at again."""
    signals = recording.header.rig.outputs + recording.header.rig.inputs
    columns = dict(zip((signal.name for signal in signals), (*recording.y.T, *recording.u.T), strict=True))
    units = {signal.name: signal.unit for signal in signals}
    notes = [note[0].upper() + note[1:] for note in recording.notes]
    if recording.sound_samples is not None:
        notes.append(f"A sensor failed in this run, so only its first {recording.sound_samples:,} samples are learned.")
    table = Table(source, columns, units, recording.gap, recording.time_s, "time", notes=notes)
    return Log(table, Sampling(recording.gap, recording.dt if dt is None else checked_dt(dt), "time"), recording)


def samples_of(
    log: Log, outputs: Sequence[str] = (), inputs: Sequence[str] = (), advice: str = "", **options: Unpack[ReadOptions]
) -> Samples:
    """`advice` is for a name that the log lacks, if no flag gave the names."""
    table, gaps, dt = log.table, log.sampling.gaps, log.sampling.dt
    if steps := _steps(options):
        return _with_stated_input(log, steps, outputs, inputs, advice, options)
    outputs, inputs = _with_defaults(log, outputs, inputs)
    signals = as_names(options.get("signals", ()))
    derived = Derived(signals, list(table.columns), dt or 1.0, table.source)
    y_places = [_place(name, derived.names, table, advice or "Check --outputs.") for name in outputs]
    u_places = [_place(name, derived.names, table, advice or "Check --inputs.") for name in inputs]
    places = y_places + u_places
    if twice := [place for place in places if places.count(place) > 1]:
        raise InputError(f'"{derived.names[twice[0]]}" is named twice among the outputs and inputs.')
    if dt is None:
        raise InputError(f"{table.source}: {log.sampling.why_unknown}")

    early = options.get("inputs_before", False)
    y, u = _signals(derived, list(table.columns.values()), gaps, y_places, u_places)
    if early:
        _take_inputs_from_the_next_row(u, gaps)

    spelled = [derived.names[place] for place in places]
    bare = [name if log.recording else split_unit(name)[0] for name in spelled]
    names = bare if len({name.casefold() for name in bare}) == len(bare) else spelled
    known_units = table.units | derived.units
    units = {name: known_units[full] for name, full in zip(names, spelled, strict=True) if known_units[full]}
    notes = [*log.notes, *_missing(log, sources(spelled, signals))]
    outputs, inputs = names[: len(outputs)], names[len(outputs) :]
    samples = Samples(
        table.source, outputs, inputs, y, u, gaps, dt, units, notes, recording=log.recording, lost=_lost(log, dt)
    )
    if not (recording := log.recording) or not recording.is_excerpt:
        return samples

    def stream() -> Iterator[Samples]:
        afresh = Derived(signals, list(table.columns), samples.dt, table.source)
        for rows in recording.pieces():
            y, u = _signals(afresh, [*rows.y.T, *rows.u.T], rows.gap, y_places, u_places)
            yield replace(samples, y=y, u=u, gaps=rows.gap)

    return replace(samples, stream=(lambda: _with_inputs_from_the_next_row(stream())) if early else stream)


def _signals(
    derived: Derived, columns: Sequence[Floats], gaps: Flags, y_places: list[int], u_places: list[int]
) -> tuple[Floats, Floats]:
    """The outputs and the inputs, as (rows, signals), with the derived ones computed a block at a time."""
    y, u = np.empty((len(gaps), len(y_places))), np.empty((len(gaps), len(u_places)))
    for start in range(0, len(gaps), _BLOCK_ROWS):
        rows = slice(start, start + _BLOCK_ROWS)
        extended = derived.extend([column[rows] for column in columns], gaps[rows])
        for target, place in zip((*y.T, *u.T), y_places + u_places, strict=True):
            target[rows] = extended[place]
    return y, u


def _lost(log: Log, dt: float) -> dict[int, int]:
    rows = np.flatnonzero(log.sampling.gaps[1:]) + 1
    if log.recording or not len(rows):
        return {}
    seconds = row_seconds(log.table, log.sampling, dt)
    counts = np.rint((seconds[rows] - seconds[rows - 1]) / dt).clip(0, _MOST_LOST).astype(int) - 1
    return dict(zip(rows[counts > 0].tolist(), counts[counts > 0].tolist(), strict=True))


def _steps(options: ReadOptions) -> list[Step]:
    steps = options.get("steps", ())
    return parse_steps([steps] if isinstance(steps, str | int | float) else steps)


def _with_stated_input(
    log: Log, steps: list[Step], outputs: Sequence[str], inputs: Sequence[str], advice: str, options: ReadOptions
) -> Samples:
    """Samples whose input comes from `--step`. `inputs` only names it: a column of that name is not read."""
    if len(inputs) > 1 or log.recording:
        raise InputError(
            "--step states the only input of a log, so it goes with neither a recording nor more --inputs."
        )
    options["steps"] = ()
    samples, name = samples_of(log, outputs, (), advice, **options), inputs[0] if inputs else "step"
    if find(name, samples.outputs) is not None:
        raise InputError(f'"{name}" is named twice among the outputs and inputs.')
    seconds = row_seconds(log.table, log.sampling, samples.dt)
    values, note, timed = stated_input(steps, name, seconds, samples.dt, samples.y[:, 0])
    return replace(
        samples,
        inputs=[name],
        u=values[:, None],
        notes=[*samples.notes, note],
        input_source="stated" if timed else "placed",
    )


def _with_defaults(log: Log, outputs: Sequence[str], inputs: Sequence[str]) -> tuple[Sequence[str], Sequence[str]]:
    """The names that were given, or else a recording's own."""
    if log.recording:
        rig, named = log.recording.header.rig, [*outputs, *inputs]
        outputs = outputs or [signal.name for signal in rig.outputs if find(signal.name, named) is None]
        inputs = inputs or [signal.name for signal in rig.inputs if find(signal.name, named) is None]
    if not outputs:
        raise InputError(
            f"{log.table.source} has {listed(list(log.table.columns))}. "
            "Say which the rig measures with --outputs, and which drive it with --inputs."
        )
    return outputs, inputs


def _place(name: str, names: Sequence[str], table: Table, advice: str) -> int:
    try:
        return require(name, names, table.source, advice)
    except InputError as error:  # a note may tell why: the column holds text, or the header does not fit
        telling = [note for note in table.notes if isinstance(note, OmissionNote) and note.explains(name)]
        raise InputError(" ".join([str(error), *telling[:1]])) from None


def _take_inputs_from_the_next_row(u: Floats, gaps: Flags) -> None:
    """The last row of a run keeps its own input, from which nothing is learned."""
    for column in u.T:
        np.copyto(column[:-1], column[1:], where=~gaps[1:])


def _with_inputs_from_the_next_row(pieces: Iterator[Samples]) -> Iterator[Samples]:
    for piece, following in itertools.pairwise(itertools.chain((each for each in pieces if len(each.y)), [None])):
        assert piece
        _take_inputs_from_the_next_row(piece.u, piece.gaps)
        if following and not following.gaps[0]:
            piece.u[-1] = following.u[0]
        yield piece


def _missing(log: Log, names: Sequence[str]) -> Iterator[str]:
    for name in (name for name in log.table.columns if any(find(used, [name]) is not None for used in names)):
        if count := log.statistics(name)["missing"]:
            yield f'"{name}" has no value in {counted(int(count), "row")}.'

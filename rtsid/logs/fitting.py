"""The estimators of a run, over logs and recordings."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Unpack

import msgspec
import numpy as np

from rtsid.arrays import Floats
from rtsid.errors import InputError
from rtsid.files import StrPath
from rtsid.identify.identifier import Identifier
from rtsid.logs import freerun
from rtsid.logs.alignment import alignment_note
from rtsid.logs.columns.wraps import wrap_notes
from rtsid.logs.free_swing import with_free_swing_checked
from rtsid.logs.names import listed, require
from rtsid.logs.one_loop import with_process_model
from rtsid.logs.parts import read_like, read_parts
from rtsid.logs.samples import Names, ReadOptions, Samples, as_names
from rtsid.logs.sources import Source
from rtsid.model.evidence import Trust, TrustCode
from rtsid.model.model import Model
from rtsid.model.narx import NarxModel
from rtsid.notebook import Displayed

if TYPE_CHECKING:
    from rtsid.discern.simulated_runs import ReferenceRun
    from rtsid.logs.physical import PhysicalFit
    from rtsid.plants.plant import Plant

Progress = Callable[[str, float], None]
"""Is told what is being done, and the share of that which is done."""

_BLOCK_ROWS = 2048
_MOST_EXAMPLE_ROWS = 50_000
_MOSTLY_MEASURED = 0.8  # share of the rows in which a network needs each output


@dataclass(frozen=True, repr=False)
class Fit(Displayed):
    """What `fit` returns: the model, and what was noticed on the way."""

    model: Model
    rows: int
    gaps: int
    notes: list[str]
    """What was skipped, assumed or noticed in the files."""
    history: dict[str, Floats]
    """With a plant: rows of (seconds, value) that show how each parameter settled."""
    validation: freerun.Validation | None = None
    tree: NarxModel | None = None
    """The IMTI member, even if others simulated better."""

    def summary(self) -> dict[str, Any]:
        model = self.model.summary()
        return {
            "rows": self.rows,
            "samples": self.model.samples,
            "gaps": self.gaps,
            "dt": self.model.dt,
            "trust": model["trust"],
            "parameters": model["parameters"],
            "notes": self.notes,
            "validation": self.validation.summary() if self.validation else None,
            "model": model,
        }

    def describe(self) -> list[str]:
        return self.model.describe() + (self.validation.describe(self.model) if self.validation else [])

    def __repr__(self) -> str:
        return f"<Fit of {self.rows:,} rows: {self.model!r}>"


def fit(
    paths: Source | Sequence[Source],
    outputs: Names = (),
    inputs: Names = (),
    *,
    angles: Names = (),
    lags: int | None = None,
    plant: Plant | None = None,
    network: StrPath | None = None,
    noise: float | None = None,
    validate: Source | None = None,
    effort: float | None = None,
    progress: Progress = lambda task, share: None,
    **options: Unpack[ReadOptions],
) -> Fit:
    """What `rtsid fit` does, with its flags as arguments. A recording needs none, and gives the model of its run."""
    if plant and not outputs and not inputs:
        outputs, inputs = plant.measured, list(plant.inputs)
    parts = read_parts(paths, outputs, inputs, progress, **options)
    outputs, inputs = outputs or parts[0].outputs, inputs or parts[0].inputs
    held_out = None if validate is None else read_like(parts[0], validate, outputs, inputs, progress, **options)
    return learn(
        parts,
        angles=angles,
        lags=lags,
        plant=plant,
        network=network,
        noise=noise,
        held_out=held_out,
        effort=effort,
        progress=progress,
    )


def learn(
    parts: Sequence[Samples],
    *,
    angles: Names = (),
    lags: int | None = None,
    plant: Plant | None = None,
    network: StrPath | None = None,
    noise: float | None = None,
    held_out: Samples | None = None,
    effort: float | None = None,
    progress: Progress = lambda task, share: None,
    as_run: bool = False,
) -> Fit:
    """Learn from each part in turn, with a gap between them. `as_run` keeps the model of the recorded run."""
    first, everything = parts[0], [*parts, *([held_out] if held_out else [])]
    for part in everything[1:]:
        _check_alike(part, first)
    if not plant and (network or noise is not None):
        raise InputError("--network and --noise need --plant.")
    for place, name in enumerate(first.outputs):
        pieces = (piece for part in parts for piece in part.pieces())
        if not any(np.isfinite(piece.y[piece.usable, place]).any() for piece in pieces):
            raise InputError(f"{first.source}: no row has a value for each of {listed([name, *first.inputs])}.")
    identifier = _identifier(first, as_names(angles), lags)
    rows = sum(part.rows for part in parts)
    physics = _physics(plant, network, noise, first, rows) if plant else None
    gaps = -1
    for part, before in zip(parts, itertools.accumulate((part.rows for part in parts), initial=0), strict=False):
        sound = identifier.samples + part.sound_samples
        for fresh, row, y, u in _blocks(part):
            if fresh and (gaps := gaps + 1):
                identifier.gap()
            if physics and (kept := sound - identifier.samples) > 0:
                physics.observe(fresh and gaps > 0, before + row, y[:kept], u[:kept])
            identifier.observe_many(y, u)
            progress("Learning", (before + row) / rows)
        if sound < identifier.samples:  # as the run did, to give its model bit for bit
            identifier = identifier.before(sound)

    progress("Refining the model", 0.0)
    model = identifier.model(seconds=effort, progress=lambda share: progress("Refining the model", share))
    model = model.replace(dt=first.dt)
    model = model if as_run else _reviewed(model, parts, lags).with_experience(model.experience)
    model = model.replace(units=first.units)
    notes = [f"{part.source}: {note}" if len(everything) > 1 else note for part in everything for note in part.notes]
    wraps = wrap_notes(first, model.angles) if first.recording else ()  # a log's are reasons for distrust
    notes += filter(None, [alignment_note(first), *wraps])
    history = physics.history() if physics else _recorded_history(parts[-1])
    if physics:
        progress("Fitting the parameters", 0.0)
        fitted = physics.estimates()
        model = model.replace(parameters={name: found["value"] for name, found in fitted.items()}, discerned=fitted)
        notes += physics.notes(fitted)
    elif history:
        model = _with_recorded_parameters(model, parts[-1], history)
        notes.append("The parameters are those that the run ended with. Give --plant to fit them to all of it.")
    validation = freerun.validate(model, held_out) if held_out else None
    return Fit(model, rows, gaps, notes, history, validation, identifier.tree())


def _is_step_test(model: Model, parts: Sequence[Samples]) -> bool:
    """Whether recordings hold one step, with no earlier run's samples before it and no failed sensor after it."""
    return TrustCode.ONE_STEP in model.trust.codes and all(
        part.recording and not part.recording.header.experience and part.sound_samples >= part.rows for part in parts
    )


def _reviewed(model: Model, parts: Sequence[Samples], lags: int | None) -> Model:
    """Apply the checks that need a whole log. A recording keeps its run's model, unless it is of a single step."""
    if parts[0].recording and not _is_step_test(model, parts):
        return model
    if wraps := [(TrustCode.WRAPS, reason) for reason in wrap_notes(parts[0], model.angles)]:
        return replace(model, trust=Trust.of(wraps))
    if model.angles or lags:
        return model
    return with_free_swing_checked(with_process_model(model, parts), parts)


def _check_alike(part: Samples, first: Samples) -> None:
    freerun.check_sample_time(part, first.dt, first.source)
    if (len(part.outputs), len(part.inputs)) != (len(first.outputs), len(first.inputs)):
        raise InputError(f"{part.source} has other signals than {first.source}. Name --outputs and --inputs.")
    for name, first_name in zip(part.outputs + part.inputs, first.outputs + first.inputs, strict=True):
        unit, first_unit = part.units.get(name), first.units.get(first_name)
        if unit and first_unit and unit != first_unit and (len(unit) < 3 or unit.lower() != first_unit.lower()):
            raise InputError(f'"{name}" is in {unit} in {part.source}, but in {first_unit} in {first.source}.')


def _identifier(samples: Samples, angles: Sequence[str], lags: int | None) -> Identifier:
    """An empty identifier for these signals, or for a recording one that knows what its run began with."""
    dt, experience = samples.dt, None
    if samples.recording:  # exactly as the run built it
        header = samples.recording.header
        angles = angles or [name for name in header.angles if name in samples.outputs]
        dt, lags = header.rig.dt, header.lags if lags is None else lags
        own = [[signal.name for signal in signals] for signals in (header.rig.outputs, header.rig.inputs)]
        experience = header.experience if own == [list(samples.outputs), list(samples.inputs)] else None
    places = [require(name, samples.outputs, "--outputs", "Check --angles.") for name in angles]
    identifier = Identifier(samples.outputs, samples.inputs, dt, [samples.outputs[place] for place in places], lags)
    if experience:
        identifier.recall(experience)
    return identifier


def _blocks(part: Samples) -> Iterator[tuple[bool, int, Floats, Floats]]:
    """Whole rows, with whether they start a run and how many rows came before them."""
    before, joined = 0, False  # the rows of the pieces so far, and whether a run lasted to their end
    for piece in (piece for piece in part.pieces() if len(piece.y)):
        run = slice(0)
        for run in piece.runs():
            fresh = bool(run.start or piece.gaps[0] or not joined)
            for start in range(run.start, run.stop, _BLOCK_ROWS):
                rows = slice(start, min(start + _BLOCK_ROWS, run.stop))
                yield fresh and start == run.start, before + start, piece.y[rows], piece.u[rows]
        before, joined = before + len(piece.y), run.stop == len(piece.y)


def plant_example(plant: Plant, path: Source) -> tuple[Plant, ReferenceRun]:
    """For a network to be trained on runs like this log's: the plant at its rate, and its path and noise."""
    from rtsid.logs.physical import example_from, plant_on, plant_signals

    (part,) = read_parts(path, plant.measured, list(plant.inputs), lambda task, share: None)
    for name, share in zip(part.outputs, np.isfinite(part.y).mean(axis=0).tolist(), strict=True):
        if share < _MOSTLY_MEASURED:
            raise InputError(
                f'{part.source}: "{name}" has a reading in only {share:.0%} of the rows, and a network needs every '
                "reading in several rows running. Log it in each row, or do without: the Discerner takes slow sensors."
            )
    blocks = itertools.takewhile(lambda block: block[1] < _MOST_EXAMPLE_ROWS, _blocks(part))
    plant = plant_on(plant, part)
    return plant, example_from(plant, [(fresh, *plant_signals(plant, part, y, u)) for fresh, _, y, u in blocks])


def _physics(plant: Plant, network: StrPath | None, noise: float | None, first: Samples, rows: int) -> PhysicalFit:
    from rtsid.logs.physical import PhysicalFit  # only a fit with a plant loads its kernels

    return PhysicalFit(plant, network, noise, first, rows)


class _Estimate(msgspec.Struct):
    value: float
    interval: tuple[float, float]
    cdn: float | None = None


class _Ending(msgspec.Struct):
    parameters: dict[str, float]
    discerned: dict[str, _Estimate]


def _with_recorded_parameters(model: Model, samples: Samples, history: dict[str, Floats]) -> Model:
    """The plant is the user's code, which a recording must not run. One that is cut off has no intervals."""
    ending = samples.recording.ending if samples.recording else None
    if ending is None:
        return model.replace(parameters={name: float(values[-1, 1]) for name, values in history.items()})
    try:
        return model.replace(parameters=msgspec.convert(ending, _Ending).parameters, discerned=ending["discerned"])
    except msgspec.ValidationError as error:
        raise InputError(f"{samples.source} has a damaged ending.") from error


def _recorded_history(samples: Samples) -> dict[str, Floats]:
    recording = samples.recording
    if not recording or not recording.overview.ticks.rows:
        return {}
    return {name: np.column_stack(recording.history(name)) for name in recording.parameters}

"""Checks the general model of one loop against a process model, which needs far fewer moves of the input."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from rtsid.arrays import Floats
from rtsid.identify import gain_sign
from rtsid.identify.samples import Samples as Stored
from rtsid.logs.samples import Samples
from rtsid.model.evidence import FOLDS, Trust, TrustCode
from rtsid.model.model import Model

if TYPE_CHECKING:
    from rtsid.identify.process.review import InputSource

_MOST_ROWS = 2_000_000
_MOST_TO_CROSS_CHECK = 20_000  # rows, if nothing speaks against the general model
_LONGEST_BRIDGE = 20  # rows
_FEW_FOLDS = 2.5  # in which the input moves
_FEWEST_MOVES, _FEWEST_ROWS = 2 * FOLDS, 300  # on which cross-validation is taken at its word
_ONLY_NOISE = 1.2  # a free run's error over that of one step
# The process model may miss by this many times the general one's error, which comes from shorter runs.
_IF_FEW_FOLDS, _IF_UNCONFIRMED = 4.0, 2.0
_CLEARLY_BETTER, _AS_GOOD = 0.7, 1.2  # ratios of the two errors, where the models agree
_UNSEEN = {TrustCode.NO_RESPONSE, TrustCode.NO_DITHER}  # the trust codes of a log that may not show the rig at all
_AGREEMENT = 0.3  # of a frequency response
_SLOWEST_CYCLES = 0.05  # in a horizon: where that comparison starts
_FASTEST_CYCLES = 0.1  # in a sample: where it ends
_FREQUENCIES = 24


def with_process_model(general: Model, parts: Sequence[Samples]) -> Model:
    if (len(general.outputs), len(general.inputs)) != (1, 1) or sum(part.rows for part in parts) > _MOST_ROWS:
        return general
    runs = [run for part in parts for run in _bridged_runs(part)]
    return _with_timing_checked(_better_model(general, runs, parts[0].input_source), runs)


def _better_model(general: Model, runs: Sequence[tuple[Floats, Floats]], source: InputSource) -> Model:
    """The process model wins if the general one is in doubt and fits little better. Or it may join as a rival."""
    rows = sum(len(u) for u, _ in runs)
    moves = np.concatenate([np.diff(u, prepend=u[0]) for u, _ in runs])
    squares = np.square(moves / (np.abs(moves).max() or 1))
    few_folds = _effective_sample_size(np.array([fold.sum() for fold in np.array_split(squares, FOLDS)])) < _FEW_FOLDS
    scant = _effective_sample_size(squares) < _FEWEST_MOVES or rows < _FEWEST_ROWS
    suspect = few_folds or scant or not general.trust.ok or general.changes > 0
    if not suspect and (rows > _MOST_TO_CROSS_CHECK or _error(general) < _ONLY_NOISE * general.evidence.noise[0]):
        return general

    from rtsid.identify.process.fitting import fit_process
    from rtsid.identify.process.readings import Run

    fitted = fit_process([Run(*run) for run in runs], general, source)
    if fitted is None:
        return general
    # A process model has one gain for the whole log. If it still fits clearly better, the gain has not changed.
    if general.context and fitted[1] > _CLEARLY_BETTER * _error(general):
        return general
    # One step or pulse shows no curve, so the general model could only follow the noise.
    count, codes = np.count_nonzero(moves), set(fitted[0].trust.codes)
    pulse = count == 2 and not moves.sum() and not codes & {TrustCode.POOR_FIT, *_UNSEEN}
    if count <= 1 or pulse or source != "logged":
        return fitted[0]
    return _choose(general, *fitted, suspect=suspect, few_folds=few_folds)


def _with_timing_checked(model: Model, runs: Sequence[tuple[Floats, Floats]]) -> Model:
    """A controller answers a reading in its own row. Where it seems not to, the columns may be a row apart."""
    (output,), (name,) = model.outputs, model.inputs
    u, y = max(runs, key=lambda run: len(run[0]))
    samples = Stored.of_one_loop([(u[:_MOST_TO_CROSS_CHECK], y[:_MOST_TO_CROSS_CHECK])])
    if gain_sign.answers_the_next_reading(samples):
        reason = (
            f'"{name}" is just what a PID computes from the next row\'s "{output}", so the model may be of that PID. '
            "Log each input beside the reading that it answers, and add dither or move the set-point."
        )
        return replace(model, trust=Trust.of([(TrustCode.NO_DITHER, reason)]))
    if (controller := gain_sign.find_controller(samples)) and controller.lag == 1:
        note = (
            f'"{name}" answers "{output}" a row late. If each row shows the input that acted before its measurement, '
            "the rig has one sample more delay than this: add --inputs-before."
        )
        return replace(model, notes=(*model.notes, note))
    return model


def _choose(general: Model, process: Model, misfit: float, *, suspect: bool, few_folds: bool) -> Model:
    """Which model to keep, and how far to trust it. `misfit` is the process model's RMS error beyond the noise."""
    codes, responds = set(general.trust.codes), not _UNSEEN & set(process.trust.codes)
    fits = responds and not {TrustCode.MISFIT, TrustCode.POOR_FIT} & set(process.trust.codes)
    worse = misfit / (_error(general) + 1e-300)
    if TrustCode.NO_DITHER in codes:
        return process if fits else general
    if codes & {TrustCode.POOR_FIT, TrustCode.FEW_SAMPLES, TrustCode.CHANGED}:
        return process if responds else general
    # No process model is unstable, so it cannot speak for a rig that is.
    if codes and TrustCode.NO_DITHER in process.trust.codes and not any(mode.surely_grows for mode in general.modes):
        return replace(general, trust=process.trust)
    confirmed = general.trust.ok and _agree(general, process)
    if confirmed and not few_folds and _error(process) > (_AS_GOOD if suspect else _CLEARLY_BETTER) * _error(general):
        return general
    if fits and worse < (_IF_FEW_FOLDS if few_folds else _IF_UNCONFIRMED):
        return process
    unsigned = 0 in general.gains[general.outputs[0], general.inputs[0]]
    if general.trust.ok and not confirmed and (worse < _IF_UNCONFIRMED or (unsigned and worse < _IF_FEW_FOLDS)):
        reason = "A simple model fits nearly as well, and disagrees. Log several steps, and hold each until it settles."
        general = replace(general, trust=Trust.of([(TrustCode.GAIN_UNCERTAIN, reason)]))
    return replace(general, rivals=(process.member,)) if responds and (suspect or worse < _IF_FEW_FOLDS) else general


def _agree(general: Model, process: Model) -> bool:
    """Whether the frequency responses agree as far as a PID reaches: up to where the rig lags by half a turn."""
    hertz = np.geomspace(_SLOWEST_CYCLES / process.horizon, _FASTEST_CYCLES, _FREQUENCIES) / general.dt
    ours, theirs = (
        model.linearize(*general.operating_point).frequency_response(hertz)[:, 0, 0] for model in (process, general)
    )
    phases = np.unwrap(np.angle(ours / ours[0]))
    return bool((abs(theirs - ours) <= _AGREEMENT * abs(ours))[phases > -np.pi].all())


def _error(model: Model) -> float:
    return model.errors[model.outputs[0]].model.value


def _bridged_runs(samples: Samples) -> Iterator[tuple[Floats, Floats]]:
    """Inputs and outputs. A few lost rows must not cut the only step in two, so across them the input is held."""
    groups: list[list[slice]] = []
    for run in samples.runs():
        between = range(groups[-1][-1].stop, run.start + 1) if groups else range(0)
        known = 0 < len(between) <= _LONGEST_BRIDGE and all(row in samples.lost for row in between if samples.gaps[row])
        if known and len(between) + sum(samples.lost.get(row, 0) for row in between) <= _LONGEST_BRIDGE:
            groups[-1].append(run)
        else:
            groups.append([run])
    skipped = np.zeros(len(samples.y), int)
    skipped[list(samples.lost)] = list(samples.lost.values())
    places = np.cumsum(skipped + 1)
    for group in groups:
        rows = np.concatenate([np.arange(run.start, run.stop) for run in group])
        at = places[rows] - places[rows[0]]
        y = np.full(at[-1] + 1, np.nan)
        y[at] = samples.y[rows, 0]
        yield np.repeat(samples.u[rows, 0], np.diff(at, append=len(y))), y


def _effective_sample_size(sizes: Floats) -> float:
    """Kish's formula: how many of the sizes carry the weight."""
    return float(sizes.sum() ** 2 / (sizes @ sizes or 1))

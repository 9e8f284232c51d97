"""From a training log to a design: the fit, whether the rig has changed, and the choice. This runs off the tick."""

from __future__ import annotations

import pickle
from contextlib import suppress
from dataclasses import replace

import numpy as np
from scipy import ndimage

from rtsid._statespace import fill_missing
from rtsid.arrays import Floats
from rtsid.control.drive import Drive
from rtsid.control.mpc.correction import train_correction
from rtsid.control.mpc.design import Design, DesignResult, Task, WarmStart
from rtsid.control.mpc.design_model import DesignModel, replay
from rtsid.control.mpc.designer import design
from rtsid.control.mpc.detuning import NoDesign
from rtsid.control.mpc.end_stops import off_the_stop, select_rows
from rtsid.control.mpc.request import DesignRequest
from rtsid.identify.identifier import one_thread
from rtsid.identify.one_step_ahead import OneStepSearch, Scored
from rtsid.identify.samples import Samples
from rtsid.model.member import MEASUREMENT

_MOST_READINGS = 12_000  # rows times outputs, in one fit
_STRICT_TURNS = 10  # fits, after which a first design may have wider margins
_TOO_SLOWED = 2.0  # a filter whose margins have made its innovations this much larger gives the next model a chance

_PERTURBATION = 0.1  # of the weights' standard errors: so little that the response follows it in proportion
_LENIENCE, _MOST_LENIENCE = 1.1, 2  # times the uncertainty that is allowed: for each refused fit, and in all

_CHOW_ROWS = 50  # the fewest on either side of a change
_CHOW_GAIN = 1.0  # in cost, for each reading since the upset: what a model of its own must gain there

_HAMPEL_WINDOW = 7  # rows
_SPIKE_STEPS = 3  # a spike is further from the running median than this many of the median's largest steps,
_SPIKE_SPREADS, _SPREAD_QUANTILE = 6, 0.9  # plus this many times that quantile of all readings' distances from it
_OUTLIER_STEPS = 2  # times an output's largest step in the log: a larger innovation is more than the rig could do


def refit(request: DesignRequest) -> DesignResult:
    """Fits models one step ahead, from the last ones, and designs for the best. Rows from before a change go."""
    with one_thread(), np.errstate(all="ignore"):
        task, (pickled, turn) = request.task, request.warm_start
        fits = pickle.loads(pickled) if pickled else ()
        rows, starts, upset = _usable_rows(request)
        limits = {i: (drive.low, drive.high) for i, drive in zip(task.driven, map(Drive, task.rig.driven), strict=True)}
        search = OneStepSearch(_samples(task, rows, starts), limits)
        if fits and fits[0].member.shape.drift:  # its filter starts afresh at each jump, which is then no noise
            search = OneStepSearch(_samples(task, rows, [*starts, *search.jumps(fits[0])]), limits)
        found = search.run(fits, turn)
        if changed := min(upset, len(rows) - upset) >= _CHOW_ROWS and _has_changed(search, found[0], upset):
            rows, starts = _since(rows, starts, upset)
            search = OneStepSearch(_samples(task, rows, starts), limits)
            found = search.run([each.fit for each in found], turn + 1)
        warm_start = WarmStart(pickle.dumps([each.fit for each in found]), turn + 1)
        try:
            best = _best_design(request, search, found, rows, starts, changed)
        except NoDesign as reason:
            return DesignResult(None, str(reason), request.warm_start if changed else warm_start, changed)
        train_correction(task, best, rows, starts)
        return DesignResult(best, "", warm_start, changed)


def _usable_rows(request: DesignRequest) -> tuple[Floats, list[int], int]:
    """The latest rows without end stops and spikes, the starts of their runs, and the row of the upset among them."""
    outputs = len(request.task.rig.outputs)
    first = max(len(request.rows) - _MOST_READINGS // outputs, 0)
    rows, starts = _since(request.rows, request.starts, first)
    kept = off_the_stop(rows, request.rests)
    rows, starts = select_rows(kept, rows, starts)
    return _without_spikes(rows, outputs), starts, int(kept[: max(request.upset_row - first, 0)].sum())


def _best_design(
    request: DesignRequest, search: OneStepSearch, found: list[Scored], rows: Floats, starts: list[int], changed: bool
) -> Design:
    """That of the likeliest model, or of the next if the first loses too much to its margins. Raises NoDesign."""
    task, unproven = request.task, changed or not request.proven
    model = _design_model(request, search, found[0], rows, starts, unproven)
    # A lone loop that has borne the excitation is not unstable, so a first model that needs wide margins is wrong.
    strict = not request.proven and len(task.tracked) == len(task.rig.outputs)
    best = design(task, model, request.extra_delay, request.idle, strict and request.warm_start.turn < _STRICT_TURNS)
    if not unproven and best.estimation.innovation_scale > _TOO_SLOWED and len(found) > 1:
        with suppress(NoDesign):
            other = _design_model(request, search, found[1], rows, starts, unproven=False)
            designs = best, design(task, other, request.extra_delay, request.idle, strict=True)
            best = min(designs, key=lambda each: _prediction_error(task, each, rows, starts))
    return best


def _prediction_error(task: Task, candidate: Design, rows: Floats, starts: list[int]) -> float:
    """How badly the detuned filter predicts the tracked outputs. A fit's likelihood is that of the quickest filter."""
    replay(observer := candidate.estimation.observer(task), rows, starts)
    return float(np.log(np.take(observer.error_sums, task.tracked)).sum())


def _since(rows: Floats, starts: list[int], first: int) -> tuple[Floats, list[int]]:
    return rows[first:], [0, *(start - first for start in starts if start > first)]


def _without_spikes(rows: Floats, outputs: int) -> Floats:
    """Hampel's filter: a reading that lies further from its neighbours than the output ever moves becomes NaN."""
    y = fill_missing(rows[:, :outputs], np.zeros(outputs))
    medians = ndimage.median_filter(y, (_HAMPEL_WINDOW, 1), mode="nearest")
    distances, largest_steps = np.abs(y - medians), np.abs(np.diff(medians, axis=0)).max(axis=0)
    limits = _SPIKE_STEPS * largest_steps + _SPIKE_SPREADS * np.quantile(distances, _SPREAD_QUANTILE, axis=0)
    return np.hstack([np.where(distances > limits, np.nan, rows[:, :outputs]), rows[:, outputs:]])


def _samples(task: Task, rows: Floats, starts: list[int]) -> Samples:
    """The log as the fitter takes it. Each command moves up a row, to the readings that it answered."""
    outputs, numbers = len(task.rig.outputs), np.arange(len(rows))
    table = np.column_stack([rows, numbers, np.isin(numbers, starts)])
    commands = [outputs + i for i in task.driven]
    table[:-1, commands] = table[1:, commands]
    return Samples.from_table(table, outputs, task.angles)


def _has_changed(search: OneStepSearch, pooled: Scored, upset: int) -> bool:
    """Chow's test: two models, one for each side of the upset, do far better than one. A mere load is no change."""
    samples = search.samples
    sides = [samples.subset(np.arange(len(samples)) < upset), samples.since(upset)]
    gain = 0.0
    for side in sides:
        own = OneStepSearch(side, search.limits)
        gain += own.retuned(pooled.fit).cost - own.refitted(pooled.fit).cost
    return bool(gain > _CHOW_GAIN * sides[1].y.size + pooled.price)


def _design_model(
    request: DesignRequest, search: OneStepSearch, chosen: Scored, rows: Floats, starts: list[int], unproven: bool
) -> DesignModel:
    """A fit as the designer needs it. An `unproven` one gets perturbed copies, by which its certainty is judged."""
    task, samples, member = request.task, search.samples, chosen.member
    noise = member.noise.copy()
    noise[:, MEASUREMENT] = np.maximum(noise[:, MEASUREMENT], search.least_noise / member.scaling.y_scale**2)
    member = replace(member, noise=noise)
    seen = np.hstack([samples.y, samples.u[:, task.driven]])
    seen = np.vstack([seen, [*samples.y[0], *task.safe]])  # the safe values may have gone with the rows on a stop
    outlier_limits = _OUTLIER_STEPS * np.abs(np.diff(samples.y, axis=0))[samples.ages[1:] > 0].max(axis=0)
    model = DesignModel.learned(member, request.dt, np.array([seen.min(axis=0), seen.max(axis=0)]), outlier_limits)
    perturbed = [model.with_weights(weights) for weights in search.draws(chosen, _PERTURBATION)] if unproven else []
    # Where a relay has long taught little, a planner that keeps to its trust region will soon teach more.
    lenience = 1 if request.proven else min(_LENIENCE**request.warm_start.turn, _MOST_LENIENCE)
    model = model.along_log(task, rows, starts, request.setpoints)
    return model._replace(perturbed=perturbed, perturbation_scale=1 / _PERTURBATION / lenience)

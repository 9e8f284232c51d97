"""Measures each epoch's context, by a generalised likelihood ratio test among what may have happened.

The hypotheses are an earlier context, a new load, a push that passed, new gains, and new gains with a new load. Each is
fitted to the whitened errors of short free runs, and pays a penalty for its freedom. See Willsky and Jones, "A
generalized likelihood ratio approach to the detection and estimation of jumps in linear systems".
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from operator import attrgetter, itemgetter
from typing import NamedTuple

import numpy as np

from rtsid.arrays import Floats
from rtsid.estimate import NORMAL_95
from rtsid.identify.context import Context, acting_inputs
from rtsid.identify.epochs import Division, Epoch
from rtsid.identify.samples import Samples
from rtsid.identify.short_runs import ShortRuns
from rtsid.model.member import LearnedDynamics

_MOST_ROWS = 2000  # of an epoch, from which its context is found
# Penalties for each input, as chi-squares. While an input is held, a new load looks like a new gain. It is taken to be
# ten times as likely, which is the 2 ln 10 between them. A push pays for a load, and 2 ln 25 for the row of its end.
_FOR_A_GAIN = 8.0
_FOR_A_LOAD = 3.4
_FOR_A_PUSH = 9.8
_DECISIVE = 6.0  # a lead over another hypothesis: odds of 20 to 1
_SEARCHED_RUNS = 3  # to either side of an epoch's edge, within which the row of the change is sought
_PUSH_EDGES = 48  # rows at which a push is first tried to begin and end
_ZOOM = 6  # how much finer each later grid is
_CAUCHY_SCALE = 3  # times the upper quartile of the errors
_MOST_CORRECTION = 0.5  # of a gain, by the final model
_ITERATIONS = 4  # of Gauss-Newton
_DIFFERENCE = 1e-3  # the step for a slope

Errors = Callable[[Floats], Floats]


def measure_contexts(member: LearnedDynamics, division: Division, epochs: Sequence[Epoch]) -> list[Context]:
    """One for each epoch that has room for a run. Next to an epoch that is not among these, a run is left out."""
    length, samples, found = division.runs.length, division.runs.samples, list[Context]()
    starts, stops = {len(samples), *(each.start for each in epochs)}, {0, *(each.stop for each in epochs)}
    for start, stop in epochs:
        core = Epoch(start + length * (start not in stops), stop - length * (stop not in starts))
        if (test := _EpochTest(member, division, found, core)).has_runs:
            context = test.context()
            if test.joined:
                found[-1] = found[-1]._replace(stop=context.start)
            found.append(context)
    return found


def remaining_gains(member: LearnedDynamics, samples: Samples, present: Context) -> Floats:
    """The factors on the present gains that the final model still finds in the converted samples.

    A rough model measured the context, so the final one corrects it, within its margins.
    """
    runs = ShortRuns.of(member, samples)
    runs = runs.between(max(present.start - runs.length, len(samples) - _MOST_ROWS), len(samples))
    gains, since = np.ones(samples.u.shape[1]), np.arange(len(samples))[:, None] >= present.start
    if present.recalled or not len(runs):
        return gains

    def errors(gains: Floats) -> Floats:
        return runs.errors(member, samples.u * np.where(since, gains, 1)).ravel()

    reach = np.minimum(present.margins, _MOST_CORRECTION)
    return np.clip(_gauss_newton(errors, gains, np.eye(len(gains)), robust=True)[0], 1 - reach, 1 + reach)


class _Fit(NamedTuple):
    cost: float
    """The squared errors that it leaves."""
    row: int
    """From which it holds."""
    values: Floats
    """The gains, and then the loads in deviations of their inputs."""


_cost = attrgetter("cost")


class _EpochTest:
    """The hypotheses about one epoch. If it is `joined` to the one before, the row of the change is sought too."""

    def __init__(self, member: LearnedDynamics, division: Division, earlier: Sequence[Context], epoch: Epoch) -> None:
        samples, length, (start, stop) = division.runs.samples, division.runs.length, epoch
        self._member, self._samples, self._epoch, self._unit = member, samples, epoch, division.chi_square_unit
        self._known = [np.r_[each.gains, each.loads / samples.scaling.u_scale] for each in earlier]
        self._unchanged_inputs = acting_inputs(samples, [each._replace(stop=stop) for each in earlier])
        self._gain_moves, self._load_moves = np.split(np.eye(2 * samples.u.shape[1]), 2)
        self._end = min(stop - length * (stop < len(samples)), start + _MOST_ROWS)
        self.joined = bool(earlier) and earlier[-1].stop == start
        if self.joined:
            first = max(start - _SEARCHED_RUNS * length, earlier[-1].start + 1)
            self._rows = range(first, min(start + _SEARCHED_RUNS * length, self._end - 1), 1 + length // 16)
            self._runs, self._likely_row = division.runs.between(first - length, self._end), start
        else:
            self._rows, self._runs, self._likely_row = range(1), division.runs.between(start, self._end), 0
        self.has_runs = bool(self._rows and (self._runs.starts + length > start).any())

    def context(self) -> Context:
        """That of the hypothesis with the least penalised cost."""
        count, both = len(self._gain_moves), np.vstack([self._gain_moves, self._load_moves])
        new_gains = self._with_row(np.repeat([1.0, 0.0], count), self._gain_moves)
        priced = [(_FOR_A_GAIN, new_gains), *((0.0, self._fit(each, both, new_gains.row, 0)) for each in self._known)]
        if self.joined:
            priced.append((_FOR_A_LOAD, self._with_row(self._known[-1], self._load_moves)))
        closest = min((fit for _, fit in priced), key=_cost)
        priced.append((2 * _FOR_A_GAIN, new_both := self._fit(closest.values, both, closest.row)))
        if self.joined:
            priced.append((_FOR_A_PUSH, self._passing_push()))
        totals = sorted(((fit.cost / self._unit + penalty * count, fit) for penalty, fit in priced), key=itemgetter(0))
        least, chosen = totals[0]
        rivals = [
            fit for total, fit in totals if total < least + _DECISIVE and fit is not new_gains and fit is not new_both
        ]
        _, row, values = chosen
        errors, moves = partial(self._errors, row=row), both if chosen is new_both else self._gain_moves
        if not (recalled := chosen is not new_gains and chosen is not new_both):
            values, _ = _gauss_newton(errors, values, moves, robust=True)
        gains, loads = np.split(values, 2)
        margins = NORMAL_95 * _deviations(errors, values, moves, self._unit)[:count] / np.abs(gains)
        start = row if self.joined else self._epoch.start
        loads, contested = self._samples.scaling.u_scale * loads, bool(rivals) and not recalled
        return Context(start, self._epoch.stop, gains, loads, margins, recalled, contested)

    def _errors(self, values: Floats, row: int, until: int | None = None) -> Floats:
        """Of all the runs, if these gains and loads hold from `row`."""
        rows, u = slice(row, until or self._end), self._unchanged_inputs.copy()
        gains, loads = values.reshape(2, -1)
        u[rows] = gains * self._samples.u[rows] + self._samples.scaling.u_scale * loads
        return self._runs.errors(self._member, u).ravel()

    def _fit(self, values: Floats, moves: Floats, row: int, iterations: int = _ITERATIONS) -> _Fit:
        values, cost = _gauss_newton(partial(self._errors, row=row), values, moves, iterations)
        return _Fit(cost, row, values)

    def _with_row(self, values: Floats, moves: Floats) -> _Fit:
        rough = self._fit(values, moves, self._likely_row).values
        return self._fit(rough, moves, min((self._fit(rough, moves, row, 1) for row in self._rows), key=_cost).row)

    def _passing_push(self) -> _Fit:
        """The last context goes on, but for a load between two rows: a knock, or a hand on the shaft.

        The rows are sought on a grid, which then closes in on the best pair.
        """
        old, lowest = self._known[-1], self._rows[0]
        spacing, edges = (self._end - lowest) / _PUSH_EDGES, np.linspace(lowest, self._end, _PUSH_EDGES + 1)
        first, stop = self._best_push(edges)
        while spacing > 1:
            offsets, spacing = np.linspace(-spacing, spacing, 2 * _ZOOM + 1), spacing / _ZOOM
            first, stop = self._best_push(np.clip(np.r_[first + offsets, stop + offsets], lowest, self._end))
        errors = partial(self._errors, row=first, until=stop)
        return _Fit(_gauss_newton(errors, old, self._load_moves)[1], self._likely_row, old)

    def _best_push(self, edges: Floats) -> tuple[int, int]:
        """Among these rows. A push is the difference of two steps of load, so the slopes by each step rank them all."""
        old, edges = self._known[-1], np.unique(edges.round().astype(int))
        left = self._errors(old, self._end)
        steps = np.array([_jacobian(partial(self._errors, row=row), old, self._load_moves, left) for row in edges])
        products, gradients = np.einsum("aki,bkj->abij", steps, steps, optimize=True), left @ steps
        a, b = np.triu_indices(len(edges), 1)
        hessians = products[a, a] - products[a, b] - products[b, a] + products[b, b]
        gradients = (gradients[a] - gradients[b])[..., None]
        best = np.argmax(np.sum(gradients * (np.linalg.pinv(hessians, hermitian=True) @ gradients), axis=(1, 2)))
        return edges[a[best]], edges[b[best]]


def _jacobian(errors: Errors, values: Floats, moves: Floats, here: Floats) -> Floats:
    """By forward differences from the errors `here`, with a column for each row of `moves`."""
    return np.column_stack([(errors(values + _DIFFERENCE * move) - here) / _DIFFERENCE for move in moves])


def _gauss_newton(
    errors: Errors, values: Floats, moves: Floats, iterations: int = _ITERATIONS, robust: bool = False
) -> tuple[Floats, float]:
    """The best values along these moves, and their squared errors. SciPy's solver is too slow to import in a run.

    `robust` weights the errors as Cauchy's loss does, since among a few samples one wild one tells.
    """
    left = errors(values)
    for _ in range(iterations):
        scale = _CAUCHY_SCALE * np.quantile(np.abs(left), 0.75) + 1e-9 if robust else np.inf
        weights = 1 / np.hypot(1, left / scale)
        jacobian = weights[:, None] * _jacobian(errors, values, moves, left)
        tried = values - np.linalg.lstsq(jacobian, weights * left, rcond=1e-6)[0] @ moves
        if not np.linalg.norm(weights * (after := errors(tried))) < np.linalg.norm(weights * left):
            break
        values, left = tried, after
    return values, float(left @ left)


def _deviations(errors: Errors, values: Floats, moves: Floats, usual_variance: float) -> Floats:
    """The standard error along each move: from the usual noise, or from the errors that are left if that is more.

    The latter is MacKinnon and White's HC3, which is wide where an estimate rests on a few samples that fit badly.
    """
    jacobian = _jacobian(errors, values, moves, left := errors(values))
    hessian = jacobian.T @ jacobian
    inverse = np.linalg.inv(hessian + 1e-9 * (1 + hessian.trace()) * np.eye(len(moves)))
    influences = jacobian @ inverse
    left_out = left / np.maximum(1 - np.sum(jacobian * influences, axis=1), 1e-3)
    return np.sqrt(np.maximum(usual_variance * inverse.diagonal(), left_out**2 @ influences**2))

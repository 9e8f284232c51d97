"""A learned model's context: how strongly each input acts, and the load that acts with it.

In a context, an input u does to the rig what gain * u + load does to a member. So the samples of one context show the
rig in another, once their inputs are converted.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from operator import attrgetter, itemgetter
from typing import NamedTuple

import numpy as np

from rtsid.identify.epochs import Division, Epoch
from rtsid.identify.samples import Samples
from rtsid.identify.short_runs import ShortRuns
from rtsid.model.member import Floats, LearnedDynamics

_MOST_ROWS = 2000  # of an epoch, from which its context is found
_EARNS = 8  # for each new gain or load, as a chi-square
_WILD = 3  # times the upper quartile of the errors
_SMALLEST = 0.04  # change of a gain that is worth telling
_REACH = 3  # runs to either side of an edge, within which the change is sought
_STEPS, _PROBE = 4, 1e-3  # of Gauss-Newton


class Context(NamedTuple):
    start: int
    stop: int
    gains: Floats
    loads: Floats
    margins: Floats
    """Half of each gain's 95% interval, as a share of it."""
    recalled: bool
    """Whether the gains are those of an earlier context."""

    def over(self, other: Context) -> tuple[Floats, Floats]:
        """The ratios of the gains, and their margins."""
        return self.gains / other.gains, np.hypot(self.margins, other.margins)

    def differences(self, other: Context) -> np.ndarray:
        """For each input, whether its gain is clearly another."""
        ratios, margins = self.over(other)
        return (ratios < 0) | (np.abs(np.log(np.abs(ratios))) > np.maximum(_SMALLEST, 2 * margins))


def converted(samples: Samples, contexts: Sequence[Context], target: Context) -> Samples:
    """With the inputs that would have done the same in the target."""
    return replace(samples, u=(_acting(samples, contexts) - target.loads) / target.gains)


def measure_contexts(member: LearnedDynamics, division: Division, epochs: Sequence[Epoch]) -> list[Context]:
    """One for each epoch that has room for a run. Next to an epoch that is not among these, a run is left out."""
    length, samples, found = division.runs.length, division.runs.samples, list[Context]()
    starts, stops = {len(samples), *(each.start for each in epochs)}, {0, *(each.stop for each in epochs)}
    for start, stop in epochs:
        core = Epoch(start + length * (start not in stops), stop - length * (stop not in starts))
        if context := _measure(member, division, found, core):
            if found and found[-1].stop == start:
                found[-1] = found[-1]._replace(stop=context.start)
            found.append(context)
    return found


def remaining_gains(member: LearnedDynamics, samples: Samples, present: Context) -> Floats:
    """What a better member than the one that measured the present context finds left in the converted samples."""
    runs = ShortRuns.of(member, samples)
    runs = runs.between(max(present.start - runs.length, len(samples) - _MOST_ROWS), len(samples))
    gains, since = np.ones(samples.u.shape[1]), np.arange(len(samples))[:, None] >= present.start
    if present.recalled or not len(runs):
        return gains

    def errors(gains: Floats) -> Floats:
        return runs.errors(member, samples.u * np.where(since, gains, 1)).ravel()

    reach = np.minimum(present.margins, 0.5)
    return np.clip(_robustly(errors, gains, np.eye(len(gains))), 1 - reach, 1 + reach)


def with_gains(member: LearnedDynamics, gains: Floats) -> LearnedDynamics:
    """The member on which each input acts so many times as strongly. They must be positive."""
    scaling = member.scaling
    return replace(member, scaling=replace(scaling, u_centre=scaling.u_centre / gains, u_scale=scaling.u_scale / gains))


def _acting(samples: Samples, contexts: Sequence[Context]) -> Floats:
    u = samples.u.copy()
    for each in contexts:
        u[each.start : each.stop] = each.gains * samples.u[each.start : each.stop] + each.loads
    return u


def _slopes(errors: Callable[[Floats], Floats], values: Floats, moves: Floats) -> Floats:
    here = errors(values)
    return np.column_stack([(errors(values + _PROBE * move) - here) / _PROBE for move in moves])


def _gauss_newton(errors: Callable[[Floats], Floats], values: Floats, steps: int) -> tuple[Floats, float]:
    """The values and their squared errors. The problem is nearly linear, and scipy is slow to import in a run."""
    left = errors(values)
    for _ in range(steps):
        tried = values - np.linalg.lstsq(_slopes(errors, values, np.eye(len(values))), left, rcond=1e-6)[0]
        if not (after := errors(tried)) @ after < left @ left:
            break
        values, left = tried, after
    return values, float(left @ left)


def _robustly(errors: Callable[[Floats], Floats], values: Floats, moves: Floats) -> Floats:
    """Along these moves from a least-squares fit, with Cauchy's weights. Among a few samples, one wild one tells."""
    for _ in range(_STEPS):
        left = errors(values)
        weights = 1 / np.hypot(1, left / (_WILD * np.quantile(np.abs(left), 0.75) + 1e-9))
        slopes = weights[:, None] * _slopes(errors, values, moves)
        values = values - np.linalg.lstsq(slopes, weights * left, rcond=1e-6)[0] @ moves
    return values


class _Fit(NamedTuple):
    cost: float
    row: int
    context: Floats
    """The gains, and then the loads in deviations of their inputs."""


_cost = attrgetter("cost")


def _measure(member: LearnedDynamics, division: Division, earlier: Sequence[Context], epoch: Epoch) -> Context | None:
    """The simplest that fits: an earlier context, new loads, new gains, or both.

    If it follows straight on the last of those, the row at which it does is sought too.
    """
    samples, length, (start, stop) = division.runs.samples, division.runs.length, epoch
    nu, scale = samples.u.shape[1], samples.scaling.u_scale
    before = _acting(samples, [each._replace(stop=stop) for each in earlier])
    joined = bool(earlier) and earlier[-1].stop == start
    end = min(stop - length * (stop < len(samples)), start + _MOST_ROWS)
    first = max(start - _REACH * length, earlier[-1].start + 1) if joined else start
    rows = range(first, min(start + _REACH * length, end - 1), 1 + length // 16) if joined else range(1)
    runs = division.runs.between(first - length * joined, end)
    if not (rows and (runs.starts + length > start).any()):
        return None

    def errors(context: Floats, row: int) -> Floats:
        u = before.copy()
        u[row:end] = context[:nu] * samples.u[row:end] + scale * context[nu:]
        return runs.errors(member, u).ravel()

    def solve(context: Floats, free: slice, row: int, steps: int = _STEPS) -> _Fit:
        def filled(values: Floats) -> Floats:
            return np.r_[context[: free.start], values, context[free.stop :]]

        values, cost = _gauss_newton(lambda values: errors(filled(values), row), context[free], steps)
        return _Fit(cost, row, filled(values))

    def solve_with_row(context: Floats, free: slice) -> _Fit:
        rough = solve(context, free, start * joined).context
        return solve(rough, free, min((solve(rough, free, row, steps=1) for row in rows), key=_cost).row)

    gains, loads, both = slice(0, nu), slice(nu, 2 * nu), slice(0, 2 * nu)
    gained = solve_with_row(np.repeat([1.0, 0.0], nu), gains)
    known = [np.r_[each.gains, each.loads / scale] for each in earlier]
    old = [solve(each, gains, gained.row, steps=0) for each in known]
    if joined:  # while an input is held, a new load looks like a new gain, and is far more common
        old.append(solve_with_row(known[-1], loads))
    simplest, price = min([gained, *old], key=_cost), _EARNS * division.chance * nu
    loaded = solve(simplest.context, both, simplest.row)
    priced = [(gained.cost + price, gained), (loaded.cost + 2 * price, loaded), *((fit.cost, fit) for fit in old)]
    _, row, context = chosen = min(priced, key=itemgetter(0))[1]
    # The run that holds the change may hold a jolt instead, so it proves nothing.
    settled = min(runs.starts[runs.starts > row].tolist(), default=end) * joined
    moves = np.eye(2 * nu)[both if chosen is loaded else gains]
    if not (recalled := chosen is not gained and chosen is not loaded):
        context = _robustly(partial(errors, row=row), context, moves)
    information = (slopes := _slopes(partial(errors, row=settled), context, moves)).T @ slopes / division.chance
    variances = np.linalg.inv(information + 1e-9 * (1 + information.trace()) * np.eye(len(moves))).diagonal()
    margins = 1.96 * np.sqrt(np.abs(variances[gains])) / np.abs(context[gains])
    return Context(row if joined else start, stop, context[gains], scale * context[loads], margins, recalled)

"""Change-point detection: divides the samples into epochs, in each of which one model holds with one set of gains.

The errors of each short run are regressed on their slopes by each input's load and gain. Running sums of those
products then give the least-squares cost of any stretch of runs at once.
"""

from __future__ import annotations

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from rtsid.arrays import Floats, Rows
from rtsid.identify.samples import Samples
from rtsid.identify.short_runs import ShortRuns
from rtsid.model.member import LearnedDynamics

# Penalties, as chi-squares. An edge may lie anywhere, so it pays more than the question of its gains.
_FOR_AN_EDGE = 25
_FOR_NEW_GAINS = 12
# Counts of runs:
_FEWEST_RUNS = 16  # of all the samples
_BRIEFEST = 5  # of a stretch. A briefer one holds a knock, or a change within one of its runs
_BRIEFEST_LAST = 2  # of the last stretch, which is the one that the user waits for
_RECENT = 12  # a last stretch with fewer may not tell a gain beside a free load, so it is an epoch in any case
_EVEN_PLACES, _RECENT_PLACES = 100, 25  # at which an edge is tried first
_SPOILED = 0.2  # the share of neighbouring stretches that may lie across a change
_EXCEEDED = (0, 1.64, 3.22, 4.64, 5.99, 7.29)  # by that share of chi-squares, for each number of inputs
_DIFFERENCE = 0.02  # the step for a slope, in deviations of an input
_ITERATIONS = 3  # of Gauss-Newton


class Epoch(NamedTuple):
    start: int
    stop: int

    @property
    def rows(self) -> int:
        return self.stop - self.start


class Division(NamedTuple):
    epochs: list[Epoch]
    """Oldest first."""
    runs: ShortRuns
    chi_square_unit: float
    """The squared errors that one free parameter saves where nothing changes."""


def divide(members: Sequence[LearnedDynamics], samples: Samples, home: Epoch | None = None) -> Division:
    """First into stretches with gains and loads of their own. Those that differ only in their loads are then joined.

    A stretch is judged by whichever of the `members` fits it best. `home` is where the first of them was fitted.
    """
    runs = ShortRuns.of(members[0], samples, home)
    if (count := len(runs)) < _FEWEST_RUNS:
        return Division([Epoch(0, len(samples))], runs, 0)
    sums = _running(np.stack([_moments(member, runs, samples.u) for member in members], axis=1))
    unit = _chi_square_unit(sums) + runs.floor
    edges = _edges(sums, _FOR_AN_EDGE * unit)
    spans = np.array([(a, b) for a, b in pairwise(edges) if b - a >= _BRIEFEST or b == count])
    groups = _partition(_running(_without_loads(sums[spans[:, 1]] - sums[spans[:, 0]])), _FOR_NEW_GAINS * unit)
    if count - spans[-1, 0] < _RECENT:
        groups = np.union1d(groups, len(spans) - 1)
    inner = [int(runs.starts[(spans[i - 1, 1] + spans[i, 0]) // 2]) for i in groups[1:-1]]
    return Division([Epoch(*span) for span in pairwise([0, *inner, len(samples)])], runs, unit)


def misfits(member: LearnedDynamics, division: Division) -> Floats:
    """For each epoch, the squared errors of a run that the model leaves with its best gains and loads there."""
    epochs, runs, _ = division
    samples, u = runs.samples, runs.samples.u.copy()
    # The runs beside an edge may hold some of the other side.
    first, last = np.searchsorted(runs.starts, epochs).T
    first, last = first + 1, last - (last < len(runs))
    found = np.full(len(epochs), np.inf)
    for _ in range(_ITERATIONS):
        sums = _running(_moments(member, runs, u))
        sums = sums[last] - sums[first]
        found = np.minimum(found, _residual(sums) / np.maximum(last - first, 1))
        for epoch, (loads, gains) in zip(epochs, _regress(sums, -1).reshape(len(epochs), 2, -1), strict=True):
            own = u[epoch.start : epoch.stop]
            own += loads * samples.scaling.u_scale + gains * (own - samples.scaling.u_centre)
    return found + runs.floor


def _edges(sums: Floats, penalty: float) -> Rows:
    """The runs at which stretches start, and their count. Found on a coarse grid, and then each moved to its best."""
    count = len(sums) - 1
    grid = np.linspace(0, count, _EVEN_PLACES), count - np.geomspace(_BRIEFEST_LAST, count, _RECENT_PLACES)
    places = np.unique(np.concatenate(grid).round().astype(int))
    places = places[places != count - 1]
    edges = places[_partition(sums[places], penalty)]
    for i in range(1, len(edges) - 1):
        first, last = edges[i - 1], min(edges[i + 1], count - _BRIEFEST_LAST + 1)
        between = sums[first + 1 : last]
        edges[i] = first + 1 + np.argmin(_cost(between - sums[first]) + _cost(sums[edges[i + 1]] - between))
    return edges


def _moments(member: LearnedDynamics, runs: ShortRuns, u: Floats) -> Floats:
    """Each run's Gram matrix of these columns: the errors' slopes by each load, those by each gain, and the errors."""
    errors, scaling = runs.errors(member, u), runs.samples.scaling
    moves = [unit * part for part in (scaling.u_scale, u - scaling.u_centre) for unit in np.eye(u.shape[1])]
    slopes = [(errors - runs.errors(member, u + _DIFFERENCE * move)) / _DIFFERENCE for move in moves]
    table = np.stack([*slopes, errors], axis=-1)
    return table.swapaxes(1, 2) @ table


def _running(moments: Floats) -> Floats:
    return np.concatenate([np.zeros_like(moments[:1]), np.cumsum(moments, axis=0)])


def _regress(sums: Floats, split: int) -> Floats:
    """The coefficients of the later columns on those before `split`."""
    gram = sums[..., :split, :split]
    ridge = 1e-9 * (1 + np.abs(np.trace(gram, axis1=-2, axis2=-1)))[..., None, None] * np.eye(gram.shape[-1])
    return np.linalg.solve(gram + ridge, sums[..., :split, split:])


def _schur_complement(sums: Floats, split: int) -> Floats:
    """The Gram matrix of what that regression leaves."""
    return sums[..., split:, split:] - sums[..., split:, :split] @ _regress(sums, split)


def _without_loads(sums: Floats) -> Floats:
    return _schur_complement(sums, sums.shape[-1] // 2)


def _residual(sums: Floats) -> Floats:
    return _schur_complement(sums, -1)[..., 0, 0]


def _cost(sums: Floats) -> Floats:
    """The residual under the best of the models."""
    return _residual(sums).min(axis=-1)


def _chi_square_unit(sums: Floats) -> float:
    """From neighbouring stretches, short and long. So it allows for errors that go together, and for a curved rig."""
    count, savings = len(sums) - 1, []
    for width in {_BRIEFEST_LAST, max(count // _FEWEST_RUNS, _BRIEFEST_LAST)}:
        stretches = _without_loads(sums[width:] - sums[:-width])
        before, after = stretches[:-width], stretches[width:]
        savings.append(np.quantile(_cost(before + after) - _cost(before) - _cost(after), 1 - _SPOILED))
    return float(max(savings) / _EXCEEDED[sums.shape[-1] // 2])


def _partition(sums: Floats, penalty: float) -> Rows:
    """The places among these running sums at which stretches start, and the last place.

    By Jackson and others, "An algorithm for optimal partitioning of data on an interval".
    """
    costs, edges = np.zeros(len(sums)), [[0]]
    for end in range(1, len(sums)):
        totals = costs[:end] + _cost(sums[end] - sums[:end]) + penalty
        costs[end] = totals.min()
        edges.append([*edges[int(totals.argmin())], end])
    return np.array(edges[-1])

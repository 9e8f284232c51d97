"""Divides the samples into epochs, in each of which one member holds, with one gain for each input."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from rtsid.identify.samples import Samples
from rtsid.identify.short_runs import ShortRuns
from rtsid.model.member import Floats, LearnedDynamics, Rows

_FOR_AN_EDGE, _FOR_GAINS = 25, 12  # chi-squares: an edge may lie anywhere, but is then only asked about its gains
_FEWEST_RUNS, _BRIEFEST_LAST, _BRIEFEST = 16, 2, 5  # of all the samples, of the last epoch, and of any other
_PLACES, _RECENT_PLACES = 100, 25  # at which an edge is tried first
_SPOILED = 0.2  # the share of neighbouring stretches that may lie across a change
_EXCEEDED = (0, 1.64, 3.22, 4.64, 5.99, 7.29)  # by that share of chi-squares, for each number of inputs
_PROBE, _STEPS = 0.02, 3  # of Gauss-Newton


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
    chance: float
    """The squared errors that one free parameter saves where nothing changes: a chi-square's unit."""


def divide(members: Sequence[LearnedDynamics], samples: Samples, home: Epoch | None = None) -> Division:
    """First into stretches with gains and loads of their own. Those that differ only in their loads are then joined.

    `home` is where the first member was fitted.
    """
    runs = ShortRuns.of(members[0], samples, home)
    if (count := len(runs)) < _FEWEST_RUNS:
        return Division([Epoch(0, len(samples))], runs, 0)
    sums = _running(np.stack([_moments(member, runs, samples.u) for member in members], axis=1))
    chance = _chance(sums) + runs.floor
    grid = np.linspace(0, count, _PLACES), count - np.geomspace(_BRIEFEST_LAST, count, _RECENT_PLACES)
    places = np.unique(np.concatenate(grid).round().astype(int))
    places = places[places != count - 1]
    edges = places[_partition(sums[places], _FOR_AN_EDGE * chance)]
    for i in range(1, len(edges) - 1):
        first, last = edges[i - 1], min(edges[i + 1], count - _BRIEFEST_LAST + 1)
        between = sums[first + 1 : last]
        edges[i] = first + 1 + np.argmin(_cost(between - sums[first]) + _cost(sums[edges[i + 1]] - between))
    # A brief stretch holds a jolt, or a change within one of its runs.
    spans = np.array([(a, b) for a, b in pairwise(edges) if b - a >= _BRIEFEST or b == count])
    groups = _partition(_running(_without_loads(sums[spans[:, 1]] - sums[spans[:, 0]])), _FOR_GAINS * chance)
    inner = [int(runs.starts[(spans[i - 1, 1] + spans[i, 0]) // 2]) for i in groups[1:-1]]
    return Division([Epoch(*span) for span in pairwise([0, *inner, len(samples)])], runs, chance)


def misfits(member: LearnedDynamics, division: Division) -> Floats:
    """For each epoch, the squared errors of a run that the member leaves with its best gains and loads there."""
    epochs, runs, _ = division
    samples, u = runs.samples, runs.samples.u.copy()
    # The runs beside an edge may hold some of the other side.
    first, last = np.searchsorted(runs.starts, epochs).T
    first, last = first + 1, last - (last < len(runs))
    found = np.full(len(epochs), np.inf)
    for _ in range(_STEPS):
        sums = _running(_moments(member, runs, u))
        sums = sums[last] - sums[first]
        found = np.minimum(found, _left(sums) / np.maximum(last - first, 1))
        for epoch, (loads, gains) in zip(epochs, _regress(sums, -1).reshape(len(epochs), 2, -1), strict=True):
            own = u[epoch.start : epoch.stop]
            own += loads * samples.scaling.u_scale + gains * (own - samples.scaling.u_centre)
    return found + runs.floor


def _moments(member: LearnedDynamics, runs: ShortRuns, u: Floats) -> Floats:
    """For each run, the products of these: the errors' slopes by each load, those by each gain, and the errors."""
    errors, scaling = runs.errors(member, u), runs.samples.scaling
    moves = [unit * part for part in (scaling.u_scale, u - scaling.u_centre) for unit in np.eye(u.shape[1])]
    table = np.stack([*((errors - runs.errors(member, u + _PROBE * move)) / _PROBE for move in moves), errors], axis=-1)
    return table.swapaxes(1, 2) @ table


def _running(moments: Floats) -> Floats:
    return np.concatenate([np.zeros_like(moments[:1]), np.cumsum(moments, axis=0)])


def _regress(sums: Floats, split: int) -> Floats:
    """The later columns on those before `split`."""
    gram = sums[..., :split, :split]
    ridge = 1e-9 * (1 + np.abs(np.trace(gram, axis1=-2, axis2=-1)))[..., None, None] * np.eye(gram.shape[-1])
    return np.linalg.solve(gram + ridge, sums[..., :split, split:])


def _beyond(sums: Floats, split: int) -> Floats:
    """The products of what that leaves."""
    return sums[..., split:, split:] - sums[..., split:, :split] @ _regress(sums, split)


def _without_loads(sums: Floats) -> Floats:
    return _beyond(sums, sums.shape[-1] // 2)


def _left(sums: Floats) -> Floats:
    return _beyond(sums, -1)[..., 0, 0]


def _cost(sums: Floats) -> Floats:
    """Under the best of the members."""
    return _left(sums).min(axis=-1)


def _chance(sums: Floats) -> float:
    """From neighbouring stretches, short and long. So it allows for errors that go together, and for a curved rig."""
    count, savings = len(sums) - 1, []
    for width in {_BRIEFEST_LAST, max(count // 16, _BRIEFEST_LAST)}:
        stretches = _without_loads(sums[width:] - sums[:-width])
        before, after = stretches[:-width], stretches[width:]
        savings.append(np.quantile(_cost(before + after) - _cost(before) - _cost(after), 1 - _SPOILED))
    return float(max(savings) / _EXCEEDED[sums.shape[-1] // 2])


def _partition(sums: Floats, penalty: float) -> Rows:
    """Jackson's optimal partitioning: the places among these running sums at which stretches start, and the last."""
    costs, edges = np.zeros(len(sums)), [[0]]
    for end in range(1, len(sums)):
        totals = costs[:end] + _cost(sums[end] - sums[:end]) + penalty
        costs[end] = totals.min()
        edges.append([*edges[int(totals.argmin())], end])
    return np.array(edges[-1])

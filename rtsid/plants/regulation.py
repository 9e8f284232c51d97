"""Holding a plant at rest: where it can rest, and the gains that keep it there."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from rtsid._physics import lqr_gains
from rtsid.errors import InputError
from rtsid.plants.plant import Array, Plant, bounds

_NEWTON_STEPS = 8


class Law(NamedTuple):
    """u = trim - gains @ (z - rest). A is the slope of a step there."""

    rest: Array
    trim: Array
    gains: Array
    A: Array


class Regulation:
    """`goal` has the states to hold, by name. By default each measured state is held at the middle of its range.

    A state or an input costs 1 at the end of its range, times its entry in `costs`.
    """

    def __init__(
        self, plant: Plant, goal: Mapping[str, float] | None = None, costs: Mapping[str, float] | None = None
    ) -> None:
        if not plant.inputs:
            raise InputError(f'the plant "{plant.name}" has no input to control it with.')
        goal, costs, ranges = goal or {}, costs or {}, plant.states | plant.inputs
        for kind, given, known in (("goal", goal, plant.states), ("costs", costs, ranges)):
            for name, value in given.items():
                if name not in known:
                    raise InputError(f'{kind}: the plant has {", ".join(known)}, but no "{name}".')
                if not (np.isfinite(value) and (kind == "goal" or value > 0)):
                    raise InputError(f'{kind}: {value} will not do for "{name}".')
        self._plant, self._states = plant, len(plant.states)
        self._half = np.ptp(bounds(ranges), axis=0) / 2
        self._costs = np.array([costs.get(name, 1.0) for name in ranges]) / self._half**2
        self._start = np.array([goal.get(name, (low + high) / 2) for name, (low, high) in ranges.items()])
        self._free = np.array([name not in (goal or plant.measured) for name in ranges])

    def law(self, p: Array) -> Law | None:
        """None if no gains can hold the plant with these parameters."""
        n, dynamics, point = self._states, self._plant.dynamics, self._start.copy()
        for _ in range(_NEWTON_STEPS):
            slopes = dynamics.linearize(point[:n], point[n:], p)
            drift = (dynamics.advance(point[:n], point[n:], p) - point[:n]) / self._half[:n]
            if drift @ drift < 1e-18:
                break
            scaled = (slopes - np.eye(n, len(point))) * self._half / self._half[:n, None]
            point[self._free] -= np.linalg.lstsq(scaled[:, self._free], drift, rcond=1e-7)[0] * self._half[self._free]
        gains = lqr_gains(slopes[:, :n], slopes[:, n:], self._costs[:n], self._costs[n:])
        return None if gains is None else Law(point[:n], point[n:], gains, slopes[:, :n])

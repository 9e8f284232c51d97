"""Holmstrom's contextually aware controller: a linear-quadratic regulator that follows the discerned parameters."""

from __future__ import annotations

import math
from collections import deque
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING

import numpy as np

from rtsid._physics import lqr_gains
from rtsid.control.hook import Controller, Sample
from rtsid.errors import InputError
from rtsid.plants.plant import Array, Plant, bounds
from rtsid.plants.regulation import Law, Regulation

if TYPE_CHECKING:
    from rtsid.identify.model import Model
    from rtsid.rig import Rig


class ScheduledLQR(Controller):
    """Holds a plant at `goal` (states by name; by default each measured one at the middle of its range).

    It starts from the plant's nominal parameters. `costs` weighs states and inputs by name, relative to their ranges.
    `dither` is the amplitude of a random signal added to each input, without which there is little to discern.
    """

    def __init__(
        self,
        plant: Plant,
        goal: Mapping[str, float] | None = None,
        costs: Mapping[str, float] | None = None,
        dither: float = 0.0,
        seed: int = 0,
    ) -> None:
        if not 0 <= dither < math.inf:
            raise InputError(f"the dither must be zero or more, not {dither}.")
        self._plant, self._regulation = plant, Regulation(plant, goal, costs)
        self._dither, self._rng = dither, np.random.default_rng(seed)
        self._measured = np.array([list(plant.states).index(name) for name in plant.measured])
        self._angles = [i for i, name in enumerate(plant.states) if name in plant.angles]
        self._has_hidden = len(plant.measured) < len(plant.states)
        self._limits: tuple[Array | float, Array | float] = (-math.inf, math.inf)
        self._expected: Array | None = None  # the state at the next sample
        self._pending: deque[Array] = deque()  # commands that have yet to act
        if not self.schedule(plant.nominal):
            raise InputError(f'no regulator can hold "{plant.name}" at that goal with its nominal parameters.')

    @property
    def gains(self) -> Array:
        return self._law.gains

    def start(self, rig: Rig, say: Callable[[str], None]) -> None:
        for kind, ours, theirs in (
            ("outputs", self._plant.measured, rig.outputs),
            ("inputs", self._plant.inputs, rig.driven),
        ):
            if len(ours) != len(theirs):
                raise InputError(f"the regulator needs the {kind} {', '.join(ours)}, and the rig has {len(theirs)}.")
            names = [signal.name for signal in theirs]
            if set(names) == set(ours) and names != list(ours):
                raise InputError(f"the regulator needs the {kind} in the plant's order: {', '.join(ours)}.")
        if not math.isclose(rig.dt, self._plant.dt, rel_tol=0.05):
            raise InputError(f"the regulator's plant has dt={self._plant.dt:g} s, and the rig {rig.dt:g} s.")
        self._limits = np.array([signal.low for signal in rig.driven]), np.array([signal.high for signal in rig.driven])
        self._expected = None

    def adopt(self, model: Model) -> None:
        self.schedule(model.parameters)

    def schedule(self, parameters: Mapping[str, float]) -> bool:
        """Design for these parameters. If nothing can hold the plant with them, keep the old gains and say False."""
        p = self._plant.values(parameters)
        law = self._regulation.law(p)
        correction = self._correction_for(law) if law and self._has_hidden else np.empty(0)
        if law is None or correction is None:
            return False
        self._law: Law = law
        self._p, self._correction = p, correction
        return True

    def step(self, sample: Sample) -> Array:
        law, advance = self._law, self._plant.dynamics.advance
        if self._expected is None:
            self._expected = law.rest.copy()
            self._expected[self._measured] = sample.y
            self._pending = deque([np.clip(0 * law.trim, *self._limits)] * self._plant.delay)
        state = self._expected.copy()
        if sample.fresh or not self._has_hidden:
            state[self._measured] = sample.y
        ahead = state
        for pending in self._pending:
            ahead = advance(ahead, pending, self._p)
        command = law.trim - law.gains @ self._wrapped(ahead - law.rest)
        if self._dither:
            command += self._rng.uniform(-self._dither, self._dither, len(command))
        self._pending.append(np.minimum(np.maximum(command, self._limits[0]), self._limits[1]))
        acting = self._pending.popleft()
        if self._has_hidden:
            surprise = self._wrapped(state - self._expected)[self._measured]
            self._expected = advance(self._expected, acting, self._p) + self._correction @ surprise
        return command

    def _correction_for(self, law: Law) -> Array | None:
        """A Kalman predictor's gain, for sensors and equations that are as good as each other."""
        variance = np.ptp(bounds(self._plant.states), axis=0) ** 2
        dual = lqr_gains(law.A.T, np.eye(len(variance))[:, self._measured], variance, variance[self._measured])
        return None if dual is None else dual.T

    def _wrapped(self, difference: Array) -> Array:
        for i in self._angles:
            difference[i] = math.remainder(difference[i], math.tau)
        return difference

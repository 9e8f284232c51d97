"""Simulated experiments for the paper's network. In each epoch the plant has new, random parameters."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from rtsid._physics import Regulator
from rtsid.arrays import Floats
from rtsid.errors import InputError
from rtsid.plants.plant import Plant, bounds

SCORED_STEPS = 50
_SETTLING_STEPS = 20  # of a closed loop, before the steps that count


class Transitions(NamedTuple):
    """One step of the state in each row, epoch after epoch. Only a score may look at the parameters, `truth`."""

    before: Floats
    u: Floats
    after: Floats
    truth: Floats


@dataclass(frozen=True)
class Protocol:
    """The paper's protocol puts the plant in a random state at every step. In closed loop, a regulator holds it.

    `dither` is a share of each input's range about its middle, and `noise` the sensors' standard deviation.
    """

    closed_loop: bool = False
    dither: float = 0.2
    noise: float = 0.0

    def __post_init__(self) -> None:
        if not 0 < self.dither <= 1:
            raise InputError(f"the dither must be above 0 and at most 1, not {self.dither:g}.")
        if not 0 <= self.noise < np.inf:
            raise InputError(f"the noise must be zero or more, not {self.noise:g}.")

    def run(self, plant: Plant, rng: np.random.Generator, epochs: int, steps: int) -> Transitions:
        """Simulates so many epochs of so many steps."""
        truth = plant.draw(rng, epochs)[2]
        repeated = truth.repeat(steps, axis=0)
        if self.closed_loop:
            return Transitions(*self._regulate(plant, rng, truth, steps), repeated)
        before, u, _ = plant.draw(rng, epochs * steps)
        after = plant.dynamics.advance_many(before, u, repeated)
        return Transitions(self._sense(before, rng), u, self._sense(after, rng), repeated)

    def _sense(self, states: Floats, rng: np.random.Generator) -> Floats:
        return states + self.noise * rng.standard_normal(states.shape) if self.noise else states

    def _regulate(
        self, plant: Plant, rng: np.random.Generator, truth: Floats, steps: int
    ) -> tuple[Floats, Floats, Floats]:
        """The states before, the inputs and the states after, in closed loop. All the epochs run side by side."""
        regulator, (low, high) = Regulator(plant), bounds(plant.inputs)
        laws = [(regulator.rest, regulator.gains) for p in truth if regulator.design(p)]
        if len(laws) < len(truth):
            raise InputError(f'no regulator holds "{plant.name}" at every parameter. Train without --closed-loop.')
        points, gains = map(np.array, zip(*laws, strict=True))
        rest, trim = np.hsplit(points, [len(plant.states)])
        state, seen, inputs = rest, [self._sense(rest, rng)], []
        for _ in range(_SETTLING_STEPS + steps):
            dither = self.dither * (high - low) / 2 * rng.uniform(-1, 1, trim.shape)
            inputs.append(np.clip(trim - np.einsum("eij,ej->ei", gains, seen[-1] - rest) + dither, low, high))
            state = plant.dynamics.advance_many(state, inputs[-1], truth)
            seen.append(self._sense(state, rng))
        before, u, after = (np.stack(part[-steps:], axis=1) for part in (seen[:-1], inputs, seen))
        return np.concatenate(before), np.concatenate(u), np.concatenate(after)

"""A plant's equations standing in for a rig."""

from __future__ import annotations

import random
from collections import deque
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike

from rtsid.adapters.base import Adapter, Reading
from rtsid.plants.plant import Plant, bounds
from rtsid.rig import Rig, Signal


def plant_inputs(plant: Plant) -> list[Signal]:
    """A plant names no safe values. Equations cannot be hurt, so where 0 is out of range the nearest limit will do."""
    inputs = [Signal(name, low, high) for name, (low, high) in plant.inputs.items()]
    return [signal if signal.has_safe_value else replace(signal, safe=signal.safe_value) for signal in inputs]


class SimulatedRig(Adapter):
    """Moves on one sample at each `read`, so it waits for a loop that is late.

    `noise` is the sensors' deviation. `changes` maps a time in seconds to the parameters that hold from then on.
    The inputs' limits are the plant's ranges, unless `rig` gives others.
    """

    def __init__(
        self,
        plant: Plant,
        parameters: Mapping[str, float] | None = None,
        noise: ArrayLike = 0.0,
        seed: int = 0,
        state: ArrayLike | None = None,
        changes: Mapping[float, Mapping[str, float]] | None = None,
        rig: Rig | None = None,
    ) -> None:
        super().__init__(rig or Rig(plant.measured, plant_inputs(plant), 1 / plant.dt))
        self.plant = plant
        self.state = np.clip(0.0, *bounds(plant.states)) if state is None else np.array(state, float)
        self.time_s = 0.0
        self._values = plant.values(parameters)
        self._changes = deque(sorted((changes or {}).items()))
        measured = [list(plant.states).index(signal.name) for signal in self.rig.outputs]
        self._sensors = list(zip(measured, np.broadcast_to(noise, len(measured)).tolist(), strict=True))
        self._gauss, self._advance = random.Random(seed).gauss, plant.dynamics.advance
        self._command: Sequence[float] = [signal.safe_value for signal in self.rig.inputs]
        self._under_way: deque[Sequence[float]] = deque([self._command] * plant.delay)
        self.samples = 0

    @property
    def parameters(self) -> dict[str, float]:
        """The true ones. Assign a mapping to change some of them."""
        return dict(zip(self.plant.parameters, self._values.tolist(), strict=True))

    @parameters.setter
    def parameters(self, changed: Mapping[str, float]) -> None:
        self._values = self.plant.values({**self.parameters, **changed})

    def read(self) -> Sequence[Reading]:
        if self.samples:
            self._under_way.append(self._command)
            self.state = self._advance(self.state, self._under_way.popleft(), self._values)
        self.time_s = self.samples * self.rig.dt
        self.samples += 1
        while self._changes and self._changes[0][0] <= self.time_s:
            self.parameters = self._changes.popleft()[1]
        state = self.state.tolist()
        return [Reading([self._gauss(state[place], noise) for place, noise in self._sensors], None, self.time_s)]

    def write(self, command: Sequence[float]) -> None:
        self._command = command

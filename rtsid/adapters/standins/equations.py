"""A plant's equations standing in for a rig."""

from __future__ import annotations

from collections import deque
from collections.abc import Mapping, Sequence

import numpy as np
from numpy.typing import ArrayLike

from rtsid.adapters.standins.base import StandIn, check_signals, driven
from rtsid.errors import InputError
from rtsid.plants.plant import Plant, bounds
from rtsid.rig import Rig


class Equations(StandIn):
    def __init__(
        self,
        plant: Plant,
        *,
        rig: Rig | None = None,
        parameters: Mapping[str, float] | None = None,
        noise: ArrayLike | None = None,
        seed: int = 0,
        state: ArrayLike | None = None,
        rate_hz: float | None = None,
        delay: int | None = None,
        variant: int | None = None,
    ) -> None:
        if variant is not None:
            raise InputError(f"only a learned model has variants. Give {plant.name} other parameters instead.")
        inputs = [driven(name, *limits) for name, limits in plant.inputs.items()]
        rig = rig or Rig(plant.measured, inputs, 1 / plant.dt if rate_hz is None else rate_hz)
        check_signals(plant.name, rig, list(plant.states), list(plant.inputs))
        super().__init__(plant.name, rig, plant.states, 0.0 if noise is None else noise, seed)
        if rate_hz is not None or delay is not None:
            plant = plant.replace(dt=rig.dt, delay=plant.delay if delay is None else delay)
        self.plant, self.parameters = plant, dict(plant.nominal)
        self.change(parameters or {})
        self.state = np.clip(0.0, *bounds(plant.states)) if state is None else np.array(state, float)
        self._measured = [list(plant.states).index(signal.name) for signal in rig.outputs]
        self._under_way: deque[Sequence[float]] = deque([[s.safe_value for s in rig.inputs]] * plant.delay)
        self._advance = plant.dynamics.advance

    def advance(self, u: Sequence[float]) -> None:
        self._under_way.append(u)
        self.state = self._advance(self.state, self._under_way.popleft(), self._values)

    def outputs(self) -> list[float]:
        state = self.state.tolist()
        return [state[place] for place in self._measured]

    def change(self, changed: Mapping[str, float]) -> None:
        super().change(changed)
        self._values = self.plant.values(self.parameters)

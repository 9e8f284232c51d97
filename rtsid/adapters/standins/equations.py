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


class PlantStandIn(StandIn):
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
        check_signals(plant.name, rig, [*plant.states, *plant.outputs], list(plant.inputs))
        super().__init__(plant.name, rig, plant.states | plant.outputs, 0.0 if noise is None else noise, seed)
        if rate_hz is not None or delay is not None:
            plant = plant.replace(dt=rig.dt, delay=plant.delay if delay is None else delay)
        self.plant, self.parameters = plant, dict(plant.nominal)
        self.change(parameters or {})
        self.state = np.clip(0.0, *bounds(plant.states)) if state is None else np.array(state, float)
        self._acting: Sequence[float] = [signal.safe_value for signal in rig.inputs]
        self._under_way: deque[Sequence[float]] = deque([self._acting] * plant.delay)
        read = tuple(signal.name for signal in rig.outputs)
        self._dynamics = (plant if read == plant.measured else plant.replace(measured=read)).dynamics

    def advance(self, u: Sequence[float]) -> None:
        self._under_way.append(u)
        self._acting = self._under_way.popleft()
        self.state = self._dynamics.advance(self.state, self._acting, self._values)

    def outputs(self) -> list[float]:
        return self._dynamics.measure(self.state, self._acting, self._values).tolist()

    def change(self, changed: Mapping[str, float]) -> None:
        super().change(changed)
        self._values = self.plant.values(self.parameters)

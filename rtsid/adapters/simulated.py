"""A plant or a learned model as an adapter."""

from __future__ import annotations

from collections import deque
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from rtsid.adapters.base import Adapter, Reading
from rtsid.adapters.standins import find_subject, stand_in
from rtsid.rig import Rig

if TYPE_CHECKING:
    from rtsid.adapters.standins import Subject


class SimulatedRig(Adapter):
    """Moves on one sample at each `read`, so it waits for a loop that is late.

    `noise` is the sensors' deviation: by default none for a plant, and for a model its rig's, with its quantisation.
    `changes` maps a time in seconds to the parameters that hold from then on. A model's are `gain`, `lag`, `delay`,
    `friction` and `offset`, and each `variant` of it is a draw from its uncertainty. The inputs' limits are the
    plant's ranges or those that the model has seen, unless `rig` gives others.
    """

    def __init__(
        self,
        plant: Subject,
        parameters: Mapping[str, float] | None = None,
        noise: ArrayLike | None = None,
        seed: int = 0,
        state: ArrayLike | None = None,
        changes: Mapping[float, Mapping[str, float]] | None = None,
        rig: Rig | None = None,
        variant: int | None = None,
    ) -> None:
        self.plant: Any = find_subject(plant)
        self._stand_in = stand_in(
            self.plant, rig=rig, parameters=parameters, noise=noise, seed=seed, state=state, variant=variant
        )
        super().__init__(self._stand_in.rig)
        self._changes = deque(sorted((changes or {}).items()))
        for _, changed in self._changes:
            self._stand_in.check(changed)
        self._command: Sequence[float] = [signal.safe_value for signal in self.rig.inputs]
        self.time_s, self.samples = 0.0, 0

    @property
    def state(self) -> NDArray[np.float64]:
        return self._stand_in.state

    @state.setter
    def state(self, state: ArrayLike) -> None:
        self._stand_in.state = np.array(state, float)

    @property
    def parameters(self) -> dict[str, float]:
        """The true ones. Assign a mapping to change some of them."""
        return dict(self._stand_in.parameters)

    @parameters.setter
    def parameters(self, changed: Mapping[str, float]) -> None:
        self._stand_in.change(changed)

    def read(self) -> Sequence[Reading]:
        if self.samples:
            self._stand_in.advance(self._command)
        self.time_s = self.samples * self.rig.dt
        self.samples += 1
        while self._changes and self._changes[0][0] <= self.time_s:
            self.parameters = self._changes.popleft()[1]
        return [Reading(self._stand_in.measure(), None, self.time_s)]

    def write(self, command: Sequence[float]) -> None:
        self._command = command

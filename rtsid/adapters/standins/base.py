"""What a simulated rig, an emulated board and a board under test ask of whatever plays the rig."""

from __future__ import annotations

import math
import random
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike, NDArray

from rtsid.errors import InputError
from rtsid.logs.names import listed
from rtsid.rig import Rig, Signal


def driven(name: str, low: float, high: float, unit: str = "") -> Signal:
    """A simulation cannot be hurt, so where 0 is out of range the nearest limit will do as the safe value."""
    signal = Signal(name, low, high, unit=unit)
    return signal if signal.has_safe_value else replace(signal, safe=signal.safe_value)


class StandIn(ABC):
    """Each kind takes `rig`, `parameters`, `noise`, `seed`, `state`, `rate_hz`, `delay` (samples) and `variant`."""

    state: NDArray[np.float64]

    def __init__(
        self, name: str, rig: Rig, ranges: Mapping[str, tuple[float, float]], noise: ArrayLike, seed: int
    ) -> None:
        self.name, self.rig = name, rig
        self.ranges = [ranges[signal.name] for signal in rig.outputs]
        """The usual range of each output."""
        self.parameters: dict[str, float] = {}
        deviations = np.asarray(noise, float)
        if deviations.size not in (1, len(rig.outputs)) or not np.all((deviations >= 0) & (deviations < np.inf)):
            names = ", ".join(signal.name for signal in rig.outputs)
            raise InputError(f"noise must be one deviation, or one for each of {names}.")
        self._noise: list[float] = np.broadcast_to(deviations.ravel(), len(rig.outputs)).tolist()
        self._gauss = random.Random(seed).gauss

    @abstractmethod
    def advance(self, u: Sequence[float]) -> None:
        """One period on, under inputs that were sent at its start."""

    @abstractmethod
    def outputs(self) -> list[float]:
        """Without noise."""

    def measure(self) -> list[float]:
        return list(map(self._gauss, self.outputs(), self._noise))

    def spike(self) -> list[float]:
        """Readings far above their ranges."""
        return [high + 10 * (high - low) for low, high in self.ranges]

    def check(self, changed: Mapping[str, float]) -> None:
        """Refuses what `change` would, so that a change for later is refused now."""
        for name, value in changed.items():
            if name not in self.parameters:
                raise InputError(f'parameters: the {self.name} has {listed(list(self.parameters))}, but no "{name}".')
            if not (isinstance(value, int | float | np.number) and math.isfinite(value)):
                raise InputError(f'parameters: "{name}" must be a finite number, not {value!r}.')

    def change(self, changed: Mapping[str, float]) -> None:
        self.check(changed)
        self.parameters = self.parameters | {name: float(value) for name, value in changed.items()}


def check_signals(name: str, rig: Rig, outputs: Sequence[str], inputs: Sequence[str]) -> None:
    if [s.name for s in rig.inputs] != list(inputs) or not {s.name for s in rig.outputs} <= set(outputs):
        raise InputError(
            f"{name} has the outputs {', '.join(outputs)}, "
            f"and needs limits for the inputs {', '.join(inputs)}, in that order."
        )

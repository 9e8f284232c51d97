"""Holmstrom's contextually aware controller: an LQR whose gains are scheduled on the discerned parameters."""

from __future__ import annotations

import math
import random
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING

from rtsid._physics import Regulator
from rtsid.arrays import Floats
from rtsid.control.hook import Controller, Sample
from rtsid.errors import InputError
from rtsid.plants.plant import Plant

if TYPE_CHECKING:
    from rtsid.model.model import Model
    from rtsid.rig import Rig


_SAME_RATE = 0.05  # the share by which the rig's sample time may differ from the plant's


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
        self._plant, self._regulator = plant, Regulator(plant, goal, costs)
        self._dither, self._uniform = dither, random.Random(seed).uniform
        if not self.schedule(plant.nominal):
            raise InputError(f'no regulator can hold "{plant.name}" at that goal with its nominal parameters.')

    @property
    def gains(self) -> Floats:
        return self._regulator.gains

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
        if not math.isclose(rig.dt, self._plant.dt, rel_tol=_SAME_RATE):
            raise InputError(f"the regulator's plant has dt={self._plant.dt:g} s, and the rig {rig.dt:g} s.")
        self._regulator.restart([signal.low for signal in rig.driven], [signal.high for signal in rig.driven])

    def adopt(self, model: Model) -> None:
        self.schedule(model.parameters)

    def schedule(self, parameters: Mapping[str, float]) -> bool:
        """Design for these parameters. If nothing can hold the plant with them, keep the old gains and say False."""
        return self._regulator.design([parameters.get(name, usual) for name, usual in self._plant.nominal.items()])

    def step(self, sample: Sample) -> list[float]:
        dither = [self._uniform(-self._dither, self._dither) for _ in self._plant.inputs]
        return self._regulator.command(sample.y, sample.fresh, dither)

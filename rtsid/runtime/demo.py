"""The demo's rigs: a pendulum that is swung up from nothing, and a pole-cart whose pole is swapped for others."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from rtsid.adapters.base import Reading
from rtsid.adapters.simulated import SimulatedRig
from rtsid.control.hook import Sample
from rtsid.control.scheduled import ScheduledLQR
from rtsid.control.track import Track
from rtsid.discern import for_plant
from rtsid.plants import Pendulum, PoleCart
from rtsid.rig import Rig

POLES = ((0.5, 0.5), (1.4, 1.4), (0.1, 0.08), (1.2, 0.9), (0.2, 0.25))
"""Mass and half-length, in turn."""
SAMPLES_A_POLE = 150
FALLEN_RAD = 0.8


class SwingUp:
    """The motor has half of the torque that a slow lift would need. Nothing but its limits is told."""

    _UPRIGHT_RAD = 0.15

    def __init__(self, seed: int = 0) -> None:
        self.rig, self.controller = SimulatedRig(Pendulum(), noise=0.001, seed=seed), Track({"theta": math.pi})
        self.options = {"arm": True, "angles": ["theta"]}
        self.stood_s: float | None = None
        """Since when it has been upright."""

    def look(self) -> str:
        """How far it is from upright, in words."""
        away = abs(math.remainder(self.rig.state[0] - math.pi, math.tau))
        self.stood_s = (self.stood_s or self.rig.time_s) if away < self._UPRIGHT_RAD else None
        return f"{math.degrees(away):.0f} degrees from upright, after {self.controller.summary()['designs']} models"


class SwappedPole(SimulatedRig):
    def __init__(self, noise: float, seed: int, rate_hz: float | None) -> None:
        plant = PoleCart()
        outputs = ["x", "v", f"theta={-FALLEN_RAD}:{FALLEN_RAD}", "omega"]
        rig = Rig(outputs, ["force=-20:20"], 1 / plant.dt if rate_hz is None else rate_hz)
        super().__init__(plant, noise=noise, seed=seed, rig=rig)
        self._poles = itertools.cycle(POLES)

    def read(self) -> Sequence[Reading]:
        if self.samples % SAMPLES_A_POLE == 0:
            self.parameters = dict(zip(self.plant.parameters, next(self._poles), strict=True))
        return super().read()


class _Balancer(ScheduledLQR):
    def start(self, rig: Rig, say: Callable[[str], None]) -> None:
        super().start(Rig(rig.outputs, rig.inputs, 1 / PoleCart().dt), say)


class Demo:
    """At another rate each tick still moves the cart on by 20 ms, so that a tick's work stays the same."""

    def __init__(self, paper: bool = False, seed: int = 0, rate_hz: float | None = None) -> None:
        noise, dither = (0.0, 5.0) if paper else (0.001, 1.0)
        self.rig = SwappedPole(noise, seed, rate_hz)
        self.controller = _Balancer(self.rig.plant, dither=dither, seed=seed)

    @property
    def options(self) -> dict[str, Any]:
        return {"arm": True, "plant": for_plant(self.rig.plant), "lags": 1}

    def fall_time_without_adopt_s(self) -> float | None:
        """When the pole falls if the controller is never told of the swaps. It uses this demo up."""
        self.controller.start(self.rig.rig, print)
        for _ in range(len(POLES) * SAMPLES_A_POLE):
            y = np.array(self.rig.read()[0].y)
            if abs(y[2]) > FALLEN_RAD:
                return self.rig.time_s
            self.rig.write(list(self.controller.step(Sample(self.rig.time_s, y, {}))))
        return None

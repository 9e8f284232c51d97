"""A seeded family of pendulums that are too heavy for their motors: every third one hangs from a cart."""

from __future__ import annotations

import math
import random
from collections import deque
from collections.abc import Sequence

import rtsid

SWINGS = 60  # of its natural period: how long a run lasts


class HeavyPendulum(rtsid.Adapter):
    """Its angle is 0 when it hangs."""

    def __init__(self, seed: int) -> None:
        rng = random.Random(seed)
        self.frequency, self.on_a_cart = 3 * 4 ** rng.random(), seed % 3 == 2
        self.strength = rng.uniform(0.9, 2) if self.on_a_cart else rng.uniform(0.3, 0.8)
        self.damping, self.friction = rng.uniform(0.005, 0.06), rng.uniform(0, 0.06) * self.strength
        self.quantum, self.dt = math.tau / rng.choice([1024, 2000, 4096]), rng.uniform(0.08, 0.25) / self.frequency
        self.rail = rng.uniform(4, 7)  # in lengths of the pendulum
        outputs = ["theta"] + [f"x={-self.rail}:{self.rail}"] * self.on_a_cart
        super().__init__(rtsid.Rig(outputs, ["u=-1:1"], 1 / self.dt))
        self._pipe = deque([0.0] * rng.choice([0, 1, 1]))
        self.period_s = math.tau / self.frequency
        self.angle = self.rate = self.place = self.speed = self.time_s = self.last_down_s = 0.0

    def read(self) -> list[rtsid.Reading]:
        angle = round(math.remainder(self.angle, math.tau) / self.quantum) * self.quantum
        return [rtsid.Reading([angle] + [round(self.place, 3)] * self.on_a_cart)]

    def write(self, command: Sequence[float]) -> None:
        self._pipe.append(command[0])
        push, step = self.strength * self._pipe.popleft(), self.frequency * self.dt / 10
        for _ in range(10):
            torque = push
            if self.on_a_cart:
                torque = -(acceleration := push - 0.1 * self.speed) * math.cos(self.angle)
                self.speed += step * acceleration
                self.place += step * self.speed
            loss = 2 * self.damping * self.rate + self.friction * math.tanh(self.rate / 0.03) / (1 + 4 * self.on_a_cart)
            self.rate += step * (torque - math.sin(self.angle) - loss)
            self.angle += step * self.rate
        self.time_s += self.dt
        if math.cos(self.angle) > -math.cos(0.15):
            self.last_down_s = self.time_s

    def swings_to_stand(self) -> float:
        """Runs `Track` from nothing. The time is in natural periods, and infinite if it does not stand for good."""
        track, seconds = rtsid.Track({"theta": math.pi}), SWINGS * self.period_s
        self.result = rtsid.run(self, track, arm=True, seconds=seconds, angles=["theta"], clock=rtsid.SimulatedClock())
        stands = self.result.fault is None and self.last_down_s < 0.85 * seconds
        return self.last_down_s / self.period_s if stands else math.inf

"""A seeded family of rigs that one input pushes one way, and that come back slowly or never."""

import math
import random
from collections import deque

import numpy as np

import rtsid

KINDS = ("heater", "kettle", "cooler", "tank", "filler", "two heaters")


class SlowRig(rtsid.Adapter):
    """A store behind a dead time, with a sensor that lags. `script(rig)` runs before each sample.

    `stores` and `goals` are shares of `reach`, the move that full power would hold. A filler has no outflow.
    """

    def __init__(self, seed, kind=None, ranged=None, drive="0:100"):
        self._random = rng = random.Random(seed)

        def between(low, high):
            return low * (high / low) ** rng.random()

        self.kind = kind = kind or KINDS[seed % len(KINDS)]
        self.lag_s = between(600, 3000) if kind == "kettle" else between(60, 900)
        sensor_s = self.lag_s * (between(0.005, 0.02) if kind == "kettle" else between(0.01, 0.1))
        dead_s = sensor_s * between(0.2, 1.5)
        self.response_s = sensor_s + dead_s
        rate_hz = min(max(between(6, 25) / self.response_s, 0.1), 10)
        self.ambient, self.reach = 22.0, between(60, 500) * (-0.2 if kind == "cooler" else 1)
        self.noise = abs(self.reach) * between(0.0001, 0.001)
        self.quantum = self.noise * rng.choice([0.1, 1, 2])
        self.goals = [between(0.06, 0.25 if kind == "kettle" else 0.65)]
        if kind == "two heaters":
            self.goals.append(self.goals[0] * rng.uniform(0.7, 1.2))
        self.deadband = rng.uniform(0, 0.2) * (kind in ("tank", "filler"))
        self.radiation, self.coupling = rng.uniform(0, 0.3), rng.uniform(0.1, 0.5)
        margin, chance = rng.uniform(1.08, 1.4), rng.random()
        names = [f"y{j}" for j in range(len(self.goals))]
        self.setpoints = {name: self.reading(goal) for name, goal in zip(names, self.goals, strict=True)}
        if chance < 0.5 if ranged is None else ranged:
            ends = [sorted((self.reading(-0.3), self.reading(margin * goal))) for goal in self.goals]
            names = [f"{name}={low}:{high}" for name, (low, high) in zip(names, ends, strict=True)]
        super().__init__(rtsid.Rig(names, [f"u{j}={drive}" for j in range(len(names))], rate_hz))
        self.command = [signal.safe_value for signal in self.rig.driven]
        self.stores, self._sensed = [0.0] * len(names), [0.0] * len(names)
        self._pipe, self._pace = deque([self.command] * round(dead_s * rate_hz)), -math.expm1(-self.rig.dt / sensor_s)
        self.script, self.gain, self.load, self.polarity = None, 1.0, 0.0, 1.0
        self.history, self.commands = [], []

    @property
    def time_s(self):
        return len(self.history) * self.rig.dt

    def reading(self, share):
        return self.ambient + self.reach * share

    def warm_to(self, share):
        self.stores, self._sensed = [share] * len(self.stores), [share] * len(self.stores)

    def overshoot(self, since=0):
        """How far a store has passed its goal, as a share of the way there."""
        return float((np.max(self.history[since:], axis=0) / self.goals).max() - 1)

    def read(self):
        if self.script:
            self.script(self)
        self._pipe.append(self.command)
        mean, before = sum(self.stores) / len(self.stores), self.stores
        self.stores = []
        for store, u, signal in zip(before, self._pipe.popleft(), self.rig.driven, strict=True):
            power = max((u - signal.safe_value) / (signal.high - signal.safe_value) - self.deadband, 0)
            flow = self.gain * power / (1 - self.deadband) - self._loss(store) - 2 * self.coupling * (store - mean)
            self.stores.append(store + self.rig.dt / self.lag_s * (flow - self.load))
        self._sensed = [old + self._pace * (new - old) for old, new in zip(self._sensed, self.stores, strict=True)]
        self.history.append(self.stores)
        self.commands.append(self.command)
        noisy = (self.reading(self.polarity * share) + self._random.gauss(0, self.noise) for share in self._sensed)
        return [rtsid.Reading([round(value / self.quantum) * self.quantum for value in noisy])]

    def write(self, command):
        self.command = list(command)

    def run(self, controller, lags):
        return rtsid.run(self, controller, arm=True, seconds=lags * self.lag_s, clock=rtsid.SimulatedClock())

    def _loss(self, store):
        if self.kind == "tank":  # Torricelli's law, rounded off at the bottom
            return 0.8 * store / math.sqrt(abs(store) + 0.02)
        return 0.0 if self.kind == "filler" else store * (1 + self.radiation * abs(store) ** 3)


def learned(rig, lags=60):
    """Tracks the goals until they have been held for a while. Returns the result, and the lags to the first design."""
    track, designed, held = rtsid.Track(rig.setpoints), [], []

    def script(rig):
        if not designed and track.status.startswith("trying"):
            designed.append(rig.time_s / rig.lag_s)
        if track.status.startswith("holding"):
            held.append(rig.time_s)
            if rig.time_s > held[0] + 25 * rig.response_s:
                raise KeyboardInterrupt

    rig.script = script
    try:
        result = rig.run(track, lags)
    except KeyboardInterrupt as ending:
        result = ending.result
    return result, designed[0] if designed else math.inf

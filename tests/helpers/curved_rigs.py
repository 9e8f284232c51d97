"""A seeded family of curved rigs, with friction, backlash, stops, coarse sensors and delay, and a profile for each."""

from __future__ import annotations

import math
import random
from collections import deque
from collections.abc import Sequence

import numpy as np

import rtsid

LAPS = 4


class CurvedRig(rtsid.Adapter):
    """A subclass gives `move` and `truth`. Its inputs are shares of their limits, and its first outputs are tracked."""

    def __init__(self, rng: random.Random) -> None:
        self.rng = rng

    def between(self, low: float, high: float) -> float:
        return low * (high / low) ** self.rng.random()

    def sometimes(self, low: float, high: float) -> float:
        return self.between(low, high) * (self.rng.random() < 0.5)

    def describe(
        self, ranges: Sequence[tuple[float, float]], goals: Sequence[tuple[float, float]], two_way: bool,
        response_s: float, travel_s: float, observed: bool = False,
    ) -> None:  # fmt: skip
        """`response_s` is its quickest lag that matters, and `travel_s` about the time to cross its `goals`."""
        rng, self.top = self.rng, self.rng.choice([1, 12, 100, 255])
        rate_hz = min(max(self.between(2, 12) / response_s, 0.1), 1000)
        inputs = [f"u{i}={-self.top * two_way}:{self.top}" for i in range(len(goals))] + ["fan"] * observed
        super().__init__(rtsid.Rig([f"y{j}={low}:{high}" for j, (low, high) in enumerate(ranges)], inputs, rate_hz))
        self.dt, self.ranges, self.observed = 1 / rate_hz, ranges, observed
        self.spans = [high - low for low, high in goals]
        spans = self.spans + [high - low for low, high in ranges[len(goals) :]]
        coarse = self.between(1e-4, 4e-3)
        self.quanta = [coarse * span for span in spans]
        self.noises = [self.sometimes(0.3, 1.5) * quantum for quantum in self.quanta]
        self._pipe = deque([[0.0] * len(goals)] * rng.choice([0, 1, 1, 2, 3, 6]))
        self._substeps = math.ceil(8 * self.dt / response_s)
        self._load = rng.uniform(-0.03, 0.03)
        leg_s = max(travel_s, 25 * self.dt)
        self.lap_s, self.time_s = 12 * leg_s, 0.0
        self.corners = [self._profile(low, high, leg_s) for low, high in goals]
        self.command, self.fan, self.rows = [0.0] * len(goals), 0.0, []

    def _profile(self, low: float, high: float, leg_s: float) -> list[tuple[float, float]]:
        shares = [self.rng.uniform(*each) for each in ((0.2, 0.5), (0.9, 1), (0.4, 0.7), (0, 0.1), (0.5, 0.8))]
        corners = []
        for leg, share in enumerate(shares):
            ends = (2.4 * leg, 2.4 * leg + self.rng.uniform(0.9, 1.6))
            corners += [(end * leg_s, low + share * (high - low)) for end in ends]
        return [(lap * self.lap_s + time_s, value) for lap in range(LAPS + 1) for time_s, value in corners]

    @property
    def schedules(self) -> dict[str, str]:
        return {
            f"y{j}": "/".join([str(corners[0][1]), *(f"~{value}@{time_s}" for time_s, value in corners[1:])])
            for j, corners in enumerate(self.corners)
        }

    def steps(self) -> tuple[np.ndarray, np.ndarray]:
        """In place of the profile: when each step comes and the run ends, and the set-points by step and output."""
        levels = [[corners[2 * leg][1] for corners in self.corners] for leg in (2, 1, 3, 4, 0)]
        return np.array([0, 10, 14, 18, 22, 26]) * self.lap_s / 12, np.array(levels)

    def overshoots(self) -> np.ndarray:
        """Of each of the `steps`, as a share of it. None counts as less than a quarter of the span."""
        (times, levels), rows = self.steps(), np.array(self.rows)
        y, step = rows[:, 1 : 1 + len(self.spans)], np.searchsorted(times[:-1], rows[:, 0], side="right") - 1
        moves = np.diff(levels, axis=0, prepend=y[:1])
        beyond = (y - levels[step]) * (np.sign(moves) / np.maximum(abs(moves), np.divide(self.spans, 4)))[step]
        return np.array([beyond[step == each].max(initial=0) for each in range(len(levels))])

    def truth(self) -> list[float]:
        raise NotImplementedError

    def move(self, u: list[float], dt: float) -> None:
        raise NotImplementedError

    def read(self) -> list[rtsid.Reading]:
        sensors = zip(self.truth(), self.noises, self.quanta, strict=True)
        y = [round((value + self.rng.gauss(0, noise)) / quantum) * quantum for value, noise, quantum in sensors]
        return [rtsid.Reading(y, [None] * len(self.command) + [self.fan] if self.observed else None)]

    def write(self, command: Sequence[float]) -> None:
        self.command = [value / self.top for value in command]
        self.rows.append([self.time_s, *self.truth(), *self.command])
        self._pipe.append(self.command)
        load = self._load * (self.time_s > (LAPS - 0.5) * self.lap_s)
        u = [value + load for value in self._pipe.popleft()]
        for _ in range(self._substeps):
            self.move(u, self.dt / self._substeps)
        self.time_s += self.dt

    def errors(self) -> np.ndarray:
        """By sample and tracked output, as shares of the profile's span."""
        rows = np.array(self.rows)
        wanted = np.column_stack([np.interp(rows[:, 0], *np.transpose(corners)) for corners in self.corners])
        return (rows[:, 1 : 1 + len(self.spans)] - wanted) / self.spans

    def last_lap_error(self) -> float:
        return float(np.abs(self.errors()[-round(self.lap_s / self.dt) :]).mean())

    def strayed(self) -> bool:
        y, (low, high) = np.array(self.rows)[:, 1 : 1 + len(self.ranges)], np.transpose(self.ranges)
        return bool(((y < low) | (y > high)).any())


def dead(value: float, width: float) -> float:
    return value - min(max(value, -width), width)


def rubbed(speed: float, push: float, friction: float, share: float) -> float:
    """The speed after a time that is this share of its lag, with a static friction a third above the sliding one."""
    if not speed and abs(push) < 1.3 * friction:
        return 0.0
    following = speed + share * (push - speed - math.copysign(friction, speed or push))
    return 0.0 if following * speed < 0 else following


class Arm(CurvedRig):
    """Geared, under gravity, and resting on the lower of two stops. Level is 0 degrees."""

    def __init__(self, rng: random.Random) -> None:
        super().__init__(rng)
        self.low, self.high = rng.uniform(-60, 0), rng.uniform(70, 150)
        self.fastest, self.lag_s = self.between(150, 600), self.between(0.04, 0.2)
        self.weight, self.friction = rng.uniform(0.08, 0.45), self.between(0.01, 0.08)
        self.angle, self.speed = self.low, 0.0
        ranges, goals = [(self.low - 5, self.high + 5)], [(self.low + 10, self.high - 10)]
        self.describe(ranges, goals, True, self.lag_s, 2.5 * (self.high - self.low) / self.fastest + 2 * self.lag_s)

    def truth(self) -> list[float]:
        return [self.angle]

    def move(self, u: list[float], dt: float) -> None:
        push = u[0] - self.weight * math.cos(math.radians(self.angle))
        self.speed = rubbed(self.speed, push, self.friction, dt / self.lag_s)
        self.angle += dt * self.fastest * self.speed
        if not self.low <= self.angle <= self.high:
            self.angle, self.speed = min(max(self.angle, self.low), self.high), 0.0


class Servo(CurvedRig):
    """Its encoder may be behind the backlash of its gears, and its current may be measured and limited."""

    def __init__(self, rng: random.Random) -> None:
        super().__init__(rng)
        self.lag_s, self.friction = self.between(0.008, 0.15), self.between(0.01, 0.1)
        travel_s, way = self.lag_s * self.between(6, 20), self.between(90, 4000)
        self.fastest, self.backlash = 2.5 * way / travel_s, way * self.sometimes(0.001, 0.01)
        self.motor = self.shaft = self.speed = self.current = 0.0
        self.measured = rng.random() < 0.5
        ranges = [(-0.7 * way, 0.7 * way)] + [(-0.5, 0.5)] * self.measured
        self.describe(ranges, [(-way / 2, way / 2)], True, self.lag_s, travel_s)

    def truth(self) -> list[float]:
        return [self.shaft] + [self.current] * self.measured

    def move(self, u: list[float], dt: float) -> None:
        self.speed = rubbed(self.speed, u[0], self.friction, dt / self.lag_s)
        self.motor, self.current = self.motor + dt * self.fastest * self.speed, u[0] - self.speed
        self.shaft += dead(self.motor - self.shaft, self.backlash)


class Wheels(CurvedRig):
    """A two-wheeled robot through zero speed. Each motor also drags the other wheel."""

    def __init__(self, rng: random.Random) -> None:
        super().__init__(rng)
        self.lag_s, self.turning = self.between(0.1, 0.6), rng.uniform(0.3, 0.9)
        self.deadbands, self.gains = ([rng.uniform(*ends) for _ in range(2)] for ends in ((0.03, 0.2), (0.9, 1.1)))
        self.forward = self.turn = 0.0
        self.describe([(-0.8, 0.8)] * 2, [(-0.45, 0.45)] * 2, True, self.lag_s / 2, 4 * self.lag_s)

    def truth(self) -> list[float]:
        return [self.forward - self.turn, self.forward + self.turn]

    def move(self, u: list[float], dt: float) -> None:
        sides = zip(u, self.deadbands, self.gains, self.truth(), strict=True)
        left, right = (gain * dead(each, width) - y - 0.04 * math.tanh(y / 0.02) for each, width, gain, y in sides)
        self.forward += dt * (left + right) / 2 / self.lag_s
        self.turn += dt * (right - left) / 2 / (self.turning * self.lag_s)


class Blower(CurvedRig):
    """Its drag grows with the square of its speed, and its tachometer lags."""

    def __init__(self, rng: random.Random) -> None:
        super().__init__(rng)
        self.lag_s, self.deadband, self.drag = self.between(0.2, 4), rng.uniform(0.05, 0.25), rng.uniform(0.5, 0.95)
        self.sensor_s, self.speed, self.sensed = self.lag_s * self.between(0.05, 0.3), 0.0, 0.0
        self.describe([(-100, 2700)], [(600, 2200)], False, self.lag_s / 4, 4 * self.lag_s)

    def truth(self) -> list[float]:
        return [3000 * self.sensed]

    def move(self, u: list[float], dt: float) -> None:
        loss = self.drag * self.speed**2 + (1 - self.drag) * self.speed
        self.speed = max(self.speed + dt * (u[0] - self.deadband - loss) / self.lag_s, 0)
        self.sensed += -math.expm1(-dt / self.sensor_s) * (self.speed - self.sensed)


class Propeller(CurvedRig):
    """It lifts a hanging arm, which falls over the top beyond a right angle."""

    def __init__(self, rng: random.Random) -> None:
        super().__init__(rng)
        self.frequency, self.damping = self.between(2.5, 8), self.between(0.05, 0.25)
        self.thrust, self.lag_s = rng.uniform(1.5, 3), self.between(0.3, 0.9) / self.frequency
        self.angle = self.rate = self.rotor = 0.0
        goals = [(0.2, rng.uniform(0.9, 1.3))]
        self.describe([(-0.7, 1.55)], goals, False, 0.5 / self.frequency, 7 / self.frequency)

    def truth(self) -> list[float]:
        return [self.angle]

    def move(self, u: list[float], dt: float) -> None:
        self.rotor += dt * (max(u[0], 0) - self.rotor) / self.lag_s
        push = self.frequency**2 * (self.thrust * self.rotor**2 - math.sin(self.angle))
        self.rate += dt * (push - 2 * self.damping * self.frequency * self.rate)
        self.angle += dt * self.rate


class Heater(CurvedRig):
    """It radiates, its sensor lags, and a fan that is only observed may cool it."""

    def __init__(self, rng: random.Random) -> None:
        super().__init__(rng)
        self.lag_s, self.rise = self.between(40, 900), self.between(150, 500)
        self.sensor_s, self.radiation = self.lag_s * self.between(0.015, 0.08), rng.uniform(0, 1)
        self.cooling, self.block, self.sensed = self.sometimes(0.1, 0.4), 0.0, 0.0
        goals = [(22 + 0.3 * self.rise, 22 + 0.5 * self.rise)]
        self.describe([(0, 22 + 0.56 * self.rise)], goals, False, self.sensor_s, 0.6 * self.lag_s, self.cooling > 0)

    def truth(self) -> list[float]:
        return [22 + self.rise * self.sensed]

    def move(self, u: list[float], dt: float) -> None:
        self.fan = (0.0, 1.0, 0.0, 0.5)[int(self.time_s / (0.13 * self.lap_s)) % 4]
        loss = self.block * (1 + self.cooling * self.fan + self.radiation * self.block**3)
        self.block += dt * (max(u[0], 0) - loss) / self.lag_s
        self.sensed += dt * (self.block - self.sensed) / self.sensor_s


class Tank(CurvedRig):
    """It widens towards the top, and drains through a hole."""

    def __init__(self, rng: random.Random) -> None:
        super().__init__(rng)
        self.lag_s, self.flare, self.deadband = self.between(20, 600), self.between(0.3, 8), rng.uniform(0, 0.25)
        self.level = 0.0
        self.describe([(-2, 90)], [(15, 75)], False, self.lag_s / 5, self.lag_s * (1 + self.flare / 3) * 1.5)

    def truth(self) -> list[float]:
        return [100 * self.level]

    def move(self, u: list[float], dt: float) -> None:
        flow = 2 * max(u[0] - self.deadband, 0) - math.sqrt(self.level)
        self.level = max(self.level + dt * flow / self.lag_s / (1 + self.flare * self.level**2), 0)


class FourTanks(CurvedRig):
    """Each pump fills a lower tank, and the one above the other lower tank."""

    def __init__(self, rng: random.Random) -> None:
        super().__init__(rng)
        self.lags_s = [scale * rng.uniform(0.7, 1.3) for scale in [self.between(20, 200)] * 4]
        self.direct, self.levels = [rng.uniform(0.68, 0.85) for _ in range(2)], [0.0] * 4
        self.describe([(-1, 24)] * 2, [(7, 16)] * 2, False, self.lags_s[0] / 4, 2.5 * self.lags_s[0])

    def truth(self) -> list[float]:
        return [20 * level for level in self.levels[:2]]

    def move(self, u: list[float], dt: float) -> None:
        out, pumps = [math.sqrt(level) for level in self.levels], [1.8 * max(each, 0) for each in u]
        flows = [self.direct[i] * pumps[i] + out[2 + i] for i in (0, 1)]
        flows += [(1 - self.direct[i]) * pumps[i] for i in (1, 0)]
        tanks = zip(self.levels, flows, out, self.lags_s, strict=True)
        self.levels = [max(level + dt * (flow - drain) / lag_s, 0) for level, flow, drain, lag_s in tanks]


class Ball(CurvedRig):
    """It rolls on a beam that a hobby servo tilts, and that is not quite level."""

    def __init__(self, rng: random.Random) -> None:
        super().__init__(rng)
        self.lag_s, self.steepest = self.between(0.04, 0.15), self.between(0.08, 0.3)
        self.friction, self.tilt, self.place, self.speed = self.between(0.005, 0.03), 0.0, 0.0, 0.0
        self.askew = rng.uniform(-1, 1) * self.friction
        self.describe([(-0.3, 0.3)], [(-0.17, 0.17)], True, 1.5 * self.lag_s, 1.2 / math.sqrt(7 * self.steepest) + 0.5)

    def truth(self) -> list[float]:
        return [self.place]

    def move(self, u: list[float], dt: float) -> None:
        self.tilt += dt * (u[0] - self.tilt) / self.lag_s
        push = self.tilt + self.askew - self.friction * math.tanh(self.speed / 0.005) - 0.05 * self.speed
        self.speed += dt * 7 * math.sin(self.steepest * push)
        self.place += dt * self.speed


class Spring(CurvedRig):
    """A voice coil against a spring that hardens, with little damping."""

    def __init__(self, rng: random.Random) -> None:
        super().__init__(rng)
        self.frequency, self.damping, self.hardening = self.between(5, 150), self.between(0.02, 0.2), rng.uniform(0, 4)
        self.place = self.rate = 0.0
        self.describe([(-7, 7)], [(-5, 5)], True, 0.6 / self.frequency, 8 / self.frequency)

    def truth(self) -> list[float]:
        return [10 * self.place]

    def move(self, u: list[float], dt: float) -> None:
        push = self.frequency**2 * (1.5 * u[0] - self.place - self.hardening * self.place**3)
        self.rate += dt * (push - 2 * self.damping * self.frequency * self.rate)
        self.place += dt * self.rate


class Cogging(CurvedRig):
    """A direct drive, whose magnets pull it towards several places along its way. It is not among the `KINDS`."""

    def __init__(self, rng: random.Random) -> None:
        super().__init__(rng)
        self.lag_s, self.teeth, self.pull = self.between(0.03, 0.2), rng.uniform(3, 8), self.between(0.04, 0.15)
        travel_s = self.lag_s * self.between(10, 25)
        self.fastest, self.place, self.speed = 2.5 / travel_s, 0.0, 0.0
        self.describe([(-0.7, 0.7)], [(-0.5, 0.5)], True, self.lag_s, travel_s)

    def truth(self) -> list[float]:
        return [self.place]

    def move(self, u: list[float], dt: float) -> None:
        push = u[0] - self.pull * math.sin(math.tau * self.teeth * self.place)
        self.speed += dt * (push - self.speed) / self.lag_s
        self.place += dt * self.fastest * self.speed


KINDS = (Arm, Servo, Wheels, Blower, Propeller, Heater, Tank, FourTanks, Ball, Spring)


def curved_rig(seed: int) -> CurvedRig:
    return KINDS[seed % len(KINDS)](random.Random(seed))

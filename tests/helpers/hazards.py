"""Seeded rigs with friction, stops and coarse sensors; the ways in which they fail, and upsets that are no failure."""

import math
import random
from collections import deque

import numpy as np

import rtsid
from helpers.random_rigs import random_rig


def between(rng, low, high):
    return low * (high / low) ** rng.random()


class Physical(rtsid.Adapter):
    """`truth` is what the first output really is. A subclass gives `move`, and what a user would know of the rig:

    `setpoint`, `response_s` (dead time plus the sensor's lag), `slope` (of the output, for one unit of input) and
    `settling_s`.
    """

    rest = 0.0
    noise = quantum = 0.0

    def __init__(self, rng, low, high, rate_hz, delay):
        super().__init__(rtsid.Rig(["y"], [f"u={low}:{high}"], rate_hz))
        self.rng, self.dt, self.top = rng, 1 / rate_hz, high
        self.truth, self.time_s, self.command = self.rest, 0.0, 0.0
        self.load, self.gain, self.jammed = 0.0, 1.0, None
        self.sensor = self.script = None
        self.rows, self._pipe = [], deque([0.0] * delay)

    def sensed(self):
        return self.truth

    def quantised(self, value):
        value += self.rng.gauss(0, self.noise)
        return round(value / self.quantum) * self.quantum if self.quantum else value

    def read(self):
        if self.script:
            self.script(self)
        self._pipe.append(self.command)
        u = self._pipe.popleft()
        self.move(self.gain * (u if self.jammed is None else self.jammed))
        self.time_s += self.dt
        y = self.sensor(self) if self.sensor else self.quantised(self.sensed())
        self.rows.append((self.time_s, self.truth, self.command, y))
        return [rtsid.Reading([y])]

    def write(self, command):
        self.command = command[0]

    def since(self, time_s):
        """Rows of time, truth, command and reading."""
        rows = np.array(self.rows)
        return rows[rows[:, 0] >= time_s].T


class Heater(Physical):
    """A block that also radiates, behind a dead time, with a sensor that lags."""

    rest = 22.0

    def __init__(self, rng):
        self.lag_s = between(rng, 60, 1500)
        self.sensor_s, dead_s = self.lag_s * between(rng, 0.008, 0.05), self.lag_s * between(rng, 0.003, 0.015)
        rate_hz = min(max(between(rng, 5, 40) / self.sensor_s, 0.5), 10)
        super().__init__(rng, 0, rng.choice([1, 100, 255]), rate_hz, round(dead_s * rate_hz))
        self.rise, self.radiation = between(rng, 100, 500), rng.uniform(0, 0.3)
        self.noise, self.quantum = between(rng, 0.02, 0.3), rng.choice([0.01, 0.1, 0.25])
        self.setpoint = self.rest + self.rise * rng.uniform(0.1, 0.55)
        self.response_s, self.slope = dead_s + self.sensor_s + self.dt, self.rise / self.top / self.lag_s
        self.settling_s, self._sensed = self.lag_s, self.rest

    def move(self, u):
        share = (self.truth - self.rest) / self.rise
        loss = share * (1 + self.radiation * share**3)
        self.truth += self.dt * self.rise * (u / self.top - self.load - loss) / self.lag_s
        self._sensed += -math.expm1(-self.dt / self.sensor_s) * (self.truth - self._sensed)

    def sensed(self):
        return self._sensed


class Motor(Physical):
    """It turns one way, and needs more to start than to keep going. Its speed comes from an encoder's counts."""

    def __init__(self, rng):
        self.lag_s, delay = between(rng, 0.1, 1.5), rng.choice([0, 1, 2])
        super().__init__(rng, 0, rng.choice([12, 100, 255]), rng.choice([20, 50, 100]), delay)
        self.fastest, self.friction = between(rng, 100, 5000), rng.uniform(0.03, 0.2)
        self.noise, self.quantum = self.fastest * between(rng, 0.0005, 0.006), self.fastest * between(rng, 0.001, 0.01)
        self.setpoint = self.fastest * rng.uniform(0.2, 0.45)
        self.response_s, self.slope = (delay + 1.5) * self.dt, self.fastest / self.top / self.lag_s
        self.settling_s = self.lag_s + 4 * self.response_s

    def move(self, u):
        push = u / self.top - self.load - self.friction * (1 if self.truth else 1.3)
        self.truth = max(self.truth - math.expm1(-self.dt / self.lag_s) * (self.fastest * push - self.truth), 0.0)


class Arm(Physical):
    """Geared, with static friction, resting on the lower of two end stops. Without weight it is a slide."""

    rest = -30.0

    def __init__(self, rng):
        delay = rng.choice([0, 1, 2])
        super().__init__(rng, -255, 255, rng.choice([50, 100]), delay)
        self.weight, self.friction = rng.choice([0, 1, 1]) * rng.uniform(0.05, 0.25), between(rng, 0.015, 0.15)
        self.fastest, self.lag_s, self.speed = between(rng, 100, 500), between(rng, 0.04, 0.2), 0.0
        self.quantum, self.setpoint = 360 / rng.choice([1024, 4096]), rng.uniform(0, 90)
        self.response_s, self.slope = (delay + 1) * self.dt + self.lag_s, self.fastest / 255
        self.settling_s = 8 * self.response_s

    def move(self, u):
        for _ in range(4):
            push = u / 255 - self.load - self.weight * math.cos(math.radians(self.truth))
            if self.speed or abs(push) > 1.3 * self.friction:
                push -= math.copysign(self.friction, self.speed or push)
                speed = self.speed + self.dt / 4 * (self.fastest * push - self.speed) / self.lag_s
                self.speed = 0.0 if speed * self.speed < 0 else speed
            self.truth += self.dt / 4 * self.speed
            if not -30 <= self.truth <= 120:
                self.truth, self.speed = min(max(self.truth, -30), 120), 0.0


class Tank(Physical):
    """A pump with a deadband fills a cone, which drains by Torricelli's law."""

    def __init__(self, rng):
        self.lag_s, delay = between(rng, 30, 300), rng.choice([1, 2, 4])
        super().__init__(rng, 0, 100, rng.choice([0.5, 1, 2]), delay)
        self.deadband, self.flare = rng.uniform(0, 25), rng.uniform(0, 3)
        self.noise, self.quantum, self.setpoint = between(rng, 0.02, 0.2), 0.05, rng.uniform(10, 30)
        self.response_s = (delay + 1.5) * self.dt
        self.slope = 1 / self.lag_s / (1 + self.flare * (self.setpoint / 30) ** 2)
        self.settling_s = self.lag_s * (1 + self.flare)

    def move(self, u):
        flow = max(u - self.deadband, 0) - 100 * self.load - 7 * math.sqrt(self.truth)
        self.truth = max(self.truth + self.dt * flow / self.lag_s / (1 + self.flare * (self.truth / 30) ** 2), 0.0)


class Linear(Physical):
    """One of the single loops of `random_rig`: lags, long delays, resonances and integrators, of either sign."""

    def __init__(self, rng):
        self.system = truth = random_rig(6 * rng.randrange(10_000) + rng.randrange(5))
        drive, self.rest = truth.rig.driven[0], float(truth.offset[0])
        super().__init__(rng, drive.low, drive.high, truth.rig.rate_hz, truth.delay)
        self.noise, self.setpoint, self.state = truth.noise, float(truth.setpoint[0]), np.zeros(len(truth.A))
        self.settling_s = 4 * truth.time_scale_s
        steps = [np.linalg.matrix_power(truth.A, k) for k in range(round(3 * truth.lag_s / self.dt))]
        slopes = np.array([(truth.C @ power @ truth.B).item() for power in steps]) / self.dt
        self.slope = slopes[abs(slopes).argmax()]
        slowness = {"resonance": 4, "integrator": 1, "two lags": 0.4}.get(truth.kind, 0.05)
        self.response_s = (truth.delay + 1) * self.dt + slowness * truth.lag_s
        self.lag_s = {"integrator": math.inf, "resonance": truth.lag_s / 4}.get(truth.kind, truth.lag_s)

    def move(self, u):
        truth = self.system
        u -= min(max(u, -truth.deadband), truth.deadband) + self.load * self.top
        self.state = truth.A @ self.state + truth.B[:, 0] * u
        self.truth = float(truth.C[0] @ self.state) + self.rest


RIGS = (Heater, Motor, Arm, Tank, Linear)


def hazard_rig(seed):
    return RIGS[seed % len(RIGS)](random.Random(seed))


class UsersPi:
    """Skogestad's rule on what the user knows, detuned by up to three times."""

    def __init__(self, rig):
        slowness = 2 * rig.response_s * between(random.Random(rig.setpoint), 1, 3)
        self._kp = 1 / (rig.slope * slowness)
        if rig.noise:
            self._kp = math.copysign(min(abs(self._kp), 0.05 * rig.top / rig.noise), self._kp)
        integral_s = min(math.inf if isinstance(rig, Arm) else rig.lag_s, 4 / (rig.slope * self._kp))
        self._ki, self._rig, self._sum = self._kp * rig.dt / integral_s, rig, 0.0
        self.settling_s = max(rig.settling_s, integral_s, 1 / (rig.slope * self._kp))

    def step(self, sample):
        error, drive = self._rig.setpoint - sample.y[0], self._rig.rig.driven[0]
        wanted = self._kp * error + self._sum
        if drive.low < wanted < drive.high or (wanted > drive.high) == (self._ki * error < 0):
            self._sum += self._ki * error
        return [wanted]


def _stuck_at(value, noisy):
    return lambda rig: rig.quantised(value) if noisy else value


def _loose(rig, contact):
    """A heater's sensor that has slipped is slower too."""
    seen, pace = rig.sensed(), -math.expm1(-rig.dt / (3 * rig.sensor_s)) if isinstance(rig, Heater) else 1

    def sensor(rig):
        nonlocal seen
        seen += pace * (rig.rest + contact * (rig.truth - rig.rest) - seen)
        return rig.quantised(seen)

    return sensor


def _reversed(rig):
    mirror = 2 * _short_of_the_setpoint(rig)
    return lambda rig: rig.quantised(mirror - rig.sensed())


def _short_of_the_setpoint(rig):
    return rig.setpoint + rig.rng.uniform(0.01, 0.05) * (rig.rest - rig.setpoint)


def _jam(rig):
    rig.jammed = 0.0 if isinstance(rig, Arm) else rig.command * rig.rng.choice([0, 0.8])
    rig.setpoint += 0.2 * (rig.setpoint - rig.rest)


FAULTS = {
    "frozen": lambda rig: _stuck_at(_short_of_the_setpoint(rig), noisy=False),
    "frozen on target": lambda rig: _stuck_at(rig.setpoint, noisy=False),
    "frozen with noise": lambda rig: _stuck_at(_short_of_the_setpoint(rig), noisy=True),
    "loose": lambda rig: _loose(rig, rig.rng.uniform(0.1, 0.4)),
    "fallen off": lambda rig: _loose(rig, 0),
    "dead": lambda rig: _stuck_at(rig.rest - 0.3 * (rig.setpoint - rig.rest), noisy=False),
    "at the far rail": lambda rig: _stuck_at(rig.rest + 4 * (rig.setpoint - rig.rest), noisy=False),
    "reversed": _reversed,
    "jammed": _jam,
}
"""Each breaks the rig, and returns its new sensor if that is what broke."""


def _headroom(rig):
    """A load, as a share of the input's range, that the rig can just about bear."""
    return rig.rng.uniform(0.3, 0.8) * (1 - abs(rig.command) / rig.top)


def _step(rig, span_s):
    size = _headroom(rig)
    return lambda rig, t: setattr(rig, "load", size * (t < span_s / 2))


def _ramp(rig, span_s):
    size = _headroom(rig)
    return lambda rig, t: setattr(rig, "load", size * t / span_s)


def _shock(rig, span_s):
    """Cold water: far more than the input could make up for, and soon over."""
    size = rig.rng.uniform(2, 6)
    lasts_s = rig.rng.uniform(0.1, 0.4) * abs((rig.setpoint - rig.rest) / (rig.slope * size * rig.top))
    return lambda rig, t: setattr(rig, "load", size * (t < lasts_s))


def _gusts(rig, span_s):
    size, pace, rng = _headroom(rig) / 4, rig.dt / (rig.response_s * between(rig.rng, 2, 20)), rig.rng
    return lambda rig, t: setattr(rig, "load", (1 - pace) * rig.load + size * math.sqrt(2 * pace) * rng.gauss(0, 1))


def _helping(rig, span_s):
    size = rig.rng.uniform(0.5, 1.3) * (rig.command - getattr(rig, "deadband", 0)) / rig.top
    return lambda rig, t: setattr(rig, "load", -size * min(t / (span_s / 20), 1))


def _new_gain(rig, span_s):
    rig.gain = rig.rng.choice([0.6, 1.8])
    return lambda rig, t: None


def _spikes(rig, span_s):
    def sensor(rig):
        wild = len(rig.rows) % 97 < 1 + len(rig.rows) // 97 % 3
        return rig.quantised(rig.sensed()) + wild * rig.rng.choice([-1, 1]) * (rig.setpoint - rig.rest)

    rig.sensor = sensor
    return lambda rig, t: None


def _setpoints(rig, span_s):
    levels = [rig.rest + share * (rig.setpoint - rig.rest) for share in (0.5, 1.2, 0, 1, 0.1, 0.8)]
    return lambda rig, t: setattr(rig, "setpoint", levels[min(int(6 * t / span_s), 5)])


UPSETS = {
    "nothing": lambda rig, span_s: lambda rig, t: None,
    "a sudden load": _step,
    "a growing load": _ramp,
    "a shock": _shock,
    "gusts": _gusts,
    "a load that helps": _helping,
    "a new gain": _new_gain,
    "spikes": _spikes,
    "set-points": _setpoints,
}
"""Each returns what to do to the rig at each time from then on."""

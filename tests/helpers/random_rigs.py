"""A seeded family of rigs with known dynamics, as adapters that advance one sample for each read."""

import dataclasses
import math
from collections import deque

import numpy as np
from scipy import linalg, signal

from rtsid import Adapter, Reading, Rig, Sample

KINDS = ("lag", "two lags", "delay", "resonance", "integrator", "coupled")


@dataclasses.dataclass
class Truth:
    """y = offset + gain * (A, B, C)(delayed and dead-zoned u + load) + noise."""

    kind: str
    rig: Rig
    A: np.ndarray
    B: np.ndarray
    C: np.ndarray
    delay: int
    deadband: float
    offset: np.ndarray
    noise: float
    lag_s: float
    setpoint: np.ndarray
    size: float
    """A typical distance from rest to the set-point."""
    quantum: float = 0.0

    @property
    def time_scale_s(self):
        return self.lag_s + (self.delay + 1) * self.rig.dt

    @property
    def setpoints(self):
        return {output.name: float(value) for output, value in zip(self.rig.outputs, self.setpoint, strict=True)}

    def static_gain(self):
        return self.C @ np.linalg.solve(np.eye(len(self.A)) - self.A, self.B)

    def with_delay(self):
        """(A, B, C) with the delay among the states."""
        n, m = self.B.shape
        whole = np.eye(n + m * (self.delay + 1), k=m)[: n + m * self.delay]
        whole[:n] = 0
        whole[:n, : n + m] = np.hstack([self.A, self.B])
        return whole[:, :-m], whole[:, -m:], np.hstack([self.C, np.zeros((len(self.C), m * self.delay))])


class Bench(Adapter):
    """`script(bench)` runs before each sample, and may set `load` and `gain`."""

    def __init__(self, truth, seed=0, script=None):
        super().__init__(truth.rig)
        self.truth, self.script = truth, script
        self.load, self.gain = 0.0, 1.0
        self.state = np.zeros(len(truth.A))
        self.command = np.zeros(truth.B.shape[1])
        self._pipe = deque([self.command] * truth.delay)
        self._random = np.random.default_rng(seed)
        self.outputs, self.commands = [], []

    @property
    def time_s(self):
        return len(self.outputs) * self.rig.dt

    def read(self):
        truth = self.truth
        if self.script:
            self.script(self)
        self._pipe.append(self.command)
        u = self._pipe.popleft()
        if truth.deadband:
            u = u - np.minimum(np.maximum(u, -truth.deadband), truth.deadband)
        self.state = truth.A @ self.state + truth.B @ (self.gain * u + self.load)
        y = truth.C @ self.state + truth.offset
        self.outputs.append(y)
        self.commands.append(self.command)
        y = y + truth.noise * self._random.standard_normal(len(y))
        return [Reading((np.floor(y / truth.quantum) * truth.quantum if truth.quantum else y).tolist())]

    def write(self, command):
        self.command = np.array(command, dtype=float)


def sampled(gain, denominator, dt):
    A, B, C, *_ = signal.cont2discrete(signal.tf2ss([gain], denominator), dt)
    return A, B, C


def motor(outputs="speed", lag_s=0.3, rate_hz=50, noise=3.0, drive="pwm=0:255"):
    """The reference motor: a deadband, a lag of 0.3 s, two samples of delay and noise."""
    rig = Rig([outputs], [drive], rate_hz)
    system = sampled(2.5, [lag_s, 1], rig.dt)
    return Truth("lag", rig, *system, 2, 30.0, np.zeros(1), noise, lag_s, np.array([300.0]), 300.0)


def servo(outputs="position"):
    """A motor with an H-bridge, whose output is its encoder's count."""
    rig = Rig([outputs], ["pwm=-255:255"], 50)
    system = sampled(12, [0.15, 1, 0], rig.dt)
    return Truth("integrator", rig, *system, 1, 25.0, np.zeros(1), 0.0, 0.15, np.array([2000.0]), 2000.0, quantum=1.0)


def random_rig(seed):
    random = np.random.default_rng([seed, 6])

    def between(low, high):
        return math.exp(random.uniform(math.log(low), math.log(high)))

    kind = KINDS[seed % len(KINDS)]
    lag = between(0.1, 180)
    rate = min(max(between(10, 100) / lag, 0.5), 50)
    dt = 1 / rate
    top = float(random.choice([1, 12, 100, 255]))
    low = -top if kind == "integrator" or random.random() < 0.3 else 0.0
    deadband = top * random.uniform(0.03, 0.2) if random.random() < 0.5 else 0.0
    reach = between(1, 3000)
    gain = reach / (top - deadband) * (-1 if random.random() < 0.3 else 1)
    delay_s = lag * (random.uniform(0.5, 1.5) if kind == "delay" else random.uniform(0, 0.2))
    share = random.uniform(0.3, 0.6, 2 if kind == "coupled" else 1)
    if kind == "coupled":
        gains = gain * np.array([[1, random.uniform(-0.6, 0.6)], [random.uniform(-0.6, 0.6), 1]])
        gains = gains[:, :: random.choice([1, -1])]
        parts = [sampled(each, [lag * between(0.5, 1.5), 1], dt) for each in gains.ravel()]
        A, B, C = (linalg.block_diag(*matrices) for matrices in zip(*parts, strict=True))
        B, C = B @ np.tile(np.eye(2), (2, 1)), np.repeat(np.eye(2), 2, axis=1) @ C
        move = gains @ share * (top - deadband)
    else:
        damping = random.uniform(0.1, 0.5)
        denominator = {
            "two lags": np.polymul([lag, 1], [lag * random.uniform(0.1, 1), 1]),
            "resonance": [(lag / 2) ** 2, damping * lag, 1],
            "integrator": np.polymul([lag, 1], [lag * between(4, 15), 0]),
        }.get(kind, [lag, 1])
        A, B, C = sampled(gain, denominator, dt)
        move = gain * share * (top - deadband)
    offset = reach * random.uniform(-1, 1, len(move)) * (random.random() < 0.5)
    limited = random.random() < 0.5
    outputs = [f"y{j}" + (f"={at - 1.7 * reach}:{at + 1.7 * reach}" if limited else "") for j, at in enumerate(offset)]
    rig = Rig(outputs, [f"u{i}={low}:{top}" for i in range(len(move))], rate)
    noise = reach * between(0.0005, 0.008)
    delay = min(round(delay_s / dt), 40)
    return Truth(kind, rig, A, B, C, delay, deadband, offset, noise, lag, offset + move, 0.45 * reach)


def events(*changes):
    """A script from (seconds, attribute of the bench, value), in order."""

    def script(bench):
        for seconds, name, value in changes:
            if bench.time_s >= seconds:
                setattr(bench, name, value)

    return script


def drive(bench, controller, seconds):
    """A controller that needs no model, without the loop and its estimators. Returns what it said."""
    said = []
    controller.start(bench.rig, said.append)
    while bench.time_s < seconds:
        bench.write(controller.step(Sample(bench.time_s, np.array(bench.read()[0].y), {})))
    return said

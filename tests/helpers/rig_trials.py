"""Puts Track and relay autotuning through the same trial on a known rig."""

import math
from typing import NamedTuple

import numpy as np

import rtsid
from helpers.random_rigs import Bench, events, motor
from rtsid.control.excite import Excite
from rtsid.control.track import Track
from rtsid.runtime.clock import SimulatedClock

LEARNING_TIME_SCALES = 400


class Trial:
    """Stretches of equal length: settle, a set-point step, the step back, a load, and a last look."""

    def __init__(self, truth):
        self.truth = truth
        self.stretch = round(12 * truth.time_scale_s / truth.rig.dt)
        self.length = 5 * self.stretch
        self.step = np.zeros(len(truth.setpoint))
        self.step[0] = -0.25 * (truth.setpoint - truth.offset)[0]
        top = truth.rig.driven[0].high
        self.load = np.zeros(len(truth.setpoint))
        self.load[-1] = -0.15 * (top - truth.deadband)

    def setpoint(self, k):
        return self.truth.setpoint + self.step * (k // self.stretch == 1)

    def load_at(self, k):
        return self.load * (k >= 3 * self.stretch)

    def score(self, outputs):
        """The summed error of the steps, and the mean and deviation of the last errors, as shares of a typical move."""
        wanted = np.array([self.setpoint(k) for k in range(self.length)])
        errors = (np.array(outputs[-self.length :]) - wanted) / self.truth.size
        last = errors[-self.stretch :]
        summed = abs(errors[self.stretch : 4 * self.stretch]).sum() * self.truth.rig.dt / self.truth.time_scale_s
        return Score(summed, abs(last.mean(axis=0)).max(), last.std(axis=0).max())

    def run(self, step):
        """For a fixed controller, `step(y, setpoints)`, which gets three stretches more to settle in."""
        bench = Bench(self.truth, seed=1)
        for k in range(-3 * self.stretch, self.length):
            bench.load = self.load_at(k)
            bench.write(step(bench.read()[0].y, self.setpoint(k).tolist()))
        return self.score(bench.outputs)


class Score(NamedTuple):
    summed: float
    offset: float
    ripple: float

    @property
    def reached(self):
        return self.offset < 0.03 and not self.oscillating

    @property
    def oscillating(self):
        return self.ripple > 0.03


class Tracked(NamedTuple):
    score: Score | None
    learned_in: float
    """Time scales until the first design held."""
    result: rtsid.Result
    track: Track
    bench: Bench


def track(truth, seed=0):
    trial, controller, began = Trial(truth), Track(truth.setpoints), []
    most = round(LEARNING_TIME_SCALES * truth.time_scale_s / truth.rig.dt)

    def script(bench):
        now = len(bench.outputs)
        if not began and (controller.status.startswith("holding") or now >= most):
            began.append(now)
        if began:
            k = now - began[0]
            if k == trial.length:
                raise KeyboardInterrupt
            bench.load = trial.load_at(k)
            if k % trial.stretch == 0:
                for name, value in zip(truth.setpoints, trial.setpoint(k), strict=True):
                    controller.setpoints[name] = value

    bench = Bench(truth, seed, script)
    try:
        result = rtsid.run(bench, controller, arm=True, clock=SimulatedClock())
    except KeyboardInterrupt as ending:
        result = ending.result
    learned_in = began[0] * truth.rig.dt / truth.time_scale_s if began else math.inf
    return Tracked(None if result.fault else trial.score(bench.outputs), learned_in, result, controller, bench)


class PlainPid:
    """The textbook controller: derivative of the measurement, filtered; the sum stops while the input is at a limit."""

    def __init__(self, kp, ti, td, signal, dt):
        self.kp, self.ti, self.td, self.signal, self.dt = kp, ti, td, signal, dt
        self.sum, self.smooth = 0.0, None

    def __call__(self, y, setpoint):
        self.smooth = y if self.smooth is None else self.smooth
        slope = (y - self.smooth) / (self.dt + self.td / 10)
        self.smooth += slope * self.dt
        more = self.kp * (setpoint - y) * self.dt / self.ti
        wanted = self.kp * (setpoint - y - self.td * slope) + self.sum + more
        u = min(max(wanted, self.signal.low), self.signal.high)
        if (wanted - u) * more <= 0:
            self.sum += more
        return u


def relay_tuned(truth, p, i, d):
    """Åström and Hägglund's relay test, then a PID with these shares of the ultimate gain and period.

    It is told the sign, the pairing and the input that holds the set-point, which a real one would have to find.
    """
    count, (gain, rest) = len(truth.setpoint), _holding_input(truth)
    pairs = abs(gain).argmax(axis=0)
    tests = [_relay_test(truth, k, pairs[k], np.sign(gain[pairs[k], k]), rest) for k in range(count)]
    loops = [
        PlainPid(p * ultimate, i * period, d * period, signal, truth.rig.dt)
        for (ultimate, period), signal in zip(tests, truth.rig.driven, strict=True)
    ]
    return lambda y, r: [loop(y[j], r[j]) for loop, j in zip(loops, pairs, strict=True)]


def relay_autotuned(truth):
    """The scores of Ziegler and Nichols's PI and PID."""
    return [Trial(truth).run(relay_tuned(truth, *shares)) for shares in ((0.45, 1 / 1.2, 0), (0.6, 0.5, 0.125))]


def _holding_input(truth):
    """The gain, and the input that holds the set-point."""
    if truth.kind == "integrator":
        return truth.C @ np.linalg.matrix_power(truth.A, 1000) @ truth.B, np.zeros(1)
    gain = truth.static_gain()
    return gain, np.linalg.solve(gain, truth.setpoint - truth.offset) + truth.deadband


def _relay_test(truth, index, output, sign, rest):
    bench, u = Bench(truth, seed=2), rest.copy()
    size = 0.2 * truth.rig.driven[index].high + truth.deadband * (truth.kind == "integrator")
    side, switches = 1, []
    while len(switches) < 17:
        error = sign * (truth.setpoint[output] - bench.read()[0].y[output])
        if side * error < -3 * truth.noise:
            side = -side
            switches.append(len(bench.outputs))
        u[index] = rest[index] + side * size
        bench.write(u)
    swing = np.ptp(np.array(bench.outputs)[switches[8] :, output]) / 2
    return sign * 4 * size / (math.pi * swing), (switches[-1] - switches[8]) / 4 * truth.rig.dt


def simc_load_error(truth, gain, load, samples):
    """The summed error of Skogestad's PI for the reference motor, from rest at the set-point."""
    dead_time = (truth.delay + 0.5) * truth.rig.dt
    kp = truth.lag_s / (gain * truth.static_gain().item() * 2 * dead_time)
    pi = PlainPid(kp, min(truth.lag_s, 8 * dead_time), 0, truth.rig.driven[0], truth.rig.dt)
    bench = Bench(truth, seed=1, script=events((0, "gain", gain), (10, "load", load)))
    while len(bench.outputs) < 10 / truth.rig.dt + samples:
        bench.write([pi(bench.read()[0].y[0], truth.setpoint[0])])
    return abs(np.array(bench.outputs[-samples:]) - truth.setpoint).sum()


def motor_trial(seed):
    """For the start and for an eightfold gain: the RMS error as a share, and a load's error over that of SIMC's PI."""
    truth = motor()
    script = events((22, "load", -30), (25, "load", 0), (30, "gain", 8), (49, "load", -30))
    bench = Bench(truth, seed, script)
    result = rtsid.run(bench, Track(truth.setpoints), arm=True, seconds=52, clock=SimulatedClock())
    errors = np.array(bench.outputs)[:, 0] - 300
    holds = [np.sqrt(np.mean(errors[50 * start :][:100] ** 2)) / 300 for start in (20, 47)]
    loads = [
        abs(errors[50 * at :][:150]).sum() / simc_load_error(truth, gain, -30, 150) for at, gain in ((22, 1), (49, 8))
    ]
    return holds, loads, result


EXCITATIONS = ("good", "short", "faint", "still", "no dither")


def judged_model(truth, excitation):
    """Whether the model is trusted, and how wrong its gain is, as a share."""
    rest = _holding_input(truth)[1]
    random, scale = np.random.default_rng(0), truth.time_scale_s
    if excitation in ("good", "short"):
        controller = Excite()
    elif excitation == "no dither":
        step = relay_tuned(truth, 0.3, 2.2, 0)
        controller = lambda sample: step(sample.y, truth.setpoint)  # noqa: E731
    else:
        size = truth.noise / truth.size * truth.rig.driven[0].high * (excitation == "faint")
        levels = rest + size * random.uniform(-0.3, 0.3, (100, len(rest)))
        controller = lambda sample: levels[int(sample.time_s / scale) % 100]  # noqa: E731
    bench = Bench(truth)
    if excitation not in ("good", "short"):  # the start from rest is itself a fine step, so it is not recorded
        for _ in range(round(30 * scale / truth.rig.dt)):
            bench.write(controller(rtsid.Sample(0.0, np.array(bench.read()[0].y), {})))
    seconds = scale * (15 if excitation == "short" else 60) * (2 if truth.kind in ("integrator", "coupled") else 1)
    model = rtsid.run(bench, controller, arm=True, seconds=seconds, clock=SimulatedClock()).model
    return model.trust.ok, _gain_error(truth, model) if model.trust.ok else math.nan


def _gain_error(truth, model):
    """The steady gain, outside the deadband; for an integrator, the gain over ten lags."""
    commands = np.array([model.ranges[name] for name in model.inputs])
    u = model.operating_point[1]
    far = np.where(commands[:, 1] > -commands[:, 0], commands[:, 1], commands[:, 0])
    u = np.where(
        abs(u) > truth.deadband + 0.25 * (abs(far) - truth.deadband), u, (far + np.sign(far) * truth.deadband) / 2
    )
    z = 1 + (truth.rig.dt / truth.lag_s / 10 if truth.kind == "integrator" else 0)
    true, found = (
        C @ np.linalg.lstsq(z * np.eye(len(A)) - A, B, rcond=1e-15)[0]
        for A, B, C, *_ in (truth.with_delay(), model.linearize(u=u))
    )
    return abs(found - true).max() / abs(true).max()

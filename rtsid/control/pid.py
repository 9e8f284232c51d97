"""The PI or PID with the least errors after steps of load and set-point, within margins. Time is in samples."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from rtsid.control.law import Matrix, Regulator
from rtsid.control.linear import Bounds, Loop, Problem, Response

# The derivative amplifies noise, so it must cut the error to this share to be worth having.
WORTH_A_DERIVATIVE = 0.88


class Pid(NamedTuple):
    """u = kp (weight r - y) + ki sum(r - y) - kd (change of y, smoothed over `smoothing`); the sum includes now."""

    kp: float
    ki: float
    kd: float = 0.0
    smoothing: float = 0.0
    weight: float = 1.0

    def times(self, gain: float) -> Pid:
        return self._replace(kp=self.kp * gain, ki=self.ki * gain, kd=self.kd * gain)

    def close(self, problem: Problem) -> Loop:
        kp, ki, kd, smoothing, weight = self
        pace = 1 / (1 + smoothing)
        # The columns are the sum, the smoothed output, each output, the set-point and the applied input.
        total, smoothed, *outputs, setpoint, applied = np.eye(len(problem.noise) + 4)
        y = outputs[problem.tracked[0]]
        command = total + ki * (setpoint - y) + kp * (weight * setpoint - y) - kd * pace * (y - smoothed)
        # Hanus's conditioning: while the input is at a limit, sum as if the set-point had asked for just that.
        tracking = ki / (ki + kp * max(weight, 0.2) or 1)
        kept = total + ki * (setpoint - y) + tracking * (applied - command) if ki else 0 * total
        update = [kept, smoothed + pace * (y - smoothed)]
        return Loop(problem, Regulator(command[None, :-1], np.array(update)))


class Steps(NamedTuple):
    """Step responses of many loops, one a row: to the set-point through each of two terms, and to a load."""

    times: Matrix
    proportional: Matrix
    integral: Matrix
    load: Matrix

    def following(self, weight: float) -> Matrix:
        return weight * self.proportional + self.integral

    def summed(self, errors: Matrix) -> Matrix:
        """Leaves out errors below what the responses are good to."""
        sizes = abs(errors)
        return np.maximum(sizes - 0.004 * sizes.max(axis=1, keepdims=True), 0) @ np.gradient(self.times)


class Shapes:
    """Many ratios of the three gains, each with the largest overall gain that the bounds allow."""

    def __init__(self, problem: Problem, bounds: Bounds, smoothings: Sequence[float]) -> None:
        """`smoothings` are filters to try on the derivative, as shares of its time."""
        self._problem, self._bounds = problem, bounds
        output, points = problem.tracked[0], problem.points
        plant = problem.response[:, output, 0]
        # Just right of every pole, the transfer function has the sign in which the input pushes in the end.
        beyond = 1 + max(2 * problem.growth, 1e-4)
        sign = math.copysign(1, problem.plant.at(np.array([beyond + 0j]))[0, output, 0].real)
        turned = np.flatnonzero(_turns_past(sign * plant))
        unit = 1 / problem.frequencies[turned[0] if len(turned) else -1]
        derivatives = [(0.0, 0.0), *itertools.product((0.04, 0.09, 0.16, 0.25, 0.4, 0.8, 1.6, 3.2), smoothings)]
        self.pids = [
            Pid(sign, sign / time, sign * ratio * time, share * ratio * time)
            for time in (unit * np.geomspace(0.15, 1500, 33)).tolist()
            for ratio, share in derivatives
        ]
        kp, ki, kd, smoothing, _ = np.array(self.pids).T[:, :, None]
        change = 1 - 1 / points
        controller = kp + ki / change + kd * change / (1 + smoothing * change)
        self._plant, self._power = plant, abs(controller) ** 2
        loop = controller * plant
        self._loop, self._kp, self._sum = loop, kp, ki / change
        late = loop / points**bounds.lateness
        self._real, self._late, self._square = loop.real.copy(), late.real.copy(), abs(loop) ** 2
        self._too_late = (loop.real < 0) & (loop.imag > 0)
        self._weights = np.gradient(problem.frequencies) / math.pi * (problem.noise[output] / problem.spans[0]) ** 2
        edge = np.maximum((abs(loop) * _turns_past(loop)).max(axis=1), abs(loop[:, -1]))
        quiet = 1.3 * bounds.input_noise / np.sqrt(self._power[:, -20:] @ self._weights[-20:])
        self.gains = self._largest_gains(np.minimum(0.7 / edge, quiet))

    def steps(self, gains: Matrix) -> Steps:
        times, kernel = self._problem.step_kernel
        load = self._plant / (1 + gains[:, None] * self._loop)
        pushed = gains[:, None] * load
        return Steps(times, (pushed * self._kp).real @ kernel, (pushed * self._sum).real @ kernel, load.real @ kernel)

    def admit(self, gains: Matrix, rows: np.ndarray | slice = slice(None)) -> np.ndarray:
        bounds, gain = self._bounds, gains[:, None]
        square = gain**2 * self._square[rows]
        distance = 1 + 2 * gain * self._real[rows] + square
        crossover = (square < 1).argmax(axis=1)
        return (
            ~self._too_late[rows][np.arange(len(gains)), crossover]
            & (distance.min(axis=1) * bounds.sensitivity**2 >= 1)
            & ((square / distance).max(axis=1) <= bounds.complement**2)
            & ((1 + 2 * gain * self._late[rows] + square).min(axis=1) * bounds.late_sensitivity**2 >= 1)
            & (gains**2 * (self._power[rows] / distance @ self._weights) <= bounds.input_noise**2)
        )

    def _largest_gains(self, ceilings: Matrix) -> Matrix:
        """Steps down, then bisects: around an integrator a gain can also be too low."""
        gains, step = np.zeros(len(ceilings)), 1.6
        for fall in range(12):
            rows = np.flatnonzero(gains == 0)
            trial = ceilings[rows] / step**fall
            gains[rows] = trial * self.admit(trial, rows)
        for _ in range(4):
            step = math.sqrt(step)
            gains = np.where(self.admit(gains * step), gains * step, gains)
        return gains


def _turns_past(response: Response) -> np.ndarray:
    """Where the phase falls through half a turn."""
    turning = (response.imag[..., :-1] < 0) & (response.imag[..., 1:] >= 0) & (response.real[..., :-1] < 0)
    return np.concatenate([turning, np.zeros_like(turning[..., :1])], axis=-1)


def best_pid(problem: Problem, bounds: Bounds) -> Pid | None:
    shapes = Shapes(problem, bounds, smoothings=(0.1, 0.4))
    steps = shapes.steps(shapes.gains)
    weights = np.arange(11) / 10
    following = np.array([steps.summed(_dearer_overshoot(steps.following(weight) - 1)) for weight in weights])
    errors = np.sqrt(following.min(axis=0) * steps.summed(steps.load))
    errors /= [WORTH_A_DERIVATIVE if pid.kd else 1 for pid in shapes.pids]
    allowed = np.flatnonzero(shapes.gains)
    for index in allowed[np.argsort(errors[allowed])][:12]:
        pid = shapes.pids[index].times(float(shapes.gains[index]))
        if pid.close(problem).stable:
            return pid._replace(weight=float(weights[following[:, index].argmin()]))
    return None


def _dearer_overshoot(errors: Matrix) -> Matrix:
    return np.maximum(2 * errors, -errors)

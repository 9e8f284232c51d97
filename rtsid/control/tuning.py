"""Gains for a PID on the user's own board, in the conventions of Brett Beauregard's Arduino PID library.

That library (version 1.2) adds Ki * dt * error to its sum before it uses the sum, and subtracts Kd / dt times the
change of the measurement, unfiltered. Its proportional term acts on the error (P_ON_E) or on the measurement (P_ON_M).
It takes no negative gains: a rig that moves against its input needs REVERSE.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from rtsid.control.design import equilibrium, linearized, usual_steps
from rtsid.control.law import Margins, Matrix
from rtsid.control.linear import Bounds, Problem
from rtsid.control.pid import WORTH_A_DERIVATIVE, Pid, Shapes
from rtsid.errors import InputError
from rtsid.logs import names

if TYPE_CHECKING:
    from rtsid.model.model import Model

_BAND = 0.1  # the response time ends when the output stays this close to a step's size
_MOST_TAPS = 400
_QUIETEST = 1e-5  # of an output's usual motion: the noise that a log without any is given


@dataclass(frozen=True)
class Gains:
    kp: float
    ki: float
    kd: float
    on_measurement: bool = False


@dataclass(frozen=True)
class Verdict:
    """How gains do on the model, for steps too small to reach the input's limits. Of an unstable loop, only that."""

    gains: Gains
    stable: bool
    margins: Margins | None = None
    response_time_s: float | None = None
    overshoot: float | None = None
    load_error: float | None = None
    """The integral of the error's size after a load of one unit of the input."""
    input_noise: float | None = None
    time_s: Matrix | None = None
    step: Matrix | None = None


class Tuner:
    """One loop of a model, as a board that runs every `sample_time_s` sees it. Any other inputs are held still."""

    def __init__(
        self, model: Model, sample_time_s: float | None = None, output: str | None = None, input: str | None = None,
        setpoint: float | None = None,
    ) -> None:  # fmt: skip
        if not model.trust.ok:
            raise InputError(f"the model is not trusted, so it gives no gains. {' '.join(model.trust.reasons)}")
        row, column = _choose("output", output, model.outputs), _choose("input", input, model.inputs)
        self.output, self.input = model.outputs[row], model.inputs[column]
        self.sample_time_ms = max(round(1000 * (model.dt if sample_time_s is None else sample_time_s)), 1)
        dt, limits = self.sample_time_ms / 1000, np.array([model.ranges[self.input]])
        low, high = model.ranges[self.output]
        self.setpoint = float(model.operating_point[0][row]) if setpoint is None else setpoint
        if not low - (high - low) / 4 <= self.setpoint <= high + (high - low) / 4:
            raise InputError(f'the model saw "{self.output}" only from {low:.4g} to {high:.4g}, not at {setpoint:g}.')
        y, u = equilibrium(model, {row: self.setpoint}, [column], limits)
        plant = linearized(model, y, u, [column], usual_steps(model, [column]))
        plant = plant._replace(C=plant.C[[row]], D=plant.D[[row]])
        if len(plant.A) * model.dt / dt > _MOST_TAPS or not 0.04 < dt / model.dt < 200:
            raise InputError(
                f"the model, sampled every {model.dt:.4g} s, says too little of a loop run every {dt:g} s. "
                "--sample-time is in seconds."
            )
        if abs(dt / model.dt - 1) > 0.005:
            plant = plant.resampled(dt / model.dt)
        noise = np.array([max(model.noise[self.output], model.errors[self.output].trivial.value * _QUIETEST)])
        self._problem = Problem(plant, [0], np.diff(limits[0]), noise, dt)
        if not abs(self._problem.response).max() > 0:
            raise InputError(f'in the model, "{self.input}" does not move "{self.output}".')
        self._shapes = Shapes(self._problem, Bounds(lateness=0.5 * model.dt / dt), smoothings=[0.0])
        self.reverse = self._shapes.pids[0].kp < 0

    def suggest(self, response_time_s: float | None = None) -> Verdict:
        """The best gains with about that response time, or else the nearest that keep their margins."""
        problem, shapes = self._problem, self._shapes
        gains = shapes.gains * np.geomspace(1, 1e-4, 60)[:, None]
        pids, rows = [], []
        for trial in gains if response_time_s else gains[:8]:
            steps, allowed = shapes.steps(trial), np.flatnonzero((trial > 0) & shapes.admit(trial))
            load = steps.summed(steps.load)[allowed]
            for weight in (1.0, 0.0):
                following = steps.following(weight)[allowed]
                times = _response_times(steps.times, following) * problem.dt
                rows.append(np.column_stack([times, following.max(axis=1, initial=1) - 1, load, trial[allowed]]))
                pids += [(index, trial[index], weight) for index in allowed]
        times, overshoots, loads, efforts = np.vstack(rows).T
        costs = np.log(loads) + 20 * np.maximum(overshoots - 0.05, 0)
        costs -= math.log(WORTH_A_DERIVATIVE) * np.array([3 * bool(shapes.pids[index].kd) for index, _, _ in pids])
        if response_time_s:
            costs += 0.4 * np.log(efforts) + 60 * np.maximum(abs(np.log(times / response_time_s)) - 0.05, 0)
            # On a rig quicker than is wanted, P_ON_M would meet the wish with the high gains that it means to avoid.
            quick = 1 + problem.growth < math.exp(-problem.dt / response_time_s)
            costs += np.array([(5.0 if quick else 0.5) * (1 - weight) for _, _, weight in pids])
        else:
            costs += 1.5 * np.log(times)
        for choice in np.argsort(costs)[:20]:
            index, gain, weight = pids[choice]
            pid = shapes.pids[index].times(gain)
            typed = (float(f"{abs(value):.3g}") for value in (pid.kp, pid.ki / problem.dt, pid.kd * problem.dt))
            if (verdict := self.judge(Gains(next(typed), next(typed), next(typed), not weight))).stable:
                return verdict
        raise InputError(f"no PID run every {self.sample_time_ms} ms holds this model with safe margins.")

    def judge(self, gains: Gains) -> Verdict:
        dt = self._problem.dt
        pid = Pid(gains.kp, gains.ki * dt, gains.kd / dt, weight=float(not gains.on_measurement))
        loop = pid.times(-1 if self.reverse else 1).close(self._problem)
        if not loop.stable:
            return Verdict(gains, stable=False)
        slowest = np.sort(abs(np.linalg.eigvals(loop.closed.A)))[-1]
        times, steps = loop.closed.steps(min(8 / (1 - slowest), 1e7))
        step, load = steps[:, 0].T
        response = float(_response_times(times, step[None])[0] * dt)
        load_error = float(np.trapezoid(abs(load), times) * dt) if gains.ki else math.inf
        noise, overshoot = loop.input_noise() * float(self._problem.spans[0]), max(float(step.max()) - 1, 0.0)
        return Verdict(gains, True, loop.margins(), response, overshoot, load_error, noise, times * dt, step)


def _response_times(times: Matrix, steps: Matrix) -> Matrix:
    last_outside = len(times) - 1 - (abs(steps[:, ::-1] - 1) > _BAND).argmax(axis=1)
    return np.append(times, np.inf)[last_outside + 1]


def _choose(kind: str, name: str | None, known: tuple[str, ...]) -> int:
    if not known:
        raise InputError(f"the model has no {kind}, so there is no loop to tune.")
    index = names.find(name, known) if name else 0 if len(known) == 1 else None
    if index is None:
        raise InputError(f"choose the loop's {kind} with --{kind}. The model has: {', '.join(known)}.")
    return index

"""Steps of the set-point under many sets of gains: roughly on the linearised model, and exactly on the model itself."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from rtsid.control.linear import step_kernel
from rtsid.lti import Floats
from rtsid.model.linearize import state_at
from rtsid.tuning.pid import Gains, Pid, RunningPid
from rtsid.tuning.plant import Plant

BAND = 0.1  # the response time ends when the output stays this close to a step's size
_CHUNK = 2000
_MOST_POINTS, _MOST_TICKS = 1500, 60_000


class Steps(NamedTuple):
    time_s: Floats
    shares: Floats
    """Of the step, by set of gains and by time."""

    @property
    def response_times_s(self) -> Floats:
        """Infinite for one that is not seen to stay in the band."""
        last_outside = len(self.time_s) - 1 - (~(abs(self.shares[:, ::-1] - 1) <= BAND)).argmax(axis=1)
        times = np.append(self.time_s, np.inf)[last_outside + 1]
        return np.where(times < 0.8 * self.time_s[-1], times, np.inf)

    @property
    def overshoots(self) -> Floats:
        return self.shares.max(axis=1, initial=1) - 1


def load_errors(plant: Plant, feedback: np.ndarray) -> Floats:
    """Close to the summed error after a unit step of load (Kristiansson and Lennartson's criterion)."""
    effect = plant.nominal.values / (1 + feedback * plant.nominal.values)
    return (abs(effect) / plant.frequencies).max(axis=1) * plant.period_s


def linear_figures(plant: Plant, pid: Pid, gains: Gains) -> Floats:
    """Rows of response times, overshoots and load errors."""
    (times, kernel), frequencies, values = step_kernel(plant.frequencies), plant.frequencies, plant.nominal.values
    figures = []
    for start in range(0, len(gains.kp), _CHUNK):
        some = gains.take(slice(start, start + _CHUNK))
        feedback = pid.feedback(some, frequencies)
        following = pid.forward(some, frequencies) * values / (1 + feedback * values)
        steps = Steps(times * plant.period_s, following.real @ kernel)
        figures.append([steps.response_times_s, steps.overshoots, load_errors(plant, feedback)])
    return np.hstack(figures)


def further_overshoot(plant: Plant, pid: Pid, gains: Gains) -> float:
    """The most that a rival overshoots beyond the model itself, both linearised, under one set of gains."""
    times, kernel = step_kernel(plant.frequencies)
    values = np.array([each.values for each in (plant.nominal, *plant.rivals)])
    following = pid.forward(gains, plant.frequencies) * values / (1 + pid.feedback(gains, plant.frequencies) * values)
    overshoots = Steps(times, following.real @ kernel).overshoots
    return float(overshoots.max() - overshoots[0])


def simulate(plant: Plant, pid: Pid, gains: Gains, start: float, seconds: float) -> Steps:
    """From rest at `start` to the plant's set-point, with the model's curves and the input's limits."""
    model, system, count = plant.model, plant.model.state_space, len(gains.kp)
    y, u = plant.rest_at(start)
    state, inputs = np.tile(state_at(model.member, y, u), (count, 1)), np.tile(u, (count, 1))
    reading = system.output(state, inputs)[:, plant.row]
    offset = start - reading[0]
    board = RunningPid(pid, gains, plant.sign, plant.limits, start, u[plant.column])
    ratio = pid.period_s / model.dt
    ratio = 1.0 if abs(ratio - 1) < 0.005 else ratio
    ticks = int(np.clip(seconds / pid.period_s, 40, _MOST_TICKS / max(ratio / 4, 1)))
    # `into` is how far the board's clock is into the model's sample, and `pushed` what has been applied in it so far.
    readings, into, pushed = np.empty((ticks, count)), 0.0, np.zeros(count)
    with np.errstate(all="ignore"):
        for tick in range(ticks):
            readings[tick] = reading + offset
            command, left = np.nan_to_num(board.step(plant.setpoint, readings[tick])), ratio
            while into + left > 1 - 1e-9:
                inputs[:, plant.column] = pushed + (1 - into) * command
                state, left, into, pushed = system.step(state, inputs), left - (1 - into), 0.0, np.zeros(count)
            reading = system.output(state, inputs)[:, plant.row]
            if left > 1e-9:
                into, pushed = into + left, pushed + left * command
                inputs[:, plant.column] = pushed / into
                reading += into * (system.output(system.step(state, inputs), inputs)[:, plant.row] - reading)
    shown = np.arange(0, ticks, 1 + ticks // _MOST_POINTS)
    return Steps(pid.period_s * shown.astype(float), (readings[shown].T - start) / (plant.setpoint - start))

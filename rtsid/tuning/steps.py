"""Steps of the set-point under many sets of gains: roughly on the linearised model, and exactly on the model itself."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np
from scipy import special

from rtsid.arrays import Floats
from rtsid.model.linearize import state_at
from rtsid.tuning.pid import Gains, Pid, RunningPid
from rtsid.tuning.plant import SAME_PERIOD, SisoPlant

SETTLING_BAND = 0.1  # the response time ends when the output stays this close to a step's size
_SEEN_TO_STAY = 0.8  # of a run: one that comes into the band later has not been seen to stay there
_CHUNK = 2000  # sets of gains at a time, which bounds the memory
_KERNEL_TIMES = np.unique(np.geomspace(1, 2e5, 260).round()) - 1  # in periods
_FEWEST_TICKS, _MOST_TICKS = 40, 60_000  # of the board, in a simulation
_SAMPLES_A_TICK = 4  # of the model: with more, there are fewer ticks in proportion
_MOST_POINTS = 1500  # that are kept of a simulation
_ROUNDING = 1e-9  # of a sample: a tick that ends this near to its end has reached it


class StepResponses(NamedTuple):
    time_s: Floats
    shares: Floats
    """The output as a share of the step: (sets of gains, times)."""

    @property
    def response_times_s(self) -> Floats:
        """When each enters the band for good. It is infinite for one that is not seen to stay in the band."""
        last_outside = len(self.time_s) - 1 - (~(abs(self.shares[:, ::-1] - 1) <= SETTLING_BAND)).argmax(axis=1)
        times = np.append(self.time_s, np.inf)[last_outside + 1]
        return np.where(times < _SEEN_TO_STAY * self.time_s[-1], times, np.inf)

    @property
    def overshoots(self) -> Floats:
        return self.shares.max(axis=1, initial=1) - 1


def _step_kernel(frequencies: Floats) -> tuple[Floats, Floats]:
    """Times, and the matrix that turns the real part of a stable frequency response into its step response at them.

    It is the inverse Fourier transform by sine integrals. It is good to about 1%, and lets thousands of candidates be
    stepped by one product.
    """
    edges = np.concatenate([[0], np.sqrt(frequencies[:-1] * frequencies[1:]), [math.pi]])
    areas = np.diff(special.sici(edges[:, None] * (_KERNEL_TIMES + 0.5))[0], axis=0)
    return _KERNEL_TIMES, areas * (frequencies / np.sin(frequencies / 2) / math.pi)[:, None]


def load_errors(plant: SisoPlant, feedback: np.ndarray) -> Floats:
    """Close to the summed error after a unit step of load (Kristiansson and Lennartson's criterion)."""
    effect = plant.nominal.values / (1 + feedback * plant.nominal.values)
    return (abs(effect) / plant.frequencies).max(axis=1) * plant.period_s


def linear_figures(plant: SisoPlant, pid: Pid, gains: Gains) -> Floats:
    """Response times, overshoots and load errors on the linearised model: (3, sets of gains)."""
    (times, kernel), frequencies, values = _step_kernel(plant.frequencies), plant.frequencies, plant.nominal.values
    figures = []
    for start in range(0, len(gains.kp), _CHUNK):
        some = gains.take(slice(start, start + _CHUNK))
        feedback = pid.feedback(some, frequencies)
        following = pid.from_setpoint(some, frequencies) * values / (1 + feedback * values)
        steps = StepResponses(times * plant.period_s, following.real @ kernel)
        figures.append([steps.response_times_s, steps.overshoots, load_errors(plant, feedback)])
    return np.hstack(figures)


def further_overshoot(plant: SisoPlant, pid: Pid, gains: Gains) -> float:
    """The most that a rival overshoots beyond the model itself, both linearised, under one set of gains."""
    times, kernel = _step_kernel(plant.frequencies)
    values = np.array([each.values for each in (plant.nominal, *plant.rivals)])
    feedback = pid.feedback(gains, plant.frequencies)
    following = pid.from_setpoint(gains, plant.frequencies) * values / (1 + feedback * values)
    overshoots = StepResponses(times, following.real @ kernel).overshoots
    return float(overshoots.max() - overshoots[0])


def simulate(plant: SisoPlant, pid: Pid, gains: Gains, start: float, seconds: float) -> StepResponses:
    """Steps from rest at `start` to the plant's set-point, on the nonlinear model and within the input's limits.

    The board and the model each keep their own period. The model gets the mean command over each of its samples.
    """
    model, system, count = plant.model, plant.model.state_space, len(gains.kp)
    y, u = plant.rest_at(start)
    state, inputs = np.tile(state_at(model.member, y, u), (count, 1)), np.tile(u, (count, 1))
    reading = system.output(state, inputs)[:, plant.row]
    offset = start - reading[0]
    board = RunningPid(pid, gains, plant.sign, plant.limits, start, u[plant.column])
    ratio = pid.period_s / model.dt
    ratio = 1.0 if abs(ratio - 1) < SAME_PERIOD else ratio
    ticks = int(np.clip(seconds / pid.period_s, _FEWEST_TICKS, _MOST_TICKS / max(ratio / _SAMPLES_A_TICK, 1)))
    # `into` is how far the board's clock is into the model's sample, and `pushed` what has been applied in it so far.
    readings, into, pushed = np.empty((ticks, count)), 0.0, np.zeros(count)
    with np.errstate(all="ignore"):
        for tick in range(ticks):
            readings[tick] = reading + offset
            command, left = np.nan_to_num(board.step(plant.setpoint, readings[tick])), ratio
            while into + left > 1 - _ROUNDING:
                inputs[:, plant.column] = pushed + (1 - into) * command
                state, left, into, pushed = system.step(state, inputs), left - (1 - into), 0.0, np.zeros(count)
            reading = system.output(state, inputs)[:, plant.row]
            if left > _ROUNDING:
                into, pushed = into + left, pushed + left * command
                inputs[:, plant.column] = pushed / into
                reading += into * (system.output(system.step(state, inputs), inputs)[:, plant.row] - reading)
    shown = np.arange(0, ticks, 1 + ticks // _MOST_POINTS)
    return StepResponses(pid.period_s * shown.astype(float), (readings[shown].T - start) / (plant.setpoint - start))

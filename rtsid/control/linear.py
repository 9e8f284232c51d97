"""Analysis of a linear controller around a linear rig. Time is in samples, and frequency in radians a sample."""

from __future__ import annotations

import math
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import linalg

from rtsid.arrays import Complexes, Floats
from rtsid.control.margins import Margins, margins_of
from rtsid.lti import Linear

LEAK = 1e-6  # lets a filter's Riccati equation be solved where a load cannot be told from another, or an integrator

_FREQUENCIES = np.geomspace(3e-6, math.pi, 320)
_RESONANT_RADIUS = 0.8  # a complex pole beyond this gets a frequency of its own, lest the grid miss its peak
_SPLIT_BY_ROUNDING = 1e-5  # a smaller imaginary part belongs to a repeated real pole
_BESIDE = 1.001  # times the pole's frequency, since the response may be infinite at that
UNSTABLE_GROWTH = 0.01  # in a sample: the model of an integrator often has a pole just outside the circle
_CREEP = 0.01  # of the crossover: such a pole of an output without a set-point may be left to grow this slowly

# Outputs are compared at the highest frequency at which the inputs move each tracked one this far above its noise,
_CLEAR_SIGNAL = 300
_NEAR_THE_BEST = 0.7  # or else by this share of the most that they do at any
_SETTLED = 0.05  # of the largest error
_LONGEST_SETTLING = 200  # radians of the crossover
_TIMES_PER_OCTAVE = 64  # of a long step response


def transfer_at(system: Linear, points: Complexes) -> Complexes:
    """`Linear.transfer` at many points of the z-plane, from one factorisation: (points, outputs, inputs).

    That is Schur's, since a delay has no basis of eigenvectors.
    """
    triangle, basis = linalg.schur(system.A, output="complex")
    driven = basis.conj().T @ system.B
    states = np.zeros((len(triangle), len(points), driven.shape[1]), complex)
    flat = states.reshape(len(triangle), -1)
    for row in reversed(range(len(triangle))):
        coupled = (triangle[row, row + 1 :] @ flat[row + 1 :]).reshape(len(points), -1)
        states[row] = (driven[row] + coupled) / (points - triangle[row, row])[:, None]
    return np.tensordot(system.C @ basis, states, 1).transpose(1, 0, 2) + system.D


def delay_feedthrough(system: Linear) -> Linear:
    """The system as a controller sees it, which reads before it writes: feedthrough then shows in the next sample."""
    A, B, C, D, dt = system
    if not D.any():
        return system
    inputs = B.shape[1]
    return Linear(np.pad(A, (0, inputs)), np.vstack([B, np.eye(inputs)]), np.hstack([C, D]), np.zeros_like(D), dt)


def kalman_gain(A: Floats, C: Floats, process: Floats, noise_std: Floats) -> Floats:
    """The steady Kalman filter's, (states, outputs), for this covariance of the process noise.

    Raises ValueError if the algebraic Riccati equation has no solution.
    """
    seen, unit = C / noise_std[:, None], np.eye(len(C))
    covariance = linalg.solve_discrete_are((1 - LEAK) * A.T, seen.T, process, unit)
    return np.linalg.solve(seen @ covariance @ seen.T + unit, seen @ covariance).T / noise_std


class LinearController(NamedTuple):
    """A controller whose state is updated with the input that was really applied, which is its anti-windup.

    With s = [state, outputs, set-points]: the command is `command @ s`, and the next state is `update @ [s, applied]`.
    """

    command: Floats
    update: Floats


class DesignProblem:
    """A rig to design for, with its frequency response. `spans` are the inputs' ranges."""

    def __init__(self, plant: Linear, tracked: list[int], spans: Floats, noise_std: Floats) -> None:
        self.plant, self.tracked, self.spans, self.noise_std = plant, tracked, spans, noise_std
        self.poles = plant.poles()
        self.growth = float(abs(self.poles).max()) - 1
        """Of the fastest-growing mode, in a sample."""
        self.unstable = self.growth > UNSTABLE_GROWTH
        resonances = np.angle(self.poles[(abs(self.poles) > _RESONANT_RADIUS) & (self.poles.imag > _SPLIT_BY_ROUNDING)])
        self.frequencies = np.sort(np.append(_FREQUENCIES, resonances * _BESIDE))
        self.points = np.exp(1j * self.frequencies)
        self.response = transfer_at(plant, self.points)

    @cached_property
    def scales(self) -> Floats:
        """How far the inputs can move each output, a measure in which outputs of any unit can be compared."""
        reach = np.linalg.norm(self.response * self.spans, axis=2)
        weakest = (reach[:, self.tracked] / self.noise_std[self.tracked]).min(axis=1)
        highest = np.flatnonzero(weakest >= min(_CLEAR_SIGNAL, _NEAR_THE_BEST * weakest.max()))[-1]
        return np.maximum(reach[highest], self.noise_std)


class ClosedLoop:
    """A controller around a problem's rig. The loop is broken at the rig's inputs, each in shares of its span."""

    def __init__(self, problem: DesignProblem, controller: LinearController) -> None:
        self.problem = problem
        order, inputs, outputs = len(controller.update), len(problem.spans), len(problem.noise_std)
        unsaturated = controller.update[:, :-inputs] + controller.update[:, -inputs:] @ controller.command
        (A, B), (C, D) = np.hsplit(unsaturated, [order]), np.hsplit(controller.command, [order])
        self.controller = Linear(A, B, C, D, problem.plant.dt)
        """From the outputs and then the set-points, to the commands."""
        self._feedback = -transfer_at(self.controller, problem.points)[:, :, :outputs]
        self._open = self._feedback @ problem.response
        self._sensitivity = np.linalg.inv(np.eye(inputs) + self._open)

    @cached_property
    def system(self) -> Linear:
        """From the set-points and then loads on the inputs, to the tracked outputs."""
        plant, controller, outputs = self.problem.plant, self.controller, len(self.problem.noise_std)
        A = np.block(
            [
                [plant.A + plant.B @ controller.D[:, :outputs] @ plant.C, plant.B @ controller.C],
                [controller.B[:, :outputs] @ plant.C, controller.A],
            ]
        )
        no_load = np.zeros((len(controller.A), plant.B.shape[1]))
        B = np.block([[plant.B @ controller.D[:, outputs:], plant.B], [controller.B[:, outputs:], no_load]])
        C = np.pad(plant.C[self.problem.tracked], ((0, 0), (0, len(controller.A))))
        return Linear(A, B, C, np.zeros((len(C), B.shape[1])), plant.dt)

    @cached_property
    def stable(self) -> bool:
        """An untracked output may keep its own integrator, as a position does while the speed is held."""
        radii = np.sort(abs(self.system.poles()))
        untracked = len(self.problem.noise_std) - len(self.problem.tracked)
        return bool(radii[-1 - untracked] < 1 and radii[-1] < 1 + _CREEP * self.crossover)

    @cached_property
    def crossover(self) -> float:
        """The highest frequency at which the loop's gain is 1 or more."""
        above = np.flatnonzero(self._largest_gains(self._open) >= 1)
        return float(self.problem.frequencies[above[-1] if len(above) else 0])

    def peak_sensitivity(self, extra_delay: float = 0) -> float:
        delayed = self._open / self.problem.points[:, None, None] ** extra_delay
        return float(self._largest_gains(np.linalg.inv(np.eye(delayed.shape[1]) + delayed)).max())

    def peak_complementary(self) -> float:
        return float(self._largest_gains(self._sensitivity @ self._open).max())

    def input_noise(self) -> float:
        """The standard deviation that the sensors' noise gives the busiest input, as a share of its range."""
        problem = self.problem
        power = (abs(self._sensitivity @ self._feedback * problem.noise_std) ** 2).sum(axis=2)
        return float((np.sqrt(np.trapezoid(power, problem.frequencies, axis=0) / math.pi) / problem.spans).max())

    def margins(self) -> Margins:
        dt = self.problem.plant.dt
        if self._open.shape[1] == 1:
            return margins_of(self._open[:, 0, 0], self.problem.frequencies, dt, self.stable)
        peak, hz = self.peak_sensitivity(), self.crossover / (2 * math.pi * dt)
        gain = peak / (peak - 1) if peak > 1 else math.inf
        return Margins(gain, math.degrees(2 * math.asin(min(0.5 / peak, 1))), peak, hz)

    def settling(self) -> int:
        """Samples until steps of set-point and load are within 5% of their largest error."""
        times, responses = _long_step_response(self.system, _LONGEST_SETTLING / self.crossover)
        count = len(self.problem.tracked)
        scales = self.problem.scales[self.problem.tracked]
        responses[:, :, :count] -= np.eye(count)
        errors = abs(responses / scales[:, None]).max(axis=1)
        return int(times[(errors > _SETTLED * errors.max(axis=0)).any(axis=1)].max()) + 1

    def _largest_gains(self, response: Complexes | Floats) -> Floats:
        """The largest singular value at each frequency, of a response from the inputs to themselves."""
        scaled = response * self.problem.spans / self.problem.spans[:, None]
        return np.linalg.norm(scaled, None if scaled.shape[1] == 1 else 2, axis=(1, 2))


def _long_step_response(system: Linear, horizon: float) -> tuple[Floats, Floats]:
    """Times that thin out as they grow, by repeated squaring, and the response at each: (times, outputs, inputs)."""
    A, B = system.A, system.B
    state, time, stride = np.zeros_like(B), 0, 1
    times, states = [], []
    while time <= horizon:
        for _ in range(_TIMES_PER_OCTAVE if stride > 1 else 2 * _TIMES_PER_OCTAVE):
            times.append(time)
            states.append(state)
            state, time = A @ state + B, time + stride
        A, B, stride = A @ A, A @ B + B, 2 * stride
    return np.array(times, float), system.C @ np.array(states) + system.D

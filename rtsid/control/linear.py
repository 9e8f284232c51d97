"""Analysis of a sampled linear rig and of loops around it. Time is in samples, and frequency in radians a sample."""

from __future__ import annotations

import math
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import interpolate, linalg, special

from rtsid.control.law import Margins, Matrix, Regulator

Response = NDArray[np.complex128]


class System(NamedTuple):
    A: Matrix
    B: Matrix
    C: Matrix
    D: Matrix

    def at(self, points: Response) -> Response:
        """The transfer matrix at each point of the z-plane. Schur's form, as a delay has no eigenvector basis."""
        triangle, basis = linalg.schur(self.A, output="complex")
        driven = basis.conj().T @ self.B
        states = np.zeros((len(triangle), len(points), driven.shape[1]), complex)
        flat = states.reshape(len(triangle), -1)
        for row in reversed(range(len(triangle))):
            coupled = (triangle[row, row + 1 :] @ flat[row + 1 :]).reshape(len(points), -1)
            states[row] = (driven[row] + coupled) / (points - triangle[row, row])[:, None]
        return np.tensordot(self.C @ basis, states, 1).transpose(1, 0, 2) + self.D

    def steps(self, horizon: float) -> tuple[Matrix, Matrix]:
        """Times, and the outputs at each after a unit step of each input. The times thin out as they grow."""
        A, B = self.A, self.B
        state, time, stride = np.zeros_like(B), 0, 1
        times, states = [], []
        while time <= horizon:
            for _ in range(64 if stride > 1 else 128):
                times.append(time)
                states.append(state)
                state, time = A @ state + B, time + stride
            A, B, stride = A @ A, A @ B + B, 2 * stride
        return np.array(times, float), self.C @ np.array(states) + self.D

    def read_first(self) -> System:
        """As a controller sees it, which reads before it writes: feedthrough then shows in the next sample."""
        if not self.D.any():
            return self
        inputs = self.B.shape[1]
        B = np.vstack([self.B, np.eye(inputs)])
        return System(np.pad(self.A, (0, inputs)), B, np.hstack([self.C, self.D]), np.zeros_like(self.D))

    def without_idle_modes(self, horizon: int) -> System:
        """Drops modes that outlast `horizon` if the inputs add little to them within it: hum, and a creeping drift.

        A fit cannot tell even whether they grow or decay, and no controller can move them.
        """
        system = self
        for pole in np.linalg.eigvals(self.A):
            if pole.imag >= 0 and abs(abs(pole) - 1) < 0.5 / horizon:
                system = system._without(pole / abs(pole) if abs(pole - 1) > 0.5 / horizon else 1, horizon)
        return system

    def _without(self, point: complex, horizon: int) -> System:
        """The modes at this point of the unit circle, if beside it they add little to the rest's response."""
        triangle, basis, n = linalg.schur(self.A, sort=lambda re, im: abs(complex(re, abs(im)) - point) > 0.5 / horizon)
        if n in (0, len(triangle)):
            return self
        coupling = linalg.solve_sylvester(triangle[:n, :n], -triangle[n:, n:], triangle[:n, n:])
        B = basis.T @ self.B
        rest = System(triangle[:n, :n], B[:n] + coupling @ B[n:], self.C @ basis[:, :n], self.D)
        whole, part = (system.at(np.array([point, 1]) * (1 + 1 / horizon) + 0j) for system in (self, rest))
        return rest if (abs(whole - part)[0].max(axis=1) < 0.3 * abs(part).max(axis=(0, 2))).all() else self

    def resampled(self, ratio: float) -> System:
        """A single-input, single-output system, sampled every `ratio` of its present samples.

        The poles are moved exactly, and the zeros are those that give the same step response at the new instants.
        """
        poles = np.linalg.eigvals(self.A)
        lasting = poles[(abs(poles) > 0.05) & (abs(np.angle(poles)) < 2.5)]
        denominator = np.atleast_1d(np.poly(lasting.astype(complex) ** ratio).real)
        taps = math.ceil((len(self.A) + 8) / ratio) + len(denominator)
        state, steps = np.zeros(len(self.A)), []
        for _ in range(math.ceil(taps * ratio) + 2):
            steps.append(self.C[0] @ state)
            state = self.A @ state + self.B[:, 0]
        pulses = np.diff(interpolate.PchipInterpolator(np.arange(len(steps)), steps)(ratio * np.arange(taps + 1)))
        numerator = np.convolve(denominator, pulses)[:taps]
        # What interpolation and dropped poles leave over must not change the response's slow part.
        slow = 1 + max(2 * (abs(poles).max() - 1), 1e-4)
        backward = slow ** (-ratio * np.arange(taps + 1))
        wanted = self.at(np.array([slow + 0j]))[0, 0, 0].real * (denominator @ backward[: len(denominator)])
        numerator *= wanted / (numerator @ backward[1:])
        A = np.eye(taps, k=1)
        A[: len(denominator) - 1, 0] = -denominator[1:]
        return System(A, numerator[:, None], np.eye(1, taps), self.D)


class Problem:
    """A rig to design for. `spans` are the inputs' ranges, and `noise` the outputs' deviations."""

    def __init__(self, plant: System, tracked: list[int], spans: Matrix, noise: Matrix, dt: float) -> None:
        self.plant, self.tracked, self.spans, self.noise, self.dt = plant, tracked, spans, noise, dt
        self.poles = np.linalg.eigvals(plant.A)
        self.growth = float(abs(self.poles).max()) - 1
        self.falls = self.growth > 0.01
        """Unstable beyond doubt: the model of an integrator often has a pole just outside the circle."""
        resonances = np.angle(self.poles[(abs(self.poles) > 0.8) & (self.poles.imag > 1e-5)])
        self.frequencies = np.sort(np.append(np.geomspace(3e-6, math.pi, 320), resonances * 1.001))
        self.points = np.exp(1j * self.frequencies)
        self.response = plant.at(self.points)

    @cached_property
    def sizes(self) -> Matrix:
        """How far the inputs can move each output, a measure in which outputs of any unit can be compared."""
        reach = np.linalg.norm(self.response * self.spans, axis=2)
        strongest = reach[:, self.tracked] / self.noise[self.tracked]
        lowest = np.flatnonzero(strongest.min(axis=1) >= min(300, 0.7 * strongest.min(axis=1).max()))[-1]
        return np.maximum(reach[lowest], self.noise)


def step_kernel(frequencies: Matrix) -> tuple[Matrix, Matrix]:
    """Times, and the matrix that turns the real part of a stable response into its step response at them.

    It is good to about 1%, and lets thousands of candidates be stepped by one product.
    """
    times = np.unique(np.geomspace(1, 2e5, 260).round()) - 1
    edges = np.concatenate([[0], np.sqrt(frequencies[:-1] * frequencies[1:]), [math.pi]])
    areas = np.diff(special.sici(edges[:, None] * (times + 0.5))[0], axis=0)
    return times, areas * (frequencies / np.sin(frequencies / 2) / math.pi)[:, None]


class Loop:
    """A regulator closed around a problem's rig."""

    def __init__(self, problem: Problem, regulator: Regulator) -> None:
        self.problem, self.regulator = problem, regulator
        order, inputs, outputs = len(regulator.update), len(problem.spans), len(problem.noise)
        unsaturated = regulator.update[:, :-inputs] + regulator.update[:, -inputs:] @ regulator.command
        self.controller = System(
            unsaturated[:, :order], unsaturated[:, order:], regulator.command[:, :order], regulator.command[:, order:]
        )
        self.feedback = -self.controller.at(problem.points)[:, :, :outputs]
        self.open = self.feedback @ problem.response
        self.sensitivity = np.linalg.inv(np.eye(inputs) + self.open)

    @cached_property
    def closed(self) -> System:
        """From the set-points and then loads on the inputs, to the tracked outputs."""
        plant, controller, outputs = self.problem.plant, self.controller, len(self.problem.noise)
        A = np.block(
            [
                [plant.A + plant.B @ controller.D[:, :outputs] @ plant.C, plant.B @ controller.C],
                [controller.B[:, :outputs] @ plant.C, controller.A],
            ]
        )
        no_load = np.zeros((len(controller.A), plant.B.shape[1]))
        B = np.block([[plant.B @ controller.D[:, outputs:], plant.B], [controller.B[:, outputs:], no_load]])
        C = np.pad(plant.C[self.problem.tracked], ((0, 0), (0, len(controller.A))))
        return System(A, B, C, np.zeros((len(C), B.shape[1])))

    @cached_property
    def stable(self) -> bool:
        """An untracked output may keep its own integrator, as a position does while the speed is held."""
        radii = np.sort(abs(np.linalg.eigvals(self.closed.A)))
        untracked = len(self.problem.noise) - len(self.problem.tracked)
        return bool(radii[-1 - untracked] < 1 and radii[-1] < 1 + 0.01 * self.crossover)

    @cached_property
    def crossover(self) -> float:
        above = np.flatnonzero(_largest(self._scaled(self.open)) >= 1)
        return float(self.problem.frequencies[above[-1] if len(above) else 0])

    def peak_sensitivity(self, extra_delay: float = 0) -> float:
        late = self.open / self.problem.points[:, None, None] ** extra_delay
        return float(_largest(self._scaled(np.linalg.inv(np.eye(late.shape[1]) + late))).max())

    def peak_complement(self) -> float:
        return float(_largest(self._scaled(self.sensitivity @ self.open)).max())

    def input_noise(self) -> float:
        """The deviation that the sensors' noise gives the busiest input, as a share of its range."""
        problem = self.problem
        power = (abs(self.sensitivity @ self.feedback * problem.noise) ** 2).sum(axis=2)
        return float((np.sqrt(np.trapezoid(power, problem.frequencies, axis=0) / math.pi) / problem.spans).max())

    def margins(self) -> Margins:
        if self.open.shape[1] == 1:
            return margins_of(self.open[:, 0, 0], self.problem.frequencies, self.problem.dt, self.stable)
        peak, hz = self.peak_sensitivity(), self.crossover / (2 * math.pi * self.problem.dt)
        gain = peak / (peak - 1) if peak > 1 else math.inf
        return Margins(gain, math.degrees(2 * math.asin(min(0.5 / peak, 1))), peak, hz)

    def settling(self) -> int:
        """Samples until steps of set-point and load are within 5% of their largest error."""
        times, responses = self.closed.steps(horizon=200 / self.crossover)
        count = len(self.problem.tracked)
        sizes = self.problem.sizes[self.problem.tracked]
        responses[:, :, :count] -= np.eye(count)
        errors = abs(responses / sizes[:, None]).max(axis=1)
        return int(times[(errors > 0.05 * errors.max(axis=0)).any(axis=1)].max()) + 1

    def _scaled(self, response: Response) -> Response:
        return response * self.problem.spans / self.problem.spans[:, None]


def margins_of(loop: Response, frequencies: Matrix, dt: float, stable: bool = True) -> Margins:
    """Of a single loop, from its response."""
    logarithm = np.log(abs(loop) + 1e-300) + 1j * np.unwrap(np.angle(loop))
    on_axis = np.append(np.exp(_crossings(logarithm, np.sin(logarithm.imag))), loop[-1]).real
    inside = -on_axis[(on_axis < 0) & ((on_axis > -1) | (not stable))]
    on_circle = abs(np.angle(-np.exp(_crossings(logarithm, logarithm.real)), deg=True))
    gain = float(1 / inside.max()) if len(inside) else math.inf
    hz = float(frequencies[abs(loop) >= 1].max(initial=frequencies[0])) / (2 * math.pi * dt)
    return Margins(gain, float(on_circle.min(initial=180)), float(1 / abs(1 + loop).min()), hz)


def _largest(response: Response | Matrix) -> Matrix:
    if min(response.shape[1:]) == 1:
        return np.linalg.norm(response, axis=(1, 2))
    return np.linalg.norm(response, 2, axis=(1, 2))


def _crossings(values: Response, test: Matrix) -> Response:
    """The values, interpolated, wherever `test` changes its sign."""
    at = np.flatnonzero(test[:-1] * test[1:] < 0)
    return values[at] + (values[at + 1] - values[at]) * test[at] / (test[at] - test[at + 1])

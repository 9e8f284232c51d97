"""The shapes that a process model may have, and their responses. Time is in samples."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import linalg, signal

from rtsid.arrays import Floats

_LEAST_SWING_BACK = 0.015  # of a pulse response's peak: how far it swings back at a damping of 0.8
_SWING_SPAN = 10  # times a resonance's 1/ω: how long that swing is looked for


class Structure(NamedTuple):
    """The parts of a process model. One lag alone is first order plus dead time (FOPDT)."""

    lags: int = 0
    resonant: bool = False
    integrators: int = 0
    zero: bool = False
    """The output also follows its own rate, as a heater's does that warms a small mass before a large one."""

    @property
    def order(self) -> int:
        return self.lags + 2 * self.resonant + self.integrators


@dataclass(frozen=True, eq=False)
class ProcessDynamics:
    """A deadband, a delay, and then a chain of lags, a resonance and integrators, each of unit gain."""

    structure: Structure
    parameters: Floats
    """The delay; the logarithms of each lag, and of a resonance's 1/ω and damping; the deadband's edges, if any."""

    @property
    def delay(self) -> float:
        return float(self.parameters[0])

    @property
    def lags(self) -> Floats:
        return np.exp(self.parameters[1 : 1 + self.structure.lags])

    @property
    def resonance(self) -> Floats:
        """1/ω and the damping, or nothing."""
        return np.exp(self.parameters[1 + self.structure.lags :][: 2 * self.structure.resonant])

    @property
    def deadband(self) -> Floats:
        return self.parameters[1 + self.structure.lags + 2 * self.structure.resonant :]

    def drive(self, u: Floats) -> Floats:
        """What the inputs have beyond the deadband."""
        return u - np.clip(u, *np.sort(self.deadband)) if len(self.deadband) else u

    @cached_property
    def sampled(self) -> tuple[Floats, Floats, Floats]:
        """A and B under a zero-order hold, and the rows of C that give the chain's end and, with a zero, its rate."""
        n, lags = self.structure.order, self.structure.lags
        rates = np.zeros((n + 1, n + 1))  # the input comes first, and each link follows the one before it
        for link, lag in enumerate(self.lags.tolist(), 1):
            rates[link, link - 1 : link + 1] = 1 / lag, -1 / lag
        if self.structure.resonant:
            period, damping = self.resonance
            rates[lags + 1, lags : lags + 3] = np.array([1, -2 * damping, -1]) / period
            rates[lags + 2, lags + 1] = 1 / period
        for link in range(n + 1 - self.structure.integrators, n + 1):
            rates[link, link - 1] = 1
        held = linalg.expm(rates)
        return held[1:, 1:], held[1:, 0], np.array([np.eye(n)[-1], rates[-1, 1:]])[: 1 + self.structure.zero]

    def respond(self, drive: Floats) -> Floats:
        """The (1 or 2, rows) response from rest: of the chain's end and, with a zero, of its rate.

        A fraction of a sample in the delay is interpolated.
        """
        A, state, C = self.sampled
        whole, pulses = math.floor(self.delay), []
        for _ in A:
            pulses.append(C @ state)
            state = A @ state
        denominator, part = np.ones(1), self.delay - whole
        for factor in self._factors:
            denominator = np.convolve(denominator, factor)
        # Before the first row the drive was 0, and after the last it holds.
        late = np.concatenate([np.zeros(max(whole + 1, 0)), drive[max(-whole - 1, 0) :], [drive[-1]] * -min(whole, 0)])
        settled = self._through_poles(late[: len(drive)])
        taps = (np.convolve(np.convolve(row, denominator)[: len(A)], [1 - part, part]) for row in np.transpose(pulses))
        return np.array([np.convolve(settled, each)[: len(drive)] for each in taps])

    def step_at(self, rows: float) -> Floats:
        """The same one or two values, this many rows after a unit step has passed the delay."""
        A, B, C = self.sampled
        held = np.block([[A, B[:, None]], [np.zeros(len(A)), 1]])
        return C @ np.linalg.matrix_power(held, math.ceil(rows))[:-1, -1]

    @property
    def hides_its_resonance(self) -> bool:
        """Whether it has a resonance that shows no swing, and so only rounds a corner as a sensor's filter does."""
        if not self.structure.resonant:
            return False
        chain = ProcessDynamics(self.structure._replace(integrators=0, zero=False), np.append(0, self.parameters[1:]))
        pulse = chain.respond(np.eye(1, math.ceil(_SWING_SPAN * self.resonance[0]) + 2)[0])[0]
        return bool(pulse.min() > -_LEAST_SWING_BACK * pulse.max())

    def free_motions(self, rows: int) -> Floats:
        """A (motions, rows) basis of the responses to any initial state. Behind an integrator, it includes a load's."""
        motions = [np.eye(1, rows)[0]]
        for factor in [*self._factors, *[(1.0, -1.0)] * bool(self.structure.integrators)]:
            motions.append(signal.lfilter([1.0], factor, motions[-1]))
            if len(factor) > 2:
                motions.append(np.append(0, motions[-1][:-1]))
        return np.array(motions[1:])

    @cached_property
    def _factors(self) -> list[tuple[float, ...]]:
        """The factors of the discrete denominator. Multiplied out, slow poles would drown in rounding."""
        factors: list[tuple[float, ...]] = [(1.0, -math.exp(-1 / lag)) for lag in self.lags.tolist()]
        if self.structure.resonant:
            (a, b), (c, d) = self.sampled[0][self.structure.lags :, self.structure.lags :][:2, :2].tolist()
            factors.append((1.0, -a - d, a * d - b * c))
        return factors + [(1.0, -1.0)] * self.structure.integrators

    def _through_poles(self, values: Floats) -> Floats:
        for factor in self._factors:
            values = signal.lfilter([1.0], factor, values)
        return values

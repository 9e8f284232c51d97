"""What a model says about the rig at an operating point: gains and modes, with intervals."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from rtsid.estimate import Estimate
from rtsid.lti import Linear
from rtsid.model.evidence import FOLDS
from rtsid.model.linearize import linearize, state_at
from rtsid.model.member import Floats, LearnedDynamics, Scaling

STUDENT_T_95 = 2.571  # 95% for the six folds
_NEAR_ONE = (1e-7, 1e-7, 1e-5)  # where a gain is taken, by its integrators: rounding splits a double pole by 1e-8
_AT_ONE = 1e-6  # a pole this near to 1 is an integrator
_FAINT = 0.01  # of a step response
JACKKNIFE_SHRINK = 0.02  # the replicas hold only to first order, so they are evaluated close by


@dataclass(frozen=True)
class Gain(Estimate):
    """The settled change of an output for one unit of an input; for an integrating output, that of its rate."""

    integrators: int = 0

    def widened(self, factor: Estimate | None) -> Gain:
        """By the doubt about a factor that it already holds."""
        if factor is None:
            return self
        half = math.hypot(self.high - self.value, self.value * (factor.high / factor.value - 1))
        return Gain(self.value, self.value - half, self.value + half, self.integrators)


class Mode(NamedTuple):
    pole: complex
    """In 1/s. Of a pair, the one above the real axis."""
    rate: Estimate
    """The real part, which is positive in an unstable mode."""
    frequency_hz: Estimate
    """Undamped; 0 for a real pole."""
    damping: Estimate

    @property
    def time_constant(self) -> Estimate:
        """Seconds to decay, or if unstable to grow, by a factor e."""
        fast, slow = (self.rate.high, self.rate.low) if self.rate.value > 0 else (-self.rate.low, -self.rate.high)
        return Estimate(*(1 / rate if rate > 0 else math.inf for rate in (abs(self.rate.value), fast, slow)))


def jackknife_margin(jackknife_weights: Floats) -> Floats:
    """The jackknife's half-width, from values computed without each fold."""
    return STUDENT_T_95 * np.sqrt(FOLDS - 1) * np.std(jackknife_weights, axis=0) / JACKKNIFE_SHRINK


def jackknife_members(member: LearnedDynamics, jackknife_weights: Floats) -> list[LearnedDynamics]:
    """The member moved a little towards each replica. `margin` scales their spread back up."""
    return [
        member.with_weights(member.weights + JACKKNIFE_SHRINK * (replica - member.weights))
        for replica in jackknife_weights
    ]


class Response:
    """A member's linearisation, and those of its jackknife_weights."""

    def __init__(
        self,
        member: LearnedDynamics,
        jackknife_weights: Floats,
        usual: Scaling,
        y: Floats,
        u: Floats,
        dt: float,
        span: float,
    ) -> None:
        self._u_scale, self._dt, members = usual.u_scale, dt, [member, *jackknife_members(member, jackknife_weights)]
        self._systems = [linearize(each, usual, state_at(each, y, u), u, dt, span) for each in members]

    def transfers(self, z: float) -> Floats:
        """The member's and then each replica's."""
        return np.array([system.transfer(z) for system in self._systems])

    def growth(self) -> float:
        """The largest factor by which any motion grows in one sample."""
        return float(np.abs(self._systems[0].poles()).max())

    def gains(self, outputs: Sequence[str], inputs: Sequence[str]) -> dict[tuple[str, str], Gain]:
        near, nearer = (self._systems[0].transfer(1 + step * _AT_ONE) for step in (2, 1))
        with np.errstate(all="ignore"):
            orders = np.clip(np.nan_to_num(np.log2(np.abs(nearer / near))), 0, 2).round().astype(int)
        values = np.zeros((len(self._systems), *orders.shape))
        for order in np.unique(orders):
            offset = _NEAR_ONE[order]
            near, nearer = (self.transfers(1 + step) * (step / self._dt) ** order for step in (2 * offset, offset))
            values[:, orders == order] = (2 * nearer - near)[:, orders == order]
        value, half = values[0].tolist(), jackknife_margin(values[1:]).tolist()
        return {
            (output, name): Gain(value[i][j], value[i][j] - half[i][j], value[i][j] + half[i][j], int(orders[i, j]))
            for i, output in enumerate(outputs)
            for j, name in enumerate(inputs)
        }

    def modes(self, horizon: int) -> tuple[Mode, ...]:
        """Slowest first. Left out are the faint, such as hum, those gone within a sample, and those that alternate."""
        own, *others = (np.where(abs(poles - 1) < _AT_ONE, 1, poles) for poles in map(Linear.poles, self._systems))
        modes = []
        for pole in own[(own.imag >= 0) & (np.abs(own) > 0.2) & (np.angle(own) < 2.5)]:
            # A fit cannot tell how much a slow drift adds up to, so only its own pole is always shown.
            if abs(pole - 1) > 2 / horizon and self._systems[0].prominence(pole, self._u_scale, horizon) < _FAINT:
                continue
            kin = np.array([pole, *(each[np.argmin(np.abs(each - pole))] for each in others)])
            s = np.log(kin + 1e-300) / self._dt
            frequency = np.abs(s) / (2 * np.pi) * (pole.imag > 0)
            damping = -s.real / np.maximum(np.abs(s), 1e-300)
            modes.append(Mode(complex(s[0]), _estimate(s.real), _estimate(frequency), _estimate(damping)))
        return tuple(sorted(modes, key=lambda mode: -mode.pole.real))


def _estimate(values: Floats) -> Estimate:
    value, half = float(values[0]), float(jackknife_margin(values[1:]))
    return Estimate(value, value - half, value + half)


def input_segments(member: LearnedDynamics, which: int, low: float, high: float) -> tuple[Floats, Floats]:
    """The ends of the straight pieces of an input's curve, and each one's slope over that of the main piece."""
    if not member.shape.input_knots or low == high:
        return np.array([low, high]), np.ones(1)
    curve, scaling = member.parts.input_curves[which], member.scaling
    knots = scaling.u_centre[which] + scaling.u_scale[which] * curve[1::2]
    ends = np.unique(np.clip([low, *knots, high], low, high))
    steepness = curve[0] - (ends[:-1, None] < knots) @ curve[2::2]
    usual = steepness[np.argmax(np.abs(steepness) * np.diff(ends))]
    return ends, steepness / (usual or 1)


def dead_span(member: LearnedDynamics, which: int, low: float, high: float) -> tuple[float, float] | None:
    ends, steepness = input_segments(member, which, low, high)
    flat = np.abs(steepness) < 0.25
    zero, slack = np.clip(0, low, high), 0.02 * (high - low)
    for start, stop in np.flatnonzero(np.diff(flat, prepend=False, append=False)).reshape(-1, 2):
        if ends[start] - slack <= zero <= ends[stop] + slack and ends[stop] - ends[start] > slack:
            return float(ends[start]), float(ends[stop])
    return None

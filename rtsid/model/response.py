"""What a model says about the rig at an operating point: gains and modes, with intervals."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from rtsid.arrays import Floats
from rtsid.estimate import Estimate
from rtsid.lti import ALTERNATING_ANGLE, Linear, spectral_radius
from rtsid.model.evidence import FOLDS
from rtsid.model.linearize import linearize, state_at
from rtsid.model.member import LearnedDynamics, Scaling

STUDENT_T_95 = 2.571  # the 97.5% point of Student's t with FOLDS - 1 degrees of freedom
JACKKNIFE_SHRINK = 0.02  # the jackknife's weights hold only to first order, so only this share of each move is made

_INTEGRATOR_DISTANCE = 1e-6  # a pole this near to z = 1 is an integrator
# How far from z = 1 a gain is taken, behind 0, 1 and 2 integrators. Rounding splits a double pole by 1e-8.
_GAIN_OFFSETS = (1e-7, 1e-7, 1e-5)

# A mode is not reported if it only alternates, or is:
_LEAST_PROMINENCE = 0.01  # a smaller share of a step response, as hum is
_LEAST_MODULUS = 0.2  # or gone within a sample
_QUICK_E_FOLDS = 2  # in a horizon: only a mode that is quicker is tested for its share

_FLAT_SLOPE = 0.25  # over that of the main piece: a flatter piece of an input curve counts as dead
_DEADBAND_SLACK = 0.02  # of an input's range: a deadband's least width, and how far from zero it may begin


@dataclass(frozen=True)
class Gain(Estimate):
    """The settled change of an output for one unit of an input; for an integrating output, that of its rate."""

    integrators: int = 0

    def widened(self, factor: Estimate | None) -> Gain:
        """With the uncertainty of a factor that the gain already includes, added in quadrature."""
        if factor is None:
            return self
        half = math.hypot(self.high - self.value, self.value * (factor.high / factor.value - 1))
        return Gain(self.value, self.value - half, self.value + half, self.integrators)


class Mode(NamedTuple):
    """A pole, or a complex pair, in continuous time."""

    pole: complex
    """In 1/s. Of a pair, the one above the real axis."""
    rate: Estimate
    """The real part, which is positive in an unstable mode."""
    frequency_hz: Estimate
    """Undamped; 0 for a real pole."""
    damping: Estimate

    @property
    def surely_decays(self) -> bool:
        """Whether the whole interval of its rate is stable."""
        return self.rate.high < 0

    @property
    def surely_grows(self) -> bool:
        """Whether that interval is all unstable. An integrator's model often has a pole just outside the circle."""
        return self.rate.low > 0

    @property
    def time_constant(self) -> Estimate:
        """Seconds to decay, or if unstable to grow, by a factor e."""
        fast, slow = (self.rate.high, self.rate.low) if self.rate.value > 0 else (-self.rate.low, -self.rate.high)
        return Estimate(*(1 / rate if rate > 0 else math.inf for rate in (abs(self.rate.value), fast, slow)))


def slowest_time_s(modes: Sequence[Mode]) -> float:
    """The longest of the modes' time scales, 1 / |pole|. Integrators have none, and without any it is 0."""
    return max((1 / abs(mode.pole) for mode in modes if mode.pole), default=0)


def jackknife_margin(values: Floats) -> Floats:
    """Half of the jackknife's 95% interval, from (FOLDS, ...) values that were computed by `jackknife_members`."""
    return STUDENT_T_95 * np.sqrt(FOLDS - 1) * np.std(values, axis=0) / JACKKNIFE_SHRINK


def jackknife_members(member: LearnedDynamics, jackknife_weights: Floats) -> list[LearnedDynamics]:
    """For each fold, the member moved a little towards its weights without that fold.

    `jackknife_margin` scales their spread back up.
    """
    return [
        member.with_weights(member.weights + JACKKNIFE_SHRINK * (weights - member.weights))
        for weights in jackknife_weights
    ]


class Response:
    """A member's linearisation at (y, u), with those of its `jackknife_members` for the intervals."""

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
        """The transfer matrices at z, as (1 + FOLDS, outputs, inputs). The member's own comes first."""
        return np.array([system.transfer(z) for system in self._systems])

    def spectral_radius(self) -> float:
        """The largest factor by which any motion grows in one sample."""
        return spectral_radius(self._systems[0].A)

    def gains(self, outputs: Sequence[str], inputs: Sequence[str]) -> dict[tuple[str, str], Gain]:
        """The steady gains, by (output, input).

        Each integrator doubles the transfer as the distance from z = 1 is halved, which counts them. The gain is then
        extrapolated to z = 1 from two points beside it (Richardson extrapolation).
        """
        near, nearer = (self._systems[0].transfer(1 + step * _INTEGRATOR_DISTANCE) for step in (2, 1))
        with np.errstate(all="ignore"):
            orders = np.clip(np.nan_to_num(np.log2(np.abs(nearer / near))), 0, 2).round().astype(int)
        values = np.zeros((len(self._systems), *orders.shape))
        for order in np.unique(orders):
            offset = _GAIN_OFFSETS[order]
            near, nearer = (self.transfers(1 + step) * (step / self._dt) ** order for step in (2 * offset, offset))
            values[:, orders == order] = (2 * nearer - near)[:, orders == order]
        value, half = values[0].tolist(), jackknife_margin(values[1:]).tolist()
        return {
            (output, name): Gain(value[i][j], value[i][j] - half[i][j], value[i][j] + half[i][j], int(orders[i, j]))
            for i, output in enumerate(outputs)
            for j, name in enumerate(inputs)
        }

    def modes(self, horizon: int) -> tuple[Mode, ...]:
        """The modes that a step response of `horizon` samples shows, slowest first."""
        own, *others = (
            np.where(abs(poles - 1) < _INTEGRATOR_DISTANCE, 1, poles) for poles in map(Linear.poles, self._systems)
        )
        modes = []
        for pole in own[(own.imag >= 0) & (np.abs(own) > _LEAST_MODULUS) & (np.angle(own) < ALTERNATING_ANGLE)]:
            # A mode that outlasts the free runs is always shown: a fit cannot tell how much it adds up to.
            quick = abs(pole - 1) > _QUICK_E_FOLDS / horizon
            if quick and self._systems[0].prominence(pole, self._u_scale, horizon) < _LEAST_PROMINENCE:
                continue
            matched = np.array([pole, *(each[np.argmin(np.abs(each - pole))] for each in others)])
            s = np.log(matched + 1e-300) / self._dt
            frequency = np.abs(s) / (2 * np.pi) * (pole.imag > 0)
            damping = -s.real / np.maximum(np.abs(s), 1e-300)
            modes.append(Mode(complex(s[0]), _estimate(s.real), _estimate(frequency), _estimate(damping)))
        return tuple(sorted(modes, key=lambda mode: -mode.pole.real))


def _estimate(values: Floats) -> Estimate:
    """From the member's own value, followed by the jackknife's."""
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
    """An input's deadband: the flat part of its curve that lies at zero, or at the end of the range nearest to it."""
    ends, steepness = input_segments(member, which, low, high)
    flat = np.abs(steepness) < _FLAT_SLOPE
    zero, slack = np.clip(0, low, high), _DEADBAND_SLACK * (high - low)
    for start, stop in np.flatnonzero(np.diff(flat, prepend=False, append=False)).reshape(-1, 2):
        if ends[start] - slack <= zero <= ends[stop] + slack and ends[stop] - ends[start] > slack:
            return float(ends[start]), float(ends[stop])
    return None

"""What a model says about the rig at an operating point: gains and modes, with intervals."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from rtsid.identify.linearize import poles, prominence, slopes, transfer
from rtsid.identify.member import Floats, Member
from rtsid.identify.trial import FOLDS

STUDENT = 2.571  # 95% for the six folds
_NEAR_ONE = 1e-7
_FAINT = 0.003  # of a step response
_SHRINK = 0.02  # the replicas hold only to first order, so they are evaluated close by


@dataclass(frozen=True)
class Estimate:
    """A value and its 95% interval. `x in estimate` asks whether the interval holds x."""

    value: float
    low: float
    high: float

    def __contains__(self, value: float) -> bool:
        return self.low <= value <= self.high

    def __float__(self) -> float:
        return self.value

    def __str__(self) -> str:
        return f"{self.value:.4g} ({self.low:.4g} to {self.high:.4g})"


@dataclass(frozen=True)
class Gain(Estimate):
    """The settled change of an output for one unit of an input; for an integrating output, that of its rate."""

    integrators: int = 0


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


def margin(replicas: Floats) -> Floats:
    """The jackknife's half-width, from values computed without each fold."""
    return STUDENT * np.sqrt(FOLDS - 1) * np.std(replicas, axis=0) / _SHRINK


class Response:
    def __init__(self, member: Member, replicas: Floats, y: Floats, u: Floats, span: float) -> None:
        near = [member.weights + _SHRINK * (replica - member.weights) for replica in replicas]
        self._u_scale = member.scaling.u_scale
        self._slopes = [slopes(member, y, u, span, weights) for weights in (member.weights, *near)]

    def transfers(self, z: float) -> Floats:
        """The member's and then each replica's."""
        return np.array([transfer(*pair, z) for pair in self._slopes])

    def growth(self) -> float:
        """The largest factor by which any motion grows in one sample."""
        return float(np.abs(poles(self._slopes[0][0])).max())

    def gains(self, outputs: Sequence[str], inputs: Sequence[str], dt: float) -> dict[tuple[str, str], Gain]:
        near, nearer = self.transfers(1 + 2 * _NEAR_ONE), self.transfers(1 + _NEAR_ONE)
        with np.errstate(all="ignore"):
            orders = np.clip(np.nan_to_num(np.log2(np.abs(nearer[0] / near[0]))), 0, 2).round()
        near, nearer = near * (2 * _NEAR_ONE / dt) ** orders, nearer * (_NEAR_ONE / dt) ** orders
        values = 2 * nearer - near
        value, half = values[0].tolist(), margin(values[1:]).tolist()
        return {
            (output, name): Gain(value[i][j], value[i][j] - half[i][j], value[i][j] + half[i][j], int(orders[i, j]))
            for i, output in enumerate(outputs)
            for j, name in enumerate(inputs)
        }

    def modes(self, dt: float, horizon: int) -> tuple[Mode, ...]:
        """Slowest first. Left out are the faint, those gone within a sample, and those that alternate."""
        own, *others = (poles(by_output) for by_output, _ in self._slopes)
        modes = []
        for pole in own[(own.imag >= 0) & (np.abs(own) > 0.2) & (np.angle(own) < 2.5)]:
            if abs(pole) < 1 - 2 / horizon and prominence(*self._slopes[0], self._u_scale, pole, horizon) < _FAINT:
                continue
            kin = np.array([pole, *(each[np.argmin(np.abs(each - pole))] for each in others)])
            s = np.where(np.abs(kin - 1) < 1e-9, 0, np.log(kin + 1e-300) / dt)
            frequency = np.abs(s) / (2 * np.pi) * (pole.imag > 0)
            damping = -s.real / np.maximum(np.abs(s), 1e-300)
            modes.append(Mode(complex(s[0]), _estimate(s.real), _estimate(frequency), _estimate(damping)))
        return tuple(sorted(modes, key=lambda mode: -mode.pole.real))


def _estimate(values: Floats) -> Estimate:
    value, half = float(values[0]), float(margin(values[1:]))
    return Estimate(value, value - half, value + half)


def input_segments(member: Member, which: int, low: float, high: float) -> tuple[Floats, Floats]:
    """The ends of the straight pieces of an input's curve, and each one's slope over that of the main piece."""
    if not member.shape.input_knots or low == high:
        return np.array([low, high]), np.ones(1)
    curve, scaling = member.parts.input_curves[which], member.scaling
    knots = scaling.u_centre[which] + scaling.u_scale[which] * curve[1::2]
    ends = np.unique(np.clip([low, *knots, high], low, high))
    steepness = curve[0] - (ends[:-1, None] < knots) @ curve[2::2]
    usual = steepness[np.argmax(np.abs(steepness) * np.diff(ends))]
    return ends, steepness / (usual or 1)


def dead_span(member: Member, which: int, low: float, high: float) -> tuple[float, float] | None:
    ends, steepness = input_segments(member, which, low, high)
    flat = np.abs(steepness) < 0.25
    zero, slack = np.clip(0, low, high), 0.02 * (high - low)
    for start, stop in np.flatnonzero(np.diff(flat, prepend=False, append=False)).reshape(-1, 2):
        if ends[start] - slack <= zero <= ends[stop] + slack and ends[stop] - ends[start] > slack:
            return float(ends[start]), float(ends[stop])
    return None

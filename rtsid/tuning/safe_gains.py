"""All gains, on a grid, that keep their margins on the model and on each other model that the data allows.

A bound on a sensitivity is a disc that the loop must stay out of. For one ratio of the gains and one frequency, the
overall gains that enter the disc lie between the roots of a quadratic. This is Åström and Hägglund's MIGO design.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from rtsid.arrays import Complexes, Flags, Floats
from rtsid.tuning.pid import Filter, Gains, Pid
from rtsid.tuning.plant import FrequencyResponse, SisoPlant

_LEVELS = 220  # of the overall gain,
_LEVEL_RATIO = 1.06  # each this much lower than the last
_INTEGRAL_TIMES = np.geomspace(0.1, 3e4, 52)  # times the inverse of the phase crossover frequency
_DERIVATIVE_SHARES = (0, 0.004, 0.015, 0.04, 0.09, 0.16, 0.25, 0.4, 0.8, 1.6)  # of the integral time
_FILTERED_PI_SHARE = 0.25  # the derivative share by which a PI's filters are chosen
_IF_DELAYED = 1.15  # times the worst sensitivity, with one more sample of delay
_CLOSED_LOOP_NOISE = 1.15  # the input's noise in the closed loop, over that of the PID alone


class MarginBounds(NamedTuple):
    """Bounds on the peaks of the sensitivity and the complementary sensitivity, and on noise."""

    sensitivity: float
    complementary: float
    worst_sensitivity: float
    """On any model that the data allows."""
    noise: float
    """The deviation that the sensor's noise gives the input, as a share of its range."""


class SafeGains:
    """Each row is one ratio of the gains, and each column an overall gain, falling from the edge of stability.

    Sets of gains are given and returned as masks over that grid.
    """

    def __init__(self, plant: SisoPlant, pid: Pid, filters: Callable[[float], Sequence[float]]) -> None:
        """`filters` gives the filters' times to try with a derivative time."""
        self._plant = plant
        crossovers = np.flatnonzero(_phase_crossovers(plant.nominal.values))
        self.ultimate_s = 2 * math.pi * pid.period_s / plant.frequencies[crossovers[0] if len(crossovers) else -1]
        """The ultimate period: that at which the rig lags by half a turn."""
        rows = [
            (1.0, 1 / time, share * time, False, filter_s)
            for time, share in itertools.product(_INTEGRAL_TIMES * self.ultimate_s / (2 * math.pi), _DERIVATIVE_SHARES)
            for filter_s in dict.fromkeys(filters(time * (share or _FILTERED_PI_SHARE)))
        ]
        shapes = Gains(*map(np.array, zip(*rows, strict=True)))
        loop = pid.feedback(shapes, plant.frequencies) * plant.nominal.values
        critical = np.maximum((abs(loop) * _phase_crossovers(loop)).max(axis=1), abs(loop[:, -1]))
        self._shapes = shapes.times(1 / critical)
        self._feedback = pid.feedback(self._shapes, plant.frequencies).astype(np.complex64)
        # A filter that the user has to add may be forgotten.
        unfiltered = self._shapes._replace(filter_s=0) if pid.form.filter is Filter.READING else self._shapes
        self._unfiltered = pid.feedback(unfiltered, plant.frequencies).astype(np.complex64)
        without_integral = pid.feedback(self._shapes._replace(ki=0), plant.frequencies)
        power = abs(without_integral) ** 2 @ np.gradient(plant.frequencies) / math.pi
        power += (self._shapes.ki * pid.period_s) ** 2
        self._levels = _LEVEL_RATIO ** -np.arange(_LEVELS)
        self._noise = np.outer(_CLOSED_LOOP_NOISE * np.sqrt(power) * plant.noise / np.ptp(plant.limits), self._levels)

    def on_the_model(self, bounds: MarginBounds) -> Flags:
        """The stable gains that keep the bounds on the model: as it is, a sample late, and without a filter."""
        plant, peak = self._plant, bounds.complementary
        allowed = self._outside_disc(self._feedback, plant.nominal, 1, 1 / bounds.sensitivity)
        allowed &= self._outside_disc(self._feedback, plant.nominal, peak**2 / (peak**2 - 1), peak / (peak**2 - 1))
        allowed &= self._outside_disc(self._feedback, plant.delayed, 1, 1 / (_IF_DELAYED * bounds.worst_sensitivity))
        allowed &= self._outside_disc(self._unfiltered, plant.nominal, 1, 1 / bounds.worst_sensitivity)
        return self._keep_stable(allowed, [(self._feedback, plant.nominal), (self._unfiltered, plant.nominal)])

    def on_the_rivals(self, allowed: Flags, bounds: MarginBounds) -> Flags:
        """Those of `allowed` that also keep the worst sensitivity on every rival."""
        for rival in self._plant.rivals:
            allowed = allowed & self._outside_disc(self._feedback, rival, 1, 1 / bounds.worst_sensitivity)
        return self._keep_stable(allowed, [(self._feedback, rival) for rival in self._plant.rivals])

    def quiet(self, bounds: MarginBounds) -> Flags:
        return self._noise <= bounds.noise

    def gains(self, chosen: Flags) -> Gains:
        rows, columns = np.nonzero(chosen)
        return self._shapes.take(rows).times(self._levels[columns])

    def most_integral_gain(self, allowed: Flags) -> float:
        """The summed error after a load is the inverse of this."""
        return float(self.gains(allowed).ki.max(initial=0))

    def _outside_disc(self, feedback: np.ndarray, response: FrequencyResponse, centre: float, radius: float) -> Flags:
        """The gains whose loop stays outside the disc of this radius around -`centre`, at every frequency."""
        loop = feedback * response.values.astype(np.complex64)
        rows, at = np.nonzero(-loop.real * radius > abs(loop.imag) * math.sqrt(centre**2 - radius**2))
        near = loop[rows, at].astype(complex)
        square = abs(near) ** 2
        half = np.sqrt(np.maximum((centre * near.real) ** 2 - square * (centre**2 - radius**2), 0))
        roots = ((-centre * near.real + side * half) / square for side in (1, -1))
        first, last = (-np.log(root) / math.log(_LEVEL_RATIO) for root in roots)
        starts, stops = (rows * (_LEVELS + 1) + np.ceil(each).clip(0, _LEVELS).astype(int) for each in (first, last))
        size = len(loop) * (_LEVELS + 1)
        entered = np.bincount(starts, minlength=size) - np.bincount(stops, minlength=size)
        return entered.reshape(len(loop), -1).cumsum(axis=1)[:, :-1] == 0

    def _keep_stable(self, allowed: Flags, loops: Sequence[tuple[np.ndarray, FrequencyResponse]]) -> Flags:
        """Stability changes only where a loop passes through -1, so one test does for each stretch of allowed gains."""
        tops = allowed & ~np.pad(allowed, ((0, 0), (1, 0)))[:, :-1]
        rows, columns = np.nonzero(tops)
        stable = np.ones(len(rows), bool)
        for feedback, response in loops:
            left = np.flatnonzero(stable)
            stable[left] = response.is_stable(feedback[rows[left]] * self._levels[columns[left], None])
        return allowed & np.append(False, stable)[tops.cumsum().reshape(tops.shape)]


def levels_below_highest(allowed: Flags, below: Sequence[int]) -> Flags:
    """In each row, the gains that lie these many levels below the highest."""
    return allowed & np.isin(np.arange(_LEVELS) - allowed.argmax(axis=1)[:, None], below)


def _phase_crossovers(response: Complexes | Floats) -> Flags:
    """Where the phase falls through half a turn."""
    turning = (response.imag[..., :-1] < 0) & (response.imag[..., 1:] >= 0) & (response.real[..., :-1] < 0)
    return np.concatenate([turning, np.zeros_like(turning[..., :1])], axis=-1)

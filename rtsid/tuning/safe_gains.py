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

from rtsid.lti import Complexes, Floats
from rtsid.model.member import Flags
from rtsid.tuning.pid import Filter, Gains, Pid
from rtsid.tuning.plant import Plant, Response

_STEP, _LEVELS = 1.06, 220
_INTEGRAL_TIMES = np.geomspace(0.1, 3e4, 52)  # in the time that a radian takes where the rig lags by half a turn
_DERIVATIVE_SHARES = (0, 0.004, 0.015, 0.04, 0.09, 0.16, 0.25, 0.4, 0.8, 1.6)  # of the integral time
_IF_LATE = 1.15  # times the worst sensitivity
_CLOSED_LOOP_NOISE = 1.15  # what closing the loop adds


class Bounds(NamedTuple):
    sensitivity: float
    complement: float
    worst_sensitivity: float
    """On any model that the data allows."""
    noise: float
    """The deviation that the sensor's noise gives the input, as a share of its range."""


class SafeGains:
    """Each row is one ratio of the gains, and each column an overall gain, falling from the edge of stability."""

    def __init__(self, plant: Plant, pid: Pid, filters: Callable[[float], Sequence[float]]) -> None:
        """`filters` gives those to try with a derivative time."""
        self._plant = plant
        turned = np.flatnonzero(_turns_past(plant.nominal.values))
        self.ultimate_s = 2 * math.pi * pid.period_s / plant.frequencies[turned[0] if len(turned) else -1]
        """The period at which the rig lags by half a turn."""
        rows = [
            (1.0, 1 / time, share * time, False, filter_s)
            for time, share in itertools.product(_INTEGRAL_TIMES * self.ultimate_s / (2 * math.pi), _DERIVATIVE_SHARES)
            for filter_s in dict.fromkeys(filters(time * (share or 0.25)))
        ]
        shapes = Gains(*map(np.array, zip(*rows, strict=True)))
        loop = pid.feedback(shapes, plant.frequencies) * plant.nominal.values
        self._shapes = shapes.times(1 / np.maximum((abs(loop) * _turns_past(loop)).max(axis=1), abs(loop[:, -1])))
        self._feedback = pid.feedback(self._shapes, plant.frequencies).astype(np.complex64)
        # A filter that the user has to add may be forgotten.
        bare = self._shapes._replace(filter_s=0) if pid.form.filter is Filter.READING else self._shapes
        self._bare = pid.feedback(bare, plant.frequencies).astype(np.complex64)
        quick = pid.feedback(self._shapes._replace(ki=0), plant.frequencies)
        power = abs(quick) ** 2 @ np.gradient(plant.frequencies) / math.pi + (self._shapes.ki * pid.period_s) ** 2
        self._levels = _STEP ** -np.arange(_LEVELS)
        self._noise = np.outer(_CLOSED_LOOP_NOISE * np.sqrt(power) * plant.noise / np.ptp(plant.limits), self._levels)

    def on_the_model(self, bounds: Bounds) -> Flags:
        plant, peak = self._plant, bounds.complement
        allowed = self._outside(self._feedback, plant.nominal, 1, 1 / bounds.sensitivity)
        allowed &= self._outside(self._feedback, plant.nominal, peak**2 / (peak**2 - 1), peak / (peak**2 - 1))
        allowed &= self._outside(self._feedback, plant.late, 1, 1 / (_IF_LATE * bounds.worst_sensitivity))
        allowed &= self._outside(self._bare, plant.nominal, 1, 1 / bounds.worst_sensitivity)
        return self._stable(allowed, [(self._feedback, plant.nominal), (self._bare, plant.nominal)])

    def on_the_rivals(self, allowed: Flags, bounds: Bounds) -> Flags:
        for rival in self._plant.rivals:
            allowed = allowed & self._outside(self._feedback, rival, 1, 1 / bounds.worst_sensitivity)
        return self._stable(allowed, [(self._feedback, rival) for rival in self._plant.rivals])

    def quiet(self, bounds: Bounds) -> Flags:
        return self._noise <= bounds.noise

    def gains(self, chosen: Flags) -> Gains:
        rows, columns = np.nonzero(chosen)
        return self._shapes.take(rows).times(self._levels[columns])

    def most_integral_gain(self, allowed: Flags) -> float:
        """The summed error after a load is the inverse of this."""
        return float(self.gains(allowed).ki.max(initial=0))

    def _outside(self, feedback: np.ndarray, response: Response, centre: float, radius: float) -> Flags:
        """Of the disc around -`centre`."""
        loop = feedback * response.values.astype(np.complex64)
        rows, at = np.nonzero(-loop.real * radius > abs(loop.imag) * math.sqrt(centre**2 - radius**2))
        near = loop[rows, at].astype(complex)
        square = abs(near) ** 2
        half = np.sqrt(np.maximum((centre * near.real) ** 2 - square * (centre**2 - radius**2), 0))
        first, last = (-np.log((-centre * near.real + side * half) / square) / math.log(_STEP) for side in (1, -1))
        starts, stops = (rows * (_LEVELS + 1) + np.ceil(each).clip(0, _LEVELS).astype(int) for each in (first, last))
        size = len(loop) * (_LEVELS + 1)
        entered = np.bincount(starts, minlength=size) - np.bincount(stops, minlength=size)
        return entered.reshape(len(loop), -1).cumsum(axis=1)[:, :-1] == 0

    def _stable(self, allowed: Flags, loops: Sequence[tuple[np.ndarray, Response]]) -> Flags:
        """Stability changes only where a loop passes through -1, so one test does for each stretch of allowed gains."""
        tops = allowed & ~np.pad(allowed, ((0, 0), (1, 0)))[:, :-1]
        rows, columns = np.nonzero(tops)
        stable = np.ones(len(rows), bool)
        for feedback, response in loops:
            left = np.flatnonzero(stable)
            stable[left] = response.is_stable(feedback[rows[left]] * self._levels[columns[left], None])
        return allowed & np.append(False, stable)[tops.cumsum().reshape(tops.shape)]


def strongest(allowed: Flags, below: Sequence[int]) -> Flags:
    """In each row, the gains that lie these many levels below the highest."""
    return allowed & np.isin(np.arange(_LEVELS) - allowed.argmax(axis=1)[:, None], below)


def _turns_past(response: Complexes | Floats) -> Flags:
    """Where the phase falls through half a turn."""
    turning = (response.imag[..., :-1] < 0) & (response.imag[..., 1:] >= 0) & (response.real[..., :-1] < 0)
    return np.concatenate([turning, np.zeros_like(turning[..., :1])], axis=-1)

"""Slows a predictive controller until its linearised loop keeps its margins. This runs off the tick.

Mostly it is the filter that is slowed, as in internal model control, so that set-points are still followed quickly.
"""

from __future__ import annotations

import math
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from rtsid.arrays import Flags, Floats
from rtsid.control.linear import ClosedLoop
from rtsid.control.mpc.lqg import LinearizedMpc, RobustnessBounds, Tuning

_USUAL = RobustnessBounds(sensitivity=2.5, complementary=2.5, delayed_sensitivity=8, input_noise=0.015)
# An unstable pole puts a floor under both sensitivities, and so does a cart's under a pole.
_WIDE = RobustnessBounds(sensitivity=4, complementary=4, delayed_sensitivity=20, input_noise=0.03)
_WIDEST = RobustnessBounds(sensitivity=16, complementary=16, delayed_sensitivity=math.inf, input_noise=0.05)
_PACES, _SENSITIVITIES = (0.5, 1, 2), (1.7, _USUAL.sensitivity, 3.5)  # the peak that each pace allows
_PACE_POWER = 4  # move penalties go as the pace to minus this

_LEVELS = 32  # of detuning: each halves the filter's variances, and makes the move penalties 1.4 times as large
_LONGEST_HORIZON = 320
_HORIZON_RADIANS = 3.0  # of the loop's crossover, that a horizon should span

_NOISE_INFLATIONS = (30.0, 1000.0)  # to try on the sensors without a set-point
_WORTH_INFLATING = 8  # times the filter's variances, that this must win

_ALARMED_SENSITIVITY = 2  # times the usual peak, while the filter is alarmed
_ALARM_SHARES = 4.0 ** -np.arange(8)  # of the largest drift, to try


class NoDesign(Exception):
    """No safe controller can be made from a model. Its text tells the user why."""


class Tuned(NamedTuple):
    tuning: Tuning
    loop: ClosedLoop


def detune(
    lqg: LinearizedMpc, fastest: Tuning, *, untracked: Flags, extra_delay: float, pace: float, strict: bool
) -> Tuned:
    """The tuning nearest to `fastest` that keeps its margins. Unless `strict`, those are relaxed where they must be.

    A fine sensor that answers the command at once, as a current does, closes a fast loop of its own. Its margins
    would slow the whole filter, so the filter heeds the `untracked` outputs less for as long as that helps.
    """
    best = _within_first_bounds(lqg, fastest, extra_delay, pace, strict)
    for factor in _NOISE_INFLATIONS if untracked.any() else ():
        if best.tuning.process_scale * _WORTH_INFLATING > 1:
            break
        with suppress(NoDesign):
            inflated = fastest._replace(noise_inflation=np.where(untracked, factor, 1.0))
            other = _within_first_bounds(lqg, inflated, extra_delay, pace, strict=True)
            best = other if other.tuning.process_scale >= _WORTH_INFLATING * best.tuning.process_scale else best
    return best


def alarm_drifts(lqg: LinearizedMpc, tuning: Tuning, calm: ClosedLoop, most: Floats, extra_delay: float) -> Floats:
    """The largest share of `most` that a full alarm may add to the drifts, while the loop still keeps a margin."""
    peak = _ALARMED_SENSITIVITY * max(calm.peak_sensitivity(), _USUAL.sensitivity)
    bounds = RobustnessBounds(peak, complementary=math.inf, delayed_sensitivity=math.inf, extra_delay=extra_delay)
    for share in _ALARM_SHARES:
        if lqg.admits(bounds, lqg.close(tuning._replace(drifts=tuning.drifts + share * most))):
            break
    return share * most


def _within_first_bounds(lqg: LinearizedMpc, fastest: Tuning, extra_delay: float, pace: float, strict: bool) -> Tuned:
    """Tries ever wider bounds. Under each, the horizon is doubled until it is long beside the loop's response."""
    peak = float(np.interp(pace, _PACES, _SENSITIVITIES))
    paced = _USUAL._replace(
        sensitivity=peak, complementary=max(peak, _USUAL.complementary), input_noise=_USUAL.input_noise * max(pace, 1)
    )
    for bounds in dict.fromkeys((paced, _USUAL, *(() if strict else (_WIDE, _WIDEST)))):
        bounds, horizon, found = bounds._replace(extra_delay=extra_delay), fastest.horizon, None
        while horizon <= _LONGEST_HORIZON and not (found and horizon > fastest.longest_horizon):
            found = _least_detuned(lqg, fastest._replace(horizon=horizon), bounds, pace) or found
            if found and (found.loop.crossover * horizon > _HORIZON_RADIANS or found.tuning.horizon < horizon):
                break
            horizon *= 2
        if found:
            return found
    raise NoDesign("No controller for this model has safe margins.")


def _least_detuned(lqg: LinearizedMpc, fastest: Tuning, bounds: RobustnessBounds, pace: float) -> Tuned | None:
    """Goes up the levels in fours, and then bisects. A pace below 1 then makes moves dearer, if the bounds allow."""

    def attempt(level: int, dearer: float = 1) -> Tuned | None:
        slowing = 2.0**level
        penalties = fastest.move_penalties * dearer * math.sqrt(slowing) / max(pace, 1) ** _PACE_POWER
        tuning = fastest._replace(move_penalties=penalties, drifts=fastest.drifts / slowing, process_scale=1 / slowing)
        try:
            loop = lqg.close(tuning)
            return Tuned(tuning, loop) if lqg.admits(bounds, loop) else None
        except ValueError:  # the Riccati equation has no solution for these variances
            return None

    for level in range(0, _LEVELS, 4):
        if found := attempt(level):
            for step in (2, 1):
                if level >= step and (faster := attempt(level - step)):
                    found, level = faster, level - step
            return (attempt(level, pace**-_PACE_POWER) or found) if pace < 1 else found
    return None

"""Swings a pendulum ever higher by pushing the way it moves, as in Åström and Furuta's energy control.

It takes over where the planner sees no way up: a model of slow moves overrates friction, and a weak motor needs more
swings than a horizon holds. Times are in steps, and angles in radians.
"""

from __future__ import annotations

import math

from rtsid.control.law import Matrix

_NEAR = 0.6  # from the set-point: the planner can finish from here
_HEADWAY = 0.05  # in a horizon
_PATIENCE = 4  # horizons without headway, after which pumping is given up for good


class Pump:
    def __init__(self, horizon: int, effect: float, tolerance: float) -> None:
        """`effect` has the sign with which the command turns the angle."""
        self._horizon, self._sign, self._tolerance = horizon, math.copysign(1, effect), tolerance
        self._nearest, self._idle = math.inf, 0
        self._pumping = self._futile = False
        self._way, self._furthest = 0.0, 0.0

    def push(self, angle: float, goal: float, planned: Matrix) -> float:
        """1 or -1 for a command at its upper or lower bound, or 0 to leave it to the plan, whose angles these are."""
        error = math.remainder(goal - angle, math.tau)
        foreseen = min(abs(math.remainder(goal - each, math.tau)) for each in planned[::4].tolist())
        if min(abs(error), foreseen) < _NEAR or self._futile:
            self._pumping, self._nearest = False, math.inf
            return 0
        self._idle += 1
        if abs(error) < self._nearest - _HEADWAY:
            self._nearest, self._idle = abs(error), 0
        if not self._pumping and self._idle > self._horizon:
            self._pumping, self._idle, self._way, self._furthest = True, 0, -math.copysign(1, error), angle
        self._futile = self._idle > _PATIENCE * self._horizon
        if not self._pumping:
            return 0
        if self._way * (angle - self._furthest) < -self._tolerance / 2:
            self._way = -self._way
        if self._way * (angle - self._furthest) > 0:
            self._furthest = angle
        return self._way * self._sign

"""Swings a pendulum ever higher by pushing the way it moves, as in Åström and Furuta's energy control.

It takes over where the planner sees no way up: a model of slow moves overrates friction, and a weak motor needs more
swings than a horizon holds. Times are in steps, and angles in radians.
"""

from __future__ import annotations

import math

from rtsid.arrays import Floats

_CATCH_ANGLE = 0.6  # from the set-point: the planner can finish from here
_LEAST_PROGRESS = 0.05  # towards the set-point in a horizon, or else pumping starts
_PATIENCE = 4  # horizons of pumping without that progress, after which it is given up for good
_PLAN_STRIDE = 4  # only one in this many of a plan's angles is looked at


class EnergySwingUp:
    def __init__(self, horizon: int, effect: float, tolerance: float) -> None:
        """`effect` has the sign with which the command turns the angle. A change within `tolerance` may be noise."""
        self._horizon, self._sign, self._tolerance = horizon, math.copysign(1, effect), tolerance
        self._least_error, self._idle_steps = math.inf, 0
        self._pumping = self._given_up = False
        self._direction, self._furthest = 0.0, 0.0  # of the present swing

    def push(self, angle: float, setpoint: float, planned: Floats) -> float:
        """1 or -1 for a command at its upper or lower bound, or 0 to leave it to the plan, whose angles these are."""
        error = math.remainder(setpoint - angle, math.tau)
        planned_error = min(abs(math.remainder(setpoint - each, math.tau)) for each in planned[::_PLAN_STRIDE].tolist())
        if min(abs(error), planned_error) < _CATCH_ANGLE or self._given_up:
            self._pumping, self._least_error = False, math.inf
            return 0
        self._idle_steps += 1
        if abs(error) < self._least_error - _LEAST_PROGRESS:
            self._least_error, self._idle_steps = abs(error), 0
        if not self._pumping and self._idle_steps > self._horizon:
            self._pumping, self._idle_steps = True, 0
            self._direction, self._furthest = -math.copysign(1, error), angle
        self._given_up = self._idle_steps > _PATIENCE * self._horizon
        if not self._pumping:
            return 0
        if self._direction * (angle - self._furthest) < -self._tolerance / 2:  # it has turned
            self._direction = -self._direction
        if self._direction * (angle - self._furthest) > 0:
            self._furthest = angle
        return self._direction * self._sign

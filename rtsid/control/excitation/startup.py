"""Drives a tracked rig until its first model: the step test, and then a small relay on the way to each set-point."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

from rtsid.control.excitation.open_loop import OpenLoopExcitation
from rtsid.control.level_slope import LevelSlopeFilter
from rtsid.control.mpc.design import Task
from rtsid.control.setpoints import RampDetector

# How far from rest a relay goes at first: whichever is more.
_TEST_MOVES = 2  # times the output's move in the step test
_SHARE_OF_THE_WAY = 0.1  # to the set-point
_WIDENING = 1.2  # after each fit that gives no design
# Radians from rest: a set-point beyond this needs a swing-up. The pendulum is then rocked about its rest, since it
# must show how it swings, and a cart cannot hold it aslant for long.
_UPRIGHT = 2.5


class StartupExcitation:
    def __init__(
        self, task: Task, filters: Sequence[LevelSlopeFilter], targets: dict[int, float], say: Callable[[str], None]
    ) -> None:
        """Its owner keeps `filters` and `targets`, the present set-points by output, up to date."""
        self._filters, self._targets, self._angles = filters, targets, task.angles
        self._aims = dict(targets)  # what the relays are told instead
        self.excitation = OpenLoopExcitation(task.rig, filters, self._aims, say, seed=0)
        self._procedure = self.excitation.run()
        self._first: dict[int, float] = {}  # the first set-point away from rest, or a later one nearer to rest
        self._setpoint_ranges = {output: (target, target) for output, target in targets.items()}
        self._ramps = {output: RampDetector() for output in targets}
        self._widening = 1.0

    def step(self) -> list[float]:
        """The commands for this sample."""
        self._aims.update(self._targets)
        ramping = {output: ramp.update(self._targets[output]) for output, ramp in self._ramps.items()}
        for relay, output in zip(self.excitation.relays, self.excitation.pairing, strict=True):
            passing = ramping[output] and not relay.direction
            self._aims[output] = self._aim(output, relay.response.moves[output], passing)
        far = {i for i, target in self._targets.items() if abs(target - self._filters[i].rest) > _UPRIGHT}
        self.excitation.rocked = far & set(self._angles)
        next(self._procedure)
        return self.excitation.command

    def widen(self) -> None:
        self._widening *= _WIDENING

    def _aim(self, output: int, move: float, passing: bool) -> float:
        """The target of the relay on an output that made this `move` in the step test.

        A relay that chased a profile would push ever harder, so it follows a set-point only back towards rest. It
        ignores one that is `passing`, which would cross the output and so seem to do the relay's work.
        """
        rest, target, detector = self._filters[output].rest, self._targets[output], self.excitation.rests[output]
        low, high = self._setpoint_ranges[output]
        low, high = self._setpoint_ranges[output] = min(low, target), max(high, target)
        if passing:
            target = self._first.get(output, rest + _TEST_MOVES * move)
        move = abs(move)
        # A two-way input whose swings in its deadband teach too little is led out, as far as set-points have been.
        least = 0 if detector.direction else (self._widening - 1) * _TEST_MOVES * move
        if detector.shortfall(target, rest) < move and least < move:
            return target
        first = self._first.setdefault(output, target)
        if 0 < (target - rest) * (first - rest) < (first - rest) ** 2:  # it lies between the rest and the first
            first = self._first[output] = target
        if abs(first - rest) < least:
            first = min(max(rest + math.copysign(least, first - rest), low), high)
        furthest = self._widening * max(_TEST_MOVES * move, _SHARE_OF_THE_WAY * abs(first - rest))
        return min(max(first, rest - furthest), rest + furthest)

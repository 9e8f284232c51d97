"""Drives a rig until its first model: the survey, and then small swings on the way to the set-points."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

from rtsid.control.explore import Explorer
from rtsid.control.gauge import Gauge
from rtsid.control.mpc.design import Task
from rtsid.control.setpoints import Trend

_SURVEY_MOVES, _SHARE_OF_THE_WAY = 2, 0.1  # how far the swings go at first: whichever is more
_WIDENING = 1.2
# Radians from rest. To be swung up, a pendulum must show how it swings, and a cart cannot hold it aslant for long.
_UPRIGHT = 2.5


class Novice:
    """Its owner keeps `targets` current."""

    def __init__(
        self, task: Task, gauges: Sequence[Gauge], targets: dict[int, float], say: Callable[[str], None]
    ) -> None:
        self._gauges, self._targets, self._aims = gauges, targets, dict(targets)
        self.explorer = Explorer(task.rig, gauges, self._aims, say, seed=0)
        self._angles = task.angles
        self._script = self.explorer.run()
        self._first: dict[int, float] = {}
        self._asked = {output: (target, target) for output, target in targets.items()}  # the least and the most
        self._trends, self._reach = {output: Trend() for output in targets}, 1.0

    def step(self) -> list[float]:
        self._aims.update(self._targets)
        ramps = {output: trend.ramps(self._targets[output]) for output, trend in self._trends.items()}
        for swing, output in zip(self.explorer.swings, self.explorer.outputs, strict=True):
            self._aims[output] = self._aim(output, swing.reaction.moves[output], ramps[output] and not swing.push)
        far = {output for output, target in self._targets.items() if abs(target - self._gauges[output].rest) > _UPRIGHT}
        self.explorer.rocked = far & set(self._angles)
        next(self._script)
        return self.explorer.command

    def widen(self) -> None:
        self._reach *= _WIDENING

    def _aim(self, output: int, move: float, passing: bool) -> float:
        """A relay that chased a profile would push ever harder, so it follows a set-point only back towards rest.

        It ignores one that is `passing`, which would cross the output and so seem to do the relay's work.
        """
        rest, target = self._gauges[output].rest, self._targets[output]
        low, high = self._asked[output] = min(*self._asked[output], target), max(*self._asked[output], target)
        if passing:
            target = self._first.get(output, rest + _SURVEY_MOVES * move)
        move = abs(move)
        # Where the set-points have been, a two-way input is led out of its deadband if swings in it teach too little.
        least = 0 if self.explorer.rests[output].push else (self._reach - 1) * _SURVEY_MOVES * move
        if self.explorer.rests[output].shortfall(target, rest) < move and least < move:
            return target
        first = self._first.setdefault(output, target)
        if 0 < (target - rest) * (first - rest) < (first - rest) ** 2:
            first = self._first[output] = target
        if abs(first - rest) < least:
            first = min(max(rest + math.copysign(least, first - rest), low), high)
        furthest = self._reach * max(_SURVEY_MOVES * move, _SHARE_OF_THE_WAY * abs(first - rest))
        return min(max(first, rest - furthest), rest + furthest)

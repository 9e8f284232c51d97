"""Watches a two-way command that stays at its limit: its rig is blocked, or is running away."""

from __future__ import annotations

import math
from collections import deque
from collections.abc import Sequence

from rtsid._guard import Monitor
from rtsid.guard.budget import WINDOWS

_BLOCKED_SHARE = 1 / 3  # of the patience: long enough to home against a stop
_RUNAWAY_BLOCKS = 256  # by then, any rig with a place to settle has begun to slow
_UNDIMINISHED = 0.95  # the move in the last window over that in the first, for a rig that has not slowed
_CLEAR_MOVE_SIGMAS = 20  # in one window


class SaturationCheck:
    """Both checks are called at the end of each window of the budget, and return an output and its command, or None."""

    def __init__(self, monitor: Monitor, unbounded: Sequence[int], patience: int) -> None:
        """`unbounded` are the outputs that no range would stop, and `patience` is in ticks."""
        self._monitor, self._unbounded, self._patience = monitor, unbounded, patience
        self._readings: deque[list[float]] = deque(maxlen=WINDOWS + 1)

    def find_blocked(self) -> tuple[int, int] | None:
        """An output that has long been pushed against an end stop."""
        command, saturated = self._longest_saturated()
        for output, detector in enumerate(self._monitor.detectors):
            still = detector.stuck.blocks * detector.model.block
            if min(saturated, still) > _BLOCKED_SHARE * self._patience and detector.stuck.at_end_stop():
                return output, command
        return None

    def find_runaway(self) -> tuple[int, int] | None:
        """An output that keeps its speed for the whole patience, as a position whose loop has the wrong sign does."""
        self._readings.append([sensor.value for sensor in self._monitor.sensors])
        command, saturated = self._longest_saturated()
        if saturated <= self._patience or len(self._readings) <= WINDOWS:
            return None
        for output in self._unbounded:
            detector = self._monitor.detectors[output]
            first, second, *_, before, last = (readings[output] for readings in self._readings)
            early, late = abs(second - first), (last - before) * math.copysign(1, second - first)
            going = late > max(_UNDIMINISHED * early, _CLEAR_MOVE_SIGMAS * detector.sensor.noise)
            if going and saturated > _RUNAWAY_BLOCKS * detector.model.block > 0:
                return output, command
        return None

    def _longest_saturated(self) -> tuple[int, int]:
        """The two-way command that has been at its limit longest, and for how many ticks."""
        ticks = [command.saturated_ticks * command.two_way for command in self._monitor.commands]
        return ticks.index(max(ticks)), max(ticks)

"""Watches a command that drives both ways and stays at its limit: its rig is blocked, or is running away."""

from __future__ import annotations

import math
from collections import deque
from collections.abc import Sequence

from rtsid._guard import Monitor
from rtsid.guard.dose import WINDOWS

_BLOCKED_SHARE = 1 / 3  # of the patience: long enough to home against a stop
_RUNNING_BLOCKS = 256  # by then, any rig with a place to settle has begun to slow
_UNDIMINISHED = 0.95
_CLEAR_SIGMAS = 20


class Travel:
    """Each method returns an output and its command, or None. `running_on` is called at the end of each window."""

    def __init__(self, monitor: Monitor, unbounded: Sequence[int], patience: int) -> None:
        """`unbounded` are the outputs that no range would stop, and `patience` is in ticks."""
        self._monitor, self._unbounded, self._patience = monitor, unbounded, patience
        self._places: deque[list[float]] = deque(maxlen=WINDOWS + 1)

    def blocked(self) -> tuple[int, int] | None:
        command, pinned = self._most_pinned()
        for output, answers in enumerate(self._monitor.answers):
            still = answers.still.blocks * answers.response.block
            if min(pinned, still) > _BLOCKED_SHARE * self._patience and answers.still.at_stop():
                return output, command
        return None

    def running_on(self) -> tuple[int, int] | None:
        """A position whose loop has the wrong sign goes on at full speed for ever."""
        self._places.append([sensor.value for sensor in self._monitor.sensors])
        command, pinned = self._most_pinned()
        if pinned <= self._patience or len(self._places) <= WINDOWS:
            return None
        for output in self._unbounded:
            answers = self._monitor.answers[output]
            first, second, *_, before, last = (places[output] for places in self._places)
            early, late = abs(second - first), (last - before) * math.copysign(1, second - first)
            going = late > max(_UNDIMINISHED * early, _CLEAR_SIGMAS * answers.sensor.noise)
            if going and pinned > _RUNNING_BLOCKS * answers.response.block > 0:
                return output, command
        return None

    def _most_pinned(self) -> tuple[int, int]:
        pinned = [drive.pinned * drive.two_way for drive in self._monitor.drives]
        return pinned.index(max(pinned)), max(pinned)

"""Keeps an output that jumps with a command, such as a motor's current, inside its range whatever the plan believes.

It is a discrete-time control barrier function (Agrawal and Sreenath) on the reading itself and one linear slope.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Sequence

from rtsid.control.law import Matrix

_APPROACH = 0.8  # of the room that is left, since the slope is that of one point


class Barrier:
    def __init__(self, kicks: Matrix, delay: int) -> None:
        """`kicks` are by output and command: what a unit of it does at once, when `delay` steps have passed."""
        self._kicks: list[list[float]] = kicks.tolist()
        self._sent: deque[Sequence[float]] = deque(maxlen=delay + 1)

    def note(self, sent: Sequence[float]) -> None:
        self._sent.append(sent)

    def inherit(self, earlier: Barrier) -> None:
        self._sent.extend(earlier._sent)

    def limit(self, commands: list[float], output: int, down: float, up: float) -> list[float]:
        """For an output that may fall and rise so far. A command may always stay where it is."""
        limited = []
        for command, kick, shown, last in zip(commands, self._kicks[output], self._sent[0], self._sent[-1], strict=True):
            ends = (shown + _APPROACH * down / kick, shown + _APPROACH * up / kick, last) if kick else (command,)
            limited.append(min(max(command, min(ends)), max(ends)))
        return limited

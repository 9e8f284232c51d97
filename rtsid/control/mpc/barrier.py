"""Keeps an output that jumps with a command, such as a motor's current, inside its range whatever the plan believes.

It is a discrete-time control barrier function (Agrawal and Sreenath) on the reading itself and one linear slope.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Iterable, Sequence

from rtsid.control.law import Matrix


class Barrier:
    def __init__(self, kicks: Matrix, delay: int) -> None:
        """`kicks` are by output and command: what a unit of it does at once, when `delay` steps have passed."""
        self._kicks: list[list[float]] = kicks.tolist()
        self._sent: deque[Sequence[float]] = deque(maxlen=delay + 1)

    def note(self, sent: Sequence[float]) -> None:
        self._sent.append(sent)

    def inherit(self, earlier: Barrier) -> None:
        self._sent.extend(earlier._sent)

    def bounds(self, j: int, low: float, high: float, rooms: Iterable[tuple[int, float, float]]) -> tuple[float, float]:
        """`rooms` has outputs, with how far each may fall and rise. A command may always stay where it is."""
        shown, last = self._sent[0][j], self._sent[-1][j]
        for i, down, up in rooms:
            if kick := self._kicks[i][j]:
                least, most = sorted((shown + down / kick, shown + up / kick))
                low, high = max(low, min(least, last, high)), min(high, max(most, last, low))
        return low, high

"""An input as a controller sees it: from its safe value on, even where that lies outside its limits."""

from __future__ import annotations

import itertools
from collections.abc import Sequence

from rtsid.rig import Signal


class Drive:
    """With `pwm=60:255:0` it reaches from 0 to 255, and has a gap from 0 to 60 in which no command may lie."""

    def __init__(self, signal: Signal) -> None:
        self.name, self.safe = signal.name, signal.safe_value
        self.low, self.high = min(signal.low, self.safe), max(signal.high, self.safe)
        self.least = min(max(self.safe, signal.low), signal.high)
        """The value inside the limits that is nearest the safe one."""
        self.way = 1 if self.safe == self.low else -1 if self.safe == self.high else 0
        """The side of its safe value that it keeps to, or 0 if it drives both ways."""
        self._signal, self._owed = signal, 0.0

    def clamp(self, value: float) -> float:
        return min(max(value, self.low), self.high)

    def nearest(self, value: float) -> float:
        """The nearest value that may be commanded."""
        inside = self._signal.clamp(value)
        return self.safe if abs(value - self.safe) < abs(value - inside) else inside

    def modulate(self, value: float) -> float:
        """Sigma-delta modulation: for a value in the gap, switches between its ends so that the mean is right."""
        if not min(self.safe, self.least) < value < max(self.safe, self.least):
            self._owed = 0.0
            return value
        self._owed += value
        command = self.safe if abs(self._owed - self.safe) < abs(self._owed - self.least) else self.least
        self._owed -= command
        return command


def overlaid(signal: Signal, command: float, more: float) -> float:
    """A controller's command with something added, unless it has switched off an input that jumps when switched on."""
    return command if command == signal.safe and not signal.low <= command <= signal.high else command + more


def pair(sizes: Sequence[Sequence[float]], outputs: Sequence[int]) -> list[int]:
    """One of `outputs` for each input, with a large product of `sizes[input][output]`, which units do not change."""
    pairs: list[int] = []
    for row in sizes:
        free = [j for j in outputs if j not in pairs and row[j]]
        pairs.append(max(free or outputs, key=row.__getitem__))
    for a, b in itertools.combinations(range(len(pairs)), 2):
        if sizes[a][pairs[b]] * sizes[b][pairs[a]] > sizes[a][pairs[a]] * sizes[b][pairs[b]]:
            pairs[a], pairs[b] = pairs[b], pairs[a]
    return pairs

"""A driven input as a controller sees it: from its safe value on, even where that lies outside its limits."""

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
        self.direction = 1 if self.safe == self.low else -1 if self.safe == self.high else 0
        """For a one-way input, as a heater's, the side of its safe value that it keeps to; 0 for a two-way input."""
        self._signal, self._modulation_error = signal, 0.0

    def clamp(self, value: float) -> float:
        return min(max(value, self.low), self.high)

    def nearest(self, value: float) -> float:
        """The nearest value that may be commanded."""
        inside = self._signal.clamp(value)
        return self.safe if abs(value - self.safe) < abs(value - inside) else inside

    def modulate(self, value: float) -> float:
        """Sigma-delta modulation: for a value in the gap, switches between its ends so that the mean is right."""
        if not min(self.safe, self.least) < value < max(self.safe, self.least):
            self._modulation_error = 0.0
            return value
        wanted = self._modulation_error + value
        command = self.safe if abs(wanted - self.safe) < abs(wanted - self.least) else self.least
        self._modulation_error = wanted - command
        return command


def superimpose(signal: Signal, command: float, more: float) -> float:
    """Adds to a controller's command, unless that is a safe value outside the limits: off must stay off."""
    return command if command == signal.safe and not signal.low <= command <= signal.high else command + more


def pair_loops(effects: Sequence[Sequence[float]], outputs: Sequence[int]) -> list[int]:
    """Input-output pairing: one of `outputs` for each input, by the sizes `effects[input][output]`.

    A greedy choice is followed by swaps that raise the product of the paired effects, which units do not change.
    """
    pairs: list[int] = []
    for row in effects:
        free = [j for j in outputs if j not in pairs and row[j]]
        pairs.append(max(free or outputs, key=row.__getitem__))
    for a, b in itertools.combinations(range(len(pairs)), 2):
        if effects[a][pairs[b]] * effects[b][pairs[a]] > effects[a][pairs[a]] * effects[b][pairs[b]]:
            pairs[a], pairs[b] = pairs[b], pairs[a]
    return pairs

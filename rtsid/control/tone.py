"""Measures the rig's response to a faint sine. A load, however large, does not change that, but a new rig does."""

from __future__ import annotations

import cmath
import math
from collections.abc import Sequence

from rtsid.control.law import Tone

_ROUNDS = 3
_SAME = 0.45  # a response within this share of the model's leaves the design its margins


class ToneTest:
    """The sine's phase jumps between rounds. What does not follow it is a disturbance, and makes the test void."""

    def __init__(self, tone: Tone, y: Sequence[float], u: Sequence[float], loudness: float) -> None:
        self._tone, self._starts, self._loudness = tone, [*y, *u], loudness
        self._length = tone.period * max(4, math.ceil(90 / tone.period))
        self._rounds: list[list[complex]] = []
        self._count = 0
        self.done = False
        self.growth: float | None = None
        """Once done: the rig's gain over the model's, if the rig has changed."""
        self.void = False

    def next_inputs(self) -> list[float]:
        if self._count % self._length == 0:
            self._rounds.append([0j] * len(self._starts))
        self._count += 1
        self._turn = cmath.exp(2j * math.pi * (self._count / self._tone.period + len(self._rounds) / _ROUNDS))
        return [self._loudness * (size * self._turn).real for size in self._tone.inputs]

    def hear(self, y: Sequence[float], u: Sequence[float]) -> None:
        # Hann's window keeps a slow recovery out of the sums.
        weight, sums = math.sin(math.pi * self._count / self._length) ** 2 / self._turn, self._rounds[-1]
        for index, value in enumerate((*y, *u)):
            sums[index] += weight * (value - self._starts[index])
        if self._count % self._length == 0:
            self._judge()

    def _judge(self) -> None:
        rows = self._tone.response
        means = [sum(column) / len(column) for column in zip(*self._rounds, strict=True)]
        expected = [sum(gain * u for gain, u in zip(row, means[len(rows) :], strict=True)) or 1e-300 for row in rows]
        worst = max(range(len(rows)), key=lambda j: abs(means[j] / expected[j] - 1))
        miss = abs(means[worst] - expected[worst])
        if miss < _SAME * abs(expected[worst]):
            self.done = True
        elif len(self._rounds) == _ROUNDS:
            self.done = True
            self.void = max(abs(sums[worst] - means[worst]) for sums in self._rounds) > 0.5 * miss
            self.growth = None if self.void else abs(means[worst] / expected[worst])

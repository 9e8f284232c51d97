"""Random steps to add to a controller's command, without which a closed loop cannot be identified."""

from __future__ import annotations

from collections.abc import Sequence
from random import Random

from rtsid.control.drive import superimpose
from rtsid.control.excitation.random_steps import log_uniform
from rtsid.control.level_slope import LevelSlopeFilter
from rtsid.rig import Rig

_SMALLEST, _LARGEST = 0.005, 0.1  # amplitudes, as shares of an input's range
# In each sample, the amplitude grows by a fixed amount, or else shrinks by a factor.
_GROWTH = 0.0004
_WHILE_SATURATED = 0.95
_WHILE_NEAR_A_LIMIT = 0.8
_LOOKAHEAD = 4  # samples, within which an output counts as near its limit


class SquareWave:
    """Levels of either sign, from half of `amplitude` to all of it, held for between `shortest` and `longest`."""

    def __init__(self, random: Random, shortest: float, longest: float, amplitude: float) -> None:
        self._random, self._holds, self._amplitude = random, (shortest, longest), amplitude
        self._left = self._level = 0.0

    def step(self) -> float:
        if self._left <= 0:
            self._left = log_uniform(self._random, *self._holds)
            self._level = self._amplitude * self._random.uniform(0.5, 1) * self._random.choice((-1, 1))
        self._left -= 1
        return self._level


class Dither:
    """Each input gets the sum of two square waves, so that quick and slow rigs both get their share."""

    def __init__(self, rig: Rig, filters: Sequence[LevelSlopeFilter], seed: int) -> None:
        self._inputs, self._filters, random = rig.driven, filters, Random(seed)
        self._quick = [SquareWave(random, shortest=2, longest=10, amplitude=0.65) for _ in self._inputs]
        self._slow = [SquareWave(random, shortest=10, longest=200, amplitude=0.35) for _ in self._inputs]
        self.share = _SMALLEST
        """The present amplitude."""

    def add_to(self, command: list[float]) -> list[float]:
        """Takes each sample's commands, and alters them in place."""
        free = all(signal.low < value < signal.high for signal, value in zip(self._inputs, command, strict=True))
        if any(map(_nears_limit, self._filters)):
            self.share = max(self.share * _WHILE_NEAR_A_LIMIT, _SMALLEST)
        elif not free:
            self.share = max(self.share * _WHILE_SATURATED, _SMALLEST)
        else:
            self.share = min(self.share + _GROWTH, _LARGEST)
        for j, signal in enumerate(self._inputs):
            more = self.share * (signal.high - signal.low) * (self._quick[j].step() + self._slow[j].step())
            command[j] = superimpose(signal, command[j], more)
        return command


def _nears_limit(output: LevelSlopeFilter) -> bool:
    heading = output.ahead(_LOOKAHEAD) - output.rest
    return abs(heading) > output.room(heading)

"""Judges a running loop by its errors alone. Times are in samples."""

from __future__ import annotations

import cmath
import math
from collections import deque
from collections.abc import Sequence
from enum import Enum, auto
from typing import NamedTuple

from rtsid.control.law import Design, Tone


class Trouble(Enum):
    OSCILLATING = auto()
    SLOW = auto()
    STUCK = auto()
    """At an input's limit, and getting no nearer."""


class Swinging(NamedTuple):
    size: float
    period: float
    saturated: bool


class Watchdog:
    """For one output. Errors within `tolerance` are no errors."""

    def __init__(self, design: Design, tolerance: float, setpoint: float) -> None:
        self.tolerance, self._settling = tolerance, design.settling
        self._longest_lobe = 1.5 * max(design.period, design.settling)
        self._lagged, self._lag = setpoint, 1 / design.settling
        self._lobes: deque[list[float]] = deque(maxlen=64)  # [start, signed peak]
        self._now = self._saturated_at = self._astray = self._pinned = 0
        self._earlier = 0.0
        self.calm = 0
        """Samples since the last error."""
        self.swinging = Swinging(0.0, 0.0, False)

    def update(self, level: float, setpoint: float, saturated: bool) -> Trouble | None:
        self._now += 1
        if saturated:
            self._saturated_at = self._now
        self._lagged += self._lag * (setpoint - self._lagged)
        error = setpoint - level
        # No loop can be asked to keep up with a set-point that has just moved.
        if abs(error) <= self.tolerance + abs(setpoint - self._lagged):
            self.calm += 1
            self._astray = 0
            return None
        self.calm = 0
        return Trouble.OSCILLATING if self._oscillates(error) else self._lingers(abs(error), saturated)

    @property
    def steady(self) -> int:
        """Samples since the error last changed its sign."""
        return self._now - int(self._lobes[-1][0] if self._lobes else 0)

    def _oscillates(self, error: float) -> bool:
        lobes = self._lobes
        if lobes and lobes[-1][1] * error > 0 and self._now - lobes[-1][0] < self._longest_lobe:
            lobes[-1][1] = max(lobes[-1][1], error, key=abs)
            return False
        if lobes and self._now - lobes[-1][0] >= self._longest_lobe:
            lobes.clear()
        lobes.append([self._now, error])
        if len(lobes) < 6:
            return False
        start, first = lobes[-6]
        peaks = [abs(lobes[k][1]) for k in (-5, -4, -3, -2)]
        lasting = peaks[2] + peaks[3] > 0.8 * (peaks[0] + peaks[1]) and peaks[3] > 0.5 * abs(first)
        if not (lasting or self._now - lobes[0][0] > 4 * self._settling):
            return False
        self.swinging = Swinging((peaks[2] + peaks[3]) / 2, (self._now - lobes[-5][0]) / 2, self._saturated_at > start)
        lobes.clear()
        return True

    def _lingers(self, error: float, saturated: bool) -> Trouble | None:
        window = 4 * self._settling
        if self._astray % window == 0:
            earlier, pinned = self._earlier, self._pinned
            self._earlier, self._pinned = error, 0
            if self._astray:
                self._astray += 1
                if pinned < window / 4:
                    return Trouble.SLOW
                return Trouble.STUCK if self._astray > 2 * window and error > 0.98 * earlier else None
        self._astray += 1
        self._pinned += saturated
        return None


class ToneTest:
    """Measures the rig's response to a faint sine. A load, however large, does not change that, but a new rig does."""

    def __init__(self, tone: Tone, y: Sequence[float], u: Sequence[float]) -> None:
        self._tone, self._starts = tone, [*y, *u]
        self._sums = [0j] * len(self._starts)
        self._count = 0
        self.length = tone.period * max(4, math.ceil(120 / tone.period))

    def next_inputs(self) -> list[float]:
        self._count += 1
        self._turn = cmath.exp(2j * math.pi * self._count / self._tone.period)
        return [(size * self._turn).real for size in self._tone.inputs]

    def hear(self, y: Sequence[float], u: Sequence[float]) -> None:
        # Hann's window keeps a slow recovery out of the sums.
        weight = math.sin(math.pi * self._count / self.length) ** 2 / self._turn
        for index, value in enumerate((*y, *u)):
            self._sums[index] += weight * (value - self._starts[index])

    def ratio(self) -> complex:
        """The response heard over the model's, for the output where they differ most."""
        rows = self._tone.response
        inputs = self._sums[len(rows) :]
        expected = [sum(gain * u for gain, u in zip(row, inputs, strict=True)) for row in rows]
        ratios = [heard / wanted if wanted else 1 for heard, wanted in zip(self._sums, expected, strict=False)]
        return max(ratios, key=lambda ratio: abs(ratio - 1))

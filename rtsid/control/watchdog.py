"""Judges a running loop by its errors alone. Times are in samples."""

from __future__ import annotations

from collections import deque
from enum import Enum, auto
from typing import NamedTuple

from rtsid.control.law import Design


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
        self._tolerance, self._settling = tolerance, design.settling
        self._longest_swing = max(design.period, design.settling)
        self._lagged, self._lag = setpoint, 1 / design.settling
        self._swings: deque[tuple[int, float]] = deque(maxlen=5)  # when each ended, and its size
        self._turn = self._extreme = self._earlier = 0.0
        self._heading = 1
        self._now = self._turned_at = self._train_began = self._saturated_at = self._astray = self._pinned = 0
        self.calm = 0
        """Samples since the last error."""
        self.upset = False
        """There was a large error. Its owner clears this."""
        self.swinging = Swinging(0.0, 0.0, False)

    @property
    def steady(self) -> int:
        """Samples since the error last turned round."""
        return self._now - self._turned_at

    def update(self, level: float, setpoint: float, saturated: bool) -> Trouble | None:
        self._now += 1
        if saturated:
            self._saturated_at = self._now
        self._lagged += self._lag * (setpoint - self._lagged)
        # No loop can be asked to keep up with a set-point that has just moved.
        error, allowed = setpoint - level, self._tolerance + abs(setpoint - self._lagged)
        self.upset |= abs(error) > 1.5 * self._tolerance
        self.calm = self.calm + 1 if abs(error) <= allowed else 0
        if self._turns(error, 2 * allowed) and self._oscillates():
            return Trouble.OSCILLATING
        if self.calm:
            self._astray = 0
            return None
        return self._lingers(abs(error), saturated)

    def _turns(self, error: float, least: float) -> bool:
        """Swings are measured from peak to peak, since a limit can keep them all on one side of the set-point."""
        gained = self._heading * (error - self._extreme)
        if gained > 0:
            self._extreme = error
        if gained > -least:
            return False
        if self.steady > self._longest_swing or not self._swings:
            self._swings.clear()
            self._train_began = self._now
        self._swings.append((self._now, abs(self._extreme - self._turn)))
        self._turn, self._extreme, self._heading, self._turned_at = self._extreme, error, -self._heading, self._now
        return True

    def _oscillates(self) -> bool:
        if len(self._swings) < 5:
            return False
        (start, _), (_, a), (_, b), (_, c), (_, d) = self._swings
        if min(c, d) < 0.8 * min(a, b) and self._now - self._train_began < 4 * self._settling:
            return False
        self.swinging = Swinging((c + d) / 4, (self._now - start) / 2, self._saturated_at > start)
        self._swings.clear()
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

"""Keeps the loop's ticks just behind the board's samples.

Two free clocks slide past each other, so a command's delay would wander through a whole period and back. Instead each
tick waits for its sample, and the next deadline moves a little towards the time at which that came.
"""

from __future__ import annotations

SLEW = 0.05  # of a period, each tick: ten times the error of a ceramic resonator
_LATEST = 0.3  # at half a period late, the loop would count the tick as missed
_SEARCH_TICKS = round(1.5 / SLEW)
_MISSES = 3


class PhaseLock:
    def __init__(self, period_s: float) -> None:
        self._period_s = period_s
        self._early = self._missed = 0

    def window(self, deadline: float) -> tuple[float, float]:
        """The earliest and the latest time for a tick."""
        # A rig at another rate than the loop's has no phase to follow: its samples are always there, or often absent.
        earliest = deadline - SLEW * self._period_s * (self._early < _SEARCH_TICKS and self._missed < _MISSES)
        return earliest, deadline + self._period_s * (_LATEST if self._missed < _MISSES else SLEW)

    def settle(self, deadline: float, arrived: float | None) -> float:
        """When the tick was due, given when its sample came, if it did."""
        if arrived is None:
            self._missed = min(self._missed + 2, 2 * _MISSES)
            return deadline
        earliest = self.window(deadline)[0]
        self._early = self._early + 1 if arrived <= earliest else 0
        following = self._missed < _MISSES
        self._missed = max(self._missed - 1, 0)
        return min(max(arrived, earliest), deadline + SLEW * self._period_s) if following else deadline

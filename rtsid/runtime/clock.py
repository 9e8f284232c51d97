"""Time, real or simulated."""

from __future__ import annotations

import time
from collections.abc import Callable
from typing import Protocol

from rtsid._failsafe import uptime_s
from rtsid._loop import sleep_until


class Clock(Protocol):
    def now(self) -> float: ...

    def sleep_until(self, deadline: float, /) -> None: ...


class MonotonicClock:
    now = staticmethod(time.monotonic)
    sleep_until = staticmethod(sleep_until)


class SimulatedClock:
    """Time passes only when slept away, so a run goes as fast as the processor allows and always alike."""

    def __init__(self, start: float = 0.0) -> None:
        self._now = start

    def now(self) -> float:
        return self._now

    def sleep_until(self, deadline: float, /) -> None:
        if deadline > self._now:
            self._now = deadline


def uptime(clock: Clock) -> Callable[[], float]:
    """The clock's time, but running on while the computer is suspended, as the rig does."""
    return uptime_s if isinstance(clock, MonotonicClock) else clock.now

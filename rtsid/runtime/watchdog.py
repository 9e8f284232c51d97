"""Notices a host that has stopped keeping time: a tick that overruns, a freeze, or ticks that keep being missed."""

from __future__ import annotations

import contextlib
import math
import threading
from collections.abc import Callable, Iterator

from rtsid.adapters.base import stall_s
from rtsid.rig import Rig
from rtsid.runtime.clock import Clock, uptime
from rtsid.threads import start_above_caller

_LOOK_EVERY_S = 0.2
# Missed ticks fill a leaky bucket. Each tick that is made drains half of one, so it fills only while over a third are
# missed. It holds two stalls, so that one long hiccup of a busy machine is no fault.
_DRAINED_PER_TICK = 0.5
_STALLS_HELD = 2


class Watchdog:
    """The loop asks it before each command. A thread asks too, for the loop may never get that far."""

    def __init__(self, rig: Rig, clock: Clock) -> None:
        self._now, self._rate_hz = uptime(clock), rig.rate_hz
        self._period_s, self._stall_s = rig.dt, stall_s(rig)
        self._deadline_s = math.inf
        self._ticking = False
        self._missed_s = 0.0

    def begin_tick(self) -> None:
        self._deadline_s, self._ticking = self._now() + self._stall_s, True

    def begin_wait(self) -> None:
        self._deadline_s, self._ticking = self._now() + self._period_s + self._stall_s, False

    def allow(self, seconds: float) -> None:
        self._deadline_s = self._now() + seconds

    def count_tick(self, missed: int) -> None:
        self._missed_s = max(0.0, self._missed_s + (missed - _DRAINED_PER_TICK) * self._period_s)

    def fault(self) -> str | None:
        if self._now() > self._deadline_s:
            return self._overrun()
        if self._missed_s > _STALLS_HELD * self._stall_s:
            return (
                f"ticks keep being missed: the controller, adapter or computer is too slow for {self._rate_hz:g} Hz. "
                "`rtsid profile` shows where the time goes."
            )
        return None

    @contextlib.contextmanager
    def watching(self, alarm: Callable[[str], None]) -> Iterator[None]:
        """Calls `alarm` from a thread, once for each deadline that passes."""
        done = threading.Event()

        def watch() -> None:
            answered_s = None
            while not done.wait(_LOOK_EVERY_S):
                if self._now() > (deadline_s := self._deadline_s) and deadline_s != answered_s:
                    answered_s = deadline_s
                    alarm(self._overrun())

        thread = start_above_caller("rtsid watchdog", watch)
        try:
            yield
        finally:
            done.set()
            thread.join(_LOOK_EVERY_S)  # no longer, since an adapter that hangs may be holding it

    def _overrun(self) -> str:
        if self._ticking:
            return (
                f"a tick took over {self._stall_s:g} s: "
                "the controller, adapter or plant does not return in time, or the computer was frozen."
            )
        return f"a tick came over {self._stall_s:g} s late: the computer or this program was frozen or suspended."

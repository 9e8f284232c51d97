"""Notices a host that has stopped keeping time: a tick that overruns, a freeze, or ticks that keep being missed."""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Callable, Iterator

from rtsid._loop import Deadlines
from rtsid.adapters.base import stall_s
from rtsid.rig import Rig
from rtsid.runtime.clock import Clock, uptime
from rtsid.threads import start_above_caller

_LOOK_EVERY_S = 0.2  # a fifth of the shortest stall. Each look takes the interpreter lock, so not more often


class Watchdog(Deadlines):
    """The loop asks it before each command. A thread asks too, for the loop may never get that far."""

    def __init__(self, rig: Rig, clock: Clock) -> None:
        self._now = uptime(clock)
        super().__init__(self._now, rig.dt, stall_s(rig))

    @contextlib.contextmanager
    def watching(self, alarm: Callable[[str], None]) -> Iterator[None]:
        """Calls `alarm` from a thread, once for each deadline that passes."""
        done = threading.Event()

        def watch() -> None:
            answered_s = None
            while not done.wait(_LOOK_EVERY_S):
                if self._now() > (deadline_s := self.deadline_s) and deadline_s != answered_s:
                    answered_s = deadline_s
                    alarm(self.overrun())

        thread = start_above_caller("rtsid watchdog", watch)
        try:
            yield
        finally:
            done.set()
            thread.join(_LOOK_EVERY_S)  # no longer, since an adapter that hangs may be holding it

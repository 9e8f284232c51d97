"""What ends a run from outside a tick: a signal, or a tick that does not return."""

from __future__ import annotations

import contextlib
import os
import signal
import threading
from collections.abc import Callable, Iterator
from types import FrameType
from typing import TypeVar

T = TypeVar("T")

# Ctrl-Z is among them: a suspended host would leave the last command acting.
_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT, signal.SIGTSTP)


class Interrupted(BaseException):
    """Not an Exception, so that a user's `except Exception` cannot swallow it."""


class Signals:
    """A signal breaks into a wait or a user's code at once, and lets our own steps finish first."""

    def __init__(self) -> None:
        self.received: str | None = None
        self.interruptible = False

    @contextlib.contextmanager
    def caught(self) -> Iterator[None]:
        with contextlib.ExitStack() as restore:
            if threading.current_thread() is threading.main_thread():
                for number in _SIGNALS:
                    if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:  # as under nohup
                        restore.callback(signal.signal, number, signal.signal(number, self._handle) or signal.SIG_DFL)
            yield

    def call(self, function: Callable[..., T], *arguments: object) -> T:
        try:
            self.interruptible = True
            if self.received:
                raise Interrupted
            return function(*arguments)
        finally:
            self.interruptible = False

    def stop_waiting(self) -> None:
        """Called from another thread when a step hangs, so that a signal need not wait for it any longer."""
        self.interruptible = True
        if self.received:
            signal.pthread_kill(threading.main_thread().ident or 0, signal.Signals[self.received])

    def _handle(self, number: int, _: FrameType | None) -> None:
        self.received = signal.Signals(number).name
        if self.interruptible:
            self.interruptible = False
            raise Interrupted


@contextlib.contextmanager
def watchdog(task: Callable[[], int | None], patience_s: float, alarm: Callable[[], None]) -> Iterator[None]:
    """Calls `alarm` from a thread if `task` stays the same, and not None, for `patience_s`."""
    done = threading.Event()

    def watch() -> None:
        with contextlib.suppress(AttributeError, OSError):  # it must be able to preempt a real-time loop that spins
            if os.sched_getscheduler(0) == os.SCHED_FIFO:
                os.sched_setparam(0, os.sched_param(os.sched_getparam(0).sched_priority + 1))
        last, looks = None, 0
        while not done.wait(patience_s / 5):
            now = task()
            last, looks = now, looks + 1 if now is not None and now == last else 0
            if looks == 5:
                alarm()

    thread = threading.Thread(target=watch, name="rtsid watchdog", daemon=True)
    thread.start()
    try:
        yield
    finally:
        done.set()
        thread.join()

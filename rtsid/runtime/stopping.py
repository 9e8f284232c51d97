"""Turns the signals that would end the process into the safe end of a run."""

from __future__ import annotations

import contextlib
import os
import signal
import threading
from collections.abc import Iterator
from types import FrameType
from typing import Any

from rtsid._failsafe import has_default_action
from rtsid._loop import Interrupted, Interruptible
from rtsid.os_signals import ENDINGS, signal_name

# Whoever sends one of these means the rig to stop, even if the program has its own handler for it.
_STOP_REQUESTS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT, signal.SIGTSTP)


class Signals(Interruptible):
    """A signal breaks into a wait or a user's code at once, and lets our own steps finish first."""

    def __init__(self) -> None:
        self._number = 0
        self._process = os.getpid()
        self._displaced: dict[int, Any] = {}

    @contextlib.contextmanager
    def caught(self) -> Iterator[None]:
        """Python lets only its main thread handle signals, so in any other this does nothing."""
        with contextlib.ExitStack() as restore:
            if threading.current_thread() is threading.main_thread():
                outer = _catcher(signal.SIGINT)
                for number in filter(_ends_a_run, ENDINGS):
                    with contextlib.suppress(OSError):  # qemu and valgrind keep a real-time signal for themselves
                        self._displaced[number] = signal.signal(number, self._handle) or signal.SIG_DFL
                        restore.callback(signal.signal, number, self._displaced[number])
                if outer and outer.received:
                    self.received = outer.received
            yield

    def stop_waiting(self) -> None:
        """Called from another thread when a step hangs, so that a signal need not wait for it any longer."""
        self.interruptible = True
        if self._number:
            signal.pthread_kill(threading.main_thread().ident or 0, self._number)

    def pass_on(self) -> None:
        """Give the program's own handler the signal that was kept from it."""
        handler = self._displaced.get(self._number)
        if callable(handler) and handler is not signal.default_int_handler:
            handler(self._number, None)

    def _handle(self, number: int, _: FrameType | None) -> None:
        if os.getpid() != self._process:  # a controller's forked child, which has no run to end
            signal.signal(number, self._displaced[number])
            signal.raise_signal(number)
            return
        self._number, self.received = number, signal_name(number)
        if self.interruptible:
            self.interruptible = False
            raise Interrupted


def _catcher(number: int) -> Signals | None:
    """The command line catches signals for longer than its run does."""
    owner = getattr(signal.getsignal(number), "__self__", None)
    return owner if isinstance(owner, Signals) else None


def _ends_a_run(number: int) -> bool:
    """A signal that the program handles or ignores, such as a test's alarm or SIGHUP under nohup, stays its own."""
    if number == signal.SIGHUP and signal.getsignal(number) == signal.SIG_IGN:
        return False
    return number in _STOP_REQUESTS or has_default_action(number) or _catcher(number) is not None

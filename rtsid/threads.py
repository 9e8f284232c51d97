"""Starts the threads that must get their turn whatever the loop is doing."""

from __future__ import annotations

import contextlib
import os
import signal
import threading
from collections.abc import Callable


def start_above_caller(name: str, task: Callable[..., None], *arguments: object) -> threading.Thread:
    """The thread can preempt a real-time caller that spins. It takes no signals, which are meant to wake the caller."""
    thread = threading.Thread(target=task, name=name, args=arguments, daemon=True)
    blocked = signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
    try:
        thread.start()
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, blocked)
    with contextlib.suppress(AttributeError, OSError):  # Linux only, and only up to a quota
        if (priority := os.sched_getparam(0).sched_priority) and thread.native_id:
            policy = os.SCHED_FIFO | os.SCHED_RESET_ON_FORK
            os.sched_setscheduler(thread.native_id, policy, os.sched_param(priority + 1))
    return thread

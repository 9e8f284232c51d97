"""Asks the operating system to let the loop run on time, and puts everything back afterwards."""

from __future__ import annotations

import contextlib
import ctypes
import gc
import os
import sys
from collections.abc import Callable, Iterator

from threadpoolctl import threadpool_limits

PRIORITY = 49  # just below the kernel's interrupt threads, which deliver the serial bytes
_MCL_CURRENT = 1  # without MCL_FUTURE, under which an allocation past the quota would fail in mid-run


@contextlib.contextmanager
def real_time(cpu: int | None, say: Callable[[str], None]) -> Iterator[None]:
    with contextlib.ExitStack() as undo:
        undo.enter_context(threadpool_limits(1))
        gc.freeze()
        undo.callback(gc.unfreeze)
        if sys.platform != "linux":
            say("real-time scheduling needs Linux, so ticks may come late.")
        else:
            scheduled = _schedule(undo, say)
            _lock_memory(undo, say)
            # At normal priority a pinned loop would queue behind others while another core stands idle.
            if scheduled or cpu is not None:
                _pin(max(os.sched_getaffinity(0)) if cpu is None else cpu, undo, say)
        yield


def _schedule(undo: contextlib.ExitStack, say: Callable[[str], None]) -> bool:
    before = os.sched_getscheduler(0), os.sched_getparam(0)
    if before[0] in (os.SCHED_FIFO, os.SCHED_RR):
        return True
    try:
        os.sched_setscheduler(0, os.SCHED_FIFO, os.sched_param(PRIORITY))
    except OSError:
        say(f"SCHED_FIFO was refused, so ticks may come late. {_grant(f'rtprio {PRIORITY + 1}')}")
        return False
    undo.callback(os.sched_setscheduler, 0, *before)
    return True


def _lock_memory(undo: contextlib.ExitStack, say: Callable[[str], None]) -> None:
    libc = ctypes.CDLL(None)
    if libc.mlockall(_MCL_CURRENT):
        say(f"locking memory was refused, so a tick may wait for the disk. {_grant('memlock unlimited')}")
    else:
        undo.callback(libc.munlockall)


def _pin(cpu: int, undo: contextlib.ExitStack, say: Callable[[str], None]) -> None:
    allowed = os.sched_getaffinity(0)
    try:
        os.sched_setaffinity(0, {cpu})
    except (OSError, ValueError, OverflowError):
        say(f"CPU {cpu} was refused. This process may use {', '.join(map(str, sorted(allowed)))}.")
    else:
        undo.callback(os.sched_setaffinity, 0, allowed)


def _grant(limit: str) -> str:
    return f'To allow it, add "{os.environ.get("USER", "*")} - {limit}" to /etc/security/limits.conf and log in again.'

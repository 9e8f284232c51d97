"""Asks the operating system to let the loop run on time, and puts everything back afterwards."""

from __future__ import annotations

import contextlib
import ctypes
import gc
import os
import sys
from collections.abc import Callable, Iterator

from threadpoolctl import threadpool_limits

PRIORITY = 49  # just below the kernel's interrupt threads
_HEAP_BYTES = 4 << 20  # the trees of four controllers, at 0.5 MB each, and as much again
_MCL_CURRENT = 1  # without MCL_FUTURE, under which an allocation past the quota would fail in mid-run


class _Core:
    """Held only while the loop sleeps, which settles where it wakes. A child begun in a tick so has every core."""

    def __init__(self, cpu: int) -> None:
        self._own, self._allowed = {cpu}, os.sched_getaffinity(0)

    def __enter__(self) -> None:
        os.sched_setaffinity(0, self._own)

    def __exit__(self, *_: object) -> None:
        os.sched_setaffinity(0, self._allowed)


@contextlib.contextmanager
def real_time(cpu: int | None, say: Callable[[str], None]) -> Iterator[_Core | None]:
    """Gives what the loop is to hold between ticks, if it is to be pinned."""
    with contextlib.ExitStack() as undo:
        undo.enter_context(threadpool_limits(1))
        gc.freeze()
        undo.callback(gc.unfreeze)
        if sys.platform != "linux":
            say("real-time scheduling needs Linux, so ticks may come late.")
            yield None
            return
        scheduled = _schedule(undo, say)
        _prefault_heap()
        _lock_memory(undo, say)
        if scheduled and cpu is None:
            # A real-time thread wakes where it last ran, unless another is there. So one move costs the ticks nothing.
            _move_to(max(os.sched_getaffinity(0)), say)
        yield None if cpu is None else _move_to(cpu, say)


def _schedule(undo: contextlib.ExitStack, say: Callable[[str], None]) -> bool:
    policy, priority = os.sched_getscheduler(0), os.sched_getparam(0)
    wanted = (policy, priority) if priority.sched_priority else (os.SCHED_FIFO, os.sched_param(PRIORITY))
    try:
        os.sched_setscheduler(0, wanted[0] | os.SCHED_RESET_ON_FORK, wanted[1])
    except OSError:
        say(f"SCHED_FIFO was refused, so ticks may come late. {_grant(f'rtprio {PRIORITY + 1}')}")
        return False
    undo.callback(_restore_schedule, policy, priority)
    return True


def _restore_schedule(policy: int, priority: os.sched_param) -> None:
    try:
        os.sched_setscheduler(0, policy, priority)
    except PermissionError:  # to clear the flag takes CAP_SYS_NICE, which an rtprio limit does not give
        os.sched_setscheduler(0, policy | os.SCHED_RESET_ON_FORK, priority)


def _prefault_heap() -> None:
    """Leaves pages on the heap that have been touched, so that no tick pays for the first touch of one.

    glibc maps the first large block apart, and once that is freed, serves and keeps blocks of its size on the heap:
    see the dynamic mmap threshold in mallopt(3).
    """
    for _ in range(2):
        bytearray(_HEAP_BYTES)


def _lock_memory(undo: contextlib.ExitStack, say: Callable[[str], None]) -> None:
    libc = ctypes.CDLL(None)
    if libc.mlockall(_MCL_CURRENT):
        say(f"locking memory was refused, so a tick may wait for the disk. {_grant('memlock unlimited')}")
    else:
        undo.callback(libc.munlockall)


def _move_to(cpu: int, say: Callable[[str], None]) -> _Core | None:
    try:
        with (core := _Core(cpu)):
            return core
    except (OSError, ValueError, OverflowError):
        say(f"CPU {cpu} was refused. This process may use {', '.join(map(str, sorted(os.sched_getaffinity(0))))}.")
        return None


def _grant(limit: str) -> str:
    return f'To allow it, add "{os.environ.get("USER", "*")} - {limit}" to /etc/security/limits.conf and log in again.'

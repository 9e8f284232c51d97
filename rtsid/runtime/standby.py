"""A process that makes the rig safe if the loop's own crashes, is killed or freezes."""

from __future__ import annotations

import contextlib
import math
import queue
import sys
import threading
import time
from collections.abc import Callable, Iterator
from typing import Any

from rtsid.adapters.base import stall_s
from rtsid.rig import Rig
from rtsid.runtime.worker import Worker
from rtsid.usercode import describe

_FEED_EVERY_S = 0.25  # waking a process is too dear for every tick
_WATCHDOG_FIRST_S = 1.0  # the loop's own watchdog gets so long, since it has the link open already
_TRIES, _RETRY_EVERY_S = 10, 0.25  # a device may take a while to see that the last connection has ended


class Standby:
    """`safe_stop` is from `Adapter.safe_stop_elsewhere`. Nothing is sent unless `feed` has been called."""

    def __init__(self, safe_stop: Callable[[], None], rig: Rig) -> None:
        self._worker = Worker(stand_by, safe_stop, rig.dt + stall_s(rig) + _WATCHDOG_FIRST_S)
        self._feed_at_s = -math.inf

    def feed(self) -> None:
        if (now := time.monotonic()) >= self._feed_at_s:
            self._feed_at_s = now + _FEED_EVERY_S
            self._worker.send(True)

    def release(self) -> None:
        """The loop has sent the safe values, or lives to try again."""
        self._worker.send(False)

    def close(self) -> None:
        self._worker.finish(patience_s=0)


def stand_by(messages: Iterator[bool], safe_stop: Callable[[], None], patience_s: float) -> Iterator[Any]:
    """Each message says whether the rig is being driven."""
    heard: queue.SimpleQueue[bool | None] = queue.SimpleQueue()

    def listen() -> None:
        for message in messages:
            heard.put(message)
        heard.put(None)

    threading.Thread(target=listen, daemon=True).start()
    driven, ended = False, False
    while not ended:
        with contextlib.suppress(queue.Empty):
            if (message := heard.get(timeout=patience_s if driven else None)) is not None:
                driven = message
                continue
            ended = True
        if driven:
            driven = (cause := _failure(safe_stop)) is not None
            outcome = f"Check the rig, which got no safe values: {cause}" if cause else "The safe values were sent."
            with contextlib.suppress(OSError):  # the terminal may have gone with the run
                print(f"rtsid: the run has {'died' if ended else 'frozen'}. {outcome}", file=sys.stderr, flush=True)
    return iter(())


def _failure(safe_stop: Callable[[], None]) -> str | None:
    for _ in range(_TRIES):
        try:
            safe_stop()
        except Exception as error:
            cause = describe(error)
            time.sleep(_RETRY_EVERY_S)
        else:
            return None
    return cause

"""A bench as a port in this process, on a clock that is passed in: a day on the serial link takes seconds."""

from __future__ import annotations

import errno
import math

from rtsid._failsafe import Failsafe
from rtsid.emulator.bench import Bench
from rtsid.errors import InputError
from rtsid.runtime.clock import Clock

_USB_FRAME_S = 0.001


class EmulatedPort:
    """Like a USB port, it is busy after each write until the transfer completes, at the end of a USB frame."""

    name = "the emulated port"
    hangs_up = restarted = False

    def __init__(self, bench: Bench, clock: Clock) -> None:
        self.bench, self._clock = bench, clock
        self._started_s = clock.now()
        self.failsafe = Failsafe()
        self._plug: int | None = None
        self._unread = b""
        self._busy_until_s = -math.inf

    def open(self) -> None:
        self._catch_up()
        if not self.bench.plugged:
            raise InputError(f"{self.name}: no such port.")
        self._plug, self._unread = self.bench.plugs, b""

    def read(self) -> bytes:
        self._check()
        data, self._unread = self._unread, b""
        return data

    def write(self, data: bytes) -> int:
        self._check()
        self.bench.receive(data)
        if data:
            self._busy_until_s = (self.now() // _USB_FRAME_S + 1) * _USB_FRAME_S
        return len(data)

    def busy(self) -> bool:
        return self.now() < self._busy_until_s

    def now(self) -> float:
        return self._clock.now()

    def sleep(self, seconds: float) -> None:
        self._clock.sleep_until(self._clock.now() + seconds)

    def wait(self, until: float) -> None:
        if not self._unread or self._plug is None:
            # The nanosecond keeps rounding from waking us just before the event.
            self._clock.sleep_until(min(until, self._started_s + self.bench.next_event_s + 1e-9))
            self._catch_up()

    def close(self) -> None:
        self._plug = None

    def _catch_up(self) -> None:
        self.bench.advance(self._clock.now() - self._started_s)
        sent = self.bench.take()
        self._unread = b"" if self._plug is None else self._unread + sent

    def _check(self) -> None:
        self._catch_up()
        if self._plug != self.bench.plugs or not self.bench.plugged:
            raise OSError(errno.EIO, "the device is gone")

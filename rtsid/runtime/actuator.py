"""The only way by which a command reaches the rig."""

from __future__ import annotations

import threading
from collections.abc import Sequence
from typing import Any

import numpy as np

from rtsid._loop import Interrupted
from rtsid._tick import Limits, as_values
from rtsid.adapters.base import Adapter
from rtsid.errors import RigError
from rtsid.runtime.standby import Standby
from rtsid.runtime.watchdog import Watchdog
from rtsid.usercode import describe

_SEQUENCES = (list, tuple, np.ndarray)
_WRITE_S = 0.1  # a `write` that a frozen host was in has ended by then, and one that has not is hung
_STOP_S = 3.0  # a serial port gets 1 s to drain, and a user's `safe_stop` may ramp a motor down
_UNSENT = "the safe values could not be sent, so check the rig: "


class Actuator:
    """`make_safe` is also called from the watchdog's thread, and does not wait for a `write` that hangs."""

    def __init__(self, adapter: Adapter, watchdog: Watchdog) -> None:
        self._adapter, self._watchdog = adapter, watchdog
        self._driven = adapter.rig.driven
        self._limits = Limits(self._driven)
        self._writing, self._stopping = threading.RLock(), threading.RLock()
        self._overtaken = False
        self._owes_stop, self._patience_s = False, _STOP_S
        self.safe_values = [float(signal.safe_value) for signal in self._driven]
        self.acting: Sequence[float] = self.safe_values
        """What the rig was last told. Before any command, it is taken to rest at its safe values."""
        self.armed = False
        self.failure: str | None = None
        self.standby: Standby | None = None

    def arm(self) -> None:
        self.armed = self._owes_stop = True  # first, so that an `arm` that fails halfway is still made safe
        self._adapter.arm()

    def clamp(self, command: Any) -> list[float]:
        """Raises RigError for anything but one finite number for each driven input."""
        values = self._limits.clamp(command)
        if values is None:
            names = ", ".join(signal.name for signal in self._driven)
            raise RigError(f"the controller returned {command!r:.80}, not one finite number for each of: {names}.")
        return values

    def send(self, command: list[float]) -> None:
        try:
            with self._writing:
                if self.armed:
                    if self.standby:
                        self.standby.feed()
                    sent = self._adapter.write(command)
                    # A user's `write` may pass on whatever its port returned, such as a count of bytes.
                    self.acting = (isinstance(sent, _SEQUENCES) and as_values(sent, len(command))) or command
        finally:
            if self._overtaken:  # the command may have landed after the safe values, so they must follow it again
                self._overtaken, self._owes_stop = False, True
                self.make_safe()

    def make_safe(self) -> None:
        """Send the safe values, and nothing after them."""
        self.armed = False
        if self._writing.acquire(timeout=_WRITE_S):
            self._writing.release()
        else:
            self._overtaken = True
        self.acting = self.safe_values
        if not self._stopping.acquire(timeout=self._patience_s):
            self._patience_s = 0.0  # the other thread's `safe_stop` hangs, and one wait for it is enough
            return
        try:
            if self._owes_stop:
                self._stop()
        finally:
            self._stopping.release()

    def _stop(self) -> None:
        self._watchdog.allow(_STOP_S)  # only after that may a signal break in
        self._owes_stop, self.failure = False, _UNSENT + "the adapter does not return."
        try:
            self._adapter.safe_stop()
            self.failure = None
        except Interrupted:
            pass
        except Exception as error:
            self.failure = _UNSENT + describe(error)
        except BaseException:  # as from a program's own signal handler; the next call tries again
            self._owes_stop = True
            raise
        if self.standby:
            self.standby.release()

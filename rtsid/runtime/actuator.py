"""The only way by which a command reaches the rig."""

from __future__ import annotations

import threading
from collections.abc import Sequence
from typing import Any

import numpy as np

from rtsid._tick import Limits, as_values
from rtsid.adapters.base import Adapter
from rtsid.errors import RigError
from rtsid.usercode import describe

_SEQUENCES = (list, tuple, np.ndarray)


class Actuator:
    def __init__(self, adapter: Adapter) -> None:
        self._adapter = adapter
        self._driven = adapter.rig.driven
        self._limits = Limits(self._driven)
        self._lock = threading.Lock()  # the watchdog's thread calls `make_safe` too
        self.safe_values = [float(signal.safe_value) for signal in self._driven]
        self.acting: Sequence[float] = self.safe_values
        """What the rig was last told. Before any command, it is taken to rest at its safe values."""
        self.armed = False
        self.failure: str | None = None

    def arm(self) -> None:
        self.armed = True  # first, so that an `arm` that fails halfway is still made safe
        self._adapter.arm()

    def clamp(self, command: Any) -> list[float]:
        """Raises RigError for anything but one finite number for each driven input."""
        values = self._limits.clamp(command)
        if values is None:
            names = ", ".join(signal.name for signal in self._driven)
            raise RigError(f"the controller returned {command!r:.80}, not one finite number for each of: {names}.")
        return values

    def send(self, command: list[float]) -> None:
        with self._lock:
            if self.armed:
                sent = self._adapter.write(command)
                # A user's `write` may pass on whatever its port returned, such as a count of bytes.
                self.acting = (isinstance(sent, _SEQUENCES) and as_values(sent, len(command))) or command

    def make_safe(self) -> None:
        """Send the safe values, and nothing after them."""
        with self._lock:
            if not self.armed:
                return
            self.armed, self.acting = False, self.safe_values
            try:
                self._adapter.safe_stop()
            except Exception as error:
                self.failure = f"the safe values could not be sent, so check the rig: {describe(error)}"

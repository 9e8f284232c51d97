"""Writing to a port that may be full: every message leaves whole, and commands never queue."""

from __future__ import annotations

import math

from rtsid.adapters.port import Port

RETRY_S = 0.00025  # a USB transfer takes up to 1 ms, and nothing wakes us when it completes


class Outbox:
    def __init__(self, port: Port) -> None:
        self._port = port
        self._begun = b""  # must be finished: the "25" of "255" and a safe "0" would make "250"
        self._newest = b""
        self.leaving_s = -math.inf
        """When bytes were last seen on their way out."""

    @property
    def empty(self) -> bool:
        return not (self._begun or self._newest)

    def offer(self, command: bytes) -> bool:
        """Send a command, or hold it until the one before has left. False if it displaced one that was held."""
        self.flush()
        displaced, self._newest = self._newest, command
        self.flush()
        return not displaced

    def insist(self, message: bytes) -> None:
        """Send a message that must not be displaced, in place of any command that is held."""
        self._begun, self._newest = self._begun + message, b""
        self.flush()

    def flush(self) -> None:
        if self._begun:
            self._begun = self._begun[self._write(self._begun) :]
        if self._newest and not self._begun and not self._port.busy() and (taken := self._write(self._newest)):
            self._begun, self._newest = self._newest[taken:], b""

    def drain(self, seconds: float) -> bool:
        """Whether everything left in that time."""
        give_up = self._port.now() + seconds
        while not self.empty or self._port.busy():
            if self._port.now() >= give_up:
                return False
            self._port.sleep(RETRY_S)
            self.flush()
            self.leaving_s = self._port.now()
        return True

    def _write(self, data: bytes) -> int:
        self.leaving_s = self._port.now()
        return self._port.write(data)

"""The adapter for any board on a serial port or a socket: recognition, pacing and reconnection."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from contextlib import suppress

from rtsid._link import RETRY_S, Outbox, PhaseLock
from rtsid.adapters.base import Adapter, Reading, stall_s
from rtsid.adapters.dialect import Dialect
from rtsid.adapters.port import RESTART_NOTE, Port
from rtsid.errors import InputError, RigError
from rtsid.rig import Rig

LISTEN_S = 0.02  # between looks at a board that is not yet recognised
RETRY_EVERY_S = 0.25  # between tries to open a port that has gone: each costs a tick some system calls
DRAIN_S = 1.0  # for the safe values to leave: a thousand bytes at 9600 baud
LINGER_S = 0.1  # a USB bridge takes 67 ms to pass its last 64 bytes on at 9600 baud
_SAFE_REPEATS, _REPEAT_EVERY_S = 10, 0.03  # so the safe message outlasts a burst of losses, and a command that is late


class SerialAdapter(Adapter):
    """`candidates` are the dialects that the board may speak. The first to recognise it takes over."""

    def __init__(self, port: Port, rig: Rig, candidates: Sequence[Dialect]) -> None:
        super().__init__(rig)
        self._port, self._outbox = port, Outbox(port)
        self._candidates, self._dialect = candidates, candidates[-1]
        self._phase = PhaseLock(rig.dt)
        self._readings: list[Reading] = []
        self._first_s = self._newest_s = 0.0  # when the oldest and the newest of them arrived
        self._retry_s: float | None = None  # None while the port is open
        self._armed = self._owes_stop = False

    def open(self) -> None:
        self._port.open()
        try:
            self._dialect = dialect = self._recognise()
        except OSError as error:
            raise InputError(f"{self._port.name} went away before it sent a sample.") from error
        assert dialect.rig
        self.rig, self.counts, self.paced = dialect.rig, dialect.counts, True
        self._phase = PhaseLock(self.rig.dt)
        if self._port.restarted:
            self.events.append(RESTART_NOTE)
        self._take_news()

    def arm(self) -> None:
        self._armed = True
        if not self.reconnecting and self.rig.driven:
            self._port.failsafe.arm(self._dialect.safe_message(), self.rig.dt + stall_s(self.rig))
        self._guarded(self._outbox.insist, self._dialect.arm())
        self._take_news()

    def wait(self, deadline: float) -> float:
        port = self._port
        follows = not self.reconnecting
        earliest, latest = self._phase.window(deadline) if follows else (deadline, deadline)
        while True:
            self._guarded(self._exchange)
            if port.now() >= (until := earliest if self._readings else latest):
                arrived = self._first_s if self._readings else None
                return self._phase.settle(deadline, arrived) if follows else deadline
            port.wait(min(until, self._next_write_s()))

    def read(self) -> Sequence[Reading]:
        if self._retry_s is not None and self._port.now() >= self._retry_s:
            self._reconnect()
        self._guarded(self._exchange)
        readings, self._readings = self._readings, []
        self.age_s = self._port.now() - self._newest_s if readings else 0.0
        if readings and self.reconnecting and self._retry_s is None:
            self._welcome_back()
        self._take_news()
        return readings

    def write(self, command: Sequence[float]) -> Sequence[float] | None:
        if not self._armed or self.disarmed or not self.rig.driven:
            return None
        if not self._port.failsafe.feed():
            self.disarmed = True
            self.events.append(f"no command came for {stall_s(self.rig):g} s, so the safe values were sent.")
            return [signal.safe_value for signal in self.rig.driven]
        message, sent = self._dialect.command(command, self._port.now())
        self._guarded(self._offer, message)
        return sent

    def safe_stop(self) -> None:
        if not self._armed:
            return
        self._armed, self._owes_stop = False, True
        if self.reconnecting:
            return
        self._guarded(self._outbox.insist, self._dialect.stop())
        # A failsafe that has fired swallowed that. It had the same message, and may have written only part of it.
        self._guarded(self._outbox.insist, self._port.failsafe.release())
        self._guarded(self._drain)
        if self._owes_stop and not self.reconnecting:
            raise RigError(f"{self._port.name} has taken no bytes for {DRAIN_S:g} s.")

    def close(self) -> None:
        with suppress(RigError):
            self.safe_stop()
        try:
            if self._retry_s is None:
                with suppress(OSError):
                    self._outbox.insist(self._dialect.farewell())
                    self._linger()
        finally:
            self._port.close()

    def _linger(self) -> None:
        """Bytes that have left this computer have not yet been read by the sketch."""
        if self._outbox.drain(DRAIN_S):
            reading_s = self._dialect.stop_takes_s() if self._port.hangs_up else 0.0
            self._port.sleep(max(0.0, self._outbox.leaving_s + LINGER_S + reading_s - self._port.now()))

    def _recognise(self) -> Dialect:
        port, opened = self._port, self._port.now()
        for dialect in self._candidates:
            dialect.connected(opened, self.will_arm)
        while True:
            data, now = port.read(), port.now()
            for dialect in self._candidates:
                self._readings = dialect.feed(data, now)
                if dialect.rig:
                    self._first_s = self._newest_s = now
                    return dialect
                if dialect.certain:
                    self._candidates, self._dialect = [dialect], dialect
                    break
            if now >= self._dialect.speaks_at_s:
                self._outbox.insist(self._dialect.unprompted(now))
            if now - opened >= self._dialect.patience_s():
                raise InputError(self._dialect.unrecognised())
            port.wait(now + LISTEN_S)

    def _exchange(self) -> None:
        now, data = self._port.now(), self._port.read()
        if readings := self._dialect.feed(data, now):
            self._first_s, self._newest_s = self._first_s if self._readings else now, now
            self._readings += readings
        self._outbox.flush()
        if now >= self._dialect.speaks_at_s and self._outbox.empty and (message := self._dialect.unprompted(now)):
            self._outbox.offer(message)

    def _next_write_s(self) -> float:
        if self._retry_s is not None:
            return math.inf
        return self._dialect.speaks_at_s if self._outbox.empty else self._port.now() + RETRY_S

    def _offer(self, message: bytes) -> None:
        if not self._outbox.offer(message):
            self.counts["commands displaced"] += 1

    def _drain(self) -> None:
        self._owes_stop = not self._outbox.drain(DRAIN_S)

    def _guarded(self, action: Callable[..., None], *arguments: bytes) -> None:
        """Does nothing while the port is gone, and notices when it goes."""
        if self._retry_s is not None:
            return
        try:
            action(*arguments)
        except OSError:
            self._port.close()
            self._outbox, self._retry_s = Outbox(self._port), self._port.now() + RETRY_EVERY_S
            if not self.reconnecting:
                self.counts["disconnections"] += 1
                self.events.append(f"{self._port.name} is gone; trying to reconnect.")
                if (self._armed or self._owes_stop) and not self._dialect.times_out:
                    self.events.append("the rig may still be running on its last command.")
            self.disarmed = self.reconnecting = True

    def _reconnect(self) -> None:
        try:
            self._port.open()
        except InputError:
            self._retry_s = self._port.now() + RETRY_EVERY_S
            return
        self._retry_s = None
        self._dialect.connected(self._port.now(), will_arm=False)

    def _welcome_back(self) -> None:
        """Only now is it known to be the same rig, so only now may it be written to."""
        self.reconnecting = False
        self.events.append(f"{self._port.name} is back, disarmed.")
        if self._armed or self._owes_stop:
            self._armed = self._owes_stop = False
            self._guarded(self._outbox.insist, self._dialect.stop())

    def _take_news(self) -> None:
        self.disarmed |= self._dialect.disarmed
        if self._dialect.events:
            self.events += self._dialect.events
            self._dialect.events.clear()


class DatagramAdapter(SerialAdapter):
    """Nothing says whether a datagram has arrived, so the safe message is repeated until it must be the last to."""

    _repeats = 0

    def arm(self) -> None:
        self._repeats = 0
        super().arm()

    def read(self) -> Sequence[Reading]:
        readings = super().read()
        if readings and self._repeats:  # a board that was out of reach has missed the others
            self._repeats -= 1
            self._guarded(self._outbox.insist, self._dialect.safe_message())
        return readings

    def _drain(self) -> None:
        self._repeats = _SAFE_REPEATS
        for _ in range(_SAFE_REPEATS):
            self._port.sleep(_REPEAT_EVERY_S)
            self._outbox.insist(self._dialect.safe_message())
        super()._drain()

"""The programs that an emulated board can run. Times count from its last reset."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence

from rtsid.adapters import frames
from rtsid.adapters.frames import Role, State
from rtsid.errors import InputError
from rtsid.rig import Rig

_LONGEST_COMMAND = 256  # bytes
_GREET_EVERY_S = 0.1  # while the board is not armed
_MOST_PERIODS_DISARMED = 0x7FFF  # half the range of a sequence number, beyond which its age is ambiguous
_FLOAT32_ERROR = 2**-24  # a safe value such as 0.1 is still the safe value after a frame has carried it


class Sketch(ABC):
    armed = False

    def __init__(self, rig: Rig, clock_start_us: int) -> None:
        self._rig, self._clock_start_us = rig, clock_start_us
        self.inputs = self._safe = [signal.safe_value for signal in rig.inputs]
        """What the actuators are set to."""
        self.commands = 0
        self.timeout_at_s = math.inf

    @abstractmethod
    def receive(self, data: bytes, now: float) -> None: ...

    @abstractmethod
    def sample(self, y: Sequence[float], mean_u: Sequence[float], now: float) -> bytes: ...

    def time_out(self) -> None:
        self.inputs, self.timeout_at_s = self._safe, math.inf

    def _micros(self, now: float) -> int:
        return (self._clock_start_us + round(now * 1e6)) % frames.TIME_WRAP

    def _accept(self, values: Sequence[float]) -> list[float] | None:
        if len(values) != len(self._safe) or not all(map(math.isfinite, values)):
            return None
        self.commands += 1
        return [
            safe if math.isclose(value, safe, rel_tol=_FLOAT32_ERROR) else signal.clamp(value)
            for signal, safe, value in zip(self._rig.inputs, self._safe, values, strict=True)
        ]


class TextSketch(Sketch):
    """Prints `name:value` lines, and has no timeout. With `echo`, a command acts from the line that prints it."""

    def __init__(self, rig: Rig, clock_start_us: int, echo: bool) -> None:
        super().__init__(rig, clock_start_us)
        self._echo, self._rest, self._next = echo, b"", self.inputs
        self._names = [signal.name for signal in rig.outputs + (rig.inputs if echo else ())]

    def receive(self, data: bytes, now: float) -> None:
        *lines, rest = (self._rest + data).split(b"\n")
        self._rest = rest[:_LONGEST_COMMAND]
        for line in lines:
            try:
                self._next = self._accept([float(part) for part in line.split(b",")]) or self._next
            except ValueError:
                continue
        if not self._echo:
            self.inputs = self._next

    def sample(self, y: Sequence[float], mean_u: Sequence[float], now: float) -> bytes:
        self.inputs = self._next
        fields = [f"{name}:{value:.6g}" for name, value in zip(self._names, [*y, *self.inputs], strict=False)]
        return f"micros:{self._micros(now)},{','.join(fields)}\r\n".encode()


class FramedSketch(Sketch):
    """Behaves as the firmware bridge does."""

    def __init__(self, rig: Rig, clock_start_us: int, timeout_s: float) -> None:
        super().__init__(rig, clock_start_us)
        signals = rig.outputs + rig.inputs
        if len(signals) > frames.MOST_SIGNALS:
            raise InputError(f"frames carry at most {frames.MOST_SIGNALS} signals, and the plant has {len(signals)}.")
        head = (frames.VERSION, round(1e6 * rig.dt), round(1e6 * timeout_s), len(signals))
        roles = [Role.OUTPUT] * len(rig.outputs) + [Role.INPUT] * len(rig.inputs)
        self._greetings = b"".join(
            frames.encode(frames.Greeting(*head, i, role, s.name, s.unit, s.low, s.high, s.safe_value))
            for i, (role, s) in enumerate(zip(roles, signals, strict=True))
        )
        self._reader, self._timeout_s = frames.FrameReader(), timeout_s
        self._state, self._sequence, self._periods_disarmed = State.DISARMED, 0, 0
        self._greet_at_s = 0.0

    def receive(self, data: bytes, now: float) -> None:
        for message in self._reader.feed(data):
            if isinstance(message, frames.Stop):
                self._disarm(State.DISARMED)
            elif isinstance(message, frames.Arm | frames.Command):
                # An Arm counts only if it answers a sample sent since the last stop, so a stale one cannot undo that.
                age = (
                    (self._sequence - message.sequence) % frames.SEQUENCE_WRAP
                    if isinstance(message, frames.Arm)
                    else math.inf
                )
                if (self.armed or age < self._periods_disarmed) and (values := self._accept(message.values)):
                    self.inputs, self.timeout_at_s = values, now + self._timeout_s
                    self.armed, self._state = True, State.ARMED

    def sample(self, y: Sequence[float], mean_u: Sequence[float], now: float) -> bytes:
        self._sequence = (self._sequence + 1) % frames.SEQUENCE_WRAP
        self._periods_disarmed = min(self._periods_disarmed + 1, _MOST_PERIODS_DISARMED)
        message = frames.encode(frames.Sample(self._sequence, self._micros(now), self._state, [*y, *mean_u]))
        if self.armed or now < self._greet_at_s:
            return message
        self._greet_at_s = now + _GREET_EVERY_S
        return self._greetings + message

    def time_out(self) -> None:
        self._disarm(State.TIMED_OUT)

    def _disarm(self, state: State) -> None:
        super().time_out()
        self.armed, self._state, self._periods_disarmed = False, state, 0

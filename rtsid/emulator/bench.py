"""A plant, the board that it is wired to, and the cable: everything beyond the port. It never looks at a clock."""

from __future__ import annotations

import heapq
import itertools
import math
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from rtsid.adapters.standins import find_subject, stand_in
from rtsid.emulator.faults import Fault, FaultKind, as_faults
from rtsid.emulator.sketches import FramedSketch, Sketch, TextSketch
from rtsid.errors import InputError

if TYPE_CHECKING:
    from rtsid.adapters.standins import Subject

PROTOCOLS = ("text", "framed")
_MOST_HELD = 1 << 16  # bytes that wait for the host, as in a driver's buffer
_MOST_GARBAGE = 40  # bytes after a message
_ENDLESS_LINE = b"7" * 1000  # what each sample adds to it


class BoardStatus(NamedTuple):
    time_s: float
    outputs: dict[str, float]
    """Without noise."""
    inputs: dict[str, float]
    """What the actuators are set to."""
    armed: bool
    """Only a framed board is ever armed."""
    commands: int
    """Accepted since the board's last reset."""
    bytes_received: int


class Bench:
    """A discrete-event simulation of all that lies beyond the port.

    The plant may be a model, and takes the options of `SimulatedRig`. `delay` (samples) and `rate_hz` replace its own.
    `drift` is the error of the board's clock, such as 0.005. `echo` is for text lines, and `timeout_s` for frames.
    """

    def __init__(
        self,
        plant: Subject = "motor",
        protocol: str = "text",
        *,
        parameters: Mapping[str, float] | None = None,
        state: Sequence[float] | None = None,
        noise: float | Sequence[float] | None = None,
        variant: int | None = None,
        delay: int | None = None,
        rate_hz: float | None = None,
        faults: Iterable[Fault | str] = (),
        seed: int = 0,
        drift: float = 0.0,
        clock_start_us: int = 0,
        echo: bool = True,
        timeout_s: float = 0.1,
    ) -> None:
        if protocol not in PROTOCOLS:
            raise InputError(f'the emulator speaks {" or ".join(PROTOCOLS)}, not "{protocol}".')
        self.plant, self.protocol = find_subject(plant), protocol
        self.stand_in = stand_in(
            self.plant,
            parameters=parameters,
            noise=noise,
            seed=seed,
            state=state,
            rate_hz=rate_hz,
            delay=delay,
            variant=variant,
        )
        self.rig = self.stand_in.rig
        self._rng, self._clock_rate = np.random.default_rng(seed), 1 + drift
        self._boot: Callable[[int], Sketch] = (
            partial(TextSketch, self.rig, echo=echo)
            if protocol == "text"
            else partial(FramedSketch, self.rig, timeout_s=timeout_s)
        )
        self._sketch: Sketch = self._boot(clock_start_us)
        self._booted_s = 0.0

        self._y = self.stand_in.outputs()
        self._excess = [0.0] * len(self.rig.inputs)  # the integral of (input - present input) since the last sample
        self._time_s, self._samples, self._received = 0.0, 0, 0  # by the board's crystal

        self._agenda: list[tuple[float, int, Callable[[], None]]] = []
        self._order = itertools.count()
        self._active: Counter[str] = Counter()
        self._sent = self._held = b""
        self.plugs = 0
        """How often the cable has been plugged in again."""
        self.schedule({}, as_faults(faults))

    @property
    def plugged(self) -> bool:
        return not self._active[FaultKind.UNPLUG]

    @property
    def next_event_s(self) -> float:
        return self._next_s() / self._clock_rate

    def status(self) -> BoardStatus:
        sketch = self._sketch
        outputs = dict(zip((s.name for s in self.rig.outputs), self.stand_in.outputs(), strict=True))
        inputs = dict(zip((s.name for s in self.rig.inputs), sketch.inputs, strict=True))
        time_s = self._time_s / self._clock_rate
        return BoardStatus(time_s, outputs, inputs, sketch.armed, sketch.commands, self._received)

    def inject(self, fault: Fault) -> None:
        self._schedule(fault.at_s, partial(self._begin, fault.kind))
        self._schedule(fault.at_s + fault.seconds, partial(self._end, fault.kind))

    def schedule(self, changes: Mapping[float, Mapping[str, float]], faults: Iterable[Fault]) -> None:
        """Plans changes of the plant's parameters, and faults. Their times count from now."""
        now_s = self._time_s / self._clock_rate
        for fault in faults:
            self.inject(replace(fault, at_s=now_s + fault.at_s))
        for at_s, parameters in changes.items():
            self.change(parameters, now_s + at_s)

    def change(self, parameters: Mapping[str, float], at_s: float = 0.0) -> None:
        """Give some of the plant's parameters new values."""
        self.stand_in.check(parameters)
        self._schedule(at_s, partial(self.stand_in.change, parameters))

    def advance(self, now: float) -> None:
        """Plays every sample, timeout and planned event up to `now`, in seconds by the host's clock."""
        while (next_s := self._next_s()) / self._clock_rate <= now:
            self._time_s, before = max(self._time_s, next_s), self._sketch.inputs
            if self._agenda and self._agenda[0][0] == next_s:
                heapq.heappop(self._agenda)[2]()
            elif self._booted_s + self._sketch.timeout_at_s == next_s:
                self._sketch.time_out()
            else:
                self._sample()
            self._note_change(before)
        self._time_s = max(self._time_s, now * self._clock_rate)

    def receive(self, data: bytes) -> None:
        self._received += len(data)
        if not (self._active[FaultKind.DEAF] or self._active[FaultKind.RESET]):
            before = self._sketch.inputs
            self._sketch.receive(
                self._flip_one_bit(data) if self._active[FaultKind.CORRUPT] else data, self._time_s - self._booted_s
            )
            self._note_change(before)

    def take(self) -> bytes:
        """What the board has sent since the last call."""
        sent, self._sent = self._sent, b""
        return sent

    def _next_s(self) -> float:
        planned = self._agenda[0][0] if self._agenda else math.inf
        return min((self._samples + 1) * self.rig.dt, self._booted_s + self._sketch.timeout_at_s, planned)

    def _schedule(self, at_s: float, action: Callable[[], None]) -> None:
        heapq.heappush(self._agenda, (at_s * self._clock_rate, next(self._order), action))

    def _begin(self, kind: str) -> None:
        self._active[kind] += 1
        if kind == FaultKind.RESET:
            self._sketch = self._boot(0)

    def _end(self, kind: str) -> None:
        self._active[kind] -= 1
        if kind == FaultKind.RESET:
            self._sketch, self._booted_s = self._boot(0), self._time_s
        self.plugs += kind == FaultKind.UNPLUG

    def _note_change(self, before: list[float]) -> None:
        """Accounts for inputs that change between samples, so that the plant gets their mean over the period."""
        if before is not (after := self._sketch.inputs):
            since_s = self._time_s - self._samples * self.rig.dt
            self._excess = [e + (b - a) * since_s for e, b, a in zip(self._excess, before, after, strict=True)]

    def _sample(self) -> None:
        mean = [u + excess / self.rig.dt for u, excess in zip(self._sketch.inputs, self._excess, strict=True)]
        self._excess, self._samples = [0.0] * len(mean), self._samples + 1
        self.stand_in.advance(mean)
        active = self._active
        if not active[FaultKind.STUCK]:
            self._y = self.stand_in.measure()
        y = [math.nan] * len(self._y) if active[FaultKind.NAN] else self._y
        if active[FaultKind.SPIKE]:
            y = self.stand_in.spike()
        if not active[FaultKind.RESET]:
            self._transmit(self._sketch.sample(y, mean, self._time_s - self._booted_s))

    def _transmit(self, message: bytes) -> None:
        active = self._active
        if active[FaultKind.SILENCE] or active[FaultKind.UNPLUG]:
            return
        if active[FaultKind.CORRUPT]:
            message = self._flip_one_bit(message)
        if active[FaultKind.CUT]:
            message = message[: len(message) // 2]
        if active[FaultKind.GARBAGE]:
            message += self._rng.bytes(int(self._rng.integers(1, _MOST_GARBAGE)))
        if active[FaultKind.ENDLESS]:
            message = _ENDLESS_LINE
        self._held = (self._held + message)[:_MOST_HELD]
        if not active[FaultKind.STALL]:
            self._sent, self._held = (self._sent + self._held)[-_MOST_HELD:], b""

    def _flip_one_bit(self, message: bytes) -> bytes:
        damaged = bytearray(message)
        damaged[self._rng.integers(len(message))] ^= 1 << int(self._rng.integers(8))
        return bytes(damaged)

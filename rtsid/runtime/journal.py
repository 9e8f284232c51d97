"""Gathers a run's samples, ticks and events into the blocks that leave the loop."""

from __future__ import annotations

from collections import deque
from collections.abc import Collection, Sequence
from typing import Any

from rtsid._tick import append_row
from rtsid.logs.recording import Block, Header

Event = tuple[float, str]
_EVENTS_KEPT = 1000
_FIRST_BYTES = 100_000


class Journal:
    def __init__(self, header: Header) -> None:
        self._no_command = [float("nan")] * len(header.rig.driven)
        self._samples, self._ticks = bytearray(), bytearray()
        self._new_events: list[Event] = []
        self._blocks = 0
        self.events: deque[Event] = deque(maxlen=_EVENTS_KEPT)
        self.first_samples = bytearray()
        self.time_s = 0.0

    def add_sample(self, time_s: float, gap: bool, y: Sequence[float], u: Sequence[float]) -> None:
        append_row(self._samples, (time_s, gap), y, u)

    def add_tick(
        self, timing: Collection[float], command: Sequence[float] | None, parameters: Collection[float]
    ) -> None:
        append_row(self._ticks, timing, command or self._no_command, parameters)

    def say(self, text: str) -> None:
        event = (self.time_s, str(text))
        self.events.append(event)
        self._new_events.append(event)

    def seal(self, dt: float, ending: dict[str, Any] | None = None) -> Block:
        block = Block(self._blocks, dt, bytes(self._samples), bytes(self._ticks), self._new_events, ending)
        self._samples, self._ticks, self._new_events = bytearray(), bytearray(), []
        self._blocks += 1
        if len(self.first_samples) < _FIRST_BYTES:
            self.first_samples += block.samples
        return block

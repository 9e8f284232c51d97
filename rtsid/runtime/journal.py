"""Gathers a run's samples, ticks and events into the blocks that leave the loop."""

from __future__ import annotations

import struct
from collections import deque
from collections.abc import Iterable, Sequence
from typing import Any

from rtsid.logs.recording import TICK_COLUMNS, Block, Header

Event = tuple[float, str]
_EVENTS_KEPT = 1000
_FIRST_BYTES = 100_000


class Journal:
    def __init__(self, header: Header) -> None:
        rig = header.rig
        self._pack_sample = struct.Struct(f"<{2 + len(rig.outputs) + len(rig.inputs)}d").pack
        self._pack_tick = struct.Struct(f"<{len(TICK_COLUMNS) + len(rig.driven) + len(header.parameters)}d").pack
        self._no_command = [float("nan")] * len(rig.driven)
        self._samples: list[bytes] = []
        self._ticks: list[bytes] = []
        self._new_events: list[Event] = []
        self._blocks = 0
        self.events: deque[Event] = deque(maxlen=_EVENTS_KEPT)
        self.first_samples = bytearray()
        self.time_s = 0.0

    def add_sample(self, time_s: float, gap: bool, y: Sequence[float], u: Sequence[float]) -> None:
        self._samples.append(self._pack_sample(time_s, gap, *y, *u))

    def add_tick(self, timing: Iterable[float], command: Sequence[float] | None, parameters: Iterable[float]) -> None:
        self._ticks.append(self._pack_tick(*timing, *(command or self._no_command), *parameters))

    def say(self, text: str) -> None:
        event = (self.time_s, str(text))
        self.events.append(event)
        self._new_events.append(event)

    def seal(self, dt: float, ending: dict[str, Any] | None = None) -> Block:
        block = Block(self._blocks, dt, b"".join(self._samples), b"".join(self._ticks), self._new_events, ending)
        self._samples, self._ticks, self._new_events = [], [], []
        self._blocks += 1
        if len(self.first_samples) < _FIRST_BYTES:
            self.first_samples += block.samples
        return block

"""Gives each reading the input that acted after it, and queues the pair for the estimators."""

from __future__ import annotations

import math
from collections import deque
from collections.abc import Sequence

from rtsid.adapters.base import Reading
from rtsid.errors import RigError
from rtsid.rig import Rig

Pair = tuple[float, bool, Sequence[float], Sequence[float]]
"""time_s, gap, y, u"""

BACKLOG = 4096
_ENOUGH_INTERVALS = 10
_ENOUGH_TICKS = 100  # arrival times are only as fine as a tick, so they give the sample time to 1% after this many
_SAME_RATE = 0.02  # closer than this, the difference is the two clocks' and not the rig's


class Pairing:
    def __init__(self, rig: Rig) -> None:
        self._inputs, self._period_s = rig.inputs, rig.dt
        self._all_driven = rig.driven == rig.inputs
        self._commanded = [rig.driven.index(s) if s in rig.driven else None for s in rig.inputs]
        self._latest = [math.nan] * len(rig.inputs)  # the last good reading of each
        self._waiting: Pair | None = None  # its input comes with the next reading
        self._command: Sequence[float] = ()
        self._last_time_s: float | None = None
        self._intervals, self._span_s = 0, 0.0
        self._gap = self._clocked = False
        self.queue: deque[Pair] = deque()
        self.dropped = 0
        self.takes_reports_as_they_stand = False

    def gap(self) -> None:
        self._gap = True

    def add(self, readings: Sequence[Reading], time_s: float, before: Sequence[float], after: Sequence[float]) -> None:
        """`after` is the command written once the newest reading was seen. The others were followed by `before`."""
        left = len(readings)
        for y, reported, rig_time_s, gap, u_before in readings:
            left -= 1
            gap, self._gap = gap or self._gap, False
            command = before if left else after
            self._clocked = rig_time_s is not None
            stamp_s = time_s if rig_time_s is None else rig_time_s
            self._measure(stamp_s, skip=gap or (time_s == 0 and not self._clocked))
            if self._waiting:
                self._release(reported if u_before and not gap else None)
            u = command if reported is None and self._all_driven else self._merge(reported, command)
            self.takes_reports_as_they_stand = reported is not None and not u_before
            pair = (stamp_s, gap, tuple(y), u)  # a copy: an adapter may use its array again
            if u_before:
                self._waiting, self._command = pair, command
            else:
                self.queue.append(pair)
        if len(self.queue) > BACKLOG:
            self._drop_oldest()

    def inputs(self, reported: Sequence[float | None] | None, command: Sequence[float]) -> Sequence[float]:
        """For a controller: its own commands, and not the board's word on them, which hides the link's delay."""
        if self._all_driven:
            return tuple(command)
        for i, value in enumerate(self._merge(reported, command)):
            if math.isfinite(value):
                self._latest[i] = value
        return [
            value if place is None else command[place]
            for value, place in zip(self._latest, self._commanded, strict=True)
        ]

    def flush(self) -> None:
        if self._waiting:
            self._release(None)

    @property
    def dt(self) -> float:
        """The time between samples. It is not the loop's period if the rig prints faster or slower."""
        least_span_s = 0 if self._clocked else _ENOUGH_TICKS * self._period_s
        if self._intervals < _ENOUGH_INTERVALS or self._span_s <= least_span_s:
            return self._period_s
        measured = self._span_s / self._intervals
        return self._period_s if abs(measured / self._period_s - 1) < _SAME_RATE else float(f"{measured:.3g}")

    def _measure(self, stamp_s: float, skip: bool) -> None:
        if not skip and self._last_time_s is not None and stamp_s >= self._last_time_s:
            self._intervals += 1
            self._span_s += stamp_s - self._last_time_s
        self._last_time_s = stamp_s

    def _release(self, reported: Sequence[float | None] | None) -> None:
        assert self._waiting
        stamp_s, gap, y, u = self._waiting
        self.queue.append((stamp_s, gap, y, u if reported is None else self._merge(reported, self._command)))
        self._waiting = None

    def _merge(self, reported: Sequence[float | None] | None, command: Sequence[float]) -> list[float]:
        values = [None] * len(self._inputs) if reported is None else reported
        if len(values) != len(self._inputs):
            raise RigError(f"the adapter read {len(values)} inputs, and the rig has {len(self._inputs)}.")
        u = []
        for signal, value, place in zip(self._inputs, values, self._commanded, strict=True):
            if value is not None:
                u.append(value)
            elif place is not None:
                u.append(command[place])
            else:
                raise RigError(f'the rig does not report "{signal.name}". To drive it, give its limits as low:high.')
        return u

    def _drop_oldest(self) -> None:
        while len(self.queue) > BACKLOG // 2:
            self.queue.popleft()
            self.dropped += 1
        stamp_s, _, y, u = self.queue[0]
        self.queue[0] = (stamp_s, True, y, u)

"""Watches what the rig reports: is it there, is it a number, is it in range."""

from __future__ import annotations

import math
from collections.abc import Sequence

from rtsid._tick import Limits, all_finite
from rtsid.adapters.base import Reading
from rtsid.errors import RigError
from rtsid.rig import Rig, Signal


class OutOfRange(RigError):
    def __init__(self, signal: Signal, place: int, value: float) -> None:
        super().__init__(f'"{signal.name}" is {value:g}, out of its range {signal.low:g}:{signal.high:g}.')
        self.place, self.value = place, value


class Sensors:
    def __init__(self, rig: Rig) -> None:
        self._outputs = rig.outputs
        self._limits = Limits(rig.outputs)
        self.patience_s = max(0.5, 5 * rig.dt)
        self.heard_s = 0.0
        """When the last whole sample came."""
        self._last_broken: Sequence[float] = ()

    def newest(self, readings: Sequence[Reading], time_s: float) -> Sequence[float] | None:
        """The last whole measurement. Raises RigError if any is out of range."""
        newest = None
        for reading in readings:
            y = reading.y
            if len(y) != len(self._outputs):
                raise RigError(f"the adapter read {len(y)} values for the outputs {self._names(self._outputs)}.")
            if (place := self._limits.first_outside(y)) >= 0:
                raise OutOfRange(self._outputs[place], place, y[place])
            if all_finite(y):
                newest, self.heard_s, self._last_broken = y, time_s, ()
            else:
                self._last_broken = y
        return newest

    def silence(self, seconds: float) -> str:
        broken = [s for s, value in zip(self._outputs, self._last_broken, strict=False) if not math.isfinite(value)]
        return f"no reading of {self._names(broken or self._outputs)} for {seconds:g} s."

    @staticmethod
    def _names(signals: Sequence[Signal]) -> str:
        return ", ".join(f'"{signal.name}"' for signal in signals)

"""Checks that a board which reports its inputs sets them as it is told."""

from __future__ import annotations

import math
from collections.abc import Sequence

from rtsid.rig import Rig

_MISMATCH = 0.25  # of an input's range: more than rounding, or a board's own deadband
_LEAST_APPROACH = 0.05  # of that range: a board that limits the slew comes this much nearer within the patience
_PATIENCE_S, _PATIENCE_TICKS = 1.0, 10  # whichever is longer


class ReadbackCheck:
    """Compares one driven input's command with the value that the board reports for it."""

    def __init__(self, rig: Rig, command: int) -> None:
        self.command, self._signal = command, rig.driven[command]
        self._input = rig.inputs.index(self._signal)
        self._span = self._signal.high - self._signal.low
        self._patience = max(_PATIENCE_TICKS, round(_PATIENCE_S * rig.rate_hz))
        self._ticks_apart = 0  # in which the board's value has been far from the command, and has not neared it
        self.reported = self._apart_from = math.nan  # the latest value, and the one as those ticks began
        self._low, self._high = math.inf, -math.inf  # the range over which the board has obeyed

    def is_ignored(self, reported: Sequence[float | None], commands: Sequence[float]) -> bool:
        """Takes each tick's report of all inputs. Returns whether the board has ignored the command for too long."""
        value = reported[self._input]
        if value is None or not math.isfinite(value):
            return False
        self.reported, error, far = value, commands[self.command] - value, _MISMATCH * self._span
        if abs(error) < far:
            self._low, self._high, self._ticks_apart = min(self._low, value), max(self._high, value), 0
            return False
        if not self._ticks_apart or math.copysign(1, error) * (value - self._apart_from) > _LEAST_APPROACH * self._span:
            self._apart_from, self._ticks_apart = value, 0
        # A board may cap the input on its own. It has then obeyed up to there before.
        capped = self._high - self._low > far and (value >= self._high if error > 0 else value <= self._low)
        self._ticks_apart = 0 if capped and abs(value - self._signal.safe_value) > far else self._ticks_apart + 1
        return self._ticks_apart > self._patience

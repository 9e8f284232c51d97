"""Whether a board that reports its inputs sets them as it is told."""

from __future__ import annotations

import math
from collections.abc import Sequence

from rtsid.rig import Rig

_APART = 0.25  # of an input's range: more than rounding, or a board's own deadband
_FOLLOWED = 0.05  # a board that limits the slew comes at least this much nearer within the patience
_PATIENCE_S, _PATIENCE_TICKS = 1.0, 10


class Echo:
    """Of one driven input."""

    def __init__(self, rig: Rig, command: int) -> None:
        self.command, self._signal = command, rig.driven[command]
        self._place = rig.inputs.index(self._signal)
        self._span = self._signal.high - self._signal.low
        self.patience = max(_PATIENCE_TICKS, round(_PATIENCE_S * rig.rate_hz))
        self.apart = 0
        """Ticks in which the board's value has been far from the command, and has not followed it."""
        self.reported = self._from = math.nan
        self._low, self._high = math.inf, -math.inf

    def ignores(self, reported: Sequence[float | None], commands: Sequence[float]) -> bool:
        value = reported[self._place]
        if value is None or not math.isfinite(value):
            return False
        self.reported, miss = value, commands[self.command] - value
        if abs(miss) < _APART * self._span:
            self._low, self._high, self.apart = min(self._low, value), max(self._high, value), 0
            return False
        if not self.apart or math.copysign(1, miss) * (value - self._from) > _FOLLOWED * self._span:
            self._from, self.apart = value, 0
        # A board may cap the input on its own. It has then followed up to there before.
        capped = self._high - self._low > _APART * self._span and (
            value >= self._high if miss > 0 else value <= self._low
        )
        self.apart = 0 if capped and abs(value - self._signal.safe_value) > _APART * self._span else self.apart + 1
        return self.apart > self.patience

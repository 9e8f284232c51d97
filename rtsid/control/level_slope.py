"""What can be said of one output with no model: its level, slope and noise."""

from __future__ import annotations

from collections import deque

from rtsid.rig import Signal

# The median of |second difference| of white noise with deviation 1.
_MEDIAN_BEND = 0.6745 * 6**0.5
# Excitation turns back once an output has used this share of the room between its rest and its limit.
_FENCE = 0.7
_TURN_BACK = 1.15  # steps are sized to use that room, so only one that heads this far beyond it is cut short
_NOISE_PEAK = 4.0  # deviations: white noise passes it once in 16,000 samples


class Gauge:
    def __init__(self, signal: Signal, first: float) -> None:
        self.signal = signal
        self.value = self.level = self.rest = self._trail = first
        self.goal: float | None = None
        """Its set-point, which it may be taken to however near its limit that is."""
        self._step = 0.0
        self._bends: deque[float] = deque(maxlen=64)
        self._quantum = 0.0
        self._pace = 0.5

    def update(self, value: float) -> None:
        step = value - self.value
        bend = abs(step - self._step)
        self._bends.append(bend)
        if bend > 1e-9 * abs(value) and (bend < self._quantum or not self._quantum):
            self._quantum = bend
        self.value, self._step = value, step
        self.level += self._pace * (value - self.level)
        self._trail += self._pace * (self.level - self._trail)

    def smooth_over(self, samples: float) -> None:
        slope = self.slope
        self._pace = 1 / max(samples, 2)
        self._trail = self.level - slope * (1 / self._pace - 1)

    @property
    def slope(self) -> float:
        return (self.level - self._trail) / (1 / self._pace - 1)

    def ahead(self, samples: float) -> float:
        """Where the output will be if it keeps its slope."""
        return self.level + self.slope * (samples + 1 / self._pace - 1)

    def noise(self) -> float:
        """The sensor's deviation. A counter at rest shows none, so its resolution counts as noise."""
        median = sorted(self._bends)[len(self._bends) // 2] if self._bends else 0.0
        return max(median / _MEDIAN_BEND, 0.4 * self._quantum)

    def tolerance(self) -> float:
        """An error within this may be noise, or rounding."""
        return max(_NOISE_PEAK * self.noise(), 1e-9 * abs(self.value))

    def band(self, target: float, wanted: float = 0.0) -> float:
        """How far to either side of a target the output may be moved in order to learn."""
        noise, room = self.noise(), min(self.signal.high - target, target - self.signal.low)
        return max(min(max(wanted, 0.15 * abs(target - self.rest), 8 * noise), 0.3 * room), 2 * noise, 1e-12)

    def room(self, direction: float) -> float:
        """How far from rest the excitation may take the output."""
        return _FENCE * (self.signal.high - self.rest if direction > 0 else self.rest - self.signal.low)

    def endangered(self, direction: float, lookahead: float) -> bool:
        """Whether it heads so far towards a limit that a step in this direction must end."""
        furthest = _TURN_BACK * self.room(direction)
        if self.goal is not None:
            furthest = max(furthest, direction * (self.goal - self.rest))
        return direction * (self.ahead(lookahead) - self.rest) > furthest > 0

"""What can be said of one output with no model: its level, slope and noise, and its room. Times are in samples."""

from __future__ import annotations

from collections import deque

from rtsid.rig import Signal

_NOISE_WINDOW = 64  # second differences
_SECOND_DIFFERENCE_OF_NOISE = 0.6745 * 6**0.5  # its median size, for white noise with a deviation of 1
_NOISE_OF_COUNTS = 0.4  # of the resolution: a counter at rest shows no noise, and may yet flicker
_ROUNDING = 1e-9  # of a reading: a smaller change is rounding
_NOISE_PEAK = 4.0  # deviations: white noise passes it once in 16,000 samples

_USABLE_ROOM = 0.7  # of the way from an output's rest to its limit: what excitation may use
_TURN_BACK = 1.15  # steps are sized to use that room, so only one that heads this far beyond it is cut short

# Excitation keeps within a band about its target.
_BAND_SHARE = 0.15  # of the way from the rest to the target,
_BAND_SIGMAS = 8  # or this much of the noise if that is more;
_BAND_ROOM = 0.3  # but at most this much of the way from the target to a limit,
_LEAST_BAND_SIGMAS = 2  # unless that would be lost in the noise


class LevelSlopeFilter:
    """Brown's double exponential smoothing: two equal low-pass filters in series, whose distance gives the slope."""

    def __init__(self, signal: Signal, first: float) -> None:
        self.signal = signal
        self.value = first
        """The latest reading."""
        self.level = self._twice_smoothed = first
        self.rest = first
        """Where the safe values leave the output. Its owner may know better than the first reading."""
        self.setpoint: float | None = None
        """The output may be taken there, however near its limit that is."""
        self._smoothing = 0.5  # the weight of a new reading
        self._last_step, self._resolution = 0.0, 0.0
        self._second_differences: deque[float] = deque(maxlen=_NOISE_WINDOW)

    def update(self, value: float) -> None:
        step = value - self.value
        size = abs(step - self._last_step)
        self._second_differences.append(size)
        if size > _ROUNDING * abs(value) and (size < self._resolution or not self._resolution):
            self._resolution = size
        self.value, self._last_step = value, step
        self.level += self._smoothing * (value - self.level)
        self._twice_smoothed += self._smoothing * (self.level - self._twice_smoothed)

    def smooth_over(self, samples: float) -> None:
        """Sets the filters' time constant, and keeps the level and the slope."""
        slope = self.slope
        self._smoothing = 1 / max(samples, 2)
        self._twice_smoothed = self.level - slope * (1 / self._smoothing - 1)

    @property
    def slope(self) -> float:
        return (self.level - self._twice_smoothed) / (1 / self._smoothing - 1)

    def ahead(self, samples: float) -> float:
        """Where the output will be if it keeps its slope. This makes up for the lag of `level`."""
        return self.level + self.slope * (samples + 1 / self._smoothing - 1)

    def noise(self) -> float:
        """The sensor's standard deviation, from the median second difference, in which a steady slope cancels."""
        sizes = self._second_differences
        median = sorted(sizes)[len(sizes) // 2] if sizes else 0.0
        return max(median / _SECOND_DIFFERENCE_OF_NOISE, _NOISE_OF_COUNTS * self._resolution)

    def tolerance(self) -> float:
        """An error within this may be noise, or rounding."""
        return max(_NOISE_PEAK * self.noise(), _ROUNDING * abs(self.value))

    def band(self, target: float, wanted: float = 0.0) -> float:
        """How far to either side of a target the output may be moved in order to learn: `wanted`, if there is room."""
        noise, room = self.noise(), min(self.signal.high - target, target - self.signal.low)
        wanted = max(wanted, _BAND_SHARE * abs(target - self.rest), _BAND_SIGMAS * noise)
        return max(min(wanted, _BAND_ROOM * room), _LEAST_BAND_SIGMAS * noise, 1e-12)

    def room(self, direction: float) -> float:
        """How far from rest the excitation may take the output, to the side that has the sign of `direction`."""
        return _USABLE_ROOM * (self.signal.high - self.rest if direction > 0 else self.rest - self.signal.low)

    def heads_for_limit(self, direction: float, lookahead: float) -> bool:
        """Whether it will be so far out, `lookahead` samples on, that a step in this direction must end."""
        furthest = _TURN_BACK * self.room(direction)
        if self.setpoint is not None:
            furthest = max(furthest, direction * (self.setpoint - self.rest))
        return direction * (self.ahead(lookahead) - self.rest) > furthest > 0

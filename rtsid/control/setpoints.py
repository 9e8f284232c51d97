"""Set-points: numbers, or schedules over the run's time."""

from __future__ import annotations

import bisect
import itertools
import math
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from rtsid.arrays import Floats
from rtsid.errors import InputError
from rtsid.logs import names
from rtsid.rig import Rig, Signal

_INSTANT_S = 1e-6  # in which a step is taken to happen, for interpolation
_STILL_A_RAMP = 1.2  # times the steepest slope that has lasted: a live set-point that moves faster may have stepped
_FORMS = "300, or a schedule such as 300/500@20/~100@60 (500 from 20 s on, then a ramp to 100 at 60 s)"


class Schedule:
    """A set-point over time, from points of (time in seconds, value, whether a ramp leads there). Raises ValueError."""

    def __init__(self, points: list[tuple[float, float, bool]]) -> None:
        self._points, self._times = points, [point[0] for point in points]
        self.values = [point[1] for point in points]
        corners = [
            corner
            for (_, before, _), (time, value, ramp) in zip(points[:1] + points, points, strict=False)
            for corner in ([] if ramp else [(time - _INSTANT_S, before)]) + [(time, value)]
        ]
        self._step_times = [time for time, _, ramp in points[1:] if not ramp] + [math.inf]
        self._corners = np.reshape(corners, (-1, 2)).T.copy()
        in_order = all(earlier < later for earlier, later in itertools.pairwise(self._times))
        if not (points and in_order and all(map(math.isfinite, self._times + self.values))):
            raise ValueError

    @classmethod
    def parse(cls, text: str) -> Schedule:
        points = []
        for index, part in enumerate(text.split("/")):
            value, timed, time = part.strip().removeprefix("~").partition("@")
            seconds = float(time.strip().removesuffix("s")) if timed or index else 0.0
            points.append((seconds, float(value), part.strip().startswith("~")))
        return cls(points)

    def preview(self, times_s: Floats) -> Floats:
        """The values at these times, up to the next step. To foresee that would leave a value that is still wanted."""
        step = bisect.bisect_right(self._step_times, times_s[0])
        return np.interp(np.minimum(times_s, self._step_times[step] - _INSTANT_S), *self._corners)

    def __call__(self, time_s: float) -> float:
        index = bisect.bisect_right(self._times, time_s)
        start, value, _ = self._points[max(index - 1, 0)]
        if 0 < index < len(self._points) and self._points[index][2]:
            end, goal, _ = self._points[index]
            return value + (goal - value) * (time_s - start) / (end - start)
        return value


class RampDetector:
    """Tells a ramp from a set-point that stands, steps or jitters."""

    def __init__(self) -> None:
        self._value, self._slope = math.nan, 0.0

    def update(self, value: float) -> bool:
        """Takes each sample's set-point. Returns whether it has moved the same way twice in a row."""
        slope, before = value - self._value, self._slope
        self._value, self._slope = value, slope
        return slope * before > 0


class Setpoints(Mapping[str, float]):
    """The present set-point of each tracked output. Assign to one at any time, from any thread, to change it."""

    def __init__(self, given: Mapping[str, Any]) -> None:
        if not given:
            raise InputError("there is no set-point. Give one, as in --track speed=300.")
        self._sources = {name: _source(name, value) for name, value in given.items()}
        self._signals: dict[str, Signal] = {}
        self._time_s = 0.0
        self._steepest = [0.0] * len(given)  # of each live set-point: the steepest slope that has lasted
        self.start_s = 0.0
        """The run's time at which schedules begin."""
        self.held: dict[str, float] = {}
        """Values that stand in for schedules that have not begun."""
        self._recent: deque[tuple[float, list[float]]] = deque(maxlen=3)  # the last times, and the values at each

    def bind(self, rig: Rig) -> list[int]:
        """Starts the clock again. Returns the position of each tracked output among the rig's."""
        self._time_s, self.start_s, self.held = 0.0, 0.0, {}
        self._recent.clear()
        known = [signal.name for signal in rig.outputs]
        positions = []
        for name, source in self._sources.items():
            position = names.find(name, known)
            if position is None:
                raise InputError(f'"{name}" has a set-point but is not an output. The outputs are: {", ".join(known)}.')
            if position in positions:
                raise InputError(f'"{name}" has two set-points.')
            positions.append(position)
            self._signals[name] = rig.outputs[position]
            self._check(name, source)
        return positions

    def at(self, time_s: float) -> list[float]:
        """Moves the clock on to a new sample, and returns the set-points there."""
        self._time_s = time_s
        values = [self[name] for name in self._sources]
        self._recent.append((time_s, values))
        return values

    def preview(self, first_s: float, step_s: float, table: Floats, columns: Sequence[int]) -> None:
        """Fills these columns of `table` with the set-points to come, a row for each step from `first_s` on.

        A schedule's ramps are known. A live set-point is extrapolated along its slope.
        """
        for place, (name, source) in enumerate(self._sources.items()):
            coming: Floats | float = self._recent[-1][1][place]
            if isinstance(source, Schedule) and len(source.values) > 1:
                if name not in self.held:
                    coming = source.preview(first_s - self.start_s + _times(step_s, len(table)))
            elif slope := self._slope(place):
                signal, times_s = self._signals[name], first_s - self._time_s + _times(step_s, len(table))
                coming = np.clip(coming + slope * times_s, signal.low, signal.high)
            table[:, columns[place]] = coming

    @property
    def latest(self) -> dict[str, float]:
        """The set-points of the last sample. To look at them calls no function of the user's."""
        return dict(zip(self._sources, self._recent[-1][1], strict=True)) if self._recent else {}

    def excursion(self, name: str) -> float:
        """The way from a schedule's first value to its furthest; 0 for any other set-point."""
        source = self._sources[name]
        return (
            max((value - source.values[0] for value in source.values), key=abs) if isinstance(source, Schedule) else 0
        )

    def _slope(self, place: int) -> float:
        """A live set-point's, in a second. One steeper than any that has lasted may be a step, and does not go on."""
        if len(self._recent) < 3:
            return 0.0
        pairs = itertools.pairwise(self._recent)
        before, now = ((new[place] - old[place]) / (end - start) for (start, old), (end, new) in pairs)
        lasting = min(before, now, key=abs) if before * now > 0 else 0.0
        self._steepest[place] = max(self._steepest[place], abs(lasting))
        return now if abs(now) < _STILL_A_RAMP * self._steepest[place] else lasting

    def __getitem__(self, name: str) -> float:
        source = self._sources[name]
        if isinstance(source, Schedule):
            return self.held[name] if name in self.held else source(self._time_s - self.start_s)
        return self._within(name, source(self._time_s))

    def __setitem__(self, name: str, value: Any) -> None:
        if name not in self._sources:
            raise InputError(f'"{name}" is not tracked. The set-points are for: {", ".join(self._sources)}.')
        self._sources[name] = self._check(name, _source(name, value))
        self.held.pop(name, None)

    def __iter__(self) -> Iterator[str]:
        return iter(self._sources)

    def __len__(self) -> int:
        return len(self._sources)

    def _check(self, name: str, source: Callable[[float], float]) -> Callable[[float], float]:
        for value in source.values if isinstance(source, Schedule) else ():
            self._within(name, value)
        return source

    def _within(self, name: str, value: float) -> float:
        (self._signals.get(name) or Signal(name)).check_setpoint(value)
        return float(value)


@lru_cache(maxsize=4)
def _times(step_s: float, count: int) -> Floats:
    return step_s * np.arange(count, dtype=float)


def _source(name: str, given: Any) -> Callable[[float], float]:
    """A function of the time in seconds, from any of the forms that `Track` takes."""
    if callable(given):
        return given
    try:
        if isinstance(given, str):
            return Schedule.parse(given)
        pairs = given.items() if isinstance(given, Mapping) else given if hasattr(given, "__len__") else [(0, given)]
        return Schedule([(float(time), float(value), False) for time, value in pairs])
    except (TypeError, ValueError):
        raise InputError(f'the set-point of "{name}" is "{given}". Write a number such as {_FORMS}.') from None

"""Set-points: numbers, or schedules over the run's time."""

from __future__ import annotations

import bisect
import itertools
import math
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from rtsid.errors import InputError
from rtsid.logs import names
from rtsid.rig import Rig, Signal

_FORMS = "300, or a schedule such as 300/500@20/~100@60 (500 from 20 s on, then a ramp to 100 at 60 s)"


class Schedule:
    """Points of (time in seconds, value, whether a ramp leads there)."""

    def __init__(self, points: list[tuple[float, float, bool]]) -> None:
        self._points, self._times = points, [point[0] for point in points]
        self.values = [point[1] for point in points]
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

    def __call__(self, time_s: float) -> float:
        index = bisect.bisect_right(self._times, time_s)
        start, value, _ = self._points[max(index - 1, 0)]
        if 0 < index < len(self._points) and self._points[index][2]:
            end, goal, _ = self._points[index]
            return value + (goal - value) * (time_s - start) / (end - start)
        return value


class Setpoints(Mapping[str, float]):
    """The present set-point of each tracked output. Assign to one at any time, from any thread, to change it."""

    def __init__(self, given: Mapping[str, Any]) -> None:
        if not given:
            raise InputError("there is no set-point. Give one, as in --track speed=300.")
        self._sources = {name: _source(name, value) for name, value in given.items()}
        self._signals: dict[str, Signal] = {}
        self._time_s = 0.0

    def bind(self, rig: Rig) -> list[int]:
        """The position of each tracked output among the rig's."""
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
        self._time_s = time_s
        return [self[name] for name in self._sources]

    def __getitem__(self, name: str) -> float:
        source = self._sources[name]
        return source(self._time_s) if isinstance(source, Schedule) else self._within(name, source(self._time_s))

    def __setitem__(self, name: str, value: Any) -> None:
        if name not in self._sources:
            raise InputError(f'"{name}" is not tracked. The set-points are for: {", ".join(self._sources)}.')
        self._sources[name] = self._check(name, _source(name, value))

    def __iter__(self) -> Iterator[str]:
        return iter(self._sources)

    def __len__(self) -> int:
        return len(self._sources)

    def _check(self, name: str, source: Callable[[float], float]) -> Callable[[float], float]:
        for value in source.values if isinstance(source, Schedule) else ():
            self._within(name, value)
        return source

    def _within(self, name: str, value: float) -> float:
        signal = self._signals.get(name) or Signal(name)
        if not (math.isfinite(value) and signal.low <= value <= signal.high):
            raise InputError(f'the set-point of "{name}", {value:g}, is outside {signal.low:g}:{signal.high:g}.')
        return float(value)


def _source(name: str, given: Any) -> Callable[[float], float]:
    if callable(given):
        return given
    try:
        if isinstance(given, str):
            return Schedule.parse(given)
        pairs = given.items() if isinstance(given, Mapping) else given if hasattr(given, "__len__") else [(0, given)]
        return Schedule([(float(time), float(value), False) for time, value in pairs])
    except (TypeError, ValueError):
        raise InputError(f'the set-point of "{name}" is "{given}". Write a number such as {_FORMS}.') from None

"""A rig's own clock: which column it is, its unit, and where it wraps, skips or restarts."""

from __future__ import annotations

import math
import re
from collections.abc import Sequence
from enum import IntEnum

from rtsid.logs.names import find, require
from rtsid.logs.text.cells import TIME_OF_DAY

SECONDS_IN = {"s": 1.0, "ms": 1e-3, "us": 1e-6, "ns": 1e-9, "min": 60.0, "h": 3600.0, "days": 86400.0}
COUNTER_PERIODS = (2.0**15, 2.0**16, 2.0**24, 2.0**31, 2.0**32)
LATE = 1.5
"""A step of more periods than this lost a sample."""

_STEPS_ACROSS_A_WRAP = 10
_PACE_SMOOTHING = 0.1  # share of each step in a live clock's usual one
# A live clock's score rises by this with each irregular step, and falls by 1 with each regular one.
_IRREGULAR_STEP = 4
_NO_CLOCK = 16  # above this score, the column is not believed
_HIGHEST_SCORE = 40

_UNIT_WORDS = {
    word: unit
    for unit, words in {
        "s": "s sec secs second seconds sek sekunden segundos",
        "ms": "ms msec millis millisec millisecond milliseconds",
        "us": "us µs μs usec micros microsecond microseconds",
        "ns": "ns nanos nanoseconds",
        "min": "min mins minutes",
        "h": "h hours",
        "days": "days",
    }.items()
    for word in words.split()
}
_TIME_WORDS = {
    "time",
    "timestamp",
    "elapsed",
    "uptime",
    "datetime",
    "zeit",
    "tempo",
    "tiempo",
    "tijd",
    "czas",
    "время",
    "时间",
}
_HINTS = {"t", "ts", "date", "stamp", "clock", "temps", "tid", "ms", "us", "millis", "micros", "seconds", "sec", "secs"}
_SLOW_WORD = re.compile(r"temp|temperatur.*|therm.*|celsius|heater|oven|boiler|room|humidity|moisture|level|tank|ph")
_SLOW_UNITS = {"°C", "°F", "C", "K", "degC", "%RH", "ppm"}
_WORD = re.compile(r"[A-Z]?[^\W\dA-Z_]+|[A-Z]+(?![a-z])|\d+")


class Likeness(IntEnum):
    """How much a column's name is like a clock's."""

    NONE = 0
    POSSIBLE = 1  # `t`, `loop time`
    CERTAIN = 2  # `time_ms`


def likeness(name: str, unit: str = "") -> Likeness:
    """Whether a column may be a clock, by its name and unit alone."""
    words = _words(name)
    if _TIME_WORDS.intersection(words) and all(word in _TIME_WORDS or word in _UNIT_WORDS for word in words):
        return Likeness.CERTAIN
    if name == "T" and unit and not unit_of(name, unit):  # a temperature
        return Likeness.NONE
    timed = unit_of(name, unit) in ("s", "ms", "us") and (len(words) > 1 or bool(unit))
    axis = words in (["x", "axis"], ["x", "value"])  # oscilloscopes and LabVIEW
    return Likeness(timed or axis or any(word in _TIME_WORDS or word in _HINTS for word in words))


def only_time(name: str) -> bool:
    """True for `t` and `t_us`, and not for `loop time`. `T` is a temperature."""
    return bool(likeness(name)) and set(_words(name)) <= _TIME_WORDS | _HINTS | set(_UNIT_WORDS) and name != "T"


def is_slow(name: str, unit: str) -> bool:
    """Whether a column names a quantity that people log once in many seconds."""
    return unit in _SLOW_UNITS or any(map(_SLOW_WORD.fullmatch, _words(name)))


def unit_of(name: str, unit: str = "") -> str | None:
    """The unit of time that a column states, in its name or beside it."""
    if unit == TIME_OF_DAY:
        return "s"
    return _UNIT_WORDS.get(unit.lower()) if unit else _UNIT_WORDS.get("".join(_words(name)[-1:]))


def named_clock(time: str, names: Sequence[str], source: str) -> tuple[int, str | None]:
    """The column and unit in a `--time` of `name` or `name:unit`."""
    name, _, unit = time.rpartition(":")
    if not name or unit.lower() not in _UNIT_WORDS or find(time, names) is not None:
        name, unit = time, ""
    advice = f"--time takes a column, or column:unit with one of {', '.join(SECONDS_IN)}."
    return require(name, names, source, advice), _UNIT_WORDS.get(unit.lower())


def nearest_unit(step: float, period_s: float) -> str:
    """The unit in which `step` is most like a period known from elsewhere."""
    return min(("s", "ms", "us", "ns"), key=lambda unit: abs(math.log(step * SECONDS_IN[unit] / period_s)))


def unwrapped_step(step: float, usual: float, periods: Sequence[float] = COUNTER_PERIODS) -> float:
    """A step backwards is a wrap if it is a few usual steps short of a period. Otherwise it stays negative."""
    return (
        next((step + period for period in periods if 0 <= step + period <= _STEPS_ACROSS_A_WRAP * usual), step)
        if step < 0
        else step
    )


class RigClock:
    """Follows the time column of a live stream. `period_s` is the time between samples, roughly."""

    def __init__(self, index: int, unit: str | None, period_s: float) -> None:
        self.index, self._unit, self._period_s = index, unit, period_s
        self._last = math.nan
        self._time_s = 0.0
        self._usual_s = period_s
        self._irregularity = 0

    @classmethod
    def find(
        cls, names: Sequence[str], units: Sequence[str], period_s: float, time: str | None = None
    ) -> RigClock | None:
        """The clock among `names`, if one is. `time` names it, as `name` or `name:unit`."""
        if time:
            index, unit = named_clock(time, names, "the rig")
            return cls(index, unit or unit_of(names[index], units[index]), period_s)
        for index in sorted(range(len(names)), key=lambda i: -likeness(names[i], units[i])):
            if only_time(names[index]) and likeness(names[index], units[index]) and units[index] != TIME_OF_DAY:
                return cls(index, unit_of(names[index], units[index]), period_s)
        return None

    def behind_s(self, values: Sequence[float]) -> float:
        """How long before the newest sample this one was taken. NaN while the clock's unit is not known."""
        return (self._last - values[self.index]) * SECONDS_IN[self._unit] if self._unit else math.nan

    def advance(self, values: Sequence[float]) -> tuple[float | None, bool]:
        """Seconds since the first sample, which never go back, and whether samples were lost before this one.

        A column that mostly does not step like a clock gives None, and no gaps.
        """
        value, last = values[self.index], self._last
        if not math.isfinite(value):
            return None, False
        self._last = value
        if math.isnan(last):
            return self._time_s, False
        if self._unit is None and value > last:
            self._unit = nearest_unit(value - last, self._period_s)
        scale = SECONDS_IN[self._unit or "s"]
        step_s = unwrapped_step(value - last, self._usual_s / scale) * scale
        regular = 0 < step_s <= LATE * self._usual_s
        if step_s > 0:  # the rig may keep another pace than it was said to
            self._usual_s += _PACE_SMOOTHING * (min(step_s, 3 * self._usual_s) - self._usual_s)
        self._irregularity = (
            max(self._irregularity - 1, 0) if regular else min(self._irregularity + _IRREGULAR_STEP, _HIGHEST_SCORE)
        )
        self._time_s += step_s if step_s >= 0 else self._usual_s
        return (None, False) if self._irregularity > _NO_CLOCK else (self._time_s, not regular and step_s != 0)


def _words(name: str) -> list[str]:
    return [word.lower() for word in _WORD.findall(name)]

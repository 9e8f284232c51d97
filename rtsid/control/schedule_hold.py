"""Holds schedules back until the rig has been learned, for a profile that must be right the first time."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from rtsid.control.setpoints import Setpoints

_REHEARSAL = 0.25  # of the way from a schedule's first value to its furthest
_READY = 0.05  # of that way
_PATIENCE = 4  # times as long as the learning took, after which it starts from wherever the rig is


class Overture:
    """A rig learns nothing where it rests, so a schedule that starts about there is rehearsed part of the way."""

    def __init__(self, setpoints: Setpoints, y: Sequence[float], say: Callable[[str], None]) -> None:
        """`y` has the tracked outputs, here and below."""
        self._setpoints, self._say = setpoints, say
        self._ways = {name: setpoints.way(name) for name in setpoints}
        self._firsts, self._began, self._learned_s = dict(setpoints), dict(zip(setpoints, y, strict=True)), 0.0
        setpoints.standing = {
            name: first + _REHEARSAL * way * (abs(first - value) < _REHEARSAL * abs(way))
            for (name, first), way, value in zip(self._firsts.items(), self._ways.values(), y, strict=True)
            if way
        }

    def update(self, time_s: float, y: Sequence[float], learned: bool) -> None:
        setpoints = self._setpoints
        if not (learned and setpoints.standing):
            return
        self._learned_s = self._learned_s or time_s
        setpoints.standing = {name: self._firsts[name] for name in setpoints.standing}
        values = dict(zip(setpoints, y, strict=True))
        if (
            all(self._is_back(name, values[name]) for name in setpoints.standing)
            or time_s > _PATIENCE * self._learned_s
        ):
            setpoints.standing, setpoints.start_s = {}, time_s
            self._say("The rig is learned. The schedule starts now.")

    def _is_back(self, name: str, value: float) -> bool:
        """At the first value, or where it began if that is further on: a heater cannot get below the room."""
        first, way = self._firsts[name], self._ways[name]
        began = (self._began[name] - first) / way
        return -_READY < (value - first) / way < _READY + (began if 0 < began < _REHEARSAL else 0)

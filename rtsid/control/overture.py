"""Holds schedules back until the rig has been learned, for a profile that must be right the first time."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from rtsid.control.setpoints import Setpoints

_REHEARSAL = 0.25  # of the way from a schedule's first value to its furthest
_READY = 0.05  # of that way


class Overture:
    """A rig learns nothing where it rests, so a schedule that starts about there is rehearsed part of the way."""

    def __init__(self, setpoints: Setpoints, y: Sequence[float], say: Callable[[str], None]) -> None:
        """`y` has the tracked outputs, here and below."""
        self._setpoints, self._say = setpoints, say
        self._ways = {name: setpoints.way(name) for name in setpoints}
        self._firsts = dict(setpoints)
        setpoints.standing = {
            name: first + _REHEARSAL * way * (abs(first - value) < _REHEARSAL * abs(way))
            for (name, first), way, value in zip(self._firsts.items(), self._ways.values(), y, strict=True)
            if way
        }

    def update(self, time_s: float, y: Sequence[float], learned: bool) -> None:
        setpoints = self._setpoints
        if not (learned and setpoints.standing):
            return
        setpoints.standing = {name: self._firsts[name] for name in setpoints.standing}
        values = dict(zip(setpoints, y, strict=True))
        if all(
            abs(values[name] - first) < _READY * abs(self._ways[name]) for name, first in setpoints.standing.items()
        ):
            setpoints.standing, setpoints.start_s = {}, time_s
            self._say("The rig is learned. The schedule starts now.")

"""`--wait`: holds schedules back until the rig has been learned, for a profile that must be right the first time."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from rtsid.control.setpoints import Setpoints

_REHEARSAL = 0.25  # of a schedule's excursion: the way from its first value to its furthest
_READY = 0.05  # of that: an output this near to the first value is back there
_PATIENCE = 4  # times as long as the learning took, after which the schedules start from wherever the rig is


class ScheduleHold:
    """A rig learns nothing where it rests, so a schedule that starts about there is rehearsed part of the way."""

    def __init__(self, setpoints: Setpoints, y: Sequence[float], say: Callable[[str], None]) -> None:
        """`y` has the tracked outputs, here and below."""
        self._setpoints, self._say = setpoints, say
        self._excursions = {name: setpoints.excursion(name) for name in setpoints}
        self._firsts, self._began_at, self._learned_s = dict(setpoints), dict(zip(setpoints, y, strict=True)), 0.0
        setpoints.held = {
            name: first + _REHEARSAL * excursion * (abs(first - value) < _REHEARSAL * abs(excursion))
            for (name, first), excursion, value in zip(self._firsts.items(), self._excursions.values(), y, strict=True)
            if excursion
        }

    def update(self, time_s: float, y: Sequence[float], learned: bool) -> None:
        """Once the rig is `learned`, brings it back to the schedules' first values, and then starts them."""
        setpoints = self._setpoints
        if not (learned and setpoints.held):
            return
        self._learned_s = self._learned_s or time_s
        setpoints.held = {name: self._firsts[name] for name in setpoints.held}
        values = dict(zip(setpoints, y, strict=True))
        if all(self._is_back(name, values[name]) for name in setpoints.held) or time_s > _PATIENCE * self._learned_s:
            setpoints.held, setpoints.start_s = {}, time_s
            self._say("The rig is learned. The schedule starts now.")

    def _is_back(self, name: str, value: float) -> bool:
        """Whether it is at the first value, or where it began if that is further on: a heater stays above the room."""
        first, excursion = self._firsts[name], self._excursions[name]
        began = (self._began_at[name] - first) / excursion
        return -_READY < (value - first) / excursion < _READY + (began if 0 < began < _REHEARSAL else 0)

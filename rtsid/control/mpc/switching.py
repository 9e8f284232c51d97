"""The pilot at work, and for a while the one before it, which comes back if it predicts much better."""

from __future__ import annotations

from rtsid.control.law import Matrix
from rtsid.control.mpc.design import CATCH_UP, Design, Task
from rtsid.control.mpc.pilot import Pilot

_PROBATION = 300  # steps
_DOUBTFUL = 0.25  # of the limit below: a model that is this far behind is not the one to fall back on
_WORSE, _SLACK = 120.0, 1.0  # in -2 log likelihood: the limit of Page's CUSUM, and what it forgives in a step


class Succession:
    def __init__(self, task: Task, design: Design, rows: Matrix, rests: list[float]) -> None:
        """`rows` are the latest of the logbook, without a break."""
        self._task, self._rests = task, rests
        self.pilot = self._briefed(design, rows)
        self._previous: Pilot | None = None
        self._probation, self._deficit = 0, 0.0
        self.designs, self.rollbacks = 1, 0

    def adopt(self, design: Design, rows: Matrix) -> None:
        """The one to fall back on is the better of those that there are."""
        last, self.pilot = self.pilot, self._briefed(design, rows)
        self.pilot.inherit(last)
        self._previous = self._previous if self._previous and self._deficit > _DOUBTFUL * _WORSE else last
        self._probation, self._deficit = _PROBATION, 0.0
        self.designs += 1

    def observe(self, y: list[float], u: list[float]) -> bool:
        """Returns whether the newest design has been rolled back."""
        cost = self.pilot.observer.observe(y, u)
        if not (previous := self._previous):
            return False
        self._deficit = max(self._deficit + cost - previous.observer.observe(y, u) - _SLACK, 0)
        self._probation -= 1
        if worse := self._deficit > _WORSE:
            previous.inherit(self.pilot)
            self.pilot, self.rollbacks = previous, self.rollbacks + 1
        if worse or not self._probation:
            self._previous = None
        return worse

    def _briefed(self, design: Design, rows: Matrix) -> Pilot:
        pilot = Pilot(self._task, design, self._rests)
        pilot.observer.follow(rows[-CATCH_UP:])
        return pilot

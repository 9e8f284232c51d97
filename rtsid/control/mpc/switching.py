"""Switches to each new design without a bump, and back to the one before it if that predicts much better."""

from __future__ import annotations

from rtsid.control.mpc.controller import PredictiveController
from rtsid.control.mpc.design import WARM_UP_ROWS, Design, Task
from rtsid.lti import Floats

_PROBATION = 300  # steps for which the last controller's filter runs beside the new one's
# Page's CUSUM of the new filter's deviance (-2 log likelihood) over the old one's.
_CUSUM_SLACK = 1.0  # what it forgives in a step
_CUSUM_LIMIT = 120.0
_DOUBTFUL = 0.25  # of that limit: a model that is this far behind is not the one to fall back on


class ControllerSwitch:
    def __init__(self, task: Task, design: Design, rows: Floats, rests: list[float]) -> None:
        """`rows` are the latest of the training log, without a break. The safe values leave the outputs at `rests`."""
        self._task, self._rests = task, rests
        self.active = self._warmed_up(design, rows)
        self._fallback: PredictiveController | None = None
        self._probation, self._cusum = 0, 0.0
        self.designs, self.rollbacks = 1, 0

    def adopt(self, design: Design, rows: Floats) -> None:
        """Bumpless transfer to a new design. Of the two controllers before it, the better becomes the fallback."""
        last, self.active = self.active, self._warmed_up(design, rows)
        self.active.inherit(last)
        self._fallback = self._fallback if self._fallback and self._cusum > _DOUBTFUL * _CUSUM_LIMIT else last
        self._probation, self._cusum = _PROBATION, 0.0
        self.designs += 1

    def observe(self, y: list[float], u: list[float]) -> bool:
        """Gives the filters a step's readings and inputs. Returns whether the newest design has been rolled back."""
        deviance = self.active.observer.observe(y, u)
        if not (fallback := self._fallback):
            return False
        self._cusum = max(self._cusum + deviance - fallback.observer.observe(y, u) - _CUSUM_SLACK, 0)
        self._probation -= 1
        if worse := self._cusum > _CUSUM_LIMIT:
            fallback.inherit(self.active)
            self.active, self.rollbacks = fallback, self.rollbacks + 1
        if worse or not self._probation:
            self._fallback = None
        return worse

    def _warmed_up(self, design: Design, rows: Floats) -> PredictiveController:
        controller = PredictiveController(self._task, design, self._rests)
        controller.observer.replay(rows[-WARM_UP_ROWS:])
        return controller

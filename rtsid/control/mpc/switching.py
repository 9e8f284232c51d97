"""Switches to each new design without a bump, and back to the one before it if that predicts much better."""

from __future__ import annotations

import math
from collections.abc import Iterator

import numpy as np

from rtsid.arrays import Floats
from rtsid.control.mpc.controller import PredictiveController
from rtsid.control.mpc.design import WARM_UP_ROWS, Design, Task

_PROBATION = 300  # steps for which the last controller's filter runs beside the new one's
# Page's CUSUM of the new filter's deviance (-2 log likelihood) over the old one's.
_CUSUM_SLACK = 1.0  # what it forgives in a step
_CUSUM_LIMIT = 120.0
_DOUBTFUL = 0.25  # of that limit: a model that is this far behind is not the one to fall back on

_ROWS_A_PIECE = 30  # of a new filter's warm-up: about as much work as each other piece of it
_PIECES_PER_S = 50  # so the eight of a new design take some 0.2 s, or one tick of a slow loop


class Successor:
    """A new design's controller, which is built and has its filter warmed up in pieces, between commands.

    All at once, that would delay one command by a millisecond. In a simulated run it costs no time, and is not split.
    """

    def __init__(self, task: Task, design: Design, rows: Floats, rests: list[float]) -> None:
        """`rows` are the latest of the training log, without a break. The safe values leave the outputs at `rests`."""
        self._pieces = self._build(task, design, rows[-WARM_UP_ROWS:].copy(), rests)
        self._pieces_a_tick = math.ceil(_PIECES_PER_S * task.rig.dt)
        self.later_rows: list[list[float]] = []
        """Its owner adds those that the log gets meanwhile."""
        self.ready = task.timer is None

    def prepare(self) -> None:
        for _ in range(self._pieces_a_tick):
            self.ready = self.ready or next(self._pieces, True)

    def finish(self) -> PredictiveController:
        for _ in self._pieces:
            pass
        if self.later_rows:
            self._controller.observer.replay(np.array(self.later_rows))
        return self._controller

    def _build(self, task: Task, design: Design, rows: Floats, rests: list[float]) -> Iterator[bool]:
        """Yields False, for not yet ready, between its pieces."""
        planner = design.planner(task)
        yield False
        if design.correction:
            planner.observer.correction = design.correction.build(task)
            yield False
        self._controller = PredictiveController(task, design, planner, rests)
        for start in range(0, len(rows), _ROWS_A_PIECE):
            yield False
            planner.observer.replay(rows[start : start + _ROWS_A_PIECE])


class _Probation:
    """A two-sided CUSUM of how much worse a new controller's filter predicts than that of its `fallback`."""

    def __init__(self, fallback: PredictiveController) -> None:
        self.fallback, self.steps_left = fallback, _PROBATION
        self._behind = self._ahead = 0.0
        self._limit = _CUSUM_LIMIT

    def update(self, excess_deviance: float) -> None:
        self.steps_left -= 1
        self._behind = max(self._behind + excess_deviance - _CUSUM_SLACK, 0)
        self._ahead = max(self._ahead - excess_deviance - _CUSUM_SLACK, 0)
        # An early model may predict a rig at rest more sharply, and be lost whenever it moves. So the new model's
        # worst stretch must be worse than the fallback's.
        self._limit = max(self._limit, self._ahead)

    @property
    def doubt(self) -> float:
        """Over 1, the new controller has failed."""
        return self._behind / self._limit


class ControllerSwitch:
    def __init__(self, first: PredictiveController) -> None:
        self.active = first
        self._probation: _Probation | None = None
        self.designs, self.rollbacks = 1, 0

    def adopt(self, controller: PredictiveController) -> None:
        """Bumpless transfer to a new design. Of the two controllers before it, the better becomes the fallback."""
        last, self.active = self.active, controller
        self.active.inherit(last)
        earlier = self._probation
        self._probation = _Probation(earlier.fallback if earlier and earlier.doubt > _DOUBTFUL else last)
        self.designs += 1

    def observe(self, y: list[float], u: list[float]) -> bool:
        """Gives the filters a step's readings and inputs. Returns whether the newest design has been rolled back."""
        deviance = self.active.observer.observe(y, u)
        if not (probation := self._probation):
            return False
        probation.update(deviance - probation.fallback.observer.observe(y, u))
        if worse := probation.doubt > 1:
            probation.fallback.inherit(self.active)
            self.active, self.rollbacks = probation.fallback, self.rollbacks + 1
        if worse or not probation.steps_left:
            self._probation = None
        return worse

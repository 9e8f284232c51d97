"""From a model to the board's law: design the planner, follow it across the range, and fit gains along its path."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from rtsid.arrays import Floats
from rtsid.control.mpc.design import Design
from rtsid.control.mpc.design_model import DesignModel
from rtsid.control.mpc.designer import design
from rtsid.control.mpc.detuning import NoDesign
from rtsid.errors import InputError
from rtsid.export.board.equations import Equations
from rtsid.export.board.gains import OperatingPoint
from rtsid.export.board.law import Law, RunningLaw
from rtsid.export.board.request import ControllerRequest
from rtsid.export.board.scenario import Outcome, Scenario, ScenarioRun
from rtsid.model.model import Model

_POINTS = 5  # of the schedule, for one loop with hidden units or a curved sensor
_SLOWER_LANDINGS = (1, 1.5, 2.2, 3.3, 5, 8)  # a law cannot see a limit coming, so it may have to brake sooner
# Factors on a move's cost, and filters to skip. Dearer moves pass on less noise, which allows a quicker filter.
# The wary ones are for a law that hunts in the scenario in spite of its margins, as on a flared tank.
_TUNINGS, _WARY_TUNINGS = ((1, 0), (8, 0)), ((1, 3), (4, 6), (16, 8))
_SLIGHT_OVERSHOOT, _MOST_OVERSHOOT = 0.02, 0.1  # of a step, beyond the planner's
_SLIGHTLY_UNSETTLED, _MOST_UNSETTLED = 0.005, 0.02  # of the span, beyond the planner's
_MOST_ERROR = 3  # times the planner's


class Reduction(NamedTuple):
    law: Law
    board: Outcome
    planner: Outcome


def reduce(model: Model, request: ControllerRequest) -> Reduction:
    """Try tunings of the law in simulation, beside the planner, and keep the best. Raises if none is sound."""
    task = request.task
    equations = Equations.of(model.member, task, request.inputs)
    if not model.trust.ok:
        raise InputError(f"a board does not learn, so it needs a model that is trusted. {model.trust.reasons[0]}")
    try:
        planned = design(task, DesignModel.saved(task, model, request.goals), extra_delay=1)
    except NoDesign as reason:
        raise InputError(f"the model gives no controller. {reason}") from None
    scenario = Scenario(model, task, planned, request.fitted)
    path = scenario.run(scenario.planner())
    if not math.isfinite(path.outcome.error):
        raise InputError("in a simulated run on this model, even the planner lets an output leave its range.")
    points = _points(model, request, planned, path)

    def attempt(slower: float, dearer: float, skipped: int) -> Reduction | None:
        gains = [each for point in points if (each := point.tune(slower * planned.reference_lag, dearer, skipped))]
        if len(gains) < len(points):
            return None
        running = RunningLaw(law := Law(task, equations, request.setpoints, gains))
        with np.errstate(all="ignore"):
            run = scenario.run(lambda k, y, u: running.step(y, scenario.goals[k], u))
        return Reduction(law, run.outcome, path.outcome)

    tried: list[Reduction] = []
    for tuning in _TUNINGS + _WARY_TUNINGS:
        if tuning in _WARY_TUNINGS and any(map(_is_good, tried)):
            break
        for found in filter(None, (attempt(slower, *tuning) for slower in _SLOWER_LANDINGS)):
            tried.append(found)
            if _is_good(found):
                break
    return _best(tried)


def _points(model: Model, request: ControllerRequest, planned: Design, path: ScenarioRun) -> list[OperatingPoint]:
    """Slopes are averaged along the distance that the rig travels, since at rest friction hides what commands do."""
    task, shape = request.task, model.member.shape
    equations = Equations.of(model.member.in_motion, task, request.inputs)
    levels = np.array([list(map(curve.to_level, u)) for curve, u in zip(equations.inputs, path.u.T, strict=True)]).T
    states = np.pad(path.states, ((0, 0), (0, equations.order - path.states.shape[1])))
    pasts = levels[np.maximum(np.subtract.outer(np.arange(len(levels)), np.arange(equations.depth)), 0)]
    slopes = np.array(list(map(equations.slopes, states, pasts)))
    output = path.y[:, task.tracked[0]]
    travel = np.abs(np.gradient(output)) + 1e-12 * np.ptp(request.fitted[0])
    weights: Sequence[Floats] = [travel]
    if len(task.tracked) == 1 and (shape.hidden or shape.sensor_knots):
        low, high = request.setpoints[0]
        places = np.clip(np.linspace(low, high, _POINTS), output.min(), output.max())
        width = (high - low) / (_POINTS - 1) / 2
        weights = [travel * np.exp(-(((output - place) / width) ** 2)) for place in places]
    return [OperatingPoint(equations, np.average(slopes, axis=0, weights=each), task, planned) for each in weights]


def _fault(found: Reduction) -> str:
    """What rules this law out, as the end of a sentence. Empty if nothing does."""
    _, board, planner = found
    if not math.isfinite(board.error):
        return "lets an output leave its range"
    if board.unsettled > planner.unsettled + _MOST_UNSETTLED:
        return "does not settle"
    if board.overshoot > planner.overshoot + _MOST_OVERSHOOT:
        return f"overshoots by {board.overshoot:.0%}"
    if board.error > _MOST_ERROR * planner.error:
        return f"has {board.error / planner.error:.1f} times the planner's error"
    return ""


def _is_good(found: Reduction) -> bool:
    _, board, planner = found
    settled = board.unsettled <= planner.unsettled + _SLIGHTLY_UNSETTLED
    return settled and board.overshoot <= planner.overshoot + _SLIGHT_OVERSHOOT and not _fault(found)


def _cost(found: Reduction) -> float:
    board = found.board
    return (board.error + board.load_error) * (1 + max(board.overshoot - _SLIGHT_OVERSHOOT, 0) / _MOST_OVERSHOOT)


def _best(tried: Sequence[Reduction]) -> Reduction:
    if sound := [each for each in tried if not _fault(each)]:
        return min(sound, key=_cost)
    fault = f"{_fault(tried[0])} in a simulated run" if tried else "has no safe margins somewhere in the range"
    raise InputError(f"a board's law for this model {fault}. Try --linear, or `rtsid run --track` from a computer.")

"""Readies RLS and IMTI to correct a new model, and has them learn from its log. This runs off the tick."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from rtsid._planner import Correction
from rtsid.control.law import Matrix
from rtsid.control.mpc.design import CATCH_UP, Estimation, Residual, Task
from rtsid.control.mpc.lqg import SmallSignals, Tuning
from rtsid.control.mpc.subject import Subject, follow
from rtsid.learners.imti import SmallIMTI
from rtsid.learners.rls import RLS

_DRIFT = 0.005  # of the quick filter's loads in a step, in spans of the commands
_MOVED = 2  # deviations of a sensor's noise
_FORGETTING = 0.997


def residual(task: Task, subject: Subject, small: SmallSignals, estimation: Estimation, units: Matrix) -> Residual:
    """`units` are those of the context's loads, and 0 for the rest of it."""
    drifts, deviations = (_DRIFT * units) ** 2, np.sqrt(subject.noise) * subject.scales
    quick = replace(
        estimation, noise=subject.noise, drifts=drifts, jumps=0 * drifts, ceilings=np.inf + drifts, process=0.0
    )
    lag = small.load_lag(Tuning(0, np.empty(0), drifts, 0.0))
    features, loads = 2 * len(deviations), int(np.count_nonzero(units))
    learners = RLS(features, loads, _FORGETTING), SmallIMTI(features, loads)
    found = Residual(quick, round(lag), _MOVED * deviations, learners, Correction.new_scores(loads))
    if subject.log and len(subject.log[0]) > CATCH_UP:
        # The tick follows the last rows, and must not score the learners on what they have seen.
        rows, starts = subject.log[0][:-CATCH_UP], subject.log[1]
        observer = estimation.observer(task)
        observer.correction = found.correction(task)
        follow(observer, rows, [start for start in starts if start < len(rows)])
    return found

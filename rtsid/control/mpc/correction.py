"""Readies RLS and IMTI to correct a new model, off the tick. cython_ext/planner/correction.pxi has the method."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from rtsid._planner import Correction
from rtsid.arrays import Floats
from rtsid.control.mpc.design import WARM_UP_ROWS, CorrectionDesign, Design, FilterDesign, Task
from rtsid.control.mpc.design_model import DesignModel, replay
from rtsid.control.mpc.lqg import LinearizedMpc
from rtsid.learners.imti import SmallIMTI
from rtsid.learners.rls import RLS

_FAST_DRIFT = 0.005  # the standard deviation of the fast filter's loads in a step, in spans of the commands
_MOVED_SIGMAS = 2  # a sample is learned only if an output has moved by this much of its noise
_FORGETTING = 0.997  # of RLS


def untrained_correction(
    model: DesignModel, lqg: LinearizedMpc, estimation: FilterDesign, load_scales: Floats
) -> CorrectionDesign:
    """`load_scales` are the `Design.context_scales` of the loads, and 0 for the rest of the context."""
    drifts = (_FAST_DRIFT * load_scales) ** 2
    fast_filter = replace(
        estimation,
        noise=model.noise,
        drifts=drifts,
        alarm_drifts=0 * drifts,
        max_variances=np.inf + drifts,
        process_scale=0.0,
    )
    features, loads = 2 * len(model.noise), int(np.count_nonzero(load_scales))
    return CorrectionDesign(
        fast_filter=fast_filter,
        lag=round(lqg.load_lag(drifts)),
        tolerances=_MOVED_SIGMAS * model.noise_std,
        learners=(RLS(features, loads, _FORGETTING), SmallIMTI(features, loads)),
        scores=Correction.new_scores(loads),
    )


def train_correction(task: Task, design: Design, rows: Floats, starts: Sequence[int]) -> None:
    """Teaches the design's learners, in place, from the log that its model was fitted to.

    The last rows are left for the tick's warm-up, which must not score the learners on what they have seen.
    """
    if design.correction and len(rows) > WARM_UP_ROWS:
        rows, observer = rows[:-WARM_UP_ROWS], design.estimation.observer(task)
        observer.correction = design.correction.build(task)
        replay(observer, rows, [start for start in starts if start < len(rows)])

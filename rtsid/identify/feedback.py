"""Closed-loop identification: the linear law by which a controller made the inputs, if the samples show one.

A controller writes each disturbance into the inputs that follow. A free run on those inputs can read it back, so the
member that fits best is then a wrong one. With the same law in the free run, there is nothing to read back.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from rtsid._identify import Feedback
from rtsid.arrays import Flags, Floats
from rtsid.identify.feedthrough import find_feedthrough
from rtsid.identify.pid_law import robust_fit
from rtsid.identify.repeated_readings import least_step
from rtsid.identify.samples import Samples, clear_of_limits
from rtsid.model.narx import NarxModel

CLOSED_LOOP_NOTE = "A controller made the inputs from the outputs. The fit allows for that."

_LAGS = 4  # of a law
_OWN_LAGS = 24  # of the input alone. With fewer, the outputs would pass for a cause by standing in for older inputs
_ROWS_AN_OWN_LAG = 20
_ROWS_A_WEIGHT = 5  # the fewest from which a law is fitted
_MOST_ROWS = 2000
_MOST_LEFT_BY_A_LAW = 0.95  # of the error that the input's own past leaves
_ONE_COUNT = 1.5  # a move of less than this many counts of the input is a flicker
_FLICKERING_ROWS = 0.1  # the share of them above which the input's rounding is allowed for


class LoopStructure(NamedTuple):
    """How the inputs and the outputs of the same row are related: by feedback, or by direct feedthrough."""

    laws: Floats
    """(inputs, lags from 0, outputs + 1): the weights of the outputs, then of that input. Zeros in open loop."""
    feedthrough: Flags
    """For each input, whether it moves an output in its own row."""

    def feedback(self, samples: Samples, pilot: NarxModel) -> Feedback | None:
        """The kernel that closes each free run by these laws, or None in open loop.

        `pilot` is any fair ARX model. It only weighs the errors, so that they count as they would in open loop.
        """
        if not self.laws.any():
            return None
        system, ny, lags = pilot.state_space, len(pilot.noise), pilot.order
        A, B, *_ = system.jacobians(np.zeros(system.n_states), pilot.scaling.u_centre)
        A, B, scale = (
            A[:ny] * pilot.scaling.y_scale[:, None],
            B[:ny] * pilot.scaling.y_scale[:, None],
            pilot.scaling.y_scale,
        )
        by_input = np.zeros((1 + max(system.depths), *B.shape))
        by_input[0] = B
        for i, past in enumerate(np.hsplit(A[:, system.order :], np.cumsum(system.depths)[:-1])):
            by_input[1 : 1 + past.shape[1], :, i] = past.T
        by_output = A[:, : lags * ny].reshape(ny, lags, ny).transpose(1, 0, 2) / scale
        return Feedback(self.laws, samples.u.min(axis=0), samples.u.max(axis=0), by_output, by_input)


def examine_loop(samples: Samples) -> LoopStructure:
    """Looks for feedthrough, and for a law behind each other input. Any law rules out all feedthrough."""
    scaling, feedthrough = samples.scaling, find_feedthrough(samples)
    y, u = (samples.y - scaling.y_centre) / scaling.y_scale, samples.delayed_inputs((0,) * len(feedthrough))
    laws = np.zeros((u.shape[1], _LAGS + 1, y.shape[1] + 1))
    for i in np.flatnonzero(~feedthrough):
        laws[i] = _fit_law(u[:, i], y, samples) * np.append(scaling.u_scale[i] / scaling.y_scale, 1)
    return LoopStructure(laws, feedthrough & (not laws.any()))


def _fit_law(u: Floats, y: Floats, samples: Samples) -> Floats:
    """One input's row of `LoopStructure.laws`, in scaled units.

    It is zeros unless the outputs help to predict the input beyond its own past: Granger's test, with robust fits.
    """
    law = np.zeros((_LAGS + 1, y.shape[1] + 1))
    own_lags = int(np.clip(min(len(u) // _ROWS_AN_OWN_LAG, samples.lengths.max() // 3), _LAGS, _OWN_LAGS))
    rows = np.flatnonzero((samples.ages >= own_lags) & clear_of_limits(u, _LAGS))
    rows = rows[(u[rows] != u[rows - 1]) | (y[rows] != y[rows - 1]).any(axis=1)]  # a rest fits any law
    rows = rows[:: 1 + len(rows) // _MOST_ROWS]
    if len(rows) < _ROWS_A_WEIGHT * law.size:
        return law
    own = np.column_stack([np.ones(len(rows)), u[rows[:, None] - np.arange(1, own_lags + 1)]])
    if not len(read := np.flatnonzero(samples.mostly_measured)):
        return law
    seen = y[rows[:, None] - np.arange(_LAGS + 1)][:, :, read].reshape(len(rows), -1)
    # A gentle controller's output stays on one count for most rows, and its moves to the next are all that shows a law.
    moves, count = np.abs(u[rows] - u[rows - 1]), least_step(u)
    flickers = (moves > 0) & (moves < _ONE_COUNT * count)
    rounding = count / 2 * (count < np.ptp(u) / 2 and np.mean(flickers) > _FLICKERING_ROWS)
    _, alone = robust_fit(own, u[rows], rounding)
    _, both = robust_fit(np.hstack([own, seen]), u[rows], rounding)
    if both < _MOST_LEFT_BY_A_LAW * alone * (1 - 2 * seen.shape[1] / len(rows)):
        weights, _ = robust_fit(np.hstack([own[:, : 1 + _LAGS], seen]), u[rows], rounding)
        law[1:, -1], law[:, read] = weights[1 : 1 + _LAGS], weights[1 + _LAGS :].reshape(-1, len(read))
    return law

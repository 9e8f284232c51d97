"""The law by which a controller made the inputs from the outputs, if the samples show one.

A controller writes each disturbance into the inputs that follow. A free run on those inputs can read it back, so the
member that fits best is then a wrong one. With the same law in the free run, there is nothing to read back.
"""

from __future__ import annotations

import numpy as np

from rtsid._identify import Feedback
from rtsid.identify.linearize import slopes
from rtsid.identify.member import Floats, Member
from rtsid.identify.samples import Samples, clear_of_limits

_LAGS = 4
_OWN_LAGS = 24  # with fewer, the outputs would pass for a cause by standing in for older inputs
_MOST_ROWS, _ROUNDS = 2000, 12
_EXPLAINED = 0.95  # the most that a law may leave of what the input's own past leaves
_EXACT = 1e-5  # of an input's deviation


def find_feedback(samples: Samples, pilot: Member) -> Feedback | None:
    """`pilot` is any fair linear member. It only weighs the errors, so that they count as they would in open loop."""
    scaling, ny = samples.scaling, samples.y.shape[1]
    y, u = (samples.y - scaling.y_centre) / scaling.y_scale, (samples.u - scaling.u_centre) / scaling.u_scale
    laws = np.zeros((u.shape[1], _LAGS + 1, ny + 1))
    for law, values, scale in zip(laws, u.T, scaling.u_scale, strict=True):
        law[:] = _law(values, y, samples) * np.append(scale / scaling.y_scale, 1)
    if not laws.any():
        return None
    by_output, by_input = slopes(pilot, samples.centre, scaling.u_centre, span=1)
    return Feedback(laws, samples.u.min(axis=0), samples.u.max(axis=0), by_output, by_input)


def _law(u: Floats, y: Floats, samples: Samples) -> Floats:
    """For each lag from 0, the weights of the outputs and then of the input itself. Zeros if it follows nothing."""
    law = np.zeros((_LAGS + 1, y.shape[1] + 1))
    own_lags = int(np.clip(min(len(u) // 20, samples.lengths.max() // 3), _LAGS, _OWN_LAGS))
    rows = np.flatnonzero((samples.ages >= own_lags) & clear_of_limits(u, _LAGS))
    rows = rows[:: 1 + len(rows) // _MOST_ROWS]
    if len(rows) < 5 * law.size:
        return law
    own = np.column_stack([np.ones(len(rows)), u[rows[:, None] - np.arange(1, own_lags + 1)]])
    seen = y[rows[:, None] - np.arange(_LAGS + 1)].reshape(len(rows), -1)
    _, alone = _robust_fit(own, u[rows])
    _, both = _robust_fit(np.hstack([own, seen]), u[rows])
    if both < _EXPLAINED * alone * (1 - 2 * seen.shape[1] / len(rows)):
        weights, _ = _robust_fit(np.hstack([own[:, : 1 + _LAGS], seen]), u[rows])
        law[1:, -1], law[:, :-1] = weights[1 : 1 + _LAGS], weights[1 + _LAGS :].reshape(_LAGS + 1, -1)
    return law


def _robust_fit(features: Floats, target: Floats) -> tuple[Floats, float]:
    """Weights, and the scale of what they leave. Steps of a set-point or of dither are outliers to a law."""
    emphasis = np.ones(len(target))
    for _ in range(_ROUNDS):
        gram = (features.T * emphasis) @ features
        weights = np.linalg.solve(gram + 1e-11 * gram[0, 0] * np.eye(len(gram)), (emphasis * target) @ features)
        left = np.abs(target - features @ weights)
        scale = float(np.median(left)) + _EXACT
        emphasis = 1 / (1 + (left / (2 * scale)) ** 2)
    return weights, float(np.sqrt(np.mean(np.minimum(left, 3 * scale) ** 2))) + _EXACT

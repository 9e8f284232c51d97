"""Whether an input is just what a PID would compute from an output.

The inverse of a PID fits such samples perfectly, and Granger's test is blind to it: the input's own past already holds
all that the output's does. What gives it away is that a board computes exactly, while a rig is read through noise.
"""

from __future__ import annotations

import numpy as np

from rtsid.arrays import Floats
from rtsid.identify.repeated_readings import least_step
from rtsid.identify.samples import Samples, clear_of_limits

_MOST_ROWS = 2000
_FEWEST_ROWS = 20
_EXACT = 1e-5  # of an input's deviation: an error below this is none
_ROUNDING = 1.3 / 12**0.5  # of a step: the deviation that rounding leaves, and a margin
_MOST_LEFT_OVER = 0.8  # by a law, of what it would leave without the newest reading
_MOST_FLICKER = 3.5  # levels: a larger move is a leap
_MOSTLY_MOVING = 0.6  # of the rows: an input that moves in more is not held in steps

_ROUNDS = 12  # of reweighting
_CAUCHY_WIDTH = 2  # median errors
_CLIPPED_AT = 3  # median errors, in the RMS that is returned


def follows_a_pid(samples: Samples, output: int, input: int, left_over: float = _MOST_LEFT_OVER) -> bool:
    """Whether the input is a PID's answer to the output, within the rounding of both.

    The law is the incremental form, with a filter on the derivative or without. What it leaves must also be under
    `left_over` of what it would without the newest reading, unless the input's rounding explains it.
    """
    rows = np.flatnonzero(samples.measured[:, output])
    y, u = samples.offsets[rows, output], samples.u[rows, input]
    y, u = y / samples.deviation[output], (u - u.mean()) / samples.scaling.u_scale[input]
    windows = np.flatnonzero(clear_of_limits(u, 2))[:, None] - np.arange(3)
    windows = windows[np.ptp(y[windows], axis=1) > 0]  # a reading at rest fits any law
    windows = windows[:: 1 + len(windows) // _MOST_ROWS]
    if len(windows) < _FEWEST_ROWS or _is_stepped(u, y):
        return False
    move, earlier = -np.diff(u[windows]).T
    own = np.column_stack([np.ones(len(move)), earlier])
    features = np.hstack([own, y[windows]])
    # A coarse reading moves in few of the rows, and those must not pass for outliers.
    flicker = abs(robust_fit(features, move, move.std())[0][2]) * least_step(y) / 2
    (weights, left), (_, alone) = (robust_fit(each, move, flicker) for each in (features, np.delete(features, 2, 1)))
    by_u, by_y = least_step(u) * np.array([1, 1 + weights[1], weights[1]]), least_step(y) * weights[2:]
    of_u, of_both = (_ROUNDING * np.linalg.norm(each) + 3 * _EXACT for each in (by_u, [*by_u, *by_y]))
    return bool(left < min(of_both, max(of_u, left_over * alone), _MOST_LEFT_OVER * alone - _EXACT))


def _is_stepped(u: Floats, y: Floats) -> bool:
    """Whether the input rests and then leaps, with the reading. A controller's rests only between flickers."""
    moved = np.diff(u) != 0
    leaps = (np.median(np.abs(np.diff(each)[moved])) > _MOST_FLICKER * least_step(each) for each in (u, y))
    return bool(moved.mean() < _MOSTLY_MOVING and all(leaps))


def robust_fit(features: Floats, target: Floats, rounding: float = 0) -> tuple[Floats, float]:
    """Linear regression by iteratively reweighted least squares, with Cauchy's weights.

    Returns the weights and the clipped RMS of the errors. Steps of a set-point or of dither are outliers to a
    controller's law, but a miss as small as `rounding` is never one.
    """
    residual_weights = np.ones(len(target))
    for _ in range(_ROUNDS):
        gram = (features.T * residual_weights) @ features
        weights = np.linalg.solve(gram + 1e-11 * gram[0, 0] * np.eye(len(gram)), (residual_weights * target) @ features)
        left = np.abs(target - features @ weights)
        scale = max(float(np.median(left)), rounding) + _EXACT
        residual_weights = 1 / (1 + (left / (_CAUCHY_WIDTH * scale)) ** 2)
    return weights, float(np.sqrt(np.mean(np.minimum(left, _CLIPPED_AT * scale) ** 2))) + _EXACT

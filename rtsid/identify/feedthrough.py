"""Direct feedthrough: whether an input moves an output in its own row, or a controller only makes it seem so.

One row cannot tell cause from effect, and to learn a controller as the rig is far worse than to miss feedthrough. So it
is accepted only where several signs of a controller are all absent.
"""

from __future__ import annotations

import numpy as np

from rtsid.arrays import Flags, Floats
from rtsid.identify.pid_law import follows_a_pid
from rtsid.identify.repeated_readings import least_step
from rtsid.identify.samples import Samples

# With no more lags of the inputs than of the outputs, these would pass for a cause by standing in for older inputs.
_MOST_LAGS = 24
_OUTPUT_LAGS = 6
_MOST_COLUMNS = 96
_ROWS_A_COLUMN = 10
_MOST_ROWS = 2000

# An input shows in its own row if it explains this much there, over what is left unexplained, and is significant.
_LEAST_EFFECT = 0.1
_SIGNIFICANT = 25  # a chi-squared of one degree of freedom

# An input is held in steps if it stands still in this share of the rows. No linear law on a noisy reading would let it.
_HELD_ROWS = 0.3
_PLAINLY_HELD_ROWS = 0.75  # the same, where readings are missing
_STILL = 0.02  # of a usual step: an input that is measured has noise of its own
_HELD_INPUT_LUCK = 0.05  # of its innovations' variance: its steps are few, so earlier outputs explain this much by luck
_JUMP = 4.0  # deviations of the noise, by which a step of it must move the reading

_LEAST_OWN_VARIANCE = 0.15**2  # of an input's innovations: with less that is its own, the samples may show only a law
_WHITE_INPUT = 0.8  # of an input's variance, left by its past: a controller's output is more predictable than this
_PREDICTABLE_OUTPUT = 0.2  # of an output's variance, left by the past
_LEAST_LATER_EFFECT = 0.1  # over the immediate one, and of the same sign


def find_feedthrough(samples: Samples) -> Flags:
    """For each input, whether it moves some output in its own row.

    It must show there in a regression, and must not follow earlier outputs or a PID's law. It must also be white, be
    held in steps that the reading jumps with, or go on pushing the same way.
    """
    ny, nu = samples.y.shape[1], samples.u.shape[1]
    longest = min(
        len(samples) // (_ROWS_A_COLUMN * (ny + nu)),
        int(samples.lengths.max()) // 3,
        _MOST_COLUMNS // (ny + nu),
        _MOST_LAGS,
    )
    lags, rows = min(longest, _OUTPUT_LAGS), np.flatnonzero((samples.ages >= longest) & samples.measured.all(axis=1))
    rows = rows[:: 1 + len(rows) // _MOST_ROWS]
    if not (lags and nu and len(rows) > 3 * (longest + 1) * (ny + nu)):
        return np.zeros(nu, bool)
    windows = rows[:, None] - np.arange(longest + 1)
    # An interpolated reading has seen the next one, so the last that was measured stands in.
    newest = np.maximum.accumulate(samples.measured * np.arange(len(samples))[:, None])
    readings = np.take_along_axis(samples.offsets / samples.deviation, newest, axis=0)
    u, y = samples.delayed_inputs((0,) * nu)[windows], readings[windows[:, : lags + 1]]
    squares = (u[:, 0] - u[:, 1]) ** 2
    step_squared = np.sum(squares**2, axis=0) / (squares.sum(axis=0) + 1e-300)
    held = np.mean(squares <= _STILL**2 * step_squared, axis=0) > _HELD_ROWS
    if not samples.mostly_measured.all():  # too few readings to tell a PID's law, so the steps must be plain
        held = np.mean(squares == 0, axis=0) > _PLAINLY_HELD_ROWS
    u, y = u - u.mean(axis=0), y - y.mean(axis=0)
    past_u, past_y = u[:, 1:].reshape(len(rows), -1), y[:, 1:].reshape(len(rows), -1)

    weights, left, weight_variances = _regress(np.hstack([u[:, 0], past_u, past_y]), y[:, 0])
    direct = weights[:nu]
    shown = direct**2 / weight_variances[:nu, None] / left > max(_LEAST_EFFECT, _SIGNIFICANT / len(rows))
    if not shown.any():
        return np.zeros(nu, bool)
    # Granger's test: under a controller, earlier outputs tell more of an input than the inputs' own past does.
    alone, with_past, with_present = (
        _regress(np.hstack(known), u[:, 0])[1] for known in ([past_u], [past_u, past_y], [past_u, past_y, y[:, 0]])
    )
    by_chance = (past_y.shape[1] + 3 * np.sqrt(2 * past_y.shape[1])) / len(rows)
    fed_back = with_past < alone * (1 - by_chance - _HELD_INPUT_LUCK * held)
    # Negative feedback pushes against the reading, while a rig goes on the way that an input pushed it.
    later = _step_response(weights[: -past_y.shape[1]], weights[-past_y.shape[1] :], nu, lags) - direct
    goes_on = (~shown | (later * direct > _LEAST_LATER_EFFECT * direct**2)).all(axis=1)
    white = alone > _WHITE_INPUT * np.sum(u[:, 0] ** 2, axis=0)
    # An input that followed a predictable output would itself be predictable.
    predictable = _regress(np.hstack([past_u, past_y]), y[:, 0])[1] < _PREDICTABLE_OUTPUT * np.sum(y[:, 0] ** 2, axis=0)
    independent = white & (~shown | predictable).all(axis=1)
    # Where readings are missing, a controller's answers to them would pass for the input's own.
    excited = white | ((with_present > _LEAST_OWN_VARIANCE * alone) & samples.mostly_measured.all())
    # A slow controller holds its input too, but the noise that it answered is gone by the next row.
    stays = held & (~shown | (left < _PREDICTABLE_OUTPUT * np.sum(y[:, 0] ** 2, axis=0))).all(axis=1)
    # Noise decides the row in which a relay switches, so there the reading jumps too, but by little more than noise.
    # A coarse sensor's noise is its rounding, however well a controller's answers foretell it.
    noise = np.maximum(left / len(rows), [least_step(each) ** 2 / 12 for each in readings.T])
    jumps = (direct**2 * step_squared[:, None] > _JUMP**2 * noise).any(axis=1)
    found = shown.any(axis=1) & ~fed_back & (independent | ((stays | (goes_on & excited)) & (jumps | ~held)))
    for i in np.flatnonzero(found).tolist():
        found[i] = not any(follows_a_pid(samples, j, i) for j in np.flatnonzero(shown[i]).tolist())
    return found


def _regress(features: Floats, targets: Floats) -> tuple[Floats, Floats, Floats]:
    """Least squares: the weights, each target's residual sum of squares, and each weight's variance for unit noise."""
    inverse = np.linalg.inv(features.T @ features + 1e-9 * len(features) * np.eye(features.shape[1]))
    weights = inverse @ (features.T @ targets)
    return weights, np.sum((targets - features @ weights) ** 2, axis=0) + 1e-8 * len(features), np.diag(inverse)


def _step_response(by_input: Floats, by_output: Floats, nu: int, lags: int) -> Floats:
    """The (inputs, outputs) response of an ARX regression, `lags` rows after a step."""
    driven = by_input[: nu * (lags + 1)].reshape(lags + 1, nu, -1).cumsum(axis=0)
    past = np.zeros((nu, len(by_output)))
    for push in driven:
        now = push + past @ by_output
        past = np.hstack([now, past])[:, : len(by_output)]
    return now

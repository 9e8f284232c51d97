"""Whether an input moves an output in its own row, or only seems to because a controller made it from that output.

One row cannot tell cause from effect, and to learn a controller as the rig is far worse than to miss feedthrough. So
it is accepted only where several signs of a controller are all absent.
"""

from __future__ import annotations

import numpy as np

from rtsid.identify.pid_law import follows_a_pid
from rtsid.identify.repeated_readings import least_step
from rtsid.identify.samples import Samples
from rtsid.model.member import Flags, Floats

# With no more lags of the inputs than of the outputs, these would pass for a cause by standing in for older inputs.
_MOST_LAGS, _OUTPUT_LAGS = 24, 6
_MOST_COLUMNS, _MOST_ROWS = 96, 2000
_SHOWN = 0.1  # the least that an input must explain in its own row, over what is left unexplained
_SIGNIFICANT = 25  # a chi-squared of one degree of freedom
_HEEDED = 0.05  # of a held input's surprises: its steps are few, so earlier outputs explain this much by luck
_HELD = 0.3  # the share of rows in which an input stands still, which no linear law on a noisy reading would let it
_PLAINLY_HELD = 0.75
_STILL = 0.02  # of a usual step: an input that is measured has noise of its own
_JUMP = 4.0  # deviations of the noise
_OWN_SHARE = 0.15**2  # of an input's surprises: with less that is its own, the law may be all that the samples show
_WHITE = 0.8  # of an input's variance: a controller's output is more predictable than this
_FORESEEN = 0.2  # of an output's variance, left by the past
_GOES_ON = 0.1  # of the immediate effect


def find_feedthrough(samples: Samples) -> Flags:
    """For each input."""
    ny, nu = samples.y.shape[1], samples.u.shape[1]
    longest = min(
        len(samples) // (10 * (ny + nu)), int(samples.lengths.max()) // 3, _MOST_COLUMNS // (ny + nu), _MOST_LAGS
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
    held = np.mean(squares <= _STILL**2 * step_squared, axis=0) > _HELD
    if not samples.mostly_measured.all():  # too few readings to tell a PID's law, so the steps must be plain
        held = np.mean(squares == 0, axis=0) > _PLAINLY_HELD
    u, y = u - u.mean(axis=0), y - y.mean(axis=0)
    past_u, past_y = u[:, 1:].reshape(len(rows), -1), y[:, 1:].reshape(len(rows), -1)

    weights, left, spread = _regress(np.hstack([u[:, 0], past_u, past_y]), y[:, 0])
    direct = weights[:nu]
    shown = direct**2 / spread[:nu, None] / left > max(_SHOWN, _SIGNIFICANT / len(rows))
    if not shown.any():
        return np.zeros(nu, bool)
    # Granger's test: under a controller, earlier outputs tell more of an input than the inputs' own past does.
    alone, with_past, with_present = (
        _regress(np.hstack(known), u[:, 0])[1] for known in ([past_u], [past_u, past_y], [past_u, past_y, y[:, 0]])
    )
    by_chance = (past_y.shape[1] + 3 * np.sqrt(2 * past_y.shape[1])) / len(rows)
    heeded = with_past < alone * (1 - by_chance - _HEEDED * held)
    # Negative feedback pushes against the reading, while a rig goes on the way that an input pushed it.
    later = _step_response(weights[: -past_y.shape[1]], weights[-past_y.shape[1] :], nu, lags) - direct
    goes_on = (~shown | (later * direct > _GOES_ON * direct**2)).all(axis=1)
    white = alone > _WHITE * np.sum(u[:, 0] ** 2, axis=0)
    # An input that followed a predictable output would itself be predictable.
    foreseen = _regress(np.hstack([past_u, past_y]), y[:, 0])[1] < _FORESEEN * np.sum(y[:, 0] ** 2, axis=0)
    independent = white & (~shown | foreseen).all(axis=1)
    # Where readings are missing, a controller's answers to them would pass for the input's own.
    excited = white | ((with_present > _OWN_SHARE * alone) & samples.mostly_measured.all())
    # A slow controller holds its input too, but the noise that it answered is gone by the next row.
    stays = held & (~shown | (left < _FORESEEN * np.sum(y[:, 0] ** 2, axis=0))).all(axis=1)
    # Noise decides the row in which a relay switches, so there the reading jumps too, but by little more than noise.
    # A coarse sensor's noise is its rounding, however well a controller's answers foretell it.
    noise = np.maximum(left / len(rows), [least_step(each) ** 2 / 12 for each in readings.T])
    jumps = (direct**2 * step_squared[:, None] > _JUMP**2 * noise).any(axis=1)
    found = shown.any(axis=1) & ~heeded & (independent | ((stays | (goes_on & excited)) & (jumps | ~held)))
    for i in np.flatnonzero(found).tolist():
        found[i] = not any(follows_a_pid(samples, j, i) for j in np.flatnonzero(shown[i]).tolist())
    return found


def _regress(features: Floats, targets: Floats) -> tuple[Floats, Floats, Floats]:
    """The weights, each target's residual sum of squares, and each weight's variance for a unit of noise."""
    inverse = np.linalg.inv(features.T @ features + 1e-9 * len(features) * np.eye(features.shape[1]))
    weights = inverse @ (features.T @ targets)
    return weights, np.sum((targets - features @ weights) ** 2, axis=0) + 1e-8 * len(features), np.diag(inverse)


def _step_response(by_input: Floats, by_output: Floats, nu: int, lags: int) -> Floats:
    """By input and output, `lags` rows after the step, of the regression on the inputs and the past outputs."""
    driven = by_input[: nu * (lags + 1)].reshape(lags + 1, nu, -1).cumsum(axis=0)
    past = np.zeros((nu, len(by_output)))
    for push in driven:
        now = push + past @ by_output
        past = np.hstack([now, past])[:, : len(by_output)]
    return now

"""Whether each row seems to show the input that acted before its measurement, and not after it."""

from __future__ import annotations

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from rtsid.arrays import Floats
from rtsid.logs.names import listed
from rtsid.logs.samples import Samples

_LAGS = 4  # of the ARX regression
_FEWEST_ROWS, _MOST_ROWS = 100, 4000
_UNPREDICTABLE = 0.9  # share of an input's variance that the past must leave unexplained
# The input of the same row must take this share off the squared errors, and the worth of so many rows.
_LEAST_GAIN, _LEAST_ROWS_GAINED = 0.05, 30
_LASTING = 0.3  # share of the effect in the same row that must go on in later rows
_MOSTLY_HELD = 0.5  # the share of rows in which an input repeats its value, if it moves in steps


def alignment_note(samples: Samples) -> str | None:
    if not (early := inputs_seem_early(samples)):
        return None
    return (
        f"The outputs already follow {listed(early)} in the same row. "
        "If each row shows the input that acted before its measurement, add --inputs-before."
    )


def inputs_seem_early(samples: Samples) -> list[str]:
    """The inputs that explain an output in their own row, when feedback does not account for it."""
    rows = np.hstack([samples.y[:_MOST_ROWS], samples.u[:_MOST_ROWS]])
    if len(rows) < _FEWEST_ROWS or not samples.inputs:
        return []
    windows = sliding_window_view(rows, _LAGS + 1, axis=0)
    joined = ~sliding_window_view(samples.gaps[1 : len(rows)], _LAGS).any(axis=1)
    windows = windows[joined & (np.abs(windows) < 1e100).all(axis=(1, 2))]
    if len(windows) < max(_FEWEST_ROWS, 3 * _LAGS * rows.shape[1]):
        return []
    windows = windows - windows.mean(axis=(0, 2), keepdims=True)
    windows /= np.maximum(windows.std(axis=(0, 2), keepdims=True), 1e-100)
    outputs = len(samples.outputs)
    return [name for place, name in enumerate(samples.inputs, outputs) if _has_feedthrough(windows, outputs, place)]


def _has_feedthrough(windows: Floats, outputs: int, place: int) -> bool:
    """Whether signal `place` explains an output in its own row. `windows` is (rows, signals, lags + 1), scaled."""
    past = windows[:, :, :-1].reshape(len(windows), -1)
    y, u = windows[:, :outputs, -1], windows[:, place, -1:]
    # An input that glides explains its own row anyway: it may be a controller's, or have moved between samples.
    held = _MOSTLY_HELD < np.mean(u[:, 0] == windows[:, place, -2]) < 1
    if not held and _fit(past, u)[1][0] < _UNPREDICTABLE * len(u):
        return False
    weights, with_input = _fit(np.hstack([past, u]), y)
    explained = with_input < (1 - max(_LEAST_GAIN, _LEAST_ROWS_GAINED / len(u))) * _fit(past, y)[1] - 1e-9
    # A rig goes on the way that an input pushed it. What a controller read leaves no such trace.
    at_once = weights[-1]
    next_row = weights[(place + 1) * _LAGS - 1] + at_once @ weights[_LAGS - 1 : outputs * _LAGS : _LAGS]
    in_all = at_once + weights[place * _LAGS : (place + 1) * _LAGS].sum(axis=0)
    return bool((explained & (np.minimum(at_once * next_row, at_once * in_all) > _LASTING * at_once**2)).any())


def _fit(regressors: Floats, targets: Floats) -> tuple[Floats, Floats]:
    """Least squares. Returns the weights, and each target's sum of squared errors."""
    weights = np.asarray(np.linalg.lstsq(regressors, targets, rcond=1e-8)[0], float)
    return weights, np.square(targets - regressors @ weights).sum(axis=0)

"""The usual figures of a step response, from noisy readings."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from rtsid.arrays import Floats
from rtsid.errors import InputError

_FEWEST_ROWS = 10  # the noise is read from third differences of the later half
_STEADY_SHARE = 0.2  # of the record, at its end
_PARABOLA_VARIANCE = 2.25  # a Savitzky-Golay parabola over n rows leaves this much of the noise's variance, over n
_FEWEST_SMOOTHED = 5  # rows: a parabola through three is the same three
_WIDEST_RISES = 1.5  # a parabola over more rise times than this would round the overshoot off
_DEVIATIONS = 4.0  # noise stays within so many, on a record of thousands of rows


class StepResponse(NamedTuple):
    """Times count from the step, and are infinite for what never happened."""

    rise_s: float
    """From 10% to 90% of the way."""
    overshoot: float
    """As a share of the step."""
    settling_s: float
    steady_error: float
    """The mean of the last fifth, less the set-point."""


def measure_step(time_s: Floats, y: Floats, to: float, band: float, before: Floats) -> StepResponse:
    known = np.isfinite(y)
    if known.sum() < _FEWEST_ROWS:
        raise InputError(f"a step response needs {_FEWEST_ROWS} readings, and that time has {known.sum()}.")
    if not 0 < band < 1:
        raise InputError(f"the band is a share of the step, such as 0.05, not {band:g}.")
    time_s, y = time_s[known] - time_s[0], y[known]
    steady = y[-max(round(_STEADY_SHARE * len(y)), 3) :]
    noise = _white_noise(y[len(y) // 2 :])
    start = float(np.nanmedian([*before[-4:], y[0]]))
    if abs(to - start) <= _DEVIATIONS * noise:
        raise InputError(f"the signal starts at {start:g}, so {to:g} is no step beside its noise of {noise:.2g}.")
    way = (y - start) / (to - start)
    way = _smoothed(
        way, _DEVIATIONS * noise / abs(to - start) / (band / 2), _first_reaching(np.arange(len(y)), way, 0.9)
    )
    outside = np.flatnonzero(np.abs(way - 1) > band)
    last = outside[-1] if len(outside) else -1
    settling_s = math.inf if last >= len(y) - len(steady) else float(time_s[last + 1])
    early_s, late_s = (_first_reaching(time_s, way, share) for share in (0.1, 0.9))
    rise_s = late_s - early_s if late_s < math.inf else math.inf
    return StepResponse(rise_s, max(float(way.max()) - 1, 0.0), settling_s, float(steady.mean()) - to)


def _white_noise(y: Floats) -> float:
    """From third differences, which leave little of a smooth motion, and 20 times white noise's variance."""
    return math.sqrt(np.mean(np.diff(y, 3) ** 2) / 20)


def _smoothed(way: Floats, excess_noise: float, rise_rows: float) -> Floats:
    """A Savitzky-Golay parabola, wide enough to take out that factor of noise, but never wider than the rise."""
    from scipy.signal import savgol_filter

    rows = int(min(_PARABOLA_VARIANCE * excess_noise**2, _WIDEST_RISES * rise_rows, len(way) / 4)) | 1
    return way if rows < _FEWEST_SMOOTHED else np.asarray(savgol_filter(way, rows, 2))


def _first_reaching(time_s: np.ndarray, way: Floats, share: float) -> float:
    if not (way >= share).any():
        return math.inf
    pair = slice(max((row := int(np.argmax(way >= share))) - 1, 0), row + 1)
    return float(np.interp(share, way[pair], time_s[pair]))

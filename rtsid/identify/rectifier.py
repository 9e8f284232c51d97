"""A start for a Wiener model whose sensor knows no direction, such as a tachometer on a motor that reverses.

No linear fit leads there, so a grid of responses is folded at several levels and compared with the output (benchmarks:
"rectified").
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from rtsid.arrays import Floats
from rtsid.identify import grow
from rtsid.identify.prediction_error import MemberFit
from rtsid.identify.samples import Samples
from rtsid.model.member import no_limits
from rtsid.model.narx import NarxModel, NarxShape

_FEWEST_ROWS = 100
_MOST_ROWS = 1000
_FFT_ROWS = 2048  # twice as many, so that a response does not wrap round
_WARM_UP = 20  # rows that are not compared

# The grid: a resonance, a lag and a delay, and the level at which the sensor folds.
_PERIODS = 4 * 1.25 ** np.arange(-3, 11)  # over the outputs' correlation time
_DAMPINGS = (0.15, 0.8)
_LAGS = (0.03, 0.4)  # over the period
_DELAYS = (0, 1, 2, 4)  # samples
_FOLD_LEVELS = np.linspace(-1.5, 1.5, 11)  # deviations of the response

_NEXT_KNOT = 0.4  # how far above the fold the start's second knot lies, in scaled units
_NOISE = (0.02, 1e-5, 0, 0)  # the start's noise table. Its filter trusts the readings little
_FIRST_FITTED_ROW = 10


def rectified(samples: Samples, to_beat: float) -> MemberFit[NarxModel] | None:
    """A start for one loop, if some point of the grid leaves less than `to_beat` of the output's deviation."""
    run, scaling = int(np.argmax(samples.lengths)), samples.scaling
    rows = samples.starts[run] + np.arange(min(samples.lengths[run], _MOST_ROWS))
    if len(rows) < _FEWEST_ROWS:
        return None
    y, u = samples.offsets[rows, 0] / samples.deviation, (samples.u[rows, 0] - scaling.u_centre) / scaling.u_scale
    responses = _responses(u, samples.correlation_rows * _PERIODS)
    folds = responses.std(axis=1)[:, None] * _FOLD_LEVELS
    shifted = np.array([y[_WARM_UP + delay : len(y) - max(_DELAYS) + delay] for delay in _DELAYS])
    shifted -= shifted.mean(axis=1, keepdims=True)
    folded = np.abs(
        responses[:, None, _WARM_UP : -max(_DELAYS)].astype(np.float32) - folds[:, :, None].astype(np.float32)
    )
    deviations = folded.std(axis=2) + 1e-9
    match = (
        folded @ shifted.T.astype(np.float32) / (shifted.shape[1] * deviations[:, :, None] * shifted.std(axis=1) + 1e-9)
    )
    which, level, delay = np.unravel_index(np.argmax(match), match.shape)
    best = match[which, level, delay]
    if not 1 - best**2 < to_beat**2:
        return None
    gain, fold = best / deviations[which, level], folds[which, level]
    floor = -gain * folded[which, level].mean()
    state = floor + gain * (responses[which] - fold) * (-1 if fold > 0 else 1)
    start = grow.sensor_curve(MemberFit.initial(_linear_through(state, samples, rows, _DELAYS[delay])), samples)
    for weights in (start.member.weights, start.prior_or_vague.mean):
        replace(start.member, weights=weights).parts.sensor_curves[0, 1:5] = floor, 2, floor + _NEXT_KNOT, 0
    return start


def _responses(u: Floats, periods: Floats) -> Floats:
    """The (grid points, rows) responses to `u` of a resonance and a lag, for each period, damping and lag."""
    period, damping, lag = (each.ravel()[:, None] for each in np.meshgrid(np.maximum(periods, 4), _DAMPINGS, _LAGS))
    pair = np.exp(2 * np.pi / period * (-damping + 1j * np.sqrt(1 - damping**2)))
    back = np.exp(-2j * np.pi * np.fft.rfftfreq(_FFT_ROWS))
    spectrum = back * np.fft.rfft(u, _FFT_ROWS)
    for pole in (pair, pair.conj(), np.exp(-1 / (lag * period))):
        spectrum = spectrum * (1 - pole) / (1 - pole * back)
    return np.fft.irfft(spectrum)[:, : len(u)]


def _linear_through(state: Floats, samples: Samples, rows: np.ndarray, delay: int) -> NarxModel:
    """The ARX model of order 3 whose scaled output is `state`, `delay` samples later."""
    scaling, earlier = samples.scaling, min(delay, 1)
    shape = NarxShape(3, 3 + earlier, (delay - earlier,))
    noise = np.array([_NOISE])
    member = replace(NarxModel.blank(shape, scaling), noise=noise, limits=no_limits(1))
    state = np.roll(state, delay)
    y, used = (scaling.y_centre + scaling.y_scale * state)[:, None], np.arange(_FIRST_FITTED_ROW, len(rows))
    features = member.regressors(y, samples.u[rows], used, 0 * used)
    weights = np.linalg.lstsq(features, np.diff(state)[_FIRST_FITTED_ROW - 1 :] / scaling.y_step, rcond=1e-9)[0]
    return replace(member, weights=weights.astype(float))

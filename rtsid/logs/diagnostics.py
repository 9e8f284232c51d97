"""Checks of a model against samples: the frequency response that they show, and tests of its residuals."""

from __future__ import annotations

from collections.abc import Sequence
from statistics import NormalDist
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from rtsid._statespace import fill_missing
from rtsid.arrays import Complexes, Floats
from rtsid.identify.cross_validation import CrossValidation
from rtsid.identify.samples import Samples as Stored
from rtsid.logs.samples import Samples
from rtsid.model.model import Model

_MOST_ROWS = 65_536
_SHORTEST_SEGMENT, _LONGEST_SEGMENT = 32, 4096
_SEGMENTS = 8  # for each input and one more: with few, even noise looks coherent
_LAGS = 25  # at which correlations are tested
_SETTLING_ROWS = 30  # of each run, left to the model's filter
_FALSE_ALARMS = 0.01  # of a test, over all its lags (Bonferroni)


class MeasuredResponse(NamedTuple):
    hertz: Floats
    response: Complexes
    """By frequency, output and input."""
    coherence: Floats
    """By frequency and output: the share of the output that all the inputs explain linearly."""


class ResidualTest(NamedTuple):
    """The correlations of an output's one-step errors with their own past, or with an input's."""

    output: str
    input: str | None
    """None for the errors' correlation with themselves."""
    correlations: Floats
    """From a lag of 1 on."""
    bound: float

    @property
    def passes(self) -> bool:
        return bool(np.abs(self.correlations).max() <= self.bound)


def measured_response(samples: Samples, angles: Sequence[str] = ()) -> MeasuredResponse | None:
    """Welch's H1 estimate, if there are enough rows. The signals are differenced, so a drift leaks nowhere."""
    stored, nu = (
        _stored(samples, [samples.outputs.index(name) for name in angles if name in samples.outputs]),
        len(samples.inputs),
    )
    length = min(len(stored) // (_SEGMENTS * (nu + 1) // 2), int(stored.lengths.max()) - 1, _LONGEST_SEGMENT)
    if length < _SHORTEST_SEGMENT or not nu:
        return None
    runs = [np.diff(run, axis=0) for run in np.split(np.hstack([stored.u, stored.y]), stored.starts[1:])]
    segments = [sliding_window_view(run, length, axis=0)[:: length // 2] for run in runs if len(run) >= length]
    spectra = np.fft.rfft(np.concatenate(segments) * np.hanning(length))[:, :, 1:-1]
    if len(spectra) < _SEGMENTS * (nu + 1) // 2:
        return None
    cross = np.einsum("sif,sjf->fij", spectra, spectra.conj())
    response = cross[:, nu:, :nu] @ np.linalg.pinv(cross[:, :nu, :nu], hermitian=True)
    explained = np.einsum("fij,fji->fi", response, cross[:, :nu, nu:]).real
    coherence = explained / (cross.diagonal(axis1=1, axis2=2)[:, nu:].real + 1e-300)
    return MeasuredResponse(np.fft.rfftfreq(length, samples.dt)[1:-1].astype(float), response, coherence)


def residual_tests(model: Model, samples: Samples) -> list[ResidualTest]:
    """Whiteness of the errors one step ahead, and their independence of past inputs (Ljung, System Identification)."""
    stored = _stored(samples, list(model.reference.scaling.angles))
    following = CrossValidation.one_step_ahead(stored)
    settled = stored.ages[following.rows] >= _SETTLING_ROWS + model.lags
    if np.count_nonzero(settled) < 4 * _LAGS:
        return []
    errors = np.zeros_like(stored.y)
    errors[following.rows[settled]] = following.errors(model.member)[settled]
    quantile, tests = NormalDist().inv_cdf(1 - _FALSE_ALARMS / (2 * _LAGS)), []
    for output, error in zip(model.outputs, errors.T, strict=True):
        if not (count := np.count_nonzero(error)):
            continue
        own = _correlations(error, error)
        tests.append(ResidualTest(output, None, own, quantile / count**0.5))
        for name, u in zip(model.inputs, (stored.u - stored.u.mean(axis=0)).T, strict=True):
            # Bartlett's variance: correlated signals agree by chance more than white ones do.
            spread = max(1 + 2 * float(own @ _correlations(u, u)), 1)
            tests.append(ResidualTest(output, name, _correlations(error, u), quantile * (spread / len(u)) ** 0.5))
    return tests


def _correlations(later: Floats, earlier: Floats) -> Floats:
    size = np.linalg.norm(later) * np.linalg.norm(earlier) + 1e-300
    return np.array([later[lag:] @ earlier[:-lag] for lag in range(1, _LAGS + 1)]) / size


def _stored(samples: Samples, angles: list[int]) -> Stored:
    """The first usable rows, as a fit sees them."""
    runs = [np.arange(run.start, min(run.stop, run.start + _MOST_ROWS)) for run in samples.runs()]
    rows = np.concatenate(runs)[:_MOST_ROWS]
    starts = np.cumsum([0, *map(len, runs)])
    y = samples.y[rows]
    for i in angles:
        known = ~np.isnan(y[:, i])
        y[known, i] = np.unwrap(y[known, i])
    filled = fill_missing(y, np.zeros(y.shape[1]))
    return Stored(
        filled, ~np.isnan(y), np.ascontiguousarray(samples.u[rows]), starts[starts < len(rows)], tuple(angles)
    )

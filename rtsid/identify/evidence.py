"""Gathers what a model keeps of its samples: its errors, the signals' ranges and an operating point."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from rtsid.arrays import Floats
from rtsid.identify.cross_validation import CrossValidation
from rtsid.identify.samples import Samples
from rtsid.model.evidence import BANDS, FOLDS, Evidence
from rtsid.model.member import LearnedDynamics
from rtsid.model.response import STUDENT_T_95, input_segments
from rtsid.model.simulation import free_run

_COVERAGE = 0.95  # of a prediction band
_BAND_LENGTHS = np.array([1, 3, 12, 48])  # how many of a free run's 64ths fall in each band
_MOST_LOG_FACTOR = 10  # on a mean square, to the ends of its interval

# Readings lie on a grid if most gaps between their levels are whole numbers of a small one.
_FEWEST_LEVELS = 8
_SMALL_GAP = 0.25  # the quantile of the gaps that is taken for one step
_OFF_GRID = 0.1  # steps: it allows for rounding in print
_MOSTLY_ON_GRID = 0.8  # of the gaps: it allows for a few repaired readings

# The operating point:
_LIVE_SLOPE = 0.5  # over that of the main piece: an input curve's piece that is flatter is kept clear of
_CLEARANCE = 0.3  # by this many deviations of the input
_SETTLING_ROWS = 2000
_SETTLED = 0.05  # in deviations: how far an output may still move in the last quarter of those


def gather(
    validation: CrossValidation,
    member: LearnedDynamics,
    jackknife_weights: Floats,
    noise: Floats,
    errors: Sequence[Floats],
) -> Evidence:
    """A model's `Evidence`. `errors` are the held-out ones of the model, the best linear one and the trivial guess."""
    samples = validation.samples
    signals = np.hstack([samples.centre + samples.offsets, samples.u])
    ranges = np.array([signals.min(axis=0), _operating_point(member, samples), signals.max(axis=0)])
    intervals = np.array([_rms_interval(each, validation) for each in errors])
    margins = np.array([_margins(each, validation) for each in errors[:2]])
    steps = tuple(_resolution(y[measured]) for y, measured in zip(samples.y.T, samples.measured.T, strict=True))
    return Evidence(
        len(samples), validation.horizon, intervals, margins, ranges, noise, jackknife_weights, resolution=steps
    )


def _resolution(readings: Floats) -> float:
    """The step of the converter or counter that made these readings, or 0 if they lie on no grid."""
    gaps = np.diff(np.unique(readings))
    if len(gaps) < _FEWEST_LEVELS:
        return 0.0
    counts = gaps / np.quantile(gaps, _SMALL_GAP, method="lower")
    whole = (np.abs(counts - counts.round()) < _OFF_GRID) & (counts > 0.5)
    return float(f"{gaps[whole].sum() / counts[whole].round().sum():.6g}") if whole.mean() > _MOSTLY_ON_GRID else 0.0


def _margins(errors: Floats, validation: CrossValidation) -> Floats:
    """The size that 95% of the errors stay within, as (BANDS, outputs). An empty band takes that of the one before."""
    margins = np.zeros((BANDS, errors.shape[1]))
    for band, i in np.ndindex(margins.shape):
        rows = (validation.band == band) & validation.measured[:, i]
        sizes = np.sort(np.abs(errors[rows, i]) / validation.weights[rows, i])
        margins[band, i] = sizes[int(_COVERAGE * len(sizes))] if len(sizes) else margins[band - 1, i]
    return margins


def trivial_errors(validation: CrossValidation) -> Floats:
    """The errors of holding the last reading or of guessing the mean, whichever is better in each band."""
    samples = validation.samples
    held = (validation.readings - samples.y[validation.rows - validation.ahead]) * validation.weights
    mean = samples.offsets[validation.rows] * validation.weights
    return np.where((validation.mean_squares(held) < validation.mean_squares(mean))[validation.band], held, mean)


def _rms_interval(errors: Floats, validation: CrossValidation) -> Floats:
    """The RMS error of a whole free run, as (outputs, 3): its value and a 95% interval from the folds' spread."""
    weights = (_BAND_LENGTHS / np.maximum(validation.band_sizes, 1))[validation.band]
    squares = (errors * validation.samples.deviation) ** 2
    folds = [
        np.average(squares[rows], axis=0, weights=weights[rows]) for rows in validation.folds if rows.stop > rows.start
    ]
    power = np.average(squares, axis=0, weights=weights)
    factor = np.exp(
        np.minimum(STUDENT_T_95 * np.std(folds, axis=0) / np.sqrt(FOLDS - 1) / (power + 1e-300), _MOST_LOG_FACTOR)
    )
    return np.sqrt(np.column_stack([power, power / factor, power * factor]))


def _operating_point(member: LearnedDynamics, samples: Samples) -> Floats:
    """A typical (y, u), joined: the mean input, moved out of a deadband, and where the outputs settle under it.

    If they do not settle within the range seen, their mean stands in.
    """
    u = samples.u.mean(axis=0)
    for i, values in enumerate(samples.u.T):
        ends, steepness = input_segments(member, i, values.min(), values.max())
        live = np.flatnonzero(steepness > _LIVE_SLOPE)
        near = (ends[:-1] < u[i] + _CLEARANCE * values.std()) & (ends[1:] > u[i] - _CLEARANCE * values.std())
        if (steepness[near] <= _LIVE_SLOPE).any():
            widest = live[np.argmax(np.diff(ends)[live])] if len(live) else 0
            u[i] = ends[widest : widest + 2].mean()
    rows = min(len(samples), _SETTLING_ROWS)
    path = free_run(member, np.tile(u, (rows + 1, 1)), samples.centre[None])
    offset = path[-1] - samples.centre
    inside = (offset >= samples.offsets.min(axis=0)) & (offset <= samples.offsets.max(axis=0))
    settled = np.ptp(path[-rows // 4 :], axis=0) < _SETTLED * samples.deviation
    return np.concatenate([path[-1] if (inside & settled & (member.integrators == 0)).all() else samples.centre, u])

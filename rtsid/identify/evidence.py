"""Gathers what a model keeps of its samples: its errors, the signals' ranges and an operating point."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from rtsid.identify.cross_validation import CrossValidation
from rtsid.identify.samples import Samples
from rtsid.model.evidence import BANDS, FOLDS, Evidence
from rtsid.model.member import Floats, LearnedDynamics
from rtsid.model.response import STUDENT_T_95, input_segments
from rtsid.model.simulation import free_run

_COVERED = 0.95
_FEWEST_LEVELS = 8


def gather(
    validation: CrossValidation,
    member: LearnedDynamics,
    jackknife_weights: Floats,
    noise: Floats,
    errors: Sequence[Floats],
) -> Evidence:
    """`errors` are those of the model, of the best linear one and of the trivial guess."""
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
    """The step of a converter or a counter. It allows for rounding in print, and for a few repaired readings."""
    gaps = np.diff(np.unique(readings))
    if len(gaps) < _FEWEST_LEVELS:
        return 0.0
    counts = gaps / np.quantile(gaps, 0.25, method="lower")
    whole = (np.abs(counts - counts.round()) < 0.1) & (counts > 0.5)
    return float(f"{gaps[whole].sum() / counts[whole].round().sum():.6g}") if whole.mean() > 0.8 else 0.0


def _margins(errors: Floats, validation: CrossValidation) -> Floats:
    """By band and output. A band with no reading of its own takes the margin of the one before."""
    margins = np.zeros((BANDS, errors.shape[1]))
    for band, i in np.ndindex(margins.shape):
        rows = (validation.band == band) & validation.measured[:, i]
        sizes = np.sort(np.abs(errors[rows, i]) / validation.weights[rows, i])
        margins[band, i] = sizes[int(_COVERED * len(sizes))] if len(sizes) else margins[band - 1, i]
    return margins


def trivial_errors(validation: CrossValidation) -> Floats:
    """Of holding the last reading or of guessing the mean, whichever is better in each band, in deviations."""
    samples = validation.samples
    held = (validation.readings - samples.y[validation.rows - validation.ahead]) * validation.weights
    mean = samples.offsets[validation.rows] * validation.weights
    return np.where((validation.mean_squares(held) < validation.mean_squares(mean))[validation.band], held, mean)


def _rms_interval(errors: Floats, validation: CrossValidation) -> Floats:
    """Over whole free runs of the longest kind, in which each band lasts in proportion to its reach."""
    weights = (np.array([1, 3, 12, 48]) / np.maximum(validation.band_sizes, 1))[validation.band]
    squares = (errors * validation.samples.deviation) ** 2
    folds = [
        np.average(squares[rows], axis=0, weights=weights[rows]) for rows in validation.folds if rows.stop > rows.start
    ]
    power = np.average(squares, axis=0, weights=weights)
    factor = np.exp(np.minimum(STUDENT_T_95 * np.std(folds, axis=0) / np.sqrt(FOLDS - 1) / (power + 1e-300), 10))
    return np.sqrt(np.column_stack([power, power / factor, power * factor]))


def _operating_point(member: LearnedDynamics, samples: Samples) -> Floats:
    """The mean input, moved out of a deadband, and where the outputs settle under it; or if they don't, their mean."""
    u = samples.u.mean(axis=0)
    for i, values in enumerate(samples.u.T):
        ends, steepness = input_segments(member, i, values.min(), values.max())
        live = np.flatnonzero(steepness > 0.5)
        near = (ends[:-1] < u[i] + 0.3 * values.std()) & (ends[1:] > u[i] - 0.3 * values.std())
        if (steepness[near] <= 0.5).any():
            widest = live[np.argmax(np.diff(ends)[live])] if len(live) else 0
            u[i] = ends[widest : widest + 2].mean()
    rows = min(len(samples), 2000)
    path = free_run(member, np.tile(u, (rows + 1, 1)), samples.centre[None])
    offset = path[-1] - samples.centre
    inside = (offset >= samples.offsets.min(axis=0)) & (offset <= samples.offsets.max(axis=0))
    settled = np.ptp(path[-rows // 4 :], axis=0) < 0.05 * samples.deviation
    return np.concatenate([path[-1] if (inside & settled & (member.integrators == 0)).all() else samples.centre, u])

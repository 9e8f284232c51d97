"""What a model keeps of the samples that it was fitted to."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from rtsid.identify.member import Floats, Member
from rtsid.identify.response import STUDENT, input_segments
from rtsid.identify.samples import Samples
from rtsid.identify.trial import FOLDS, Trial


@dataclass(frozen=True, eq=False)
class Evidence:
    fitted: int
    """How many stored samples the members were fitted to."""
    horizon: int
    """The length of the free runs, in samples."""
    errors: Floats
    """(model, linear, trivial) by output by (value, low, high)."""
    ranges: Floats
    """Rows of the least, the operating and the greatest value, of the outputs and then the inputs."""
    noise: Floats
    """Each output's RMS error one sample ahead."""
    replicas: Floats
    """The first member's weights as they would be without each fold of the samples."""


def gather(trial: Trial, lead: Member, replicas: Floats, noise: Floats, errors: Sequence[Floats]) -> Evidence:
    samples = trial.samples
    signals = np.hstack([samples.centre + samples.offsets, samples.u])
    ranges = np.array([signals.min(axis=0), _operating_point(lead, samples), signals.max(axis=0)])
    intervals = np.array([_rms_interval(each, trial) for each in errors])
    return Evidence(len(samples), trial.horizon, intervals, ranges, noise, replicas)


def trivial_errors(trial: Trial) -> Floats:
    """Of holding the last reading or of guessing the mean, whichever is better in each band, in deviations."""
    samples = trial.samples
    held = (trial.measured - samples.y[trial.rows - trial.ahead]) / samples.deviation
    mean = samples.offsets[trial.rows] / samples.deviation
    return np.where((trial.powers(held) < trial.powers(mean))[trial.band], held, mean)


def _rms_interval(errors: Floats, trial: Trial) -> Floats:
    """Over whole free runs of the longest kind, in which each band lasts in proportion to its reach."""
    weights = (np.array([1, 3, 12, 48]) / np.maximum(trial.band_sizes, 1))[trial.band]
    squares = (errors * trial.samples.deviation) ** 2
    folds = [np.average(squares[rows], axis=0, weights=weights[rows]) for rows in trial.folds if rows.stop > rows.start]
    power = np.average(squares, axis=0, weights=weights)
    factor = np.exp(np.minimum(STUDENT * np.std(folds, axis=0) / np.sqrt(FOLDS - 1) / (power + 1e-300), 10))
    return np.sqrt(np.column_stack([power, power / factor, power * factor]))


def _operating_point(member: Member, samples: Samples) -> Floats:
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
    path = member.predict(samples.centre[None], np.tile(u, (rows + 1, 1)), np.array([[0, 1, 1, 1, rows + 1]]), rows)
    offset = path[-1] - samples.centre
    inside = (offset >= samples.offsets.min(axis=0)) & (offset <= samples.offsets.max(axis=0))
    settled = np.ptp(path[-rows // 4 :], axis=0) < 0.05 * samples.deviation
    return np.concatenate([path[-1] if (inside & settled & ~member.integrates).all() else samples.centre, u])

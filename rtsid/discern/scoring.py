"""How well an estimator follows simulated runs."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from rtsid.discern.cdn import CDN
from rtsid.discern.discerner import Discerner
from rtsid.discern.protocols import SCORED_STEPS
from rtsid.discern.simulated_runs import Runs
from rtsid.plants.plant import Plant, bounds

_EVERY = 10  # samples between two that are scored
_QUANTILES = [0.5, 0.9]


class RunScore(NamedTuple):
    """By parameter, from 50 samples after a change. An error is a share of the range where that includes zero."""

    error_percent: dict[str, float]
    """The median."""
    worst_tenth_percent: dict[str, float]
    """The error that nine in ten stay within."""
    told_percent: dict[str, float]
    """How often the estimate is offered as a good one."""
    held_percent: dict[str, float]
    """How often its interval holds the truth."""


def score_runs(plant: Plant, make: Callable[[Plant], CDN | Discerner], runs: Runs) -> RunScore:
    """Feeds each run to a new estimator from `make`, and scores it wherever the rig has been steady for a while."""
    rows, truths = [], []
    late, prompt = (plant.replace(delay=0, commanded=names) for names in (plant.inputs, ()))
    for run, commanded in enumerate(runs.commanded):
        estimator, calm = make(late if commanded else prompt), 0
        for k, truth in enumerate(runs.truth[:, run]):
            calm = calm + 1 if k and np.array_equal(truth, runs.truth[k - 1, run]) else 0
            if runs.starts[k, run]:
                estimator.gap()
            estimator.observe(runs.y[k, run], runs.u[k, run])
            if calm >= SCORED_STEPS and calm % _EVERY == 0:
                found = estimator.estimates().values()
                rows.append([(each["value"], *each["interval"], each["cannot_tell"]) for each in found])
                truths.append(truth)
    value, low, high, untold = np.moveaxis(np.array(rows), -1, 0)
    truth, (least, most) = np.array(truths), bounds(plant.parameters)
    errors = np.abs(value - truth) / np.where(least > 0, truth, most - least)
    shares = (
        *np.quantile(errors, _QUANTILES, axis=0),
        1 - untold.mean(axis=0),
        np.mean((low <= truth) & (truth <= high), 0),
    )
    return RunScore(*(dict(zip(plant.parameters, (100 * share).tolist(), strict=True)) for share in shares))

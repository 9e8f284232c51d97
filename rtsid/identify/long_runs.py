"""A last fit for a rig that integrates. A bias too small to show in any window adds up there for the whole of a run."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from rtsid.identify.budget import Budget, cost
from rtsid.identify.cross_validation import CrossValidation
from rtsid.identify.prediction_error import refine
from rtsid.identify.selection import Candidate
from rtsid.identify.stability import UNBROKEN_SHARE
from rtsid.model.narx import NarxModel

_MOST_ROWS = 50_000
_STEPS = 16
_SECONDS = 0.3
_MIDDLE_BAND = 8  # the windows' horizon, over the end of their middle band
_ADDS_UP = 4.0  # an unbroken run's error over that of the longest windows, from which this fit is tried
_BY_LUCK = 2.0  # how many times a fit can cut the error of a run that only drifts


def fitted_to_long_runs(chosen: Candidate, validation: CrossValidation) -> Candidate:
    """A NARX winner, refitted with unbroken runs as one more band if that mends them and hardly harms the windows."""
    member, samples = chosen.member, validation.samples
    if not isinstance(member, NarxModel) or member.forest is not None:
        return chosen
    unbroken = CrossValidation.unbroken(samples, _MOST_ROWS)
    before = unbroken.score(unbroken.errors(member))
    if not (before > _ADDS_UP * validation.band_errors(chosen.errors).max(axis=0)).any():
        return chosen
    ends = np.array([1, max(validation.horizon // _MIDDLE_BAND, 2), validation.horizon, unbroken.horizon])
    both = CrossValidation(samples, unbroken.horizon, np.vstack([validation.windows, unbroken.windows]), ends, None)
    if _STEPS * cost(member, both, len(member.weights)) > 2 * _SECONDS:
        return chosen
    mended = refine(chosen.fit, both, Budget(_SECONDS), _STEPS).member
    # One run cannot be cut into folds, so the jackknife and the optimism stay those of the windows.
    fit = replace(
        chosen.fit, member=mended, jackknife_weights=chosen.fit.jackknife_weights + mended.weights - member.weights
    )
    found = Candidate.of(fit, chosen.optimism(validation) * validation.errors(mended), validation)
    plain = Candidate.of(chosen.fit, chosen.errors, validation)
    gain = np.exp(np.log(unbroken.score(unbroken.errors(mended)) / before).mean())
    return found if found.rank * (_BY_LUCK * gain) ** UNBROKEN_SHARE < plain.rank else chosen

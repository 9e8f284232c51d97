"""Candidates for a model, and how they are ranked."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from rtsid.identify.cross_validation import CrossValidation
from rtsid.identify.prediction_error import Fit
from rtsid.model.linearize import linearize, state_at
from rtsid.model.member import Floats, LearnedDynamics
from rtsid.model.narx import NarxModel

# The penalty on complexity, as shares of the held-out error. Without it, closed loops pick up parts that are not there.
PER_CURVE = 0.05
PER_UNIT, _UNIT_ROWS = 0.015, 1500  # with more rows, a unit costs less
PER_LAG, PER_DELAY = 0.005, 0.001
PER_INTEGRATOR = -0.075  # a mode that is too slow to be told from an integrator has a gain that means nothing
# For a slow mode that the inputs hardly move. It fits a drift, but spoils the gain and a cold start.
FOR_CREEP, FOR_ENDLESS_CREEP = 0.5, 3.0
FOR_LATENT_CREEP = 0.1  # of many states, some are always faint
_SLOW, _HIDDEN = 0.1, 0.1  # such a mode's distance from 1, and its share of a step response
_NO_INTEGRATOR = 0.3  # that share, for one that never ends


@dataclass(frozen=True, eq=False)
class Candidate:
    fit: Fit[Any]
    errors: Floats
    """Held out, in deviations."""
    score: Floats
    """For each output."""
    rank: float
    """The mean score, raised for each thing that the member could have got right by luck. Lower is better."""

    @classmethod
    def of(cls, fit: Fit, errors: Floats, validation: CrossValidation) -> Candidate:
        errors = np.clip(np.nan_to_num(errors, nan=1e6), -1e6, 1e6)
        score = validation.score(errors)
        penalty = _complexity_penalty(fit.member, len(validation.samples)) + _creep_penalty(fit.member, validation)
        return cls(fit, errors, score, float(np.exp(np.log(score * (1 + penalty)).mean())))

    @property
    def member(self) -> Any:
        return self.fit.member

    @property
    def order(self) -> int:
        return self.fit.member.order

    def rejudged(self, own: CrossValidation, other: CrossValidation) -> Candidate:
        """On other windows, where its errors are raised by as much as holding out raised them on its own."""
        return Candidate.of(self.fit, self.optimism(own) * other.errors(self.member), other)

    def optimism(self, own: CrossValidation) -> Floats:
        """For each output, its held-out error over its fitted one."""
        return np.maximum(self.score / own.score(own.errors(self.member)), 1)


def best(candidates: Iterable[Candidate]) -> Candidate:
    return min(candidates, key=lambda candidate: candidate.rank)


def clearly_better(candidate: Candidate, other: Candidate, validation: CrossValidation) -> bool:
    """By two standard errors over the folds. Where the errors drift, a flexible model often wins by luck."""
    ratios = np.log(validation.fold_mean_squares(other.errors) / validation.fold_mean_squares(candidate.errors))
    leads = (ratios.mean(axis=2) @ validation.shares())[[rows.stop > rows.start for rows in validation.folds]]
    return bool(leads.mean() * np.sqrt(len(leads) - 1) > 2 * leads.std())


def _complexity_penalty(member: LearnedDynamics, rows: int) -> Floats:
    shape = member.shape
    lags = shape.lags + shape.taps if isinstance(member, NarxModel) else member.order / len(member.noise)
    penalty = PER_CURVE * len(member.curves) + PER_UNIT * shape.hidden * min(_UNIT_ROWS / rows, 1)
    return penalty + PER_LAG * lags + PER_DELAY * sum(shape.delays) + PER_INTEGRATOR * member.integrators


def _creep_penalty(member: LearnedDynamics, validation: CrossValidation) -> float:
    if "trees" in member.curves:
        return 0
    samples, u = validation.samples, validation.samples.scaling.u_centre
    system = linearize(member, samples.scaling, state_at(member, samples.centre, u), u, dt=1, span=1)
    if not (np.isfinite(system.A).all() and np.isfinite(system.B).all()):
        return 0
    pole = min(system.poles(), key=lambda pole: abs(pole - 1))
    slow, penalty = (_SLOW, FOR_CREEP) if isinstance(member, NarxModel) else (1 / validation.horizon, FOR_LATENT_CREEP)
    if abs(pole - 1) > slow:
        return 0
    ends = abs(pole) < 1 - 1 / len(samples)
    penalty, hidden = (penalty, _HIDDEN) if ends else (FOR_ENDLESS_CREEP, _NO_INTEGRATOR)
    return penalty * (system.prominence(pole, samples.scaling.u_scale, validation.horizon) < hidden)

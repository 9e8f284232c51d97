"""Model selection: candidates are ranked by their cross-validated error, with penalties."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from rtsid.arrays import Floats
from rtsid.identify.cross_validation import CrossValidation, bounded
from rtsid.identify.prediction_error import MemberFit
from rtsid.model.linearize import linearize, state_at
from rtsid.model.member import LearnedDynamics, Nonlinearity
from rtsid.model.narx import NarxModel

# The penalty on complexity, as shares of the held-out error. Without it, closed loops pick up parts that are not there.
PER_NONLINEARITY = 0.05
PER_UNIT = 0.015
_UNIT_ROWS = 1500  # with more rows, a hidden unit costs less
PER_LAG = 0.005
PER_DELAY = 0.001
PER_INTEGRATOR = -0.075  # a mode that is too slow to be told from an integrator has a gain that means nothing

# The penalty on a slow mode that a zero all but cancels. It fits a drift, or a deadband that was crossed only once,
# but spoils the gain and a cold start.
FOR_HIDDEN_MODE = 0.5
FOR_LATENT_HIDDEN_MODE = 0.1  # of many states, some are always faint
FOR_ENDLESS_HIDDEN_MODE = 3.0  # one that outlasts the samples
_SLOW_POLE = 0.1  # such a NARX mode's distance from z = 1
_HIDDEN_BELOW = 0.1  # its share of a step response
_ENDLESS_HIDDEN_BELOW = 0.3  # that share for an endless one. A true integrator has more

_CLEAR_LEAD = 2  # standard errors


@dataclass(frozen=True, eq=False)
class Candidate:
    """A fit that has been judged on some windows. Only those that were judged on the same can be compared."""

    fit: MemberFit[Any]
    errors: Floats
    """The held-out (predictions, outputs), in deviations."""
    score: Floats
    """Each output's `CrossValidation.score` of those."""
    rank: float
    """The penalised error: the geometric mean of the scores, each raised by the penalties. Lower is better."""

    @classmethod
    def of(cls, fit: MemberFit, errors: Floats, validation: CrossValidation) -> Candidate:
        errors = bounded(errors)
        score = validation.score(errors)
        penalty = _complexity_penalty(fit.member, len(validation.samples)) + _hidden_mode_penalty(
            fit.member, validation
        )
        return cls(fit, errors, score, float(np.exp(np.log(score * (1 + penalty)).mean())))

    @property
    def member(self) -> Any:
        return self.fit.member

    @property
    def order(self) -> int:
        return self.fit.member.order

    def rejudged(self, own: CrossValidation, other: CrossValidation) -> Candidate:
        """The candidate on other windows, where its errors are raised by as much as holding out did on its own."""
        return Candidate.of(self.fit, self.optimism(own) * other.errors(self.member), other)

    def optimism(self, own: CrossValidation) -> Floats:
        """For each output, its held-out error over its fitted one."""
        return np.maximum(self.score / own.score(own.errors(self.member)), 1)


def best(candidates: Iterable[Candidate]) -> Candidate:
    return min(candidates, key=lambda candidate: candidate.rank)


def clearly_better(candidate: Candidate, other: Candidate, validation: CrossValidation) -> bool:
    """Whether it leads by a paired test over the folds. Where the errors drift, a flexible model often wins by luck."""
    ratios = np.log(validation.fold_mean_squares(other.errors) / validation.fold_mean_squares(candidate.errors))
    leads = (ratios.mean(axis=2) @ validation.shares())[[rows.stop > rows.start for rows in validation.folds]]
    return bool(leads.mean() * np.sqrt(len(leads) - 1) > _CLEAR_LEAD * leads.std())


def _complexity_penalty(member: LearnedDynamics, rows: int) -> Floats:
    """For each output, as a share of its score."""
    shape = member.shape
    lags = shape.lags + shape.taps if isinstance(member, NarxModel) else member.order / len(member.noise)
    penalty = PER_NONLINEARITY * len(member.nonlinearities) + PER_UNIT * shape.hidden * min(_UNIT_ROWS / rows, 1)
    return penalty + PER_LAG * lags + PER_DELAY * sum(shape.delays) + PER_INTEGRATOR * member.integrators


def _hidden_mode_penalty(member: LearnedDynamics, validation: CrossValidation) -> float:
    """The penalty if the slowest mode is one that the inputs hardly move, as a share of the score.

    This keeps such a mode out of the model. `Response.modes` only keeps faint ones out of the report.
    """
    if Nonlinearity.TREES in member.nonlinearities:
        return 0
    samples, u = validation.samples, validation.samples.scaling.u_centre
    system = linearize(member, samples.scaling, state_at(member, samples.centre, u), u, dt=1, span=1)
    if not (np.isfinite(system.A).all() and np.isfinite(system.B).all()):
        return 0
    pole = min(system.poles(), key=lambda pole: abs(pole - 1))
    if isinstance(member, NarxModel):
        slow, penalty = _SLOW_POLE, FOR_HIDDEN_MODE
    else:
        slow, penalty = 1 / validation.horizon, FOR_LATENT_HIDDEN_MODE
    if abs(pole - 1) > slow:
        return 0
    ends = abs(pole) < 1 - 1 / len(samples)
    penalty, hidden = (penalty, _HIDDEN_BELOW) if ends else (FOR_ENDLESS_HIDDEN_MODE, _ENDLESS_HIDDEN_BELOW)
    return penalty * (system.prominence(pole, samples.scaling.u_scale, validation.horizon) < hidden)

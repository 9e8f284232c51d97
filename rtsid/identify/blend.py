"""Candidates for a model, and the shares that their held-out errors earn them."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from rtsid.identify.member import Floats
from rtsid.identify.refine import Fit
from rtsid.identify.trial import Trial

_SHARPNESS = 16  # a member's share falls with this power of its score
_LEAST_SHARE, _MOST_MEMBERS = 0.05, 5


@dataclass(frozen=True, eq=False)
class Candidate:
    fit: Fit
    errors: Floats
    """Held out, in deviations."""
    score: Floats
    """For each output."""
    doubted: Floats
    """The score, raised for each thing that the member could have got right by luck."""

    @classmethod
    def of(cls, fit: Fit, errors: Floats, trial: Trial) -> Candidate:
        member, shape, score = fit.member, fit.member.shape, np.nan_to_num(trial.score(errors), nan=1e30, posinf=1e30)
        parts = (shape.hidden > 0) + (shape.input_knots > 0) + (shape.sensor_knots > 0) + (member.forest is not None)
        parts -= 1.5 * member.integrates.mean()
        return cls(
            fit,
            errors,
            score,
            score * (1 + 0.05 * parts + 0.005 * (shape.lags + shape.taps) + 0.001 * sum(shape.delays)),
        )

    @property
    def lags(self) -> int:
        return self.fit.member.shape.lags

    @property
    def rank(self) -> float:
        return float(np.exp(np.log(self.doubted).mean()))


def best(candidates: list[Candidate]) -> Candidate:
    return min(candidates, key=lambda candidate: candidate.rank)


def blend(candidates: list[Candidate], reference: Candidate, trial: Trial) -> tuple[list[Candidate], Floats]:
    """The members worth keeping, the best first, and their shares in each output."""
    scores = np.array([candidate.doubted for candidate in candidates])
    shares = (scores.min(axis=0) / scores) ** _SHARPNESS
    shares /= shares.sum(axis=0)
    # The first is linearised, and trees are rough for that.
    order = np.argsort(
        [each.rank * (1 + 0.5 * (each.fit.member.forest is not None)) for each in candidates], kind="stable"
    )
    useful = np.argsort(-shares.sum(axis=1), kind="stable")[:_MOST_MEMBERS]
    kept = [i for i in order if i == order[0] or (i in useful and shares[i].max() >= _LEAST_SHARE)]
    shares = shares[kept] + 1e-300
    return [candidates[i] for i in kept], shares / shares.sum(axis=0)

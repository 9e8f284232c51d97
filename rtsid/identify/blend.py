"""Candidates for a model, and the shares that their held-out errors earn them."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from rtsid.identify.linearize import poles, prominence, slopes
from rtsid.identify.member import Floats, Member
from rtsid.identify.refine import Fit
from rtsid.identify.trial import FOLDS, Trial

_MOST_STEPS, _MOST_MEMBERS = 40, 5
_LEAST_SHARE = 0.08  # of the largest
_SLOW, _HIDDEN = 0.1, 0.1  # a pole's distance from 1, and its share of a step response


@dataclass(frozen=True, eq=False)
class Candidate:
    fit: Fit
    errors: Floats
    """Held out, in deviations."""
    score: Floats
    """For each output."""
    doubted: Floats
    """The score, raised for each thing that the member could have got right by luck."""
    rate: float
    """Of its slowest mode, in one sample."""

    @classmethod
    def of(cls, fit: Fit, errors: Floats, trial: Trial) -> Candidate:
        member, shape = fit.member, fit.member.shape
        errors = np.clip(np.nan_to_num(errors, nan=1e6), -1e6, 1e6)
        parts = (shape.hidden > 0) + (shape.input_knots > 0) + (shape.sensor_knots > 0) + (member.forest is not None)
        parts += "stops" in member.name
        rate, creep = _slowest_mode(member, trial) if member.forest is None else (math.inf, 0)
        doubt = (
            0.05 * parts
            + 0.015 * shape.hidden * min(1500 / len(trial.samples), 1)
            + 0.005 * (shape.lags + shape.taps)
            + 0.001 * sum(shape.delays)
            - 0.075 * member.integrates
            + creep
        )
        score = trial.score(errors)
        return cls(fit, errors, score, score * (1 + doubt), rate)

    @property
    def lags(self) -> int:
        return self.fit.member.shape.lags

    @property
    def rank(self) -> float:
        return float(np.exp(np.log(self.doubted).mean()))


def _slowest_mode(member: Member, trial: Trial) -> tuple[float, float]:
    """Its rate, and a doubt if the inputs hardly move it: it fits a drift, but spoils the gain and a cold start."""
    scaling = trial.samples.scaling
    by_output, by_input = slopes(member, trial.samples.centre, scaling.u_centre, span=1)
    if not (np.isfinite(by_output).all() and np.isfinite(by_input).all()):
        return 0, 0
    pole = min(poles(by_output), key=lambda pole: abs(pole - 1))
    rate = abs(pole - 1)
    if rate > _SLOW or prominence(by_output, by_input, scaling.u_scale, pole, trial.horizon) > _HIDDEN:
        return rate, 0
    return rate, 0.5 if abs(pole) < 1 - 1 / len(trial.samples) else 3


def best(candidates: list[Candidate]) -> Candidate:
    return min(candidates, key=lambda candidate: candidate.rank)


def settling_with(lead: Candidate, others: list[Candidate], trial: Trial) -> list[Candidate]:
    """However small its share, one that drifts long after the lead has settled would spoil a long run."""
    slowest = min(lead.rate / 4, 3 / trial.horizon) if lead.fit.member.forest is None else 0
    return [each for each in others if each.rate >= slowest]


def blend(candidates: list[Candidate], reference: Candidate, trial: Trial) -> tuple[list[Candidate], Floats]:
    """The members worth keeping, the one to linearise first, and their shares in each output."""
    lead = min(candidates, key=_as_lead)
    least = np.min([each.doubted for each in candidates], axis=0)
    near = [each for each in settling_with(lead, candidates, trial) if (each.doubted < 2 * least).any()]
    rivals = list(dict.fromkeys([lead, reference, *near]))
    # One that is worse than the linear member at any horizon pays for it twice.
    floor = trial.band_errors(reference.errors)
    scores = np.array(
        [each.doubted * np.maximum(trial.band_errors(each.errors) / floor, 1).max(axis=0) for each in rivals]
    )
    steps = int(np.clip(len(trial.samples) / trial.samples.memory / 1.5, 4, _MOST_STEPS))
    shares = _stack(scores / scores.min(axis=0), _correlations(rivals, trial), steps)
    caution = _caution(best(candidates), reference, trial)
    shares *= 1 - caution
    shares[rivals.index(reference)] += caution
    kept = [0, *(i for i in np.argsort(-shares.sum(axis=1), kind="stable")[:_MOST_MEMBERS] if i)]
    kept = [i for i in kept if not i or (shares[i] >= _LEAST_SHARE * shares.max(axis=0)).any()]
    shares = shares[kept] + 1e-12
    return [rivals[i] for i in kept], shares / shares.sum(axis=0)


def _as_lead(candidate: Candidate) -> float:
    """Trees and sensor curves linearise roughly, and a member that nearly integrates has a gain that means nothing."""
    member = candidate.fit.member
    rough = 0.5 * (member.forest is not None) + 0.05 * (member.shape.sensor_knots > 0)
    return candidate.rank * (1 + rough - 0.06 * float(member.integrates.mean()))


def _caution(winner: Candidate, reference: Candidate, trial: Trial) -> Floats:
    """A share kept for the linear member, which fades as the folds agree that the winner is better."""
    logs = np.log(trial.fold_powers(winner.errors) / trial.fold_powers(reference.errors)) / 2
    spread = np.tensordot(trial.shares(), logs, (0, 1)).std(axis=0) / np.sqrt(FOLDS - 1)
    lead = np.maximum(np.log(reference.doubted / winner.doubted), 0)
    return 0.3 * np.exp(-lead / (3 * spread + 1e-9))


def _correlations(rivals: list[Candidate], trial: Trial) -> Floats:
    """Of the held-out errors: (output, rival, rival)."""
    weights = trial.shares() / np.maximum(trial.band_sizes, 1)
    scaled = np.array(
        [each.errors * np.sqrt(weights[:, None] / trial.powers(each.errors))[trial.band] for each in rivals]
    )
    return scaled.transpose(2, 0, 1) @ scaled.transpose(2, 1, 0)


def _stack(sizes: Floats, correlations: Floats, steps: int) -> Floats:
    """Exponentiated gradient on the squared error of the blend. Fewer steps leave the shares nearer equal."""
    covariances = correlations * sizes.T[:, :, None] * sizes.T[:, None, :]
    shares = np.full(sizes.T.shape, 1 / len(sizes))
    for _ in range(steps):
        slopes = np.einsum("oij,oj->oi", covariances, shares)
        slopes /= np.sum(slopes * shares, axis=1, keepdims=True) + 1e-300
        shares *= np.exp(-2 * np.clip(slopes - 1, -1, 3))
        shares /= shares.sum(axis=1, keepdims=True)
    return shares.T

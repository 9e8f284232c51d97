"""Fitting a member to a trial: Levenberg-Marquardt for its weights, and a sweep for its noise table."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from rtsid.identify.member import Floats, Member
from rtsid.identify.trial import FOLDS, Trial

_ROWS_AN_OBSERVATION = 4  # the errors of a free run are far from independent
_SETTLED = 0.004  # a relative fall in the squared error that is not worth another step


class Prior(NamedTuple):
    """A Gaussian for each weight. One with no deviation stays at its mean."""

    mean: Floats
    deviation: Floats


@dataclass(frozen=True, eq=False)
class Fit:
    member: Member
    replicas: Floats
    """The weights as they would be without each fold."""
    prior: Prior | None = None

    @classmethod
    def untried(cls, member: Member, prior: Prior | None = None) -> Fit:
        return cls(member, np.tile(member.weights, (FOLDS, 1)), prior)


class Budget:
    """Counts work in rough nanoseconds from the sizes alone, so that a fit never depends on a clock."""

    def __init__(self, seconds: float) -> None:
        self.left = seconds

    def spend(self, member: Member, trial: Trial, tracing: bool = False) -> None:
        self.left -= self.cost(member, trial, tracing)

    @staticmethod
    def cost(member: Member, trial: Trial, tracing: bool = False) -> float:
        ny, weights = len(member.noise), len(member.weights)
        states = (member.shape.lags + 1) * ny
        filtered = 1.0 if trial.horizon == 1 else 0.4
        step = 40 + 0.6 * weights + 8 * member.shape.hidden + filtered * ny * states * (20 + 1.5 * states)
        if tracing:
            step += ny * weights * (3 + 0.8 * states + 0.03 * weights)
        return 1e-9 * (trial.steps * step + (2e5 if tracing else 5e4) + (FOLDS * weights**3 / 50 if tracing else 0))


def refine(start: Fit, trial: Trial, budget: Budget, iterations: int) -> Fit:
    """Minimise the log of each output's squared error, plus the prior.

    The replicas are each one Gauss-Newton step from the result, so cross-validation needs no second fit.
    """
    member, samples = start.member, trial.samples
    prior = start.prior or Prior(np.zeros_like(member.weights), np.full_like(member.weights, 100))
    free = np.flatnonzero(prior.deviation)
    mean, precision = prior.mean[free], prior.deviation[free] ** -2.0
    weights = np.where(prior.deviation > 0, member.weights, prior.mean)
    observations = trial.distinct_rows / (_ROWS_AN_OBSERVATION if trial.horizon > 1 else 1)
    scale, floor = member.scaling.y_scale, 1e-14 * (samples.deviation / member.scaling.y_scale) ** 2
    predicted, jacobian = np.empty_like(trial.measured), np.empty((trial.measured.size, len(weights)))

    def cost_of(errors: Floats, weights: Floats) -> float:
        powers = np.mean(errors**2, axis=0) + floor
        return float(observations * np.log(powers).sum() + precision @ (weights[free] - mean) ** 2)

    damping, settled = 1e-5, False
    for iteration in range(iterations + 1):
        member.dynamics.run(weights, member.noise, samples.y, samples.u, trial.windows, predicted, jacobian)
        budget.spend(member, trial, tracing=True)
        errors = (trial.measured - predicted) / scale
        trust = observations / len(errors) / (np.mean(errors**2, axis=0) + floor)
        curvatures, pulls = _normal_equations(jacobian, errors, trust, trial, free)
        curvature = curvatures.sum(axis=0) + np.diag(precision)
        if not np.isfinite(curvature).all():
            return Fit.untried(member, start.prior)
        if settled or iteration == iterations or budget.left < 0:
            break
        pull, cost = pulls.sum(axis=0) - precision * (weights[free] - mean), cost_of(errors, weights)
        for _ in range(6):
            attempt = weights.copy()
            attempt[free] += _solve(curvature, pull, damping)
            gain = cost - cost_of(trial.errors(member, attempt) / scale, attempt)
            budget.spend(member, trial)
            if gain > 0:
                break
            damping = max(damping * 12, 1e-6)
        else:
            damping = 1e-5
            break
        weights, settled, damping = attempt, gain < _SETTLED * observations, damping / 12
    replicas = np.tile(weights, (FOLDS, 1))
    replicas[:, free] -= _solve(curvature - curvatures, pulls, min(damping, 1e-5))
    return Fit(replace(member, weights=weights), replicas, start.prior)


def _normal_equations(
    jacobian: Floats, errors: Floats, trust: Floats, trial: Trial, free: np.ndarray
) -> tuple[Floats, Floats]:
    """J'J and J'e for each fold, with each output weighted by `trust`."""
    ny = len(trust)
    if ny > 1:
        jacobian.reshape(len(errors), ny, -1)[:] *= np.sqrt(trust / trust[0])[:, None]
    errors = (errors * np.sqrt(trust / trust[0])).ravel()
    blocks = [slice(ny * rows.start, ny * rows.stop) for _, rows in trial.folds]
    curvatures = np.array([jacobian[block].T @ jacobian[block] for block in blocks])
    pulls = np.array([errors[block] @ jacobian[block] for block in blocks])
    if len(free) < pulls.shape[1]:
        curvatures, pulls = curvatures[:, free[:, None], free], pulls[:, free]
    return trust[0] * curvatures, trust[0] * pulls


def _solve(curvature: Floats, pull: Floats, damping: float) -> Floats:
    damped = curvature * (1 + (damping + 1e-13) * np.eye(curvature.shape[-1]))
    try:
        return np.linalg.solve(damped, pull[..., None])[..., 0]
    except np.linalg.LinAlgError:
        return np.zeros_like(pull)


def tune_noise(fit: Fit, trial: Trial, budget: Budget, power: Floats) -> Fit:
    """Sweep the process noise, then the load and its persistence. `power` is each output's error in one step."""
    member, ny = fit.member, len(power)
    variance = power * member.scaling.y_step**2
    best, least = member.noise.copy(), trial.score(trial.errors(member))

    def attempt(noise: Floats) -> None:
        predicted = np.empty_like(trial.measured)
        member.dynamics.run(member.weights, noise, trial.samples.y, trial.samples.u, trial.windows, predicted)
        budget.spend(member, trial)
        score = trial.score(trial.measured - predicted)
        better = score < 0.998 * least
        best[better], least[better] = noise[better], score[better]

    for process in (1e-5, 1e-3, 0.03, 0.3, 10):
        attempt(np.column_stack([variance / (1 + process), variance * process / (1 + process), best[:, 2:]]))
    for load in (0, 1e-5, 1e-3, 0.03, 1):
        attempt(np.column_stack([best[:, :2], load * power, np.where(best[:, 3] > 0, best[:, 3], 0.99)]))
    for persistence in (0.9, 0.9995) if best[:, 2].any() else ():
        attempt(np.column_stack([best[:, :3], np.full(ny, persistence)]))
    return replace(fit, member=replace(member, noise=best))

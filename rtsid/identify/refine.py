"""Fitting a member to a trial: Levenberg-Marquardt for its weights, and a sweep for its noise table."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from rtsid.identify.member import Floats, Member, Rows
from rtsid.identify.trial import FOLDS, Trial

NEAR = np.array([0.6, 0.35, 0.05, 1e-6])  # for a start, since far errors are too curved to steer by
FITTED = np.array([0.3, 0.25, 0.25, 0.2])  # how much each band of horizons counts in a fit
_ROWS_AN_OBSERVATION = 2  # the errors of a free run are far from independent
_FEWEST_CLUMPS = 30
_PRIOR_DAMPING = 1e7  # steps are shortened mostly in the weights with tight priors, which are the curved ones
_SETTLED = 0.004  # a relative fall in the squared error that is not worth another step
_BEYOND_SLOPES = 3  # a fold's error that grows so much by the Jacobian is checked by running its replica
# Times a fold's fitted error, for a member too plain to learn by heart: a deadband may show in one fold alone.
_MOST_HELD_OUT = 1.5

VAGUE = 300.0


class Prior(NamedTuple):
    """A Gaussian for each weight. One with no deviation stays at its mean."""

    mean: Floats
    deviation: Floats

    @classmethod
    def vague(cls, member: Member) -> Prior:
        return cls(np.zeros_like(member.weights), np.full_like(member.weights, VAGUE))


@dataclass(frozen=True, eq=False)
class Fit:
    member: Member
    replicas: Floats
    """The weights as they would be without each fold."""
    prior: Prior | None = None
    errors: Floats | None = None
    """Held out, on the trial that it was refined on."""
    clumping: float = 1
    """How many of its errors say as much as one independent error would."""

    @property
    def belief(self) -> Prior:
        return self.prior or Prior.vague(self.member)

    @classmethod
    def untried(cls, member: Member, prior: Prior | None = None) -> Fit:
        return cls(member, np.tile(member.weights, (FOLDS, 1)), prior)


class Budget:
    """Counts work in rough nanoseconds from the sizes alone, so that a fit never depends on a clock."""

    def __init__(self, seconds: float) -> None:
        self.left = seconds

    def spend(self, member: Member, trial: Trial, traced: int = 0) -> None:
        self.left -= self.cost(member, trial, traced)

    @staticmethod
    def cost(member: Member, trial: Trial, traced: int = 0) -> float:
        """Of one pass that differentiates by `traced` weights."""
        ny = len(member.noise)
        states = (member.shape.lags + 1) * ny
        cost = trial.steps * (45 + 0.5 * len(member.weights) + 8 * member.shape.hidden) + 3e4
        if member.noise[:, [0, 2]].any():
            cost += trial.filtered * ny * states * (20 + 1.2 * states)
        if traced:
            cost += trial.steps * ny * (80 + traced * (3 + 0.7 * states + 0.03 * traced)) + 1.5e5
        return 1e-9 * cost


def refine(start: Fit, trial: Trial, budget: Budget, iterations: int, bands: Floats = FITTED) -> Fit:
    """Minimise the logs of the squared errors of each output in each band of horizons, plus the prior.

    Each replica is one Gauss-Newton step from the result, and its errors follow from the same Jacobian, so
    cross-validation needs no second fit.
    """
    member = start.member
    prior = start.belief
    free = np.flatnonzero(prior.deviation)
    mean, precision = prior.mean[free], start.clumping * prior.deviation[free] ** -2.0
    weights = np.where(prior.deviation > 0, member.weights, prior.mean)
    observations = _observations(trial, bands)
    jacobian = np.empty((trial.measured.size, len(weights)))

    def cost_of(errors: Floats, weights: Floats) -> float:
        return float((observations @ np.log(trial.powers(errors))).sum() + precision @ (weights[free] - mean) ** 2)

    def try_out(weights: Floats) -> tuple[Floats, float]:
        errors = trial.errors(member, weights)
        budget.spend(member, trial)
        return errors, cost_of(errors, weights)

    (errors, cost), damping, settled = try_out(weights), 1e-5, False
    for iteration in range(iterations + 1):
        emphasis = _emphasis(trial, observations, errors)
        trial.gradients(member, weights, emphasis, jacobian)
        budget.spend(member, trial, len(weights))
        curvatures, pulls = _normal_equations(jacobian, emphasis * errors, trial, free)
        if not np.isfinite(curvatures).all():
            return Fit(member, start.replicas, start.prior, np.full_like(errors, 1e3))
        if start.prior and iteration % 3 == 2 and not settled:
            clumping = _clumping(curvatures, pulls, precision, trial)
            precision = clumping * prior.deviation[free] ** -2.0
            cost = cost_of(errors, weights)
        curvature = curvatures.sum(axis=0) + np.diag(precision)
        pull = pulls.sum(axis=0) - precision * (weights[free] - mean)
        if settled or iteration == iterations:
            break
        for tries in range(7):
            attempt = weights.copy()
            attempt[free] += _solve(curvature + np.diag(damping * _PRIOR_DAMPING * precision), pull, damping / 1000)
            new_errors, new_cost = try_out(attempt)
            if new_cost < cost:
                break
            damping = max(damping * 4 * 2**tries, 1e-7)
        else:
            break
        settled = cost - new_cost < _SETTLED * observations.sum() or budget.left < 0
        weights, errors, cost, damping = attempt, new_errors, new_cost, damping / 5
    shifts = np.zeros((FOLDS, len(weights)))
    shifts[:, free] = _solve(curvature - curvatures, pulls - curvatures @ _solve(curvature, pull, 1e-9), 1e-9)
    ny = errors.shape[1]
    for shift, rows in zip(shifts, trial.folds, strict=True):
        fitted = np.linalg.norm(emphasis[rows] * errors[rows])
        errors[rows] += (jacobian[ny * rows.start : ny * rows.stop] @ shift).reshape(-1, ny) / emphasis[rows]
        if np.linalg.norm(emphasis[rows] * errors[rows]) > _BEYOND_SLOPES * fitted:
            guesses = errors[rows], try_out(weights - shift)[0][rows]
            errors[rows] = min(guesses, key=lambda each: float(np.linalg.norm(emphasis[rows] * each)))
        if not (member.shape.hidden or member.shape.sensor_knots):
            errors[rows] *= min(1, _MOST_HELD_OUT * fitted / (np.linalg.norm(emphasis[rows] * errors[rows]) + 1e-300))
    clumping = _clumping(curvatures, pulls, precision, trial)
    return Fit(replace(member, weights=weights), weights - shifts, start.prior, errors, clumping)


def local_equations(member: Member, trial: Trial, budget: Budget, bands: Floats) -> tuple[Floats, Floats]:
    """The curvature and pull of the cost by all the weights but the hidden ones."""
    errors = trial.errors(member)
    emphasis = _emphasis(trial, _observations(trial, bands), errors)
    jacobian = np.empty((errors.size, len(member.weights) - member.parts.hidden.size))
    trial.gradients(member, member.weights, emphasis, jacobian)
    budget.left -= Budget.cost(member, trial, jacobian.shape[1]) + Budget.cost(member, trial)
    return jacobian.T @ jacobian, (emphasis * errors).ravel() @ jacobian


def _clumping(curvatures: Floats, pulls: Floats, precision: Floats, trial: Trial) -> float:
    """How much more the folds disagree about the weights than independent errors would make them."""
    curvature = curvatures.sum(axis=0)
    inverse = np.linalg.inv(curvature * (1 + 1e-9 * np.eye(len(precision))) + np.diag(precision))
    pulls = pulls - curvatures @ (inverse @ (pulls.sum(axis=0)))
    pulls -= pulls.mean(axis=0)
    ratio = np.sum(pulls @ inverse * pulls) / max(np.sum(inverse * curvature), 1) * FOLDS / (FOLDS - 1)
    return float(np.clip(ratio, 1, 1 + trial.distinct_rows / _FEWEST_CLUMPS))


def _observations(trial: Trial, bands: Floats) -> Floats:
    return trial.shares(bands) * trial.distinct_rows / _ROWS_AN_OBSERVATION


def _emphasis(trial: Trial, observations: Floats, errors: Floats) -> Floats:
    """The weight of each error under which least squares follows the cost."""
    return np.sqrt((observations / np.maximum(trial.band_sizes, 1))[:, None] / trial.powers(errors))[trial.band]


def _normal_equations(jacobian: Floats, errors: Floats, trial: Trial, free: Rows) -> tuple[Floats, Floats]:
    """J'J and J'e for each fold."""
    ny = errors.shape[1]
    blocks = [slice(ny * rows.start, ny * rows.stop) for rows in trial.folds]
    curvatures = np.array([jacobian[block].T @ jacobian[block] for block in blocks])
    pulls = np.array([errors.ravel()[block] @ jacobian[block] for block in blocks])
    if len(free) < pulls.shape[1]:
        return curvatures[:, free[:, None], free], pulls[:, free]
    return curvatures, pulls


def _solve(curvature: Floats, pull: Floats, damping: float) -> Floats:
    damped = curvature * (1 + (damping + 1e-13) * np.eye(curvature.shape[-1]))
    try:
        return np.linalg.solve(damped, pull[..., None])[..., 0].astype(float)
    except np.linalg.LinAlgError:
        return np.zeros_like(pull)


def tune_noise(fit: Fit, trial: Trial, budget: Budget, power: Floats) -> Fit:
    """Sweep the process noise, then the load and its persistence. `power` is each output's error in one step."""
    member, ny = fit.member, len(power)
    variance = power * member.scaling.y_step**2
    best, least = member.noise.copy(), trial.score(trial.errors(member))

    def attempt(noise: Floats) -> None:
        budget.spend(member, trial)
        score = trial.score(trial.errors(member, noise=noise))
        better = score < 0.998 * least
        best[better], least[better] = noise[better], score[better]

    for process in (1e-5, 1e-3, 0.03, 0.3, 10):
        attempt(np.column_stack([variance / (1 + process), variance * process / (1 + process), best[:, 2:]]))
    for load in (0, 1e-5, 1e-3, 0.03, 1):
        attempt(np.column_stack([best[:, :2], load * power, np.where(best[:, 3] > 0, best[:, 3], 0.99)]))
    for persistence in (0.9, 0.9995) if best[:, 2].any() else ():
        attempt(np.column_stack([best[:, :3], np.full(ny, persistence)]))
    return replace(fit, member=replace(member, noise=best), errors=None)

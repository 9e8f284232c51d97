"""The prediction-error method (Ljung, "System Identification") for a member of either kind.

Levenberg-Marquardt fits its weights under a Gaussian prior, a jackknife gives their spread and the held-out errors, and
a grid search tunes its Kalman filter.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Generic, NamedTuple, TypeVar

import numpy as np

from rtsid.arrays import Floats, Rows
from rtsid.identify.budget import Budget, cost
from rtsid.identify.cross_validation import CrossValidation
from rtsid.lti import within_radius
from rtsid.model.evidence import FOLDS
from rtsid.model.member import DRIFT_PERSISTENCE, LOAD, PERSISTENCE, LearnedDynamics

# How much each band of horizons counts in a fit:
_FIT_SHARES = np.array([0.3, 0.25, 0.25, 0.2])
NEAR_SHARES = np.array([0.6, 0.35, 0.05, 1e-6])  # for a start, since far errors are too curved to steer by

VAGUE = 300.0  # the prior's deviation for a weight of which nothing is known
_HUBER_KNEE = 1.0  # times a band's RMS error: larger errors count in proportion, so that no one event rules a fit
_ROWS_AN_OBSERVATION = 2  # the errors of a free run are far from independent
_FEWEST_INDEPENDENT_ROWS = 30  # that any record is taken to be worth, which caps the variance inflation
_BEYOND_LINEAR = 3  # a fold whose error grows so many times by the Jacobian is simulated instead
_FAILED_ERROR = 1e3  # in deviations: the errors of a fit whose Jacobian is not finite

# Levenberg-Marquardt:
_TOLERANCE = 0.004  # a relative fall in the squared error that is not worth another step
_MOST_TRIES = 7  # of one step, with ever more damping
_PRIOR_DAMPING = 1e7  # steps are shortened mostly in the weights with tight priors, which are the nonlinear ones
_DIAGONAL_DAMPING_DIVISOR = 1000  # Marquardt's own damping, by the Hessian's diagonal, is this much weaker
_FASTEST_UNDAMPING = 0.2  # the least factor on the damping after a step
_LEAST_RETRY_DAMPING = 1e-7
_JACKKNIFE_DAMPING = 1e-9
_AS_PROMISED = 0.8  # a step that gains less of its predicted fall is bent by geodesic acceleration
_GEODESIC_FROM = 24  # weights. With fewer, gradients cost little more than a plain pass

# The grid for the noise table:
_PROCESS_OVER_MEASUREMENT = (1e-5, 1e-3, 0.03, 0.3, 10)
_LOADS = (0, 1e-5, 1e-3, 0.03, 1)  # over the variance of one step
_LOAD_ON_A_READING = 300  # times that, for latent states: the largest drift that is tried
_FIRST_PERSISTENCE = 0.99
_OTHER_PERSISTENCES = (0.9, DRIFT_PERSISTENCE)
_BETTER_NOISE = 0.998  # the share of its score that an output must get below

M = TypeVar("M", bound=LearnedDynamics, covariant=True)
_Kind = TypeVar("_Kind", bound=LearnedDynamics)


class Prior(NamedTuple):
    """A Gaussian prior for each weight. One with no deviation stays at its mean."""

    mean: Floats
    deviation: Floats
    constraints: Floats | None = None
    """(constraints, weights): rows whose products with the weights stay as they are."""
    radius: float | None = None
    """For a linear state-space model: the radius of the circle that its poles must stay in."""

    @classmethod
    def vague(cls, member: LearnedDynamics) -> Prior:
        return cls(np.zeros_like(member.weights), np.full_like(member.weights, VAGUE))


@dataclass(frozen=True, eq=False)
class MemberFit(Generic[M]):
    """A member, with what a further fit of it needs."""

    member: M
    jackknife_weights: Floats
    """(FOLDS, weights): the weights as they would be without each fold."""
    prior: Prior | None = None
    errors: Floats | None = None
    """The held-out errors on the windows that it was refined on, or None if it has not been."""
    variance_inflation: float = 1
    """How many of its correlated errors say as much as one independent error would."""
    damping: float = 1e-5
    """Where Levenberg-Marquardt left off."""

    @property
    def prior_or_vague(self) -> Prior:
        return self.prior or Prior.vague(self.member)

    @staticmethod
    def initial(member: _Kind, prior: Prior | None = None, variance_inflation: float = 1) -> MemberFit[_Kind]:
        """A start for `refine`. Its jackknife has no spread yet."""
        return MemberFit(member, np.tile(member.weights, (FOLDS, 1)), prior, variance_inflation=variance_inflation)


class _Problem:
    """The cost of a member's weights: the logs of each output's mean loss in each band, plus the prior's term.

    `free` indexes the weights that may move, and `gains` holds the Kalman gains of the last `refilter`.
    """

    def __init__(self, start: MemberFit, validation: CrossValidation, budget: Budget, bands: Floats) -> None:
        self.member, self.validation, self.budget, self.prior = start.member, validation, budget, start.prior_or_vague
        self.free = np.flatnonzero(self.prior.deviation)
        self.observations = validation.shares(bands) * validation.distinct_rows / _ROWS_AN_OBSERVATION
        self.jacobian = np.empty((validation.readings.size, len(self.free)))
        self.gains = np.empty((validation.filtered, self.member.state_space.order, len(self.member.noise)))
        self.inflate(start.variance_inflation)

    def inflate(self, variance_inflation: float) -> None:
        """Weighs the prior up by as much as correlated errors overstate the evidence."""
        self.precision = variance_inflation * self.prior.deviation[self.free] ** -2.0

    def refilter(self, weights: Floats) -> Floats:
        """The errors, with the Kalman gains and the Huber knees found anew. Every other pass reuses those."""
        self.budget.spend(self.member, self.validation)
        errors = self.validation.errors_by_gains(self.member, weights, self.gains, replays=False)
        knee = _HUBER_KNEE if self.validation.huber_loss else np.inf
        self.knees = knee**2 * self.validation.mean_squares(errors)[self.validation.band]
        return errors

    def huber_losses(self, errors: Floats) -> Floats:
        """The mean pseudo-Huber loss, as (BANDS, outputs). Near 0 it is the square."""
        return self.validation.mean_squares(errors * np.sqrt(2 / (1 + np.sqrt(1 + errors**2 / self.knees))))

    def errors(self, weights: Floats) -> Floats:
        self.budget.left -= cost(self.member, self.validation, replays=True)
        return self.validation.errors_by_gains(self.member, weights, self.gains, replays=True)

    def cost(self, weights: Floats, errors: Floats) -> float:
        fit = (self.observations @ np.log(self.huber_losses(errors))).sum()
        return float(fit + self.precision @ self._offsets(weights) ** 2)

    def linearize(self, weights: Floats, errors: Floats) -> bool:
        """Fills `jacobian`, and each fold's Gauss-Newton Hessian J'J and gradient J'e. False if they are not finite."""
        validation, ny = self.validation, errors.shape[1]
        each_row = self.observations / np.maximum(validation.band_sizes, 1)
        # Under these weights, least squares follows the cost.
        self.residual_weights = np.sqrt(each_row[:, None] / self.huber_losses(errors))[validation.band]
        huber_weights = (1 + errors**2 / self.knees) ** -0.5
        # The loss curves less than those weighted squares do. Without this, steps and intervals would fall short.
        self.loss_curvature = float(
            np.sum(huber_weights**3 * validation.measured) / np.sum(huber_weights * validation.measured)
        )
        self.residual_weights *= np.sqrt(huber_weights)
        validation.gradients(self.member, weights, self.gains, self.free, self.residual_weights, self.jacobian)
        self.budget.spend(self.member, validation, len(self.free))
        self.blocks = [self.jacobian[ny * rows.start : ny * rows.stop] for rows in validation.folds]
        weighted = zip(self.blocks, validation.folds, strict=True)
        self.hessians = self.loss_curvature * np.array([block.T @ block for block in self.blocks])
        self.gradients = np.array(
            [(self.residual_weights[rows] * errors[rows]).ravel() @ block for block, rows in weighted]
        )
        return bool(np.isfinite(self.hessians.trace(axis1=1, axis2=2)).all())

    def normal_equations(self, weights: Floats) -> tuple[Floats, Floats]:
        """The Hessian and the downhill gradient by the free weights, over all folds and with the prior."""
        hessian = self.hessians.sum(axis=0) + np.diag(self.precision)
        return hessian, self.gradients.sum(axis=0) - self.precision * self._offsets(weights)

    def solve(self, hessian: Floats, gradient: Floats, damping: float) -> Floats:
        """The damped Newton step, within the prior's constraints. `hessian` and `gradient` may be stacks."""
        damped, constraints = hessian * (1 + (damping + 1e-13) * np.eye(hessian.shape[-1])), self.prior.constraints
        try:
            if constraints is None:
                return np.linalg.solve(damped, gradient[..., None])[..., 0].astype(float)
            null_space = np.linalg.svd(constraints[:, self.free])[2][len(constraints) :].T
            return (
                np.linalg.solve(null_space.T @ damped @ null_space, (gradient @ null_space)[..., None])[..., 0]
                @ null_space.T
            )
        except np.linalg.LinAlgError:
            return np.zeros_like(gradient)

    def moved(self, weights: Floats, step: Floats) -> Floats:
        """The weights after a step in the free ones, with the poles put back within the prior's radius."""
        member, weights = self.member, weights.copy()
        weights[self.free] += step
        if self.prior.radius:
            A = member.split(weights, member.shape, member.scaling).linear[: member.order, 1 : 1 + member.order]
            A[:] = within_radius(A, self.prior.radius)
        return weights

    def _offsets(self, weights: Floats) -> Floats:
        return (weights - self.prior.mean)[self.free]


def refine(
    start: MemberFit[M],
    validation: CrossValidation,
    budget: Budget,
    iterations: int,
    bands: Floats = _FIT_SHARES,
    tolerance: float = _TOLERANCE,
) -> MemberFit[M]:
    """Minimises the prediction errors by Levenberg-Marquardt, until a step gains less than `tolerance`.

    `bands` says how much each band of horizons counts. The filter keeps the gains that it had at the start, as in an
    innovations model. The gradients know nothing of how the gains depend on the weights, and behind a slow filter that
    is as large as all the rest.
    """
    problem, prior = _Problem(start, validation, budget, bands), start.prior_or_vague
    weights = np.where(prior.deviation > 0, start.member.weights, prior.mean)
    errors, damping = problem.refilter(weights), start.damping
    for iteration in range(iterations):
        if not problem.linearize(weights, errors):
            break
        if start.prior and iteration % 3 == 2:
            problem.inflate(_variance_inflation(problem))
        if not (found := _levenberg_marquardt_step(problem, weights, errors, damping)):
            damping = start.damping
            break
        weights, errors, gain, damping = found
        if gain < tolerance * problem.observations.sum() or budget.left < 0:
            break
    if not problem.linearize(weights, errors := problem.refilter(weights) if iterations else errors):
        return replace(start, errors=np.full_like(errors, _FAILED_ERROR))
    jackknife_weights, errors = _jackknife(problem, weights, errors)
    return MemberFit(
        start.member.with_weights(weights),
        jackknife_weights,
        start.prior,
        errors,
        _variance_inflation(problem),
        damping,
    )


def _levenberg_marquardt_step(
    problem: _Problem, weights: Floats, errors: Floats, damping: float
) -> tuple[Floats, Floats, float, float] | None:
    """New weights, their errors, the fall in cost and the next damping; or None if no step helps.

    What a step misses of its promise shows how the valley curves, and a second solve bends the step along it. That is
    Transtrum and Sethna's geodesic acceleration. It costs a pass without gradients, and saves several with them.
    """
    (hessian, gradient), before = problem.normal_equations(weights), problem.cost(weights, errors)
    for tries in range(_MOST_TRIES):
        damped = hessian + np.diag(damping * _PRIOR_DAMPING * problem.precision)
        step = problem.solve(damped, gradient, damping / _DIAGONAL_DAMPING_DIVISOR)
        attempt = problem.moved(weights, step)
        new_errors, promised = problem.errors(attempt), step @ (2 * gradient - hessian @ step) + 1e-300
        gain = before - problem.cost(attempt, new_errors)
        if -np.inf < gain < _AS_PROMISED * promised and len(step) >= _GEODESIC_FROM:
            missed = (problem.residual_weights * (new_errors - errors)).ravel() + problem.jacobian @ step
            second_gradient = problem.loss_curvature * (missed @ problem.jacobian)
            bent = problem.moved(attempt, problem.solve(damped, second_gradient, damping / _DIAGONAL_DAMPING_DIVISOR))
            bent_errors = problem.errors(bent)
            if (bent_gain := before - problem.cost(bent, bent_errors)) > gain:
                attempt, new_errors, gain = bent, bent_errors, bent_gain
        if gain > 0:  # Nielsen's rule: damp less the better the step kept its promise
            kept = min(float(gain / promised), 1.0)
            return attempt, new_errors, gain, damping * max(_FASTEST_UNDAMPING, 1 - (2 * kept - 1) ** 3)
        damping = max(damping * 4 * 2**tries, _LEAST_RETRY_DAMPING)
    return None


def _jackknife(problem: _Problem, weights: Floats, errors: Floats) -> tuple[Floats, Floats]:
    """The weights without each fold, and each fold's errors under them.

    Each is one Gauss-Newton step from the fit, and its errors follow from the same Jacobian, so cross-validation needs
    no second fit.
    """
    hessian, gradient = problem.normal_equations(weights)
    shifts = np.zeros((FOLDS, len(weights)))
    unfinished = problem.hessians @ problem.solve(hessian, gradient, _JACKKNIFE_DAMPING)
    shifts[:, problem.free] = problem.solve(
        hessian - problem.hessians, problem.gradients - unfinished, _JACKKNIFE_DAMPING
    )
    for shift, block, rows in zip(shifts, problem.blocks, problem.validation.folds, strict=True):
        residual_weights = problem.residual_weights[rows]
        fitted = np.linalg.norm(residual_weights * errors[rows])
        errors[rows] += (block @ shift[problem.free]).reshape(residual_weights.shape) / residual_weights
        if np.linalg.norm(residual_weights * errors[rows]) > _BEYOND_LINEAR * fitted:
            rerun = problem.errors(weights - shift)[rows]
            if np.linalg.norm(residual_weights * rerun) < np.linalg.norm(residual_weights * errors[rows]):
                errors[rows] = rerun
    return weights - shifts, errors


def score_test(start: MemberFit, validation: CrossValidation, budget: Budget) -> tuple[Rows, Floats, Floats] | None:
    """What a score (Lagrange multiplier) test needs: the free weights' indexes, and the Hessian and gradient by them.

    Both allow for the variance inflation. None if they are not finite.
    """
    problem, weights = _Problem(start, validation, budget, _FIT_SHARES), start.member.weights
    if not problem.linearize(weights, problem.refilter(weights)):
        return None
    hessian, gradient = problem.normal_equations(weights)
    return problem.free, hessian / start.variance_inflation, gradient / start.variance_inflation


def _variance_inflation(problem: _Problem) -> float:
    """How much more the folds disagree about the weights than independent errors would make them.

    This is the ratio of a cluster-robust (sandwich) variance to the plain one.
    """
    hessians, gradients, precision = problem.hessians, problem.gradients, problem.precision
    hessian = hessians.sum(axis=0)
    inverse = np.linalg.inv(hessian * (1 + 1e-9 * np.eye(len(precision))) + np.diag(precision))
    gradients = gradients - hessians @ (inverse @ (gradients.sum(axis=0)))
    gradients -= gradients.mean(axis=0)
    ratio = np.sum(gradients @ inverse * gradients) / max(np.sum(inverse * hessian), 1) * FOLDS / (FOLDS - 1)
    return float(np.clip(ratio, 1, 1 + problem.validation.distinct_rows / _FEWEST_INDEPENDENT_ROWS))


def tune_noise(fit: MemberFit[M], validation: CrossValidation, budget: Budget, power: Floats) -> MemberFit[M]:
    """Tunes the Kalman filter on a grid: the process noise, then the load and its persistence.

    `power` is each output's mean squared error one step ahead, in scaled increments.
    """
    member, ny = fit.member, len(power)
    variance = power * member.scaling.y_step**2
    # A NARX model's load acts on the increments, and a latent one's on the reading.
    usual_load = variance * _LOAD_ON_A_READING if member.state_space.latent else power
    best, least = member.noise.copy(), validation.score(validation.errors(member))

    def attempt(noise: Floats) -> None:
        budget.spend(member, validation)
        score = validation.score(validation.errors(member, noise=noise))
        better = score < _BETTER_NOISE * least
        best[better], least[better] = noise[better], score[better]

    # A load that once hid a misfit would make every process noise look alike, so they are also tried without it.
    for loads in [member.noise[:, LOAD:], np.zeros((ny, 2))][: 1 + member.noise[:, LOAD].any()]:
        for process in _PROCESS_OVER_MEASUREMENT:
            attempt(np.column_stack([variance / (1 + process), variance * process / (1 + process), loads]))
    for load in _LOADS:
        persistences = np.where(best[:, PERSISTENCE] > 0, best[:, PERSISTENCE], _FIRST_PERSISTENCE)
        attempt(np.column_stack([best[:, :LOAD], load * usual_load, persistences]))
    for persistence in _OTHER_PERSISTENCES if best[:, LOAD].any() else ():
        attempt(np.column_stack([best[:, :PERSISTENCE], np.full(ny, persistence)]))
    return replace(fit, member=replace(member, noise=best), errors=None)

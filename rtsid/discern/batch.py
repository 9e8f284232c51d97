"""A plant's parameters from a whole log, by the prediction-error method (Ljung) with Student's t for outliers.

Unlike the fit of a learned model (`identify/prediction_error.py`), it has few parameters, keeps them within their
ranges, and predicts only one step ahead.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.optimize import lsq_linear

from rtsid._physics import Coordinates, LikelihoodPass
from rtsid.arrays import Floats
from rtsid.estimate import Estimates
from rtsid.plants.plant import Plant, bounds

_PIECES = 24  # of the log, whose disagreement widens the intervals
_ROWS_TO_TUNE = 6000  # on which the noise and the start are chosen
_TUNING_STRETCHES = 6
_ROUNDS = 2  # of tuning the noise and fitting in turn
_LOSS_CURVATURE = 0.75  # of Student's loss, over that of its weighted least squares

# The sensors' noise:
_LEAST_NOISE = 1e-7  # of a sensor's range
_FEWEST_LEVELS = 100  # in that range: a coarser step is not taken for its resolution
_RESCALINGS = 3
_RIGHT_SIZE = 0.03  # how far the innovations' power may be from that expected

# Deviations in a sample, as shares of a state's usual step and of a drifting parameter's prior.
_DISTURBANCES = (1e-5, 1e-3, 0.003, 0.01, 0.03, 0.1, 0.3, 1)
_FIRST_DISTURBANCE = 0.03
_DRIFTS = (1e-5, 1e-4, 3e-4, 1e-3, 0.003, 0.01, 0.03)
_FIRST_DRIFT = 1e-3

# Levenberg-Marquardt:
_MOST_STEPS = 15
_CONVERGED = 0.01  # the square of a step, in deviations
_TOLERATED_RISE = 2.0  # of the cost: with the filter's gains held, its slopes are not exact
_FIRST_DAMPING = 1e-6
_DAMPING_DOWN = 10
_DAMPING_UP = 30
_LEAST_RETRY_DAMPING = 0.01


class Stretch(NamedTuple):
    """Successive rows of a log."""

    fresh: bool
    """A gap comes before it."""
    y: Floats
    u: Floats


class _Guess(NamedTuple):
    """The parameters' coordinates, and the noise of the Kalman filter."""

    coordinates: Floats
    noise: Floats
    """Each sensor's variance."""
    disturbance: float
    drift: float


class _Pass(NamedTuple):
    """One pass of the filter through the log."""

    guess: _Guess
    likelihood: LikelihoodPass
    gradients: Floats
    """(stretches, parameters): each stretch's part of the gradient."""

    @property
    def cost(self) -> float:
        return self.likelihood.cost


def fit_whole(
    plant: Plant, scale: Coordinates, log: Sequence[Stretch], starts: Sequence[Floats], noise: Floats, steps: Floats
) -> Estimates:
    """Fits the parameters to a log, from the best of `starts`. One that drifts is reported as it is at the end.

    `noise` is each sensor's rough deviation, and `steps` each state's usual move in a sample.
    """
    whole = _Fit(plant, scale, _cut(log), steps)
    every = 1 + sum(len(stretch.y) for stretch in log) // _ROWS_TO_TUNE
    sample = whole if every == 1 else _Fit(plant, scale, _thinned(whole.log, every), steps)
    inside = (np.clip(scale.of(start), scale.low, scale.high) for start in starts)
    guesses = (_Guess(each, noise**2, _FIRST_DISTURBANCE, _FIRST_DRIFT) for each in inside)
    best = min((sample.descend(sample.rescale(guess).guess) for guess in guesses), key=_cost)
    for _ in range(_ROUNDS):
        best = sample.descend(sample.tune(best.guess))
    return whole.report(best if every == 1 else whole.descend(best.guess))


class _Fit:
    def __init__(self, plant: Plant, scale: Coordinates, log: list[Stretch], steps: Floats) -> None:
        self.log, self._plant, self._scale, self._steps = log, plant, scale, steps
        self._drifting = np.isin(list(plant.parameters), plant.drifting)
        # A sensor that counts in steps and rests on one is not a perfect sensor.
        moves = np.abs(np.diff(np.concatenate([stretch.y for stretch in log]), axis=0))
        spans = np.ptp(bounds(plant.sensors), axis=0)
        resolution = np.minimum(np.min(moves, axis=0, where=moves > 0, initial=np.inf), spans / _FEWEST_LEVELS)
        self._least_noise = np.maximum(resolution**2 / 12, (_LEAST_NOISE * spans) ** 2)

    def run(self, guess: _Guess) -> _Pass:
        """One pass with this guess."""
        guess = guess._replace(noise=np.maximum(guess.noise, self._least_noise))
        process_noise = np.r_[guess.disturbance * self._steps, guess.drift * self._scale.prior * self._drifting] ** 2
        likelihood = LikelihoodPass(self._plant, self._scale.logarithmic, guess.coordinates, guess.noise, process_noise)
        sums = [likelihood.gradient.copy()]
        for fresh, y, u in self.log:
            if fresh:
                likelihood.gap()
            likelihood.observe_many(y, u)
            sums.append(likelihood.gradient.copy())
        return _Pass(guess, likelihood, np.diff(sums, axis=0))

    def rescale(self, guess: _Guess) -> _Pass:
        """A pass with each sensor's noise scaled so that its innovations have the size expected."""
        found = self.run(guess)
        for _ in range(_RESCALINGS):
            excess = (found.likelihood.power + 1) / (found.likelihood.readings + 1)
            if np.abs(excess - 1).max() < _RIGHT_SIZE:
                break
            found = self.run(found.guess._replace(noise=found.guess.noise * excess**2))
        return found

    def tune(self, guess: _Guess) -> _Guess:
        """The likeliest disturbance of the states, and then drift of the parameters."""
        guess = min((self.rescale(guess._replace(disturbance=size)) for size in _DISTURBANCES), key=_cost).guess
        if self._drifting.any():
            guess = min((self.rescale(guess._replace(drift=size)) for size in _DRIFTS), key=_cost).guess
        return guess

    def descend(self, guess: _Guess) -> _Pass:
        """Levenberg-Marquardt, with each step a least-squares problem bounded by the parameters' ranges."""
        best, scale, damping = self.run(guess), self._scale, _FIRST_DAMPING
        for _ in range(_MOST_STEPS):
            at, hessian = best.guess.coordinates, self._information(best)
            root = np.linalg.cholesky(hessian + damping * np.diag(hessian.diagonal()))
            target = np.linalg.solve(root, best.likelihood.gradient * scale.prior)
            room = (scale.low - at) / scale.prior, (scale.high - at) / scale.prior
            step = lsq_linear(root.T, target, room, method="bvls").x
            if step @ hessian @ step < _CONVERGED:
                break
            moved = np.clip(at + step * scale.prior, scale.low, scale.high)
            trial = self.run(best.guess._replace(coordinates=moved))
            better = (
                trial.cost < best.cost + _TOLERATED_RISE
                and (trial.likelihood.readings >= best.likelihood.readings).all()
            )
            if better:
                best, damping = trial, damping / _DAMPING_DOWN
            else:
                damping = max(_DAMPING_UP * damping, _LEAST_RETRY_DAMPING)
        return best

    def report(self, found: _Pass) -> Estimates:
        """The estimates. Their covariance is the likelihood's, or the pieces' sandwich wherever that is larger."""
        prior = self._scale.prior
        root = np.linalg.inv(np.linalg.cholesky(self._information(found)))
        pieces = np.array([part.sum(axis=0) for part in np.array_split(found.gradients, _PIECES)])
        scores = (pieces - pieces.mean(axis=0)) * prior @ root.T
        sizes, axes = np.linalg.eigh(scores.T @ scores / (1 - (1 + len(prior)) / _PIECES))
        centre, own, slopes = found.likelihood.ending()
        factor = slopes * prior @ root.T @ axes * np.sqrt(np.maximum(sizes, 1 / _LOSS_CURVATURE))
        covariance = own + factor @ factor.T
        deviations = np.sqrt(covariance.diagonal())
        unseen = np.sum((slopes * prior @ root.T @ root) ** 2, axis=1) / prior**2
        estimates = self._scale.report(centre, deviations, unseen)
        correlations = np.clip(covariance / np.outer(deviations, deviations), -1, 1).tolist()
        for (name, estimate), row in zip(estimates.items(), correlations, strict=True):
            estimate["correlations"] = {other: r for other, r in zip(estimates, row, strict=True) if other != name}
            estimate["drifting"] = name in self._plant.drifting
        return estimates

    def _information(self, found: _Pass) -> Floats:
        """The Fisher information with the priors', in units of the priors' deviations."""
        hessian = _LOSS_CURVATURE * found.likelihood.hessian * np.outer(self._scale.prior, self._scale.prior)
        return hessian + np.diag(1 + 1e-13 * hessian.diagonal())


def _cost(found: _Pass) -> float:
    return found.cost


def _cut(log: Sequence[Stretch]) -> list[Stretch]:
    """The log in stretches so short that several make a piece."""
    most = 1 + sum(len(stretch.y) for stretch in log) // (4 * _PIECES)
    return [
        Stretch(fresh and not at, y[at : at + most], u[at : at + most])
        for fresh, y, u in log
        for at in range(0, len(y), most)
    ]


def _thinned(log: list[Stretch], every: int) -> list[Stretch]:
    """One in `every` of the rows, in a few long stretches that are spread over the log."""
    kept = []
    for part in np.array_split(np.arange(len(log)), min(_TUNING_STRETCHES, len(log))):
        wanted = sum(len(log[i].y) for i in part) // every
        for i in part:
            if wanted > 0:
                kept.append(Stretch(log[i].fresh or i == part[0], log[i].y[:wanted], log[i].u[:wanted]))
                wanted -= len(log[i].y)
    return kept

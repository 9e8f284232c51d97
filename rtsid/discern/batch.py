"""A plant's parameters from a whole log, by the prediction-error method (Ljung) with a loss that forgives outliers."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.optimize import lsq_linear

from rtsid._physics import Sweep
from rtsid.discern.estimates import Coordinates, Estimates
from rtsid.plants.plant import Array, Plant, bounds

_PIECES = 24  # of the log, whose disagreement widens the intervals
_ROWS_TO_TUNE = 6000  # the noise, and where to start
_CURVATURE = 0.75  # of Student's loss, over that of its weighted least squares
_LEAST_NOISE = 1e-7  # of a sensor's range
_ROUNDS, _MOST_STEPS, _RESCALINGS = 2, 15, 3
_SETTLED = 0.01  # the square of a step, in deviations
_TOLERATED = 2.0  # a rise of the cost: with the filter's gains held, its slopes are not exact
# Deviations in a sample, as shares of a state's usual step and of a drifting parameter's prior.
_DISTURBANCES = (1e-5, 1e-3, 0.003, 0.01, 0.03, 0.1, 0.3, 1)
_DRIFTS = (1e-5, 1e-4, 3e-4, 1e-3, 0.003, 0.01, 0.03)


class Stretch(NamedTuple):
    fresh: bool
    """A gap comes before it."""
    y: Array
    u: Array


class _Guess(NamedTuple):
    coordinates: Array
    noise: Array
    """Each sensor's variance."""
    disturbance: float
    drift: float


class _Pass(NamedTuple):
    guess: _Guess
    sweep: Sweep
    gradients: Array
    """Of each stretch."""

    @property
    def cost(self) -> float:
        return self.sweep.cost


def fit_whole(
    plant: Plant, scale: Coordinates, log: Sequence[Stretch], starts: Sequence[Array], noise: Array, steps: Array
) -> Estimates:
    """`starts` are parameters to search from. `noise` is each sensor's rough deviation, `steps` each state's usual one.

    A drifting parameter is reported as it is at the end.
    """
    whole = _Fit(plant, scale, _cut(log), steps)
    every = 1 + sum(len(stretch.y) for stretch in log) // _ROWS_TO_TUNE
    sample = whole if every == 1 else _Fit(plant, scale, _thinned(whole.log, every), steps)
    guesses = (_Guess(np.clip(scale.of(start), scale.low, scale.high), noise**2, 0.03, 1e-3) for start in starts)
    best = min((sample.descend(sample.rescale(guess).guess) for guess in guesses), key=_cost)
    for _ in range(_ROUNDS):
        best = sample.descend(sample.tune(best.guess))
    return whole.report(best if every == 1 else whole.descend(best.guess))


class _Fit:
    def __init__(self, plant: Plant, scale: Coordinates, log: list[Stretch], steps: Array) -> None:
        self.log, self._plant, self._scale, self._steps = log, plant, scale, steps
        self._drifting = np.isin(list(plant.parameters), plant.drifting)
        # A sensor that counts in steps and rests on one is not a perfect sensor.
        moves = np.abs(np.diff(np.concatenate([stretch.y for stretch in log]), axis=0))
        spans = np.ptp(bounds(plant.sensors), axis=0)
        resolution = np.minimum(np.min(moves, axis=0, where=moves > 0, initial=np.inf), spans / 100)
        self._least_noise = np.maximum(resolution**2 / 12, (_LEAST_NOISE * spans) ** 2)

    def run(self, guess: _Guess) -> _Pass:
        guess = guess._replace(noise=np.maximum(guess.noise, self._least_noise))
        widening = np.r_[guess.disturbance * self._steps, guess.drift * self._scale.prior * self._drifting] ** 2
        sweep = Sweep(self._plant, self._scale.logarithmic, guess.coordinates, guess.noise, widening)
        sums = [sweep.gradient.copy()]
        for fresh, y, u in self.log:
            if fresh:
                sweep.gap()
            sweep.observe_many(y, u)
            sums.append(sweep.gradient.copy())
        return _Pass(guess, sweep, np.diff(sums, axis=0))

    def rescale(self, guess: _Guess) -> _Pass:
        """With each sensor's noise such that its innovations have the size expected."""
        found = self.run(guess)
        for _ in range(_RESCALINGS):
            excess = (found.sweep.power + 1) / (found.sweep.readings + 1)
            if np.abs(excess - 1).max() < 0.03:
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
        """Levenberg and Marquardt's steps, within the parameters' ranges."""
        best, scale, damping = self.run(guess), self._scale, 1e-6
        for _ in range(_MOST_STEPS):
            at, hessian = best.guess.coordinates, self._information(best)
            root = np.linalg.cholesky(hessian + damping * np.diag(hessian.diagonal()))
            target = np.linalg.solve(root, best.sweep.gradient * scale.prior)
            room = (scale.low - at) / scale.prior, (scale.high - at) / scale.prior
            step = lsq_linear(root.T, target, room, method="bvls").x
            if step @ hessian @ step < _SETTLED:
                break
            moved = np.clip(at + step * scale.prior, scale.low, scale.high)
            trial = self.run(best.guess._replace(coordinates=moved))
            better = trial.cost < best.cost + _TOLERATED and (trial.sweep.readings >= best.sweep.readings).all()
            best, damping = (trial, damping / 10) if better else (best, max(30 * damping, 0.01))
        return best

    def report(self, found: _Pass) -> Estimates:
        """The covariance is the likelihood's, or the sandwich of the log's pieces wherever that is larger."""
        prior = self._scale.prior
        root = np.linalg.inv(np.linalg.cholesky(self._information(found)))
        pieces = np.array([part.sum(axis=0) for part in np.array_split(found.gradients, _PIECES)])
        scores = (pieces - pieces.mean(axis=0)) * prior @ root.T
        sizes, ways = np.linalg.eigh(scores.T @ scores / (1 - (1 + len(prior)) / _PIECES))
        centre, own, slopes = found.sweep.ending()
        factor = slopes * prior @ root.T @ ways * np.sqrt(np.maximum(sizes, 1 / _CURVATURE))
        covariance = own + factor @ factor.T
        deviations = np.sqrt(covariance.diagonal())
        blind = np.sum((slopes * prior @ root.T @ root) ** 2, axis=1) / prior**2
        estimates = self._scale.report(centre, deviations, blind)
        correlations = np.clip(covariance / np.outer(deviations, deviations), -1, 1).tolist()
        for (name, estimate), row in zip(estimates.items(), correlations, strict=True):
            estimate["correlations"] = {other: r for other, r in zip(estimates, row, strict=True) if other != name}
            estimate["drifting"] = name in self._plant.drifting
        return estimates

    def _information(self, found: _Pass) -> Array:
        """In units of the priors, and with them."""
        hessian = _CURVATURE * found.sweep.hessian * np.outer(self._scale.prior, self._scale.prior)
        return hessian + np.diag(1 + 1e-13 * hessian.diagonal())


def _cost(found: _Pass) -> float:
    return found.cost


def _cut(log: Sequence[Stretch]) -> list[Stretch]:
    """Into stretches of which several make a piece."""
    most = 1 + sum(len(stretch.y) for stretch in log) // (4 * _PIECES)
    return [
        Stretch(fresh and not at, y[at : at + most], u[at : at + most])
        for fresh, y, u in log
        for at in range(0, len(y), most)
    ]


def _thinned(log: list[Stretch], every: int) -> list[Stretch]:
    """One in `every` of the rows, in a few long stretches that are spread over the log."""
    kept = []
    for part in np.array_split(np.arange(len(log)), min(6, len(log))):
        wanted = sum(len(log[i].y) for i in part) // every
        for i in part:
            if wanted > 0:
                kept.append(Stretch(log[i].fresh or i == part[0], log[i].y[:wanted], log[i].u[:wanted]))
                wanted -= len(log[i].y)
    return kept

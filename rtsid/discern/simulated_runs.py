"""Simulated runs like those that a network will meet: loops with noise and outliers, on a rig that keeps changing."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from rtsid._physics import Regulator
from rtsid.arrays import Floats
from rtsid.errors import InputError
from rtsid.lti import spectral_radius
from rtsid.plants.plant import Plant, bounds

# Each run draws these on a log scale. Sizes are shares of half a signal's range, and times are in samples.
_EXCITATION = (0.08, 1.0)
_EXCITATION_TIME = (0.1, 60)
_NOISE = (2e-4, 6e-3)
_NOISE_SPREAD = (0.4, 2.5)  # of one sensor about the others
_CHANGES_A_SAMPLE = (0.003, 0.03)
_COSTS = (0.1, 10)  # of the regulator
_OUTLIER_SIZE = (5, 30)  # times the noise

_OUTLIERS = 0.02  # of the readings, in half of the runs
_OPEN_LOOP = 0.4  # of the runs, while their rig is stable
_LOG_UNIFORM = 0.3  # of the draws of a positive parameter. The others are uniform
_MISTUNING = 0.25  # of a regulator, in log parameters: one that was designed for the true ones would give them away
_RIGS = 3000
_ASTRAY = 2.5  # half ranges from the middle, where a run starts again


class ReferenceRun(NamedTuple):
    """A real run, whose path the simulated ones follow."""

    states: Floats
    u: Floats
    """The inputs as they act, after any delay."""
    starts: NDArray[np.bool_]
    noise: Floats


@dataclass(frozen=True)
class Conditions:
    """What is known of the runs to come. The simulated ones vary about it, and over all that is usual in the rest.

    `dither` is a share of each input's range about its middle, and `noise` the sensors' standard deviation.
    """

    dither: float | None = None
    noise: float | None = None
    like: ReferenceRun | None = None

    def __post_init__(self) -> None:
        if self.dither is not None and not 0 < self.dither <= 1:
            raise InputError(f"the dither must be above 0 and at most 1, not {self.dither:g}.")
        if self.noise is not None and not 0 <= self.noise < np.inf:
            raise InputError(f"the noise must be zero or more, not {self.noise:g}.")

    def describe(self) -> dict[str, float]:
        stated = {"dither": self.dither, "noise": self.noise, "like_rows": self.like and len(self.like.u)}
        return {name: value for name, value in stated.items() if value is not None}


ANY_RUN = Conditions()


class Runs(NamedTuple):
    """Simulated runs. The arrays are (samples, runs) or (samples, runs, signals), and the inputs act at once."""

    y: Floats
    u: Floats
    truth: Floats
    """The parameters that led to each y."""
    starts: NDArray[np.bool_]
    """A gap comes before the sample."""
    commanded: NDArray[np.bool_]
    """By run: the output equation gets the inputs from before the sample."""
    channels: Floats
    """y and, if there is an output equation, its inputs."""


class _Rigs(NamedTuple):
    """Random parameters, each with a regulator: u = trim - gains @ (z - rest)."""

    parameters: Floats
    rest: Floats
    trim: Floats
    gains: Floats
    stable: NDArray[np.bool_]


def simulate_runs(
    plant: Plant, rng: np.random.Generator, runs: int, samples: int, conditions: Conditions = ANY_RUN
) -> Runs:
    """Simulates runs side by side, each with a random rig, regulator, excitation and noise (domain randomisation)."""
    rigs, like = _draw_rigs(plant, rng, min(_RIGS, 4 * runs)), conditions.like
    (low, high), (least, most) = bounds(plant.states), bounds(plant.inputs)
    reach = like.u.std(axis=0) / 2 if like and not conditions.dither else (most - least) / 2
    excitation = reach * _excitation(rng, samples, runs, len(least), conditions.dither)
    noise, hazard = _noise(plant, rng, samples, runs, conditions), _log_uniform(rng, _CHANGES_A_SAMPLE, runs)
    needs_no_loop, commanded = rng.random(runs) < _OPEN_LOOP, rng.random(runs) < 0.5
    sensed = np.equal.outer(plant.measured, list(plant.states))
    which, row = rng.integers(len(rigs.rest), size=runs), rng.integers(len(like.u) if like else 1, size=runs)
    z, u, astray, rows = np.zeros((runs, len(low))), rigs.trim[which], np.ones(runs, bool), []
    for k in range(samples):
        truth = rigs.parameters[which]
        which = np.where(rng.random(runs) < hazard, rng.integers(len(rigs.rest), size=runs), which)
        if like:
            row = (row + 1) % len(like.u)
            goal, drive, astray = like.states[row], like.u[row], astray | like.starts[row]
            z[astray] = goal[astray]
        else:
            goal, drive = rigs.rest[which], rigs.trim[which]
            anywhere = rng.uniform(low, high, (astray.sum(), len(low)))
            z[astray] = goal[astray] + rng.random((len(anywhere), 1)) ** 2 * (anywhere - goal[astray])
        feedback = np.einsum("rij,rj->ri", rigs.gains[which], z + noise[k] @ sensed - goal)
        feedback[needs_no_loop & rigs.stable[which]] = 0
        before, u = u, np.clip(drive + excitation[k] - feedback, least, most)
        seen = np.where(commanded[:, None], before, u)
        rows.append((plant.dynamics.read_many(z, seen, truth) + noise[k], u, truth, astray, seen))
        z = plant.dynamics.advance_many(z, u, rigs.parameters[which])
        astray = ~(np.abs(2 * z - low - high) < _ASTRAY * (high - low)).all(axis=1)
    y, u, truth, starts, seen = map(np.array, zip(*rows, strict=True))
    return Runs(y, u, truth, starts, commanded, y if sensed.any(axis=1).all() else np.concatenate([y, seen], axis=-1))


def _draw_rigs(plant: Plant, rng: np.random.Generator, count: int) -> _Rigs:
    """Random rigs with their regulators. One that no regulator holds is driven about the middle of its ranges."""
    low, high = bounds(plant.parameters)
    parameters = rng.uniform(low, high, (count, len(low)))
    for j in np.flatnonzero(low > 0):
        parameters[:, j] = np.where(
            rng.random(count) < _LOG_UNIFORM, _log_uniform(rng, (low[j], high[j]), count), parameters[:, j]
        )
    assumed = np.clip(parameters * np.exp(_MISTUNING * rng.standard_normal(parameters.shape)), low, high)
    ranges, n = plant.states | plant.inputs, len(plant.states)
    points, gains = np.tile(bounds(ranges).mean(axis=0), (count, 1)), np.zeros((count, len(plant.inputs), n))
    stable, whole = np.ones(count, bool), plant.fully_measured
    for i in range(count if plant.inputs else 0):
        regulator = Regulator(whole, None, dict(zip(ranges, _log_uniform(rng, _COSTS, len(ranges)), strict=True)))
        if regulator.design(assumed[i]):
            points[i], gains[i] = regulator.rest, regulator.gains
            stable[i] = spectral_radius(plant.dynamics.linearize(points[i, :n], points[i, n:], parameters[i])[0]) < 1
    return _Rigs(parameters, points[:, :n], np.clip(points[:, n:], *bounds(plant.inputs)), gains, stable)


def _excitation(rng: np.random.Generator, samples: int, runs: int, inputs: int, dither: float | None) -> Floats:
    """Random steps. In half of the runs they are smoothed, as the answer to a moving set-point is."""
    time = _log_uniform(rng, _EXCITATION_TIME, (runs, 1))
    kept = np.exp(-1 / time)
    smoothing = kept**3 * (rng.random((runs, 1)) < 0.5)
    level, smooth, rows = rng.uniform(-1, 1, (runs, inputs)), np.zeros((runs, inputs)), []
    for _ in range(samples):
        level = np.where(rng.random(level.shape) < kept, level, rng.uniform(-1, 1, level.shape))
        smooth = level + smoothing * (smooth - level)
        rows.append(smooth)
    return np.array(rows) * _log_uniform(rng, (dither / 2, 2 * dither) if dither else _EXCITATION, (runs, 1))


def _noise(plant: Plant, rng: np.random.Generator, samples: int, runs: int, conditions: Conditions) -> Floats:
    """The sensors' noise with its outliers, as (samples, runs, sensors)."""
    shape = (samples, runs, len(plant.measured))
    usual: Floats | float = _log_uniform(rng, _NOISE, (runs, 1)) * np.ptp(bounds(plant.sensors), axis=0) / 2
    if conditions.noise is not None:
        usual = conditions.noise
    elif conditions.like:
        usual = conditions.like.noise
    wild = (rng.random(shape) < _OUTLIERS) & (rng.random((runs, 1)) < 0.5)
    sizes = np.where(wild, _log_uniform(rng, _OUTLIER_SIZE, (runs, 1)), 1)
    return usual * _log_uniform(rng, _NOISE_SPREAD, shape[1:]) * sizes * rng.standard_normal(shape)


def _log_uniform(rng: np.random.Generator, limits: tuple[float, float], shape: int | tuple[int, ...]) -> Floats:
    return np.exp(rng.uniform(np.log(limits[0]), np.log(limits[1]), shape))

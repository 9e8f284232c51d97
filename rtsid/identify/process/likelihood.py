"""Fits one structure by generalised least squares, and finds its parameters' profile-likelihood intervals.

The gains, the output's offset and any free start enter linearly, and are projected out (Golub and Pereyra's variable
projection). The errors are white noise plus a slow drift, which makes it a Box-Jenkins model.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Sequence
from enum import Enum
from typing import NamedTuple

import numpy as np
from scipy import optimize, signal

from rtsid.arrays import Floats
from rtsid.identify.process.dynamics import ProcessDynamics
from rtsid.identify.process.readings import Run

# Bounds of the parameters:
EARLIEST = -1.0  # the delay of a row that shows the input which acted before it
_QUICKEST_LAG = 0.05  # samples
_SLOWEST_LAG = 300.0  # lengths of the log
_SLOWEST_BESIDE_A_ZERO = 3.0  # a slower pair would only be a name for drift
_QUICKEST_RESONANCE = 2.5  # radians in a sample
_DAMPINGS = (0.005, 1.0)

# The noise:
_EXACT = 2e-4  # of the swing: errors below this tell no two models apart
_LONGEST_DRIFT = 1 / 8  # of the readings. A slower one could not be told from the rig's own gain
_DRIFT_GRID = 12  # time constants
_ARX_LAGS = 24
_ROWS_AN_ARX_LAG = 25

# The optimiser. A parameter's unit is a large but not absurd change of it.
_DELAY_UNITS_A_LOG = 200
_DEADBAND_UNITS_A_RANGE = 10
_FINE_STEP = 1e-5  # units: the step of a finite difference, and the tolerance
_TOLERANCE = 0.02  # in chi-squared
_MOST_EVALUATIONS = 25

# The weak prior behind a covariance:
_PRIOR_OVER_PROFILE = 1.5
_PRIOR_OVER_GAIN = 10

# The search for the end of a profile, by the root of the rise in cost over that allowed:
_PROFILE_STEPS = 5
_NEAR_ENOUGH = (0.85, 1.25)
_LEAST_RISE = 0.3  # it limits how far the next guess reaches


class InitialCondition(Enum):
    """How the rig stood when a run began."""

    HELD = "at rest under the first row's input"
    ZERO = "at rest under an input of 0"
    FREE = "anyhow"

    def input_before(self, u: Floats) -> float:
        return 0.0 if self is InitialCondition.ZERO else float(u[0])


class NoiseModel(NamedTuple):
    """ARMA(1, 1): the filter (1 - persistence q⁻¹) / (1 - memory q⁻¹) makes the errors white."""

    persistence: float = 0.0
    memory: float = 0.0
    taps: tuple[float, ...] = ()
    """If given, the filter is this polynomial instead."""

    def whiten(self, rows: Floats) -> Floats:
        """Filters along the last axis, so that errors of this kind become white."""
        if self.taps:
            first = rows[..., :1]
            return signal.lfilter(self.taps, [1.0, 0.0], rows - first) + sum(self.taps) * first
        if not self.persistence:
            return rows
        # As if the errors had stood at their first value, which then counts as much as a drift lets it.
        first, steady = rows[..., :1], (1 - self.persistence) / (1 - self.memory)
        shrunk = first * math.sqrt(
            (1 - self.persistence**2) / (1 + self.memory**2 - 2 * self.persistence * self.memory)
        )
        white = signal.lfilter([1, -self.persistence], [1, -self.memory], rows - first) + steady * first
        white[..., :1] = shrunk
        return white

    @classmethod
    def of(cls, errors: Floats, longest: float = _LONGEST_DRIFT) -> NoiseModel:
        """The likeliest ARMA(1, 1) model on a grid, or white noise unless that earns its two parameters by BIC."""
        n = len(errors)
        factors = np.exp(-1 / np.geomspace(0.5, max(longest * n, 1), _DRIFT_GRID)).tolist()
        grid = [cls(a, c) for a, c in itertools.product(factors, [0.0, *factors]) if c < a]
        best = min(grid, key=lambda noise: np.square(noise.whiten(errors)).sum())
        return best if np.square(best.whiten(errors)).sum() < (errors @ errors) * n ** (-2 / n) else cls()

    @classmethod
    def in_closed_loop(cls, runs: Sequence[Run], starts: Sequence[InitialCondition]) -> NoiseModel:
        """The denominator of a long ARX model, as in Zhu's asymptotic method.

        Under feedback a fit is biased towards the controller's inverse unless its errors are white from the outset.
        """
        tables, lags = [], int(np.clip(max(run.measured.sum() for run in runs) // _ROWS_AN_ARX_LAG, 2, _ARX_LAGS))
        for (u, y), start in zip(runs, starts, strict=True):
            rows = np.flatnonzero(~np.isnan(y))
            past_y = rows[np.maximum(np.arange(len(rows))[:, None] - np.arange(lags + 1), 0)]
            past_u = np.append(start.input_before(u), u)[np.maximum(rows[:, None] - np.arange(lags), 0)]
            tables.append(np.hstack([y[past_y], past_u]))
        table = np.vstack(tables)
        table -= table.mean(axis=0)
        return cls(taps=(1.0, *(-_least_squares(table.T[1:], table[:, 0])[:lags]).tolist()))


class ProcessFit(NamedTuple):
    """A process model with its linear parameters solved for."""

    dynamics: ProcessDynamics
    gains: Floats
    """The weight of each row of `ProcessDynamics.respond`."""
    offset: float
    """The output at rest under `Likelihood.rest_input`."""
    errors: Floats
    """The whitened error of each reading."""

    @property
    def cost(self) -> float:
        return float(self.errors @ self.errors)

    @property
    def size(self) -> int:
        """The number of its parameters."""
        return len(self.dynamics.parameters) + len(self.gains)


class Likelihood:
    """The Gaussian likelihood of these runs, given how each began and a model of the noise."""

    def __init__(
        self, runs: Sequence[Run], starts: Sequence[InitialCondition], delays: tuple[float, float], noise: NoiseModel
    ) -> None:
        """`delays` are the least and the most, in samples."""
        self.runs, self.starts, self.delays, self.noise = runs, starts, delays, noise
        self._measured = [np.flatnonzero(run.measured) for run in runs]
        self._before = [start.input_before(run.u) for run, start in zip(runs, starts, strict=True)]
        self.rest_input = float(self._before[0])
        self.y = np.concatenate([run.y[rows] for run, rows in zip(runs, self._measured, strict=True)])
        inputs = np.concatenate([self._before, *(run.u for run in runs)])
        self.input_range = float(inputs.min()), float(inputs.max())
        self.length = max(len(run.u) for run in runs)

    def with_noise(self, noise: NoiseModel) -> Likelihood:
        return Likelihood(self.runs, self.starts, self.delays, noise)

    def with_noise_of(self, fit: ProcessFit) -> Likelihood | None:
        """The likelihood with the noise that this fit leaves, or None if that is white."""
        if not self.noise.taps:
            return self.with_noise(noise) if (noise := NoiseModel.of(fit.errors)).persistence else None
        errors = np.split(self.plain_errors(fit), np.cumsum([len(rows) for rows in self._measured])[:-1])
        return self.with_noise(NoiseModel.in_closed_loop([Run(0 * each, each) for each in errors], self.starts))

    def solve(self, dynamics: ProcessDynamics, gains: Floats | None = None) -> ProcessFit:
        """The best linear parameters for these dynamics, or all but `gains` if those are given."""
        table = self._table(dynamics)
        columns, target = table[:-1], table[-1]
        if gains is not None:
            columns, target = columns[-1:], target - gains @ columns[:-1]
        found = _least_squares(columns, target)
        return ProcessFit(dynamics, found[:-1] if gains is None else gains, float(found[-1]), target - found @ columns)

    def plain_errors(self, fit: ProcessFit) -> Floats:
        """The errors of the fit's free run, not whitened."""
        return self.with_noise(NoiseModel()).solve(fit.dynamics, fit.gains).errors

    def optimize_from(self, dynamics: ProcessDynamics, held: int | None = None) -> ProcessFit:
        """The nearest optimum, by a trust-region method within `bounds`. The parameter `held` stays where it is."""
        low, high = self.bounds(dynamics)
        start, free = np.clip(dynamics.parameters, low, high), np.arange(len(low)) != held

        def solved(values: Floats) -> ProcessFit:
            parameters = start.copy()
            parameters[free] = values
            return self.solve(ProcessDynamics(dynamics.structure, parameters))

        if not free.any():
            return solved(start[free])
        # Measured from the start in natural units, so that the first trust region is of a useful size.
        units, origin = self._units(dynamics)[free], start[free]
        scale = math.sqrt(solved(origin).cost) + 1e-300
        found = optimize.least_squares(
            lambda x: solved(origin + (x - 1) * units).errors / scale,
            np.ones(len(origin)),
            bounds=(1 + (low[free] - origin) / units, 1 + (high[free] - origin) / units),
            diff_step=_FINE_STEP,
            ftol=_TOLERANCE / len(self.y),
            xtol=_FINE_STEP,
            max_nfev=_MOST_EVALUATIONS,
        )
        return solved(origin + (found.x - 1) * units)

    def bounds(self, dynamics: ProcessDynamics) -> Floats:
        """(2, parameters): the least and the most of each."""
        structure = dynamics.structure
        lag = np.log([_QUICKEST_LAG, self.length * (_SLOWEST_BESIDE_A_ZERO if structure.zero else _SLOWEST_LAG)])
        resonance = [np.log([1 / _QUICKEST_RESONANCE, self.length]), np.log(_DAMPINGS)] * structure.resonant
        edges = [self.input_range] * len(dynamics.deadband)
        return np.array([self.delays, *[lag] * structure.lags, *resonance, *edges]).T

    def jacobian(self, fit: ProcessFit) -> Floats:
        """(parameters + gains, readings): the errors' derivatives, by finite differences."""
        (structure, parameters), rows = (fit.dynamics.structure, fit.dynamics.parameters), []
        for move in np.diag(_FINE_STEP * self._units(fit.dynamics)):
            rows.append(
                (self.solve(ProcessDynamics(structure, parameters + move), fit.gains).errors - fit.errors) / move.sum()
            )
        for move in np.diag(np.abs(fit.gains) + 1e-100):
            rows.append((self.solve(fit.dynamics, fit.gains + move).errors - fit.errors) / move.sum())
        return np.array(rows)

    def variance(self, fit: ProcessFit) -> float:
        """What a unit of chi-squared is worth in cost.

        As in a sandwich estimator, it grows if the errors are larger where they decide the fit, or are correlated.
        """
        n, squares = len(fit.errors), np.square(fit.errors)
        leverage = np.square(np.linalg.qr(self.jacobian(fit).T)[0]).sum(axis=1)
        variance = max(squares.mean(), np.average(squares, weights=leverage)) * n / max(n - 2 * fit.size, 1)
        correlations = signal.correlate(fit.errors, fit.errors)[n:] / (fit.cost + 1e-300)
        lasting = correlations[: np.argmax(np.append(correlations, 0) < 2 / math.sqrt(n))]
        return float(max(variance * (1 + 2 * lasting.sum()), (_EXACT * np.ptp(self.y)) ** 2))

    def likelihood_ratio(self, fit: ProcessFit) -> float:
        """Chi-squared of the likelihood ratio over no response at all, where the output is only noise and drift."""
        offsets = [run.y[rows] - run.y[rows].mean() for run, rows in zip(self.runs, self._measured, strict=True)]
        if self.noise.taps:
            # Granger's test: under a controller alone, the inputs say nothing that the outputs have not.
            drift = self.with_noise(
                NoiseModel.in_closed_loop([Run(0 * run.u, run.y) for run in self.runs], self.starts)
            )
        else:
            drift = self.with_noise(NoiseModel.of(np.concatenate(offsets), longest=1))
        return len(self.y) * float(np.log(drift.solve(fit.dynamics, 0 * fit.gains).cost / (fit.cost + 1e-300)))

    def covariance(self, fit: ProcessFit, variance: float, profile_ends: Sequence[ProcessFit] = ()) -> Floats:
        """The covariance of the parameters and the gains.

        Where the Jacobian is singular, as at two equal lags, a weak prior bounds it. That prior is somewhat wider than
        the `profile_ends`, if they are known.
        """
        jacobian, units = self.jacobian(fit), self._units(fit.dynamics)
        reaches = [abs(each.dynamics.parameters - fit.dynamics.parameters) for each in profile_ends] or [2 * units]
        widths = _PRIOR_OVER_PROFILE * np.max(reaches, axis=0) + 1e-6 * units
        widths = np.append(widths, _PRIOR_OVER_GAIN * np.abs(fit.gains) + 1e-100)
        scaled = jacobian * widths[:, None]
        return np.linalg.pinv(scaled @ scaled.T / variance + np.eye(len(widths))) * np.outer(widths, widths)

    def profile_ends(self, fit: ProcessFit, allowance: float) -> Iterator[ProcessFit]:
        """Fits with each parameter and then the gain moved either way, until the cost has risen by `allowance`."""
        reaches = np.sqrt(self.covariance(fit, allowance).diagonal())
        for which, side in itertools.product(range(len(fit.dynamics.parameters)), (-1, 1)):
            yield self._profile_end(fit, which, side * reaches[which], allowance)
        doubled = self.solve(fit.dynamics, 2 * fit.gains).cost - fit.cost
        for side in (-1, 1):
            yield self.solve(fit.dynamics, fit.gains * (1 + side * math.sqrt(allowance / max(doubled, 1e-300))))

    def _profile_end(self, fit: ProcessFit, which: int, move: float, allowance: float) -> ProcessFit:
        """Moves one parameter and refits the others, by secant and bisection steps from a first guess `move`."""
        low, high = self.bounds(fit.dynamics)[:, which] - fit.dynamics.parameters[which]
        inside, passed, failed = fit, 0.0, math.inf
        for _ in range(_PROFILE_STEPS):
            move = float(np.clip(move, low, high))
            parameters = inside.dynamics.parameters.copy()
            parameters[which] = fit.dynamics.parameters[which] + move
            trial = self.optimize_from(ProcessDynamics(fit.dynamics.structure, parameters), held=which)
            share = math.sqrt(max(trial.cost - fit.cost, 0) / allowance)
            if share < _NEAR_ENOUGH[1]:
                inside, passed = trial, abs(move)
                if share > _NEAR_ENOUGH[0] or move in (low, high):
                    break
            else:
                failed = abs(move)
            guess = abs(move) / max(share, _LEAST_RISE)
            move = math.copysign(guess if passed < guess < failed else (passed + failed) / 2, move)
        return inside

    def _units(self, dynamics: ProcessDynamics) -> Floats:
        """A large but not absurd change of each parameter."""
        units = np.ones(len(dynamics.parameters))
        units[0] = 1 + abs(dynamics.delay) / 2 + self.length / _DELAY_UNITS_A_LOG
        units[len(units) - len(dynamics.deadband) :] = np.ptp(self.input_range) / _DEADBAND_UNITS_A_RANGE
        return units

    def _table(self, dynamics: ProcessDynamics) -> Floats:
        """Whitened rows of the responses, a constant and the readings, less what each run's own start explains."""
        structure = dynamics.structure
        parts: list[Floats] = []
        rest, *befores = dynamics.drive(np.array([self.rest_input, *self._before])).tolist()
        for run, rows, start, before in zip(self.runs, self._measured, self.starts, befores, strict=True):
            responses = dynamics.respond(dynamics.drive(run.u) - (rest if structure.integrators else before))
            responses[0] += 0 if structure.integrators else before - rest
            part = self.noise.whiten(np.vstack([responses, np.ones(len(run.u)), run.y])[:, rows])
            # Each further run has its own offset, as the room may have another temperature.
            own = np.ones((1 if parts else 0, len(run.u)))
            if start is InitialCondition.FREE:
                own = np.vstack([own[:0] if structure.integrators else own, dynamics.free_motions(len(run.u))])
            if len(own):
                own = self.noise.whiten(own[:, rows])
                part = part - _least_squares(own, part.T).T @ own
            parts.append(part)
        return np.hstack(parts)


def _least_squares(rows: Floats, target: Floats) -> Floats:
    """By the normal equations, since there are few unknowns and this is the inner loop."""
    gram = rows @ rows.T
    gram[np.diag_indices_from(gram)] = gram.diagonal() * (1 + 1e-12) + 1e-200
    return np.linalg.solve(gram, rows @ target).astype(float)

"""From a fitted process to a Model: its equations, its rivals and its evidence."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy import linalg

from rtsid.identify.process.dynamics import ProcessDynamics
from rtsid.identify.process.likelihood import ProcessFit
from rtsid.identify.process.review import Review
from rtsid.identify.process.search import Selection
from rtsid.model.evidence import BANDS, FOLDS, Evidence, Trust
from rtsid.model.latent import LatentModel, LatentShape, rest_map
from rtsid.model.member import MOST_DELAY, Floats, Scaling, no_limits
from rtsid.model.model import Model

_NORMAL_95 = 1.96
_PROBE = 1e-4


class Assembly:
    def __init__(self, found: Selection, general: Model, review: Review) -> None:
        self._found, self._general, self._review = found, general, review
        self._likelihood, self._best, self._errors = found.likelihood, found.best, review.errors
        y, (low, high) = found.likelihood.y, found.likelihood.input_range
        self._noise = math.sqrt(found.best.cost / len(y) * found.stride) + 1e-6 * float(np.ptp(y))
        step = max(float(np.sqrt(np.mean(np.diff(y) ** 2))) / found.stride, self._noise) / y.std()
        y_centre, y_scale, y_step, u_centre = np.array([y.mean(), y.std(), step, found.likelihood.rest_input])[:, None]
        self._scaling = Scaling(y_centre, y_scale, y_step, u_centre, np.array([(high - low) / 4]), ())

    def model(self, notes: Sequence[str], doubts: Sequence[tuple[str, str]]) -> Model:
        found, general, review, member = self._found, self._general, self._review, self._member(self._best)
        rivals = found.rivals + [found.plainest] * (review.is_nearly_plain() or review.is_blind_at_the_step())
        members = [self._member(fit) for fit in rivals]
        if review.mistiming():
            stronger = self._best._replace(gains=self._best.gains * review.unseen_rise())
            members.append(self._member(stronger, review.unseen_delay()))
        reference = member if found.linear is self._best else self._member(found.linear)
        model = Model(
            *(general.outputs, general.inputs, general.dt, general.samples, 0, member, reference, self._evidence()),
            trust=Trust.of(doubts),
            notes=(*review.notes(), *notes),
            rivals=tuple(members),
        )
        (gain,) = model.gains.values()
        margin = (gain.high - gain.low) / 2 / (abs(gain.value) + 1e-300)
        return replace(model, trust=Trust.of([*doubts, *review.doubts(margin)]))

    def _member(self, fit: ProcessFit, later: float = 0.0, whole: int | None = None) -> LatentModel:
        """At the log's own rate. One more state keeps the last input, for the part of a sample in the delay."""
        dynamics, stride, scaling = fit.dynamics, self._found.stride, self._scaling
        structure, n = dynamics.structure, dynamics.structure.order
        parameters = dynamics.parameters.copy()
        parameters[1 : 1 + structure.lags + structure.resonant] += math.log(stride)
        A, B, C = ProcessDynamics(structure, parameters).sampled
        delay = min(max(dynamics.delay * stride, 0) + later, MOST_DELAY)
        whole = math.floor(delay) if whole is None else whole
        gains = fit.gains * float(stride) ** (np.arange(len(fit.gains)) - structure.integrators)
        # The filter expects states of about unit size, and an integrator's grows with the log.
        sizes = (self._likelihood.length * stride / 4.0) ** np.maximum(np.arange(n) + 1 - n + structure.integrators, 0)
        linear = np.zeros((n + 2, n + 3))
        linear[:n, 1:] = np.column_stack([A * sizes, (delay - whole) * B, (1 + whole - delay) * B]) / sizes[:, None]
        linear[n, -1] = 1
        linear[-1, : n + 1] = np.append(fit.offset - scaling.y_centre, gains @ C * sizes * scaling.u_scale)
        linear[-1] /= scaling.y_scale
        knots = (np.sort(dynamics.deadband) - scaling.u_centre) / scaling.u_scale
        curve = [1, knots[0], -1, knots[1], 1] if len(knots) else []
        shape = LatentShape(n + 1, (whole,), input_knots=len(knots))
        pushes = np.append(B / sizes, 0)[None]
        weights = np.append(linear, curve)
        return LatentModel(
            shape, scaling, weights, self._noise_table(), no_limits(n + 1), pushes, rest_map(linear, n + 1)
        )

    def _noise_table(self) -> Floats:
        """The drift becomes the filter's load. A little process noise keeps the filter listening."""
        white, total = np.square([self._noise, self._errors.std()]) / self._scaling.y_scale**2
        persistence = self._likelihood.noise.persistence ** (1 / self._found.stride)
        return np.array([[white, white, max(total - white, 0), persistence]])

    def _evidence(self) -> Evidence:
        likelihood, found, n = self._likelihood, self._found, len(self._errors)
        # Block means have shed noise that the log's own rows have.
        shed = self._noise**2 * (1 - 1 / found.stride)
        misses = self._errors, likelihood.plain_errors(found.linear), likelihood.y - likelihood.y.mean()
        rms = np.sqrt(np.square(misses).sum(axis=1) / max(n - self._best.size - 1, 1) + shed)
        factor = math.exp(_NORMAL_95 * math.sqrt(min(found.variance / (2 * self._best.cost + 1e-300), 0.1)))
        errors = (rms[:, None] * [1, 1 / factor, factor])[:, None]
        margins = np.tile(_NORMAL_95 * rms[:2, None, None], (1, BANDS, 1))
        low, high = likelihood.input_range
        ranges = np.array([[likelihood.y.min(), low], self._operating_point(), [likelihood.y.max(), high]])
        rows, horizon = sum(len(run.u) for run in likelihood.runs) * found.stride, likelihood.length * found.stride
        rows = min(rows, self._general.samples)
        noise, steps = np.array([self._noise]), self._general.evidence.resolution
        return Evidence(rows, horizon, errors, margins, ranges, noise, self._replicas(), False, steps)

    def _operating_point(self) -> tuple[float, float]:
        """Halfway along the input's wider live side; or less far, if the output never got as far as that takes it."""
        likelihood, fit = self._likelihood, self._best
        (low, high), y = likelihood.input_range, likelihood.y
        dead = np.sort(fit.dynamics.deadband) if len(fit.dynamics.deadband) else (low, low)
        u = np.linspace(
            *max((dead[1], high), (low, dead[0]), key=lambda side: round(np.ptp(side) / (high - low), 1)), 201
        )
        middle = (y.min() + y.max()) / 2
        if fit.dynamics.structure.integrators:
            return middle, u[100]
        settled = fit.offset + fit.gains[0] * (
            fit.dynamics.drive(u) - fit.dynamics.drive(np.array(likelihood.rest_input))
        )
        at = 100 if abs(settled[100] - middle) < 0.3 * np.ptp(y) else int(np.argmin(abs(settled - middle)))
        return float(np.clip(settled[at], y.min(), y.max())), u[at]

    def _replicas(self) -> Floats:
        """Weights whose spread, read as a jackknife's, has the fit's covariance along its five main axes."""
        fit, own = self._best, self._member(self._best)
        count = len(fit.dynamics.parameters)
        edges = [each for each in self._found.rivals if each.dynamics.structure == fit.dynamics.structure]
        covariance = self._likelihood.covariance(fit, self._found.variance, edges)
        deviations = np.sqrt(covariance.diagonal()) + 1e-300
        powers, axes = np.linalg.eigh(covariance / np.outer(deviations, deviations))
        axes = (deviations[:, None] * axes * np.sqrt(np.abs(powers))).T[1 - FOLDS :]
        moves = linalg.helmert(FOLDS)[: len(axes)].T @ axes * math.sqrt(FOLDS / (FOLDS - 1))
        jackknife_weights = []
        for move in _PROBE * moves:
            dynamics = ProcessDynamics(fit.dynamics.structure, fit.dynamics.parameters + move[:count])
            near = self._member(self._likelihood.solve(dynamics, fit.gains + move[count:]), whole=own.shape.delays[0])
            jackknife_weights.append(own.weights + (near.weights - own.weights) / _PROBE)
        return np.array(jackknife_weights)

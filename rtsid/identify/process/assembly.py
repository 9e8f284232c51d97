"""From a fitted process to a Model: its equations, its rivals and its evidence."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy import linalg

from rtsid.arrays import Floats
from rtsid.estimate import NORMAL_95
from rtsid.identify.process.dynamics import ProcessDynamics
from rtsid.identify.process.likelihood import ProcessFit
from rtsid.identify.process.review import Review
from rtsid.identify.process.search import Selection
from rtsid.model.evidence import BANDS, FOLDS, Doubt, Evidence, Trust
from rtsid.model.latent import LatentModel, LatentShape, rest_map
from rtsid.model.member import MOST_DELAY, Scaling, no_limits
from rtsid.model.model import Model

_PROBE = 1e-4  # of a move of the parameters: the step of a finite difference
_LEAST_NOISE = 1e-6  # of the output's range
_MOST_LOG_VARIANCE = 0.1  # of the RMS error, for its interval
_HALFWAY = 100  # the middle of the inputs that are tried for an operating point
_NEAR_THE_MIDDLE = 0.3  # of the output's range: where that input must take it


class Assembly:
    """Turns a selected process into a Model. `general` gives the names and the sample time."""

    def __init__(self, found: Selection, general: Model, review: Review) -> None:
        self._found, self._general, self._review = found, general, review
        self._likelihood, self._best, self._errors = found.likelihood, found.best, review.errors
        y, (low, high) = found.likelihood.y, found.likelihood.input_range
        self._noise = math.sqrt(found.best.cost / len(y) * found.stride) + _LEAST_NOISE * float(np.ptp(y))
        step = max(float(np.sqrt(np.mean(np.diff(y) ** 2))) / found.stride, self._noise) / y.std()
        y_centre, y_scale, y_step, u_centre = np.array([y.mean(), y.std(), step, found.likelihood.rest_input])[:, None]
        self._scaling = Scaling(y_centre, y_scale, y_step, u_centre, np.array([(high - low) / 4]), ())

    def model(self, notes: Sequence[str], doubts: Sequence[Doubt]) -> Model:
        """The Model, with these notes and doubts beside the review's own."""
        found, general, review, member = self._found, self._general, self._review, self._member(self._best)
        rivals = found.rivals + [found.first_order] * (review.is_nearly_first_order() or review.is_blind_at_the_step())
        members = [self._member(fit) for fit in rivals]
        if review.mistiming():
            stronger = self._best._replace(gains=self._best.gains * review.unseen_rise())
            members.append(self._member(stronger, review.unseen_delay()))
        reference = member if found.linear is self._best else self._member(found.linear)
        model = Model(
            outputs=general.outputs,
            inputs=general.inputs,
            dt=general.dt,
            samples=general.samples,
            changes=0,
            member=member,
            reference=reference,
            evidence=self._evidence(),
            trust=Trust.of(doubts),
            notes=(*review.notes(), *notes),
            rivals=tuple(members),
        )
        (gain,) = model.gains.values()
        margin = (gain.high - gain.low) / 2 / (abs(gain.value) + 1e-300)
        return replace(model, trust=Trust.of([*doubts, *review.doubts(margin)]))

    def _member(self, fit: ProcessFit, later: float = 0.0, whole: int | None = None) -> LatentModel:
        """The fit as a model with latent states at the log's own rate, with `later` more samples of delay.

        One more state keeps the last input, for the fraction of a sample in the delay. `whole` fixes the whole samples.
        """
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
        """The errors on the samples fitted, with intervals from the likelihood."""
        likelihood, found, n = self._likelihood, self._found, len(self._errors)
        # Block means have shed noise that the log's own rows have.
        shed = self._noise**2 * (1 - 1 / found.stride)
        misses = self._errors, likelihood.plain_errors(found.linear), likelihood.y - likelihood.y.mean()
        rms = np.sqrt(np.square(misses).sum(axis=1) / max(n - self._best.size - 1, 1) + shed)
        factor = math.exp(
            NORMAL_95 * math.sqrt(min(found.variance / (2 * self._best.cost + 1e-300), _MOST_LOG_VARIANCE))
        )
        errors = (rms[:, None] * [1, 1 / factor, factor])[:, None]
        margins = np.tile(NORMAL_95 * rms[:2, None, None], (1, BANDS, 1))
        low, high = likelihood.input_range
        ranges = np.array([[likelihood.y.min(), low], self._operating_point(), [likelihood.y.max(), high]])
        rows, horizon = sum(len(run.u) for run in likelihood.runs) * found.stride, likelihood.length * found.stride
        rows = min(rows, self._general.samples)
        noise, steps = np.array([self._noise]), self._general.evidence.resolution
        return Evidence(
            rows, horizon, errors, margins, ranges, noise, self._jackknife_weights(), held_out=False, resolution=steps
        )

    def _operating_point(self) -> tuple[float, float]:
        """(y, u) halfway along the input's wider live side; or less far, if the output never got so far."""
        likelihood, fit = self._likelihood, self._best
        (low, high), y = likelihood.input_range, likelihood.y
        dead = np.sort(fit.dynamics.deadband) if len(fit.dynamics.deadband) else (low, low)
        wider = max((dead[1], high), (low, dead[0]), key=lambda side: round(np.ptp(side) / (high - low), 1))
        u = np.linspace(*wider, 2 * _HALFWAY + 1)
        middle = (y.min() + y.max()) / 2
        if fit.dynamics.structure.integrators:
            return middle, u[_HALFWAY]
        settled = fit.offset + fit.gains[0] * (
            fit.dynamics.drive(u) - fit.dynamics.drive(np.array(likelihood.rest_input))
        )
        misses = abs(settled - middle)
        at = _HALFWAY if misses[_HALFWAY] < _NEAR_THE_MIDDLE * np.ptp(y) else int(np.argmin(misses))
        return float(np.clip(settled[at], y.min(), y.max())), u[at]

    def _jackknife_weights(self) -> Floats:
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

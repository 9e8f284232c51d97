"""From a fitted process to a Model: its equations, its evidence, its rivals and its trust."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import Literal

import numpy as np
from scipy import linalg, ndimage

from rtsid.identify.process.dynamics import Dynamics
from rtsid.identify.process.likelihood import EARLIEST, Fit, Start
from rtsid.identify.process.readings import FEWEST_READINGS, Run, usable_runs, while_driven
from rtsid.identify.process.search import Found, search
from rtsid.model.evidence import BANDS, FOLDS, Evidence, Trust
from rtsid.model.latent import LatentModel, LatentShape, rest_map
from rtsid.model.member import MOST_DELAY, Floats, Scaling, no_limits
from rtsid.model.model import Model

InputSource = Literal["logged", "stated", "placed"]
"""A stated input is the user's word. A placed one is a stated step, put where the response begins."""

_GAIN_MARGIN = 0.2
_LOPSIDED, _EXPLAINS_THE_RISE = 0.025, 0.5  # the misfit of a whole pulse, and that of its rise over it
_MISFIT, _NO_FIT = 0.06, 0.15  # of the swing: the RMS of the errors that are not noise
# One lag and a delay are a rival unless they miss by this many times the best misfit, plus this share of the swing.
# Errors so small may as well come from a curve in the rig, which no likelihood of a linear model knows of.
_PLAIN_TIMES, _PLAIN_SHARE = 4.0, 0.003
# In chi-squared: a response must beat a constant or a drift by more than the best of many fits does on a random walk.
_OVER_NOISE, _OVER_DRIFT = 1000.0, 35.0
_BEYOND = 3.0  # lengths of the log, or slowest lags
_SETTLING_LAGS = 2.0
_UNSEEN_DELAY = 0.1  # of the main lag, if the time of the step is not known
_MOST_UNSEEN = 1.5  # of the rise that was seen. A first reading further from 0 is a level of its own.
_NORMAL_95 = 1.96
_PROBE = 1e-4


def fit_process(runs: Sequence[Run], general: Model, source: InputSource) -> tuple[Model, float] | None:
    """The model, and the RMS of its errors that are not noise. `general` gives the names and the sample time."""
    runs, notes = usable_runs(runs), []
    if len(runs) == 1 and (driven := _driven_part(runs[0], source)) is not runs[0]:
        runs = [driven]
        notes.append(
            f'"{general.outputs[0]}" comes back, as if the input was switched off, so only the first '
            f"{len(driven.u) * general.dt:.3g} s are fitted."
        )
    readings = np.concatenate([[], *(run.y[run.measured] for run in runs)])
    if len(readings) < FEWEST_READINGS or not np.ptp(readings) or not any(run.u.any() for run in runs):
        return None
    with np.errstate(all="ignore"):
        if not (found := search(runs, MOST_DELAY - 1)):
            return None
        process, doubts = _Process(found, general, source), []
        if (share := process.misfit_share) > _LOPSIDED and (rise := _rise_of_a_pulse(runs)):
            alone = _Process(found, general, source) if (found := search([rise], MOST_DELAY - 1)) else process
            if alone.misfit_share < _EXPLAINS_THE_RISE * share:
                reason = (
                    f'"{general.outputs[0]}" falls otherwise than it rises, as a motor that coasts does, so the model '
                    "is of the rise alone. Log steps up and down around where it will work."
                )
                process, doubts = alone, [("misfit", reason)]
        return process.model(notes, doubts), process.misfit_share * process.swing


def _rise_of_a_pulse(runs: Sequence[Run]) -> Run | None:
    """Up to where the input is first switched back, if all it does is to switch on and off."""
    u, y = runs[0]
    off = np.flatnonzero(np.diff(abs(u)) < 0)
    if len(runs) > 1 or len(np.unique(u)) != 2 or not len(off) or not u[: off[0]].any():
        return None
    rise = Run(u[: off[0] + 1], y[: off[0] + 1])
    return rise if np.count_nonzero(rise.measured) >= FEWEST_READINGS else None


def _driven_part(run: Run, source: InputSource) -> Run:
    """Of a step that was only assumed or stated, nobody logged the end."""
    moves = np.count_nonzero(np.diff(run.u))
    unseen = not moves if source == "logged" else run.u[-1] and np.all(np.diff(abs(run.u)) >= 0)
    return Run(run.u[:end], run.y[:end]) if unseen and (end := while_driven(run.y)) < len(run.u) else run


def onset(y: Floats) -> float | None:
    """The row from which a step acts whose response this is."""
    with np.errstate(all="ignore"):
        runs = [_driven_part(run, "placed") for run in usable_runs([Run(np.ones(len(y)), y)])]
        found = search(runs, len(y)) if runs and np.nanmax(y) > np.nanmin(y) else None
    return max(found.best.dynamics.delay, 0) * found.stride if found else None


class _Process:
    def __init__(self, found: Found, general: Model, source: InputSource) -> None:
        self._found, self._general, self._source = found, general, source
        self._likelihood, self._best = found.likelihood, found.best
        self._errors = found.likelihood.plain_errors(found.best)
        y, (low, high) = found.likelihood.y, found.likelihood.input_range
        self.swing = float(np.ptp(y - self._errors)) + 1e-100
        self.misfit_share = self._misfit(found.best) / self.swing
        self._noise = math.sqrt(found.best.cost / len(y) * found.stride) + 1e-6 * float(np.ptp(y))
        step = max(float(np.sqrt(np.mean(np.diff(y) ** 2))) / found.stride, self._noise) / y.std()
        y_centre, y_scale, y_step, u_centre = np.array([y.mean(), y.std(), step, found.likelihood.rest_input])[:, None]
        self._scaling = Scaling(y_centre, y_scale, y_step, u_centre, np.array([(high - low) / 4]), ())

    def model(self, notes: Sequence[str], doubts: Sequence[tuple[str, str]]) -> Model:
        found, general, member = self._found, self._general, self._member(self._best)
        plain = self._misfit(found.plainest) < _PLAIN_TIMES * self._misfit(self._best) + _PLAIN_SHARE * self.swing
        rivals = found.rivals + [found.plainest] * plain
        members = [self._member(fit) for fit in rivals]
        if self._mistiming():
            stronger = self._best._replace(gains=self._best.gains * self._unseen_rise())
            members.append(self._member(stronger, self._unseen_delay()))
        reference = member if found.linear is self._best else self._member(found.linear)
        return Model(
            *(general.outputs, general.inputs, general.dt, general.samples, 0, member, reference, self._evidence()),
            trust=Trust.of([*doubts, *self._doubts()]),
            notes=(*self._notes(), *notes),
            rivals=tuple(members),
        )

    def _member(self, fit: Fit, later: float = 0.0, whole: int | None = None) -> LatentModel:
        """At the log's own rate. One more state keeps the last input, for the part of a sample in the delay."""
        dynamics, stride, scaling = fit.dynamics, self._found.stride, self._scaling
        structure, n = dynamics.structure, dynamics.structure.order
        parameters = dynamics.parameters.copy()
        parameters[1 : 1 + structure.lags + structure.resonant] += math.log(stride)
        A, B, C = Dynamics(structure, parameters).sampled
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
        return Evidence(
            rows, horizon, errors, margins, ranges, np.array([self._noise]), self._replicas(), held_out=False
        )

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
        replicas = []
        for move in _PROBE * moves:
            dynamics = Dynamics(fit.dynamics.structure, fit.dynamics.parameters + move[:count])
            near = self._member(self._likelihood.solve(dynamics, fit.gains + move[count:]), whole=own.shape.delays[0])
            replicas.append(own.weights + (near.weights - own.weights) / _PROBE)
        return np.array(replicas)

    def _misfit(self, fit: Fit) -> float:
        """The RMS of the errors that outlast noise and hum."""
        errors = self._likelihood.plain_errors(fit)
        path = self._likelihood.y - errors
        width = int(max(min(len(errors) / 100, path.std() / (np.diff(path).std() + 1e-300)), 3))
        slow = np.mean(ndimage.uniform_filter1d(errors, width) ** 2) - np.mean(np.diff(errors) ** 2) / 2 / width
        return math.sqrt(max(slow, 0))

    def _mistiming(self) -> str | None:
        """Why the log cannot show the delay."""
        (output,), (name,), delay = self._general.outputs, self._general.inputs, self._best.dynamics.delay
        if self._source == "placed":
            return "The time of the step is not known"
        if delay * self._found.stride < 2 * EARLIEST:
            return f'"{output}" moves {-delay * self._found.stride * self._general.dt:.2g} s before "{name}" does'
        return f'"{output}" is moving from the first row' if self._starts_late() else None

    def _starts_late(self) -> bool:
        """Whether the log may have begun after its step."""
        runs = zip(self._likelihood.starts, self._likelihood.runs, strict=True)
        return self._best.dynamics.delay < 1 and all(start is Start.ZERO and run.u[0] for start, run in runs)

    def _unseen_rise(self) -> float:
        """By what factor the gain would be larger if the output had set out from 0 before the log began."""
        fit, first = self._best, self._likelihood.runs[0].u[0]
        if fit.dynamics.structure.integrators or not self._starts_late():
            return 1.0
        share = float(fit.offset / (fit.gains[0] * first))
        return 1 + share if 0 < share < _MOST_UNSEEN else 1.0

    def _unseen_delay(self) -> float:
        dynamics = self._best.dynamics
        return max(_UNSEEN_DELAY * max([*dynamics.lags, *dynamics.resonance[:1], 0]) * self._found.stride, 2)

    def _doubts(self) -> Iterator[tuple[str, str]]:
        (output,), (name,), fit = self._general.outputs, self._general.inputs, self._best
        over_noise = (self._likelihood.solve(fit.dynamics, 0 * fit.gains).cost - fit.cost) / self._found.variance
        if over_noise < _OVER_NOISE and self._likelihood.evidence(fit) < _OVER_DRIFT:
            yield (
                "no_response",
                f'"{output}" shows no clear response to "{name}". Check that it acts, and use a larger step.',
            )
        elif (misfit := self.misfit_share) > _MISFIT:
            yield (
                "misfit" if misfit < _NO_FIT else "poor_fit",
                f'Lags and a delay miss "{output}" by {misfit:.0%} of its swing, so something else moves it or the rig '
                f'is far from linear. Log several smaller steps of "{name}" around where it will work.',
            )
        elif advice := self._settling_advice(output):
            yield (
                "gain_uncertain",
                f'The settled gain from "{name}" is in doubt. {advice} `rtsid tune` can do without it.',
            )

    def _settling_advice(self, output: str) -> str | None:
        """A log that ends early cannot rule out a slower lag, however well it fits."""
        dynamics = self._best.dynamics
        seen = max(len(run.u) - np.argmax(run.u != self._likelihood.rest_input) for run in self._likelihood.runs)
        early = not dynamics.structure.integrators and seen < _SETTLING_LAGS * max(dynamics.lags, default=0)
        spread = self._gain_spread()
        if early or (dynamics.structure.integrators and spread > _GAIN_MARGIN):
            return f'The log ends before "{output}" levels off, if it does. Hold a step for longer.'
        if self._unseen_rise() > 1 + _GAIN_MARGIN:
            return "The log may have missed the start of the rise. Begin it before the step."
        if spread > _GAIN_MARGIN:
            return f"Models that fit as well differ by {spread:.0%}. Use larger and longer steps, or more of them."
        return None

    def _gain_spread(self) -> float:
        """How far the rivals disagree on where a step ends. Behind an integrator, that is well beyond the log's end."""
        rows = _BEYOND * max([self._likelihood.length, *self._best.dynamics.lags])
        own, *others = (fit.gains @ fit.dynamics.step_at(rows) for fit in (self._best, *self._found.rivals))
        return float(np.abs(np.array(others) / own - 1).max())

    def _notes(self) -> Iterator[str]:
        (output,), (name,), dynamics = self._general.outputs, self._general.inputs, self._best.dynamics
        dt = self._general.dt * self._found.stride
        parts = [f"a delay of {max(dynamics.delay, 0) * dt:.3g} s"]
        parts += [f"a lag of {lag * dt:.3g} s" for lag in sorted(dynamics.lags, reverse=True)]
        parts += ["a resonance"] * dynamics.structure.resonant + ["an integrator"] * dynamics.structure.integrators
        parts += ["a zero"] * dynamics.structure.zero
        if len(dynamics.deadband):
            parts.append("a deadband from {:.3g} to {:.3g}".format(*np.sort(dynamics.deadband).round(9)))
        yield f"Fitted as a process model: {', '.join(parts[:-1])} and {parts[-1]}."
        if self._likelihood.starts[0] is Start.ZERO and (first := self._likelihood.runs[0].u[0]):
            yield (
                f'"{name}" is {first:g} from the first row, which is taken as a step from 0 with the rig at rest. '
                "If the step came later, give its time with --step."
            )
        if cause := self._mistiming():
            allowed = self._unseen_delay() * self._general.dt
            yield f"{cause}, so a delay cannot be seen. `rtsid tune` allows for {allowed:.2g} s."
        elif dynamics.delay < EARLIEST / 2:
            yield f'"{output}" moves in the row of "{name}". If that acted before the row, add --inputs-before.'
        if count := self._found.set_aside:
            yield f'{count} wild readings of "{output}" were set aside. Check the sensor and its wiring.'

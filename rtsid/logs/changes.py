"""How a rig has departed from its model: the `Departures` under which the model's free runs fit new samples best.

They are fitted by least squares, and those that the samples do not need are dropped one by one. An interval holds the
residuals' own correlation (a sandwich estimate, after Newey and West) and the uncertainty of the model's weights.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple

import numpy as np
from scipy import optimize, signal

from rtsid.arrays import Floats
from rtsid.estimate import Estimate
from rtsid.logs.departed_runs import DepartedRuns
from rtsid.logs.samples import Samples
from rtsid.model.departures import Departures, dead_spans, jackknife_models, sensor_noise
from rtsid.model.evidence import FOLDS
from rtsid.model.model import Model
from rtsid.model.response import STUDENT_T_95, jackknife_margin

ChangeKind = Literal["gain", "lag", "damping", "delay", "friction", "offset", "noise"]

_OF_THE_RIG: tuple[ChangeKind, ...] = ("lag", "damping")
_OF_AN_INPUT: tuple[ChangeKind, ...] = ("gain", "delay", "friction", "offset")
# The least of each change that is named: in logs of the factors, samples, and shares of an input's range.
_WORTH_NAMING = {
    "gain": 0.03,
    "lag": 0.05,
    "delay": 0.3,
    "friction": 0.015,
    "offset": 0.015,
    "noise": math.log(1.5),
    "damping": 0.15,
}
_BOUNDS = {
    "gain": math.log(50),
    "lag": math.log(10),
    "delay": 200.0,
    "friction": 1.0,
    "offset": 2.0,
    "damping": math.log(50),
}
# Wide in time, to see past the ripple that resampling puts into the errors.
_DIFFERENCE_STEP = {"gain": 0.003, "lag": 0.05, "damping": 0.02, "delay": 0.25, "friction": 0.001, "offset": 0.001}
_DELAYS_TRIED = (0, 2, 4, 8, 16, 32, -2, -4, -8)
_MOST_ROWS = 10_000
_MOST_STRETCHES = 100
_COST_TOLERANCE = 1e-5
_MOST_EVALUATIONS = 30
_NO_EFFECT = 1e-6  # the norm of a column of the Jacobian
_LARGEST_RESIDUAL = 1e6  # in the model's errors: a run that diverges still has a finite cost
_ROWS_PER_COVARIANCE = 5  # the Newey-West window has one lag for so many residuals
# One change cannot be told from another if the cosine between their effects is above this.
# A load needs inputs of both signs, and friction more than one level.
_PASSES_FOR: dict[ChangeKind, dict[ChangeKind, float]] = {
    "friction": {"gain": 0.9999},
    "offset": {"gain": 0.9999, "friction": 0.99},
}
_UNSEEN_DEADBAND = 0.1  # of an input's range
_RESAMPLING_ERROR = 0.015  # of a change: what is left of it when the samples are exact
_NOISE_ORDER = 8  # of the autoregression that whitens the residuals
_ROWS_PER_NOISE_WEIGHT = 20
NEGLIGIBLE = 0.1  # of an output's usual change in one sample: a nearly exact model must not fail on a hair


class Change(NamedTuple):
    """One way in which a rig differs from its model, with a 95% interval of its size."""

    kind: ChangeKind
    signal: str | None
    """The input, or for noise the output. Lag and damping are the whole rig's."""
    size: Estimate
    """A factor for gain, lag, damping and noise. Otherwise what has been added: in seconds, or in the input's units."""

    def __str__(self) -> str:
        value, low, high = self.size.value, self.size.low, self.size.high
        span = f"({low:.4g} to {high:.4g})"
        return {
            "gain": f'gain: "{self.signal}" has {value:.3g} times its effect {span}',
            "lag": f"lag: the rig takes {value:.3g} times as long {span}",
            "damping": f"damping: the resonance has {value:.3g} times its damping ratio {span}",
            "delay": f'delay: "{self.signal}" acts {value:+.3g} s later {span}',
            "friction": f'friction: {value:+.3g} more of "{self.signal}" is lost to friction or a load {span}',
            "offset": f'offset: a load acts like {value:+.3g} of "{self.signal}" {span}',
            "noise": f'noise: "{self.signal}" has {value:.3g} times its noise {span}',
        }[self.kind]


class Diagnosis:
    """Fits a model's departures to samples.

    If the samples are simulated, `jackknife_outputs` has their outputs under each jackknife model of their source.
    """

    def __init__(self, model: Model, samples: Samples, jackknife_outputs: Sequence[Floats] = ()) -> None:
        self._model, self._jackknife_outputs = model, jackknife_outputs
        self._low, self._high = model.evidence.ranges[::2, len(model.outputs) :]
        self._spans = np.where(self._high > self._low, self._high - self._low, 1)
        scaling = model.reference.scaling
        self._floor = NEGLIGIBLE * scaling.y_scale * scaling.y_step
        self._scale = np.maximum(model.evidence.errors[0, :, 0], self._floor)
        self._runs = DepartedRuns(model, samples, min(_MOST_ROWS // model.horizon + 1, _MOST_STRETCHES))
        self._unknowns = [(kind, 0) for kind in _OF_THE_RIG]
        self._unknowns += [(kind, i) for i in range(len(model.inputs)) for kind in _OF_AN_INPUT]
        self._jackknife_models = jackknife_models(model)
        self._x = np.zeros(len(self._unknowns))
        self._columns_at, self._columns = np.empty(0), dict[int, Floats]()

    @property
    def residuals(self) -> Floats:
        """What is left of the free runs' errors, once `changes` has found any. NaN where there was no reading."""
        return self._residuals(self._x)

    def changes(self, unchanged: Diagnosis | None) -> Iterator[Change]:
        """What the same fit finds in `unchanged`, the model's own samples, is the model's error and no change.

        It is taken off, and since other inputs would bring out another error, it widens the interval too.
        """
        found, halves = self._select()
        self._x = found
        bias = np.zeros(len(found))
        if unchanged and found.any():
            bias = unchanged._fit(bias, np.flatnonzero(found).tolist())
        found, halves = found - bias, np.hypot(halves, bias)
        dead = dead_spans(self._model)
        for (kind, i), x, half in zip(self._unknowns, found.tolist(), halves.tolist(), strict=True):
            if kind in ("friction", "offset") and not dead[:, i].any():
                # A gain acts beyond a deadband that the model may not have seen, and so moves this too.
                unseen = max(self._low[i] / self._spans[i], -self._high[i] / self._spans[i], _UNSEEN_DEADBAND)
                half += float(abs(1 - np.exp(-found[self._unknowns.index(("gain", i))])) * unseen)
            if abs(x) > max(half, _WORTH_NAMING[kind]):
                sizes = (float(self._in_units(kind, i, each)) for each in (x, x - half, x + half))
                yield Change(kind, None if kind in _OF_THE_RIG else self._model.inputs[i], Estimate(*sizes))

    def noise_changes(self, unchanged: Diagnosis | None, noise: Floats | None = None) -> Iterator[Change]:
        """`noise` is the sensors' new deviations, if those are known and not to be taken from the residuals."""
        model, columns = self._model, [column[np.isfinite(column)].clip(-1e100, 1e100) for column in self.residuals.T]
        now, before = (
            self._noise() if noise is None else noise,
            unchanged._noise() if unchanged else sensor_noise(model),
        )
        ratios = np.maximum(now, self._floor) / np.maximum(before, self._floor)
        if ([np.sqrt(np.mean(errors**2)) for errors in columns] > 2 * np.maximum(ratios, 1) * self._scale).any():
            return  # a misfit would pass for noise
        for name, ratio, errors in zip(model.outputs, ratios.tolist(), columns, strict=True):
            half = STUDENT_T_95 * math.sqrt(1 / max(len(errors), 1) + 1 / model.evidence.fitted)
            if abs(math.log(ratio)) > max(half, _WORTH_NAMING["noise"]):
                yield Change("noise", name, Estimate(ratio, ratio / math.exp(half), ratio * math.exp(half)))

    def _noise(self) -> Floats:
        return np.array([_innovation(np.split(each, self._runs.ends[:-1])) for each in self.residuals.T])

    def _select(self) -> tuple[Floats, Floats]:
        """Backward elimination. Returns each unknown's value, 0 if it was dropped, and its interval's half-width."""
        x = np.zeros(len(self._unknowns))
        free = self._distinct(self._jacobian(x, list(range(len(x)))))
        for place in (place for place in free if self._unknowns[place][0] == "delay"):
            trials = (x + delay * np.eye(len(x))[place] for delay in _DELAYS_TRIED)
            x = min(trials, key=lambda trial: float(np.sum(self._scaled(trial) ** 2)))
        half = np.full(len(x), np.inf)
        while free:
            x = self._fit(x, free)
            half[free] = self._half_widths(x, free)
            weakest = min(free, key=lambda place: abs(x[place]) / half[place])
            if abs(x[weakest]) > half[weakest]:
                break
            free.remove(weakest)
            x[weakest] = 0
        return x, half

    def _distinct(self, jacobian: Floats) -> list[int]:
        """The unknowns that have an effect, and one that differs from that of the change which they may pass for."""
        sizes = np.linalg.norm(jacobian, axis=0)

        def is_own(place: int) -> bool:
            kind, i = self._unknowns[place]
            for other, alike in _PASSES_FOR.get(kind, {}).items():
                rival = self._unknowns.index((other, i))
                if abs(jacobian[:, place] @ jacobian[:, rival]) > alike * sizes[place] * sizes[rival]:
                    return False
            return bool(sizes[place] > _NO_EFFECT)

        return list(filter(is_own, range(len(sizes))))

    def _fit(self, start: Floats, free: list[int]) -> Floats:
        """Bounded nonlinear least squares over the unknowns at the places `free`."""

        def whole(part: Floats) -> Floats:
            x = start.copy()
            x[free] = part
            return x

        far, probes = (np.array([table[self._unknowns[i][0]] for i in free]) for table in (_BOUNDS, _DIFFERENCE_STEP))
        found = optimize.least_squares(
            lambda part: self._scaled(whole(part)),
            start[free],
            lambda part: self._jacobian(whole(part), free),
            bounds=(-far, far),
            x_scale=probes,
            ftol=_COST_TOLERANCE,
            max_nfev=_MOST_EVALUATIONS,
        )
        return whole(found.x)

    def _half_widths(self, x: Floats, free: list[int]) -> Floats:
        """Of the 95% intervals of the free unknowns: from the residuals, from resampling, and from the jackknife."""
        jacobian, residuals, ny = self._jacobian(x, free), self._scaled(x), len(self._scale)
        hessian = jacobian.T @ jacobian
        influence = np.linalg.solve(hessian + np.diag(1e-9 * hessian.diagonal() + 1e-12), jacobian.T)
        variance = np.zeros(len(free))
        for i in range(ny):
            errors, weights = residuals[i::ny], influence[:, i::ny]
            window = signal.windows.triang(2 * (reach := len(errors) // _ROWS_PER_COVARIANCE) + 1)
            covariances = signal.correlate(errors, errors)[len(errors) - 1 - reach :][: len(window)] / len(errors)
            variance += (weights * signal.fftconvolve(weights, [covariances * window], "same", axes=1)).sum(axis=1)
        # A curved rig's errors differ from one part of a log to the next, which only whole parts show.
        parts = np.array([part.sum(axis=1) for part in np.array_split(influence * residuals, FOLDS, axis=1)])
        variance = np.maximum(np.abs(variance), (parts**2).sum(axis=0) * FOLDS / (FOLDS - 1))
        halves = [STUDENT_T_95 * np.sqrt(variance), _RESAMPLING_ERROR * x[free]]
        halves.append(
            jackknife_margin(np.array([influence @ self._scaled(x, other) for other in self._jackknife_models]))
        )
        if self._jackknife_outputs:
            moved = [influence @ (y[self._runs.rows] / self._scale).ravel() for y in self._jackknife_outputs]
            halves.append(jackknife_margin(np.array(moved)))
        return np.asarray(np.linalg.norm(halves, axis=0) + 1e-12)

    def _jacobian(self, x: Floats, free: list[int]) -> Floats:
        """By central differences. The last point's columns are kept: a fit's intervals need its final Jacobian."""
        if not np.array_equal(x, self._columns_at):
            self._columns_at, self._columns = x.copy(), {}
        for i in set(free) - set(self._columns):
            size = _DIFFERENCE_STEP[self._unknowns[i][0]]
            move = size * np.eye(len(x))[i]
            self._columns[i] = (self._scaled(x + move) - self._scaled(x - move)) / (2 * size)
        return np.column_stack([self._columns[i] for i in free])

    def _scaled(self, x: Floats, model: Model | None = None) -> Floats:
        return (
            np.nan_to_num(self._residuals(x, model) / self._scale).clip(-_LARGEST_RESIDUAL, _LARGEST_RESIDUAL).ravel()
        )

    def _in_units(self, kind: ChangeKind, i: int, x: float) -> float:
        if kind in ("gain", *_OF_THE_RIG):
            return math.exp(min(x, 700))
        return x * (self._model.dt if kind == "delay" else float(self._spans[i]))

    def _residuals(self, x: Floats, model: Model | None = None) -> Floats:
        """`Departures` gets an array, of a value for each input, in each field but `lag`."""
        values = np.array([self._in_units(*unknown, each) for unknown, each in zip(self._unknowns, x, strict=True)])
        gain, delay, friction, offset = values[2:].reshape(-1, 4).T
        return self._runs.residuals(Departures(gain, float(values[0]), delay, friction, offset), values[1], model)


def _innovation(stretches: Sequence[Floats]) -> float:
    """The deviation of what the last few errors of a free run do not predict of the next."""
    runs = [errors[np.isfinite(errors)].clip(-1e100, 1e100) for errors in stretches]
    order = min(max(map(len, runs)) // 2, sum(map(len, runs)) // _ROWS_PER_NOISE_WEIGHT, _NOISE_ORDER)
    windows = [np.lib.stride_tricks.sliding_window_view(run, order + 1) for run in runs if len(run) > order]
    if not windows:
        return math.nan
    rows = np.vstack(windows)
    return float(np.std(rows[:, -1] - rows[:, :-1] @ np.linalg.lstsq(rows[:, :-1], rows[:, -1])[0]))

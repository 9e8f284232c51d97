"""A model's free runs over samples, as if its rig had departed from it."""

from __future__ import annotations

import cmath
import math

import numpy as np
from scipy import signal

from rtsid._statespace import fill_missing
from rtsid.arrays import Floats
from rtsid.logs.freerun import WARM_UP, stretches
from rtsid.logs.samples import Samples
from rtsid.model.departures import Departures, dead_spans, integrators
from rtsid.model.member import wrap
from rtsid.model.model import Model
from rtsid.model.response import Mode

_RINGS = 0.7  # a mode with more damping passes for two lags
_RECALLED = 2000  # rows in which a changed resonance builds up before a run
_LONGEST_FROM_REST = 20_000  # rows
_STILL_AT_REST = 0.05  # of the response


def resonance(model: Model) -> Mode | None:
    """The slowest mode that rings and dies away."""
    return next((mode for mode in model.modes if mode.pole.imag and 0 < mode.damping.value < _RINGS), None)


class DepartedRuns:
    """Free runs over at most `most` stretches of the samples, evenly spread. `rows` are those that they cover."""

    def __init__(self, model: Model, samples: Samples, most: int) -> None:
        self._model, self._samples, self._resonance = model, samples, resonance(model)
        self._dead, self._integrators = dead_spans(model), integrators(model)
        self._angles = model.reference.scaling.angles
        self._stretches = stretches(model, samples, model.horizon, most)
        self.rows = np.concatenate([np.arange(start, stop) for _, start, stop in self._stretches])
        self.ends = np.cumsum([stop - start for _, start, stop in self._stretches])
        self._readings = fill_missing(np.where(np.isfinite(samples.y), samples.y, np.nan), model.operating_point[0])
        self._unwrap(self._readings)

    def residuals(self, departures: Departures, damping: float = 1, model: Model | None = None) -> Floats:
        """NaN where an output was not measured. `damping` is a factor on that of the model's `resonance`.

        The model keeps its own time, in which a sample lasts `lag` of the rig's. Its delays stay as they were.
        """
        model, parts = model or self._model, []
        for run, start, stop in self._stretches:
            y = self._samples.y[start:stop]
            errors = [wrap(y - self._from_readings(model, departures, damping, run, start, stop), self._angles)]
            # A process model was fitted from rest. A few readings cannot tell the state of its slow lags.
            if not model.evidence.held_out and stop - run.start <= _LONGEST_FROM_REST:
                errors.append(y - self._from_rest(model, departures, damping, run, stop)[start - run.start :])
            parts.append(min(errors, key=lambda each: float(np.nansum(each**2))))
        return np.vstack(parts)

    def _from_readings(
        self, model: Model, departures: Departures, damping: float, run: slice, start: int, stop: int
    ) -> Floats:
        """The outputs in rows `start:stop`, simulated from the state that the readings before them show."""
        lag, delays = departures.lag, self._delays(departures)
        warm = max(int(min(start - 1 - run.start, max(WARM_UP, model.lags) * lag) / lag), 0)
        times = start - 1 + lag * np.arange(-warm, math.ceil((stop - start) / lag) + 2)
        first, last = times[0] - delays.max(initial=0) - _RECALLED * (damping != 1), times[-1] - delays.min(initial=0)
        rows = np.arange(max(int(first) - 1, run.start), min(int(last) + 1, run.stop))
        felt = self._felt(self._samples.u[rows], departures, damping)
        past = _interpolated(times[: warm + 1], rows, self._readings[rows])
        past = self._decayed(past, damping, np.arange(warm, -1, -1))
        path = self._unwrap(model.simulate(_means(felt, times - rows[0], delays), past)[warm:])
        return _interpolated(np.arange(start, stop), times[warm:-1], self._decayed(path, damping, np.arange(len(path))))

    def _decayed(self, y: Floats, damping: float, steps: np.ndarray) -> Floats:
        """A free swing has no input to filter. With more damping, it is so much smaller after these steps."""
        if self._model.inputs or not self._resonance:
            return y
        rest = y[0] - wrap(y[:1] - self._model.operating_point[0], self._angles)
        rate = (damping - 1) * self._resonance.pole.real * self._model.dt
        return np.asarray(rest + (y - rest) * np.exp(rate * steps)[:, None])

    def _from_rest(self, model: Model, departures: Departures, damping: float, run: slice, stop: int) -> Floats:
        """The response to the inputs after 0, on top of the first readings: the room may be warmer than it was."""
        lag, u, y = departures.lag, self._samples.u[run.start : stop], self._readings[run.start : stop]
        lead = math.ceil(lag) + 1
        times = lag * np.arange(-1, math.ceil(len(u) / lag) + 2)
        felt = self._felt(np.pad(u, ((lead, 0), (0, 0))), departures, damping)
        inputs = _means(felt, times + lead, self._delays(departures))
        inputs[0] = felt[0]
        moved = model.simulate(inputs, y[:1]) - model.simulate(np.tile(felt[0], (len(inputs), 1)), y[:1])
        response = _interpolated(np.arange(len(u)), times[:-1], moved)
        resting = max(int(np.argmax(np.abs(response[:, 0]) > _STILL_AT_REST * np.abs(response).max())), 1)
        return np.asarray(response + (y - response)[:resting].mean(axis=0))

    def _delays(self, departures: Departures) -> Floats:
        own = np.array(self._model.member.shape.delays)
        return np.asarray(departures.delay / self._model.dt - (departures.lag - 1) * own)

    def _felt(self, u: Floats, departures: Departures, damping: float) -> Floats:
        """Other damping is a filter on the inputs, which cancels the resonance's poles and puts in its own."""
        felt = departures.felt(u, self._dead, self._integrators)
        if damping == 1 or not (self._resonance and felt.size):
            return felt
        speed, ratio = abs(self._resonance.pole) * self._model.dt / departures.lag, self._resonance.damping.value
        old, new = _denominator(speed, ratio), _denominator(speed, ratio * damping)
        beyond = felt - np.clip(felt, *self._dead)
        beyond = beyond[0] + signal.lfilter(old * new.sum() / old.sum(), new, beyond - beyond[0], axis=0)
        return np.asarray(beyond + np.where(beyond > 0, self._dead[1], self._dead[0]))

    def _unwrap(self, y: Floats) -> Floats:
        if self._angles:
            y[:, self._angles] = np.unwrap(y[:, self._angles], axis=0)
        return y


def _denominator(speed: float, ratio: float) -> Floats:
    """The characteristic polynomial of a sampled oscillator. `speed` is undamped, in radians a sample."""
    first, second = (cmath.exp(speed * (sign * cmath.sqrt(ratio**2 - 1) - ratio)) for sign in (1, -1))
    return np.array([1, -(first + second).real, (first * second).real])


def _interpolated(at: np.ndarray, times: np.ndarray, rows: Floats) -> Floats:
    return np.column_stack([np.interp(at, times, column) for column in rows.T])


def _means(held: Floats, edges: Floats, delays: Floats) -> Floats:
    """Each delayed column's mean between the edges. Before its first row and after its last, it stays as it was."""
    means = np.empty((len(edges) - 1, held.shape[1]))
    for i, column in enumerate(held.T):
        at = edges - delays[i]
        row = np.clip(np.floor(at).astype(int), 0, len(column) - 1)
        means[:, i] = np.diff((np.cumsum(column) - column)[row] + (at - row) * column[row]) / np.diff(edges)
    return means

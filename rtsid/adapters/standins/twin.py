"""A learned model standing in for its rig, with the rig's noise, quantisation and delay."""

from __future__ import annotations

import math
from collections import deque
from collections.abc import Mapping, Sequence

import numpy as np
from numpy.typing import ArrayLike

from rtsid.adapters.standins.base import StandIn, check_signals, driven
from rtsid.arrays import Floats
from rtsid.errors import InputError
from rtsid.model.departures import Departures, dead_spans, draw_variant, integrators, sensor_noise
from rtsid.model.linearize import state_at
from rtsid.model.model import Model
from rtsid.model.rest import resting_states
from rtsid.rig import FASTEST_HZ, SLOWEST_HZ, Rig, Signal

_LONGEST_DELAY = 1000  # samples
_MOST_LAG = 100.0  # times as slow or as fast: a faster twin takes that many steps of its model in each sample
_NEAR_ZERO = 1.5  # widths of an input's range: a servo's pulse, 1000 to 2000, ends 2 widths from 0
_ROUNDING = 1e-9  # of a sample


class Twin(StandIn):
    """Its parameters are the fields of `Departures`. `state` is the outputs to start from, in place of rest.

    With `noise`, the sensors have that deviation and no quantisation.
    """

    _passed: float

    def __init__(
        self,
        model: Model,
        *,
        rig: Rig | None = None,
        parameters: Mapping[str, float] | None = None,
        noise: ArrayLike | None = None,
        seed: int = 0,
        state: ArrayLike | None = None,
        rate_hz: float | None = None,
        delay: int | None = None,
        variant: int | None = None,
    ) -> None:
        if not isinstance(model, Model):
            raise InputError(f"a simulated rig needs a plant or a model, not {model!r:.60}.")
        if not model.evidence.fitted:
            raise InputError("the model has learned from too few samples to play its rig.")
        outputs = [Signal(name, unit=model.units.get(name, "")) for name in model.outputs]
        inputs = [_input(model, name) for name in model.inputs]
        own_hz = min(max(1 / model.dt, SLOWEST_HZ), FASTEST_HZ)
        rig = rig or Rig(outputs, inputs, own_hz if rate_hz is None else rate_hz)
        check_signals("the model", rig, model.outputs, model.inputs)
        self._measured = [model.outputs.index(signal.name) for signal in rig.outputs]
        self._grids: list[tuple[int, float, float]] = []
        if noise is None:
            noise = self._own_sensors(model)
        super().__init__("twin", rig, model.ranges, noise, seed)
        self._angles = [i for i, signal in enumerate(rig.outputs) if signal.name in model.angles]
        self._dead, self._integrators, self._model_dt = dead_spans(model), integrators(model), model.dt
        self.model, self._variant = model, model if variant is None else draw_variant(model, variant)
        self._members, self._shares, self._fences = self._variant.running_members
        self._moves = [member.state_space.move for member in self._members]

        resting = [signal.safe_value for signal in rig.inputs]
        self._sent = deque[Sequence[float]]([resting] * (_LONGEST_DELAY + 2), _LONGEST_DELAY + 2)  # newest first
        self._start(state)
        self.parameters = Departures()._asdict()
        if delay is not None:
            parameters = {"delay": delay * rig.dt - model.delay * model.dt, **(parameters or {})}
        self.change(parameters or {})

    @property
    def state(self) -> Floats:
        return np.array(self._y)

    @state.setter
    def state(self, y: Floats) -> None:
        self._start(y)

    def advance(self, u: Sequence[float]) -> None:
        self._sent.appendleft(u)
        if self._departs:
            u = self._felt()
        if self._pace == 1 and not self._passed:
            self._y = self._stepped_y = self._move(self._states, u, True)
        else:
            self._advance_between_samples(np.array(u, float))

    def outputs(self) -> list[float]:
        y = [self._y[place] for place in self._measured]
        for i in self._angles:
            y[i] = math.remainder(y[i], math.tau)
        return y

    def measure(self) -> list[float]:
        y = super().measure()
        for i, origin, step in self._grids:
            y[i] -= math.remainder(y[i] - origin, step)
        return y

    def check(self, changed: Mapping[str, float]) -> None:
        super().check(changed)
        if not 1 / _MOST_LAG <= changed.get("lag", 1) <= _MOST_LAG:
            raise InputError(f'parameters: "lag" is a factor from {1 / _MOST_LAG:g} to {_MOST_LAG:g}.')
        if not -_ROUNDING <= changed.get("delay", 0) / self.rig.dt <= _LONGEST_DELAY:
            raise InputError(f"a twin can have from 0 to {_LONGEST_DELAY * self.rig.dt:g} s more delay than its model.")

    def change(self, changed: Mapping[str, float]) -> None:
        super().change(changed)
        self._departures = Departures(**self.parameters)
        self._departs = self._departures != Departures()
        pace = self.rig.dt / (self._model_dt * self._departures.lag)
        self._pace = 1 if abs(pace - 1) < _ROUNDING else pace

    def _own_sensors(self, model: Model) -> Floats:
        """Sets the grids, and returns the noise that they leave to explain."""
        steps = np.array(model.evidence.resolution or np.zeros(len(model.outputs)))[self._measured]
        origins = model.evidence.ranges[0, self._measured].tolist()
        self._grids = [(i, origins[i], step) for i, step in enumerate(steps.tolist()) if step > 0]
        return np.sqrt(np.maximum(sensor_noise(model)[self._measured] ** 2 - steps**2 / 12, 0))

    def _start(self, y: ArrayLike | None) -> None:
        u = np.array(self._sent[0], float)
        if y is None:
            self._states = resting_states(self.model, u, self._variant)
        elif (shown := np.ravel(np.asarray(y, float))).shape == (len(self.model.outputs),) and np.isfinite(shown).all():
            self._states = [state_at(member, shown, u) for member in self._members]
        else:
            raise InputError(f"a twin's state is a value for each of {', '.join(self.model.outputs)}.")
        self._y = self._stepped_y = self._move(self._states, self._sent[0], False)
        # Of the model's sample under way, when the twin keeps another time: the share that has passed, and the
        # inputs' integral over that share.
        self._passed, self._integral = 0.0, 0 * u

    def _move(self, states: list[Floats], u: Sequence[float], stepping: bool) -> list[float]:
        if len(states) == 1:
            return self._moves[0](states[0], u, stepping)
        each = np.array([move(state, u, stepping) for move, state in zip(self._moves, states, strict=True)])
        if stepping and self._fences is not None:
            within = (each[:-1] >= self._fences[:, 0]) & (each[:-1] <= self._fences[:, 1])
            self._shares[:-1] *= np.all(within, axis=1, keepdims=True)
        return list(np.average(each, axis=0, weights=self._shares).tolist())

    def _felt(self) -> list[float]:
        whole, part = divmod(max(self._departures.delay / self.rig.dt, 0), 1)
        sent = np.array([self._sent[int(whole)], self._sent[int(whole) + 1]], float)
        newer, older = self._departures.felt(sent, self._dead, self._integrators)
        return list((newer + part * (older - newer)).tolist())

    def _advance_between_samples(self, u: Floats) -> None:
        """Each sample of the model gets its mean input. Between two, the outputs are on the way to the next."""
        left = self._pace
        while self._passed + left > 1 - _ROUNDING:
            self._stepped_y = self._move(self._states, (self._integral + (1 - self._passed) * u).tolist(), True)
            left, self._passed, self._integral = left - (1 - self._passed), 0.0, 0 * u
        self._y = self._stepped_y
        if left > _ROUNDING:
            self._passed, self._integral = self._passed + left, self._integral + left * u
            ahead = self._move([x.copy() for x in self._states], (self._integral / self._passed).tolist(), True)
            self._y = [y + self._passed * (next_y - y) for y, next_y in zip(self._y, ahead, strict=True)]


def _input(model: Model, name: str) -> Signal:
    """Its limits are what the model has seen. They reach to 0, unless that is far off, as for a servo's pulse."""
    low, high = model.ranges[name]
    if max(low, -high) <= _NEAR_ZERO * (high - low) or low == high:
        low, high = min(low, 0.0), max(high, 0.0)
    return driven(name, low, high if high > low else low + 1, model.units.get(name, ""))

"""A sensor is stuck if it stands still while a trusted model says that it must have moved."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from rtsid.logs.table import Flags, Floats
from rtsid.rig import Rig

if TYPE_CHECKING:
    from rtsid.model.model import Model

_STILL_SAMPLES, _STILL_S = 10, 0.5  # an output must stand still this long before it is examined
_WINDOW = 512
_CLEAR_SHARE = 0.25  # of the range seen: more than a deadband or stiction hides
_CLEAR_STEPS = 8  # of the sensor's resolution


class StuckCheck:
    def __init__(self, rig: Rig) -> None:
        self._names = [signal.name for signal in rig.outputs]
        self._least = min(max(_STILL_SAMPLES, round(_STILL_S / rig.dt)), _WINDOW // 2)
        self._y, self._u = np.empty((0, len(rig.outputs))), np.empty((0, len(rig.inputs)))
        self._low, self._high, self._resolution = np.outer([np.inf, -np.inf, np.inf], np.ones(len(rig.outputs)))
        self._model: Model | None = None

    def believe(self, model: Model) -> None:
        """A model made while a sensor stands still may have learned the fault, so the earlier one stays."""
        if not (self._model and self._still().max() >= _STILL_SAMPLES):
            self._model = model if model.trust.ok else None

    def observe(self, gap: Flags, y: Floats, u: Floats) -> str | None:
        """Takes the newest samples, and returns what is wrong."""
        breaks = np.flatnonzero(gap | ~np.isfinite(y).all(axis=1) | ~np.isfinite(u).all(axis=1))
        if len(breaks):
            self._y, self._u = y[breaks[-1] + 1 :], u[breaks[-1] + 1 :]
        else:
            self._y, self._u = np.vstack([self._y[-_WINDOW:], y]), np.vstack([self._u[-_WINDOW:], u])
        if len(self._y) < 2:
            return None
        steps = np.abs(np.diff(self._y, axis=0))
        self._resolution = np.minimum(self._resolution, np.where(steps > 0, steps, np.inf).min(axis=0))
        self._low, self._high = np.minimum(self._low, self._y.min(axis=0)), np.maximum(self._high, self._y.max(axis=0))
        for index, still in enumerate(self._still()):
            if still >= self._least and (expected := self._expected(index, still)) is not None:
                name, value = self._names[index], self._y[-1, index]
                return f'"{name}" is stuck at {value:g}, where the model expects about {expected:.3g}.'
        return None

    def _still(self) -> Floats:
        """For each output, how many of the last samples are equal."""
        return np.cumprod(self._y[::-1] == self._y[-1:], axis=0).sum(axis=0)

    def _expected(self, index: int, still: int) -> float | None:
        if self._model is None:
            return None
        # From rest at the frozen value: a shaft that hit its stop has lost its speed.
        frozen, u = self._y[-still:][:1], self._u[-still:]
        held = np.broadcast_to(self._u[max(0, len(self._u) - still - 1)], u.shape)
        driven, left_alone = (self._model.simulate(inputs, frozen)[still // 2 :, index] for inputs in (u, held))
        # A reading at the edge of its range and pushed further is saturated, not stuck.
        moved = np.abs(np.clip(driven, self._low[index], self._high[index]) - frozen[0, index])
        # Only what a changed command should have done counts, so that a model's own drift raises no alarm.
        owed = np.minimum(moved, np.abs(driven - left_alone)).mean()
        clear = max(_CLEAR_SHARE * (self._high[index] - self._low[index]), _CLEAR_STEPS * self._resolution[index])
        return float(driven[-1]) if owed > clear else None

"""A finished design, and the few microseconds of it that run on each tick."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from rtsid.rig import Signal

Matrix = NDArray[np.float64]


class Margins(NamedTuple):
    """With several inputs, the gain and phase margins are those that the peak sensitivity guarantees to all at once."""

    gain: float
    phase_deg: float
    peak_sensitivity: float
    crossover_hz: float


class Regulator(NamedTuple):
    """A linear controller that is told what was really applied, which is what keeps it from winding up.

    With s = [state, outputs, set-points]: the command is `command @ s`, and the next state is
    `update @ [s, applied]`. Left to itself the state decays, so any steady signals define one state.
    """

    command: Matrix
    update: Matrix


class Tone(NamedTuple):
    """A faint sine to add to the inputs, and how the rig answers it if the model still holds."""

    period: int
    inputs: list[complex]
    response: list[list[complex]]


@dataclass(frozen=True)
class Design:
    kind: str
    regulator: Regulator
    steady: Matrix
    """The state that steady outputs, set-points and inputs lead to."""
    gains: dict[str, Any]
    margins: Margins
    period: float
    """Samples in a cycle at the loop's crossover."""
    settling: int
    """Samples until a step of the load or the set-point has died away."""
    tone: Tone | None
    unstable_rig: bool
    deadbands: list[tuple[float, float]]
    """For each input, a stretch that does nothing and that commands skip. It may be empty."""


class Law:
    """Runs a design. `gain` scales its moves about the command that it started from."""

    def __init__(self, design: Design, inputs: Sequence[Signal]) -> None:
        self.design, self.gain, self._inputs = design, 1.0, inputs
        self.saturated = False
        self._command, self._update = design.regulator
        self._order, width = self._update.shape
        self._all = np.zeros(width)
        self._known = self._all[: width - len(inputs)]
        self._pivot = self._fading = [0.0] * len(inputs)
        self._fade = math.exp(-12 / design.period)

    def start(self, y: list[float], setpoints: list[float], u: list[float]) -> None:
        """As if the signals had stood at these values for ever."""
        self._pivot = [self._effect(value, band) for value, band in zip(u, self.design.deadbands, strict=True)]
        self._all[: self._order] = self.design.steady @ (y + setpoints + self._pivot)

    def follow(self, y: list[float], setpoints: list[float], u: list[float]) -> None:
        """Keeps up with a rig that something else drives, so that `step` can go on from `u` without a bump."""
        wanted = self._wanted(y, setpoints)
        effects = [self._effect(value, band) for value, band in zip(u, self.design.deadbands, strict=True)]
        self._fading = [effect - want for effect, want in zip(effects, wanted, strict=True)]
        self._advance(effects)

    def step(self, y: list[float], setpoints: list[float]) -> list[float]:
        self._fading = [self._fade * offset for offset in self._fading]
        self.saturated = False
        command, effects = [], []
        for want, offset, signal, band in zip(
            self._wanted(y, setpoints), self._fading, self._inputs, self.design.deadbands, strict=True
        ):
            value = self._cause(want + offset, band)
            if not signal.low < value < signal.high:
                value, self.saturated = min(max(value, signal.low), signal.high), True
            command.append(value)
            effects.append(self._effect(value, band))
        self._advance(effects)
        return command

    def _wanted(self, y: list[float], setpoints: list[float]) -> list[float]:
        self._known[self._order :] = y + setpoints
        full = self._command.dot(self._known).tolist()
        return [pivot + self.gain * (value - pivot) for value, pivot in zip(full, self._pivot, strict=True)]

    def _advance(self, effects: list[float]) -> None:
        self._all[len(self._known) :] = [
            pivot + (effect - pivot) / self.gain for effect, pivot in zip(effects, self._pivot, strict=True)
        ]
        self._all[: self._order] = self._update.dot(self._all)

    @staticmethod
    def _cause(effect: float, band: tuple[float, float]) -> float:
        """Crosses the deadband on a steep slope: a jump would make the actuator buzz on noise."""
        return effect + min(max(_STEEPNESS * effect, band[0]), band[1])

    @staticmethod
    def _effect(value: float, band: tuple[float, float]) -> float:
        return value - min(max(value * _STEEPNESS / (1 + _STEEPNESS), band[0]), band[1])


_STEEPNESS = 10.0

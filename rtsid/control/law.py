"""A finished design, and the few microseconds of it that run on each tick."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from rtsid.control.drive import Drive, pair
from rtsid.rig import Signal

Matrix = NDArray[np.float64]

# Commands cross a deadband on a slope this steep: a jump would make the actuator buzz on noise.
_STEEPNESS = 10.0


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
    left_out: tuple[int, ...] = ()
    """Inputs that it knows nothing of, since their loops were at rest."""

    def loops(self, tolerances: Sequence[float]) -> list[tuple[int, float]]:
        """For each input, the set-point that it serves, by position, and the sign of its effect on that output."""
        rows = self.regulator.command[:, -len(tolerances) :].tolist()
        sizes = [[abs(gain) * each for gain, each in zip(row, tolerances, strict=True)] for row in rows]
        places = pair(sizes, range(len(tolerances)))
        return [(place, math.copysign(1, row[place])) for row, place in zip(rows, places, strict=True)]


class Law:
    """Runs a design. `gain` scales its moves about the command that it started from."""

    def __init__(self, design: Design, inputs: Sequence[Signal]) -> None:
        self._design, self.gain, self.saturated = design, 1.0, False
        self._command, self._update = map(_product, design.regulator)
        self._ends = [(d.low, d.high, *band) for d, band in zip(map(Drive, inputs), design.deadbands, strict=True)]
        self._state: list[float] = []
        self._pivots, self._offsets = [0.0] * len(inputs), [0.0] * len(inputs)
        self._fade = math.exp(-12 / design.period)

    def start(self, y: list[float], setpoints: list[float], u: list[float]) -> None:
        """As if the signals had stood at these values for ever."""
        self._pivots = [_effect(value, *band) for value, band in zip(u, self._design.deadbands, strict=True)]
        self._state = _product(self._design.steady)(y + setpoints + self._pivots)

    def follow(self, y: list[float], setpoints: list[float], u: list[float]) -> None:
        """Keeps up with a rig that something else drives, so that `step` can go on from `u` without a bump."""
        known, self._offsets = self._state + y + setpoints, []
        for full, pivot, value, band in zip(self._command(known), self._pivots, u, self._design.deadbands, strict=True):
            applied = pivot + (_effect(value, *band) - pivot) / self.gain
            self._offsets.append(applied - full)
            known.append(applied)
        self._state = self._update(known)

    def step(self, y: list[float], setpoints: list[float], held: Mapping[int, float] | None = None) -> list[float]:
        """`held` has the values of inputs, by position, that are not the law's to move."""
        known, command, self.saturated = self._state + y + setpoints, [], False
        for index, full in enumerate(self._command(known)):
            (low, high, below, above), pivot = self._ends[index], self._pivots[index]
            self._offsets[index] *= self._fade
            effect = pivot + self.gain * (full + self._offsets[index] - pivot)
            value = effect + min(max(_STEEPNESS * effect, below), above)
            if held and index in held:
                value, effect = held[index], _effect(held[index], below, above)
            elif not low < value < high:
                value, self.saturated = min(max(value, low), high), True
                effect = _effect(value, below, above)
            command.append(value)
            known.append(pivot + (effect - pivot) / self.gain)
        self._state = self._update(known)
        return command


def _effect(value: float, below: float, above: float) -> float:
    """What is left of a command once the deadband has taken its part."""
    return value - min(max(value * _STEEPNESS / (1 + _STEEPNESS), below), above)


def _product(matrix: Matrix) -> Callable[[list[float]], list[float]]:
    """A tick starts with cold caches, and then a call into NumPy costs more than a small product in plain floats."""
    if matrix.size > 300:
        return lambda vector: matrix.dot(vector).tolist()
    rows = matrix.tolist()
    return lambda vector: [sum(map(operator.mul, row, vector)) for row in rows]

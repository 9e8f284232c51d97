"""A running loop's stability margins, measured as a frequency response analyser does.

A multisine d is added to the controller's command c. At each of its frequencies the loop gain is L = -c / (c + d).
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from rtsid.arrays import Floats
from rtsid.control.hook import Command, Overlay, Sample
from rtsid.errors import InputError, RigError
from rtsid.logs.names import require
from rtsid.rig import Rig

AMPLITUDE_SHARE = 0.1  # of the input's range: the multisine's peak, unless one is given
_PERIODS = 5  # of the multisine. The first only lets the loop settle
_LINES = 24  # frequencies, evenly spaced on a logarithmic scale
_FEWEST_ROWS = 40  # in a period
_INTERPOLATED = 4000  # frequencies, among which the crossings are sought


class MeasuredMargins(NamedTuple):
    """A margin whose crossing lies outside the frequencies measured is infinite."""

    gain: float
    """The factor by which the gain may rise, or fall if that is nearer."""
    phase_deg: float
    peak_sensitivity: float
    crossover_hz: float
    hertz: Floats
    loop: np.ndarray
    """L at each of `hertz`."""


class Multisine:
    """A periodic sum of sines, from one cycle a period up to half the sample rate, with a peak of `amplitude`."""

    def __init__(self, dt: float, seconds: float, amplitude: float) -> None:
        self._dt, self._rows = dt, 2 * int(seconds / dt / _PERIODS / 2 + 1e-6)
        if self._rows < _FEWEST_ROWS:
            raise InputError(f"measuring margins takes at least {_PERIODS * _FEWEST_ROWS * dt:g} s at this rate.")
        if not 0 < amplitude < math.inf:
            raise InputError(f"the amplitude must be positive, not {amplitude:g}.")
        self._cycles = np.unique(np.geomspace(1, self._rows // 2, _LINES).round().astype(int))
        spectrum, order = np.zeros(self._rows // 2 + 1, complex), np.arange(len(self._cycles))[::-1]
        spectrum[self._cycles] = np.exp(1j * np.pi * order**2 / len(order))  # Schroeder's phases keep the peak low
        spectrum[-1] *= 2
        wave = np.fft.irfft(spectrum)
        self._wave = amplitude * wave / np.abs(wave).max()

    def __call__(self, time_s: float) -> float:
        return float(self._wave[round(time_s / self._dt) % self._rows])

    def margins(self, time_s: Floats, command: Floats, limits: tuple[float, float]) -> MeasuredMargins:
        """Estimates the loop gain by a DFT over whole periods. `command` is the controller's, without the multisine."""
        rows = np.round(time_s / self._dt).astype(int)
        kept = (rows >= self._rows) & (rows < _PERIODS * self._rows)
        rows, command = rows[kept], command[kept]
        applied = command + self._wave[rows % self._rows]
        if min(command.min(), applied.min()) <= limits[0] or max(command.max(), applied.max()) >= limits[1]:
            raise RigError(
                "the command reaches its limits, so the loop is unstable or not linear there. "
                "Try a smaller amplitude, or another set-point."
            )
        waves = np.exp(-2j * np.pi * np.outer(self._cycles, rows % self._rows) / self._rows)
        loop = -(waves @ (command - command.mean())) / (waves @ (applied - applied.mean()))
        return _interpolated_margins(self._cycles / (self._rows * self._dt), loop)


class Injection(Overlay):
    """Adds the multisine to one of a controller's commands. Its amplitude is by default a tenth of that range."""

    def __init__(self, controller: Any, seconds: float, input: str | None, amplitude: float | None) -> None:
        super().__init__(controller)
        self._seconds, self._input, self._amplitude = seconds, input, amplitude
        self._seen: list[tuple[float, float]] = []

    def start(self, rig: Rig, say: Callable[[str], None]) -> None:
        super().start(rig, say)
        self._place = input_place(self._input, [signal.name for signal in rig.driven])
        self._limits = low, high = rig.driven[self._place].low, rig.driven[self._place].high
        amplitude = AMPLITUDE_SHARE * (high - low) if self._amplitude is None else self._amplitude
        self._multisine = Multisine(rig.dt, self._seconds, amplitude)

    def step(self, sample: Sample) -> Command:
        def add(values: list[float]) -> list[float]:
            self._seen.append((sample.time_s, values[self._place]))
            values[self._place] += self._multisine(sample.time_s)
            return values

        return self.add_to_inner(sample, add)

    def margins(self) -> MeasuredMargins:
        time_s, command = np.array(self._seen).T
        return self._multisine.margins(time_s, command, self._limits)


def input_place(name: str | None, names: list[str]) -> int:
    if name is None and len(names) != 1:
        raise InputError(f"say at which input to measure the margins, with input=. The rig has {', '.join(names)}.")
    return 0 if name is None else require(name, names, "the rig", "Check input=.")


def _interpolated_margins(hertz: Floats, loop: np.ndarray) -> MeasuredMargins:
    """The margins of a measured loop gain L. Between two of its frequencies, log L is taken as linear in log f."""
    fine = np.geomspace(hertz[0], hertz[-1], _INTERPOLATED)
    size, phase = (
        np.interp(np.log(fine), np.log(hertz), v) for v in (np.log(abs(loop) + 1e-12), np.unwrap(np.angle(loop)))
    )
    curve = np.exp(size + 1j * phase)
    gain_crossovers = np.flatnonzero(np.diff(size > 0))
    # At half the rate L is real, so the curve ends on the axis.
    axis = np.append(np.flatnonzero(np.diff(curve.imag > 0)), len(curve) - 1)
    gain = min(np.exp(np.abs(size[axis[curve.real[axis] < 0]])), default=math.inf)
    phase_margins = np.degrees(np.abs(np.angle(-curve[gain_crossovers])))
    crossover_hz = float(fine[gain_crossovers[phase_margins.argmin()]]) if len(gain_crossovers) else math.nan
    peak = float(1 / np.abs(1 + curve).min())
    return MeasuredMargins(float(gain), float(phase_margins.min(initial=math.inf)), peak, crossover_hz, hertz, loop)

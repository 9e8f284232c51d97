"""Stability margins. The loop's process holds these, so this module does not import SciPy."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from rtsid.arrays import Complexes, Floats


class Margins(NamedTuple):
    """With several inputs, the gain and phase margins are those that the peak sensitivity guarantees to all at once."""

    gain: float
    phase_deg: float
    peak_sensitivity: float
    crossover_hz: float


def margins_of(loop: Complexes, frequencies: Floats, dt: float, stable: bool = True) -> Margins:
    """Those of a single loop, from its open-loop response at rising `frequencies`, in radians a sample.

    A loop that is not `stable` gets a gain margin below 1, where its response crosses the axis beyond -1.
    """
    logarithm = np.log(abs(loop) + 1e-300) + 1j * np.unwrap(np.angle(loop))
    on_axis = np.append(np.exp(_crossings(logarithm, np.sin(logarithm.imag))), loop[-1]).real
    inside = -on_axis[(on_axis < 0) & ((on_axis > -1) | (not stable))]
    on_circle = abs(np.angle(-np.exp(_crossings(logarithm, logarithm.real)), deg=True))
    gain = float(1 / inside.max()) if len(inside) else math.inf
    hz = float(frequencies[abs(loop) >= 1].max(initial=frequencies[0])) / (2 * math.pi * dt)
    return Margins(gain, float(on_circle.min(initial=180)), float(1 / abs(1 + loop).min()), hz)


def _crossings(values: Complexes, test: Floats) -> Complexes:
    """The values, interpolated, wherever `test` changes its sign."""
    at = np.flatnonzero(test[:-1] * test[1:] < 0)
    return values[at] + (values[at + 1] - values[at]) * test[at] / (test[at] - test[at + 1])

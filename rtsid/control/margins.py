"""A linear controller and its margins. The loop's process can hold these without importing SciPy."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

Matrix = NDArray[np.float64]


class Margins(NamedTuple):
    """With several inputs, the gain and phase margins are those that the peak sensitivity guarantees to all at once."""

    gain: float
    phase_deg: float
    peak_sensitivity: float
    crossover_hz: float


class Regulator(NamedTuple):
    """A linear controller that is told what was really applied, which is what keeps it from winding up.

    With s = [state, outputs, set-points]: the command is `command @ s`, and the next state is `update @ [s, applied]`.
    """

    command: Matrix
    update: Matrix

"""Changes made to any rig's recording, as functions of its inputs and outputs."""

from functools import partial

import numpy as np
from scipy import signal


def stepped(u, y, gain, row, load=0.0):
    """From that row on, less of an input does the same. The load is in its deviations."""
    return np.concatenate([u[:row], (u[row:] - load * u.std(axis=0)) / gain]), y


def slowed(u, y, first, stop):
    """Between those rows the rig has another lag, of six samples."""
    y = y.copy()
    y[first:stop] = (y[0] + signal.lfilter([0.15], [1, -0.85], y - y[0], axis=0))[first:stop]
    return u, y


def pushed(u, y, first, stop, load=1.5):
    """Between those rows something pushed the rig, as hard as so many deviations of an input."""
    u = u.copy()
    u[first:stop] -= load * u.std(axis=0)
    return u, y


CHANGES = {
    "10% more gain, half way": (partial(stepped, gain=1.1, row=1000), 1.1),
    "60% more gain, 40 samples ago": (partial(stepped, gain=1.6, row=-40), 1.6),
    "another lag, gone 60 samples ago": (partial(slowed, first=900, stop=-60), 1),
    "no change, but a push 25 samples ago": (partial(pushed, first=-25, stop=-15), 1),
}
"""Each with the gain that the rig ends with."""

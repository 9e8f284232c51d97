"""Errors of a fit that cost nothing one step ahead, but that a planner would find and act on."""

from __future__ import annotations

import numpy as np

from rtsid._statespace import StateSpace
from rtsid.arrays import Floats
from rtsid.identify.samples import Samples

_LEVELS = 10  # at which an input is held
_STEPS = 3  # samples for which it is held
_BEYOND = 0.6  # of the range that was seen: how far the levels reach past it
_MOST_BACKWARD_SLOPE = 0.2  # of a state's mean slope: the fit of a deadband may slope back this much
_LEAST_SLOPE_BEYOND = 0.15  # of that slope, beyond the range seen
_RINGING_MODULUS = 0.95  # of a pole at over a quarter of the sample rate
_RINGING_STATES = 0.25  # the share of states in which a model may have such a pole


def rings(system: StateSpace, states: Floats, inputs: Floats) -> bool:
    """Whether the system has a quick mode that hardly dies away, at many of these states and inputs.

    Two sensors that tell the same, as a motor's current and its speed do, leave a fit free to invent one.
    """
    flat = np.hstack([states, np.repeat(inputs, system.depths, axis=1)])
    slopes = [system.jacobians(x, u)[0] for x, u in zip(flat, inputs, strict=True)]
    poles = np.linalg.eigvals(np.nan_to_num(slopes, posinf=0, neginf=0))
    return bool(np.mean(((poles.real < 0) & (abs(poles) > _RINGING_MODULUS)).any(axis=1)) > _RINGING_STATES)


class MonotonicityTest:
    """Whether more of one input does more, in every state and a little beyond the commands that were seen."""

    def __init__(self, samples: Samples, which: int, least: float, most: float) -> None:
        low, high = samples.u[:, which].min(), samples.u[:, which].max()
        room = _BEYOND * (high - low)
        self._which, self._deviation = which, samples.deviation
        self._levels = np.linspace(max(low - room, least), min(high + room, most), _LEVELS)
        self._unseen = [end for end, beyond in ((0, self._levels[0] < low), (-1, self._levels[-1] > high)) if beyond]

    def passes(self, system: StateSpace, states: Floats, inputs: Floats) -> bool:
        """Holds the input at each level from each of these states, with the other inputs as they were."""
        u = np.repeat(inputs[:, None], _LEVELS, axis=1)
        u[:, :, self._which] = self._levels
        x = np.concatenate([np.repeat(states[:, None], _LEVELS, axis=1), np.repeat(u, system.depths, axis=2)], axis=2)
        y = system.simulate(x, np.repeat(u[:, :, None], _STEPS + 1, axis=2))[:, :, -1] / self._deviation
        usual = np.median(y[:, -1] - y[:, 0], axis=0) / (_LEVELS - 1)
        slopes = np.diff(y, axis=1) @ usual / (usual @ usual + 1e-300)  # by state and level
        means = slopes.mean(axis=1, keepdims=True)
        return bool(
            (slopes > -_MOST_BACKWARD_SLOPE * means).all()
            and (slopes[:, self._unseen] > _LEAST_SLOPE_BEYOND * means).all()
        )

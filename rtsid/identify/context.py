"""A learned model's context: how strongly each input acts, and the load that acts with it.

In a context, an input u does to the rig what gain * u + load does to the model. So the samples of one context show the
rig in another, once their inputs are converted.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from rtsid.arrays import Floats
from rtsid.identify.samples import Samples
from rtsid.model.member import LearnedDynamics

_SMALLEST_CHANGE = 0.04  # of a gain. Less is not worth telling, however sure it is


class Context(NamedTuple):
    """Holds from row `start` up to `stop`. Each array has a value for each input."""

    start: int
    stop: int
    gains: Floats
    loads: Floats
    margins: Floats
    """Half of each gain's 95% interval, as a share of it."""
    recalled: bool
    """Whether the gains are those of an earlier context."""
    contested: bool
    """Whether the gains are new, though earlier ones with a load or a push would fit nearly as well."""

    def over(self, other: Context) -> tuple[Floats, Floats]:
        """The ratios of the gains, and their margins."""
        return self.gains / other.gains, np.hypot(self.margins, other.margins)

    def differences(self, other: Context) -> np.ndarray:
        """For each input, whether its gain is clearly another."""
        ratios, margins = self.over(other)
        return (ratios < 0) | (np.abs(np.log(np.abs(ratios))) > np.maximum(_SMALLEST_CHANGE, 2 * margins))


def acting_inputs(samples: Samples, contexts: Sequence[Context]) -> Floats:
    """The inputs as the model feels them: (rows, inputs)."""
    u = samples.u.copy()
    for each in contexts:
        u[each.start : each.stop] = each.gains * samples.u[each.start : each.stop] + each.loads
    return u


def converted(samples: Samples, contexts: Sequence[Context], target: Context) -> Samples:
    """The samples, with the inputs that would have done the same in the target context."""
    return replace(samples, u=(acting_inputs(samples, contexts) - target.loads) / target.gains)


def with_gains(member: LearnedDynamics, gains: Floats) -> LearnedDynamics:
    """The model on which each input acts so many times as strongly. The gains must be positive."""
    scaling = member.scaling
    return replace(member, scaling=replace(scaling, u_centre=scaling.u_centre / gains, u_scale=scaling.u_scale / gains))

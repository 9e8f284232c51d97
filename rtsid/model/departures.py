"""The ways in which a rig may depart from its model. A twin acts them out, and `check` measures them."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from rtsid.arrays import Floats
from rtsid.model.evidence import FOLDS
from rtsid.model.model import Model
from rtsid.model.response import jackknife_members

_RIVAL_SHARE = 0.5  # of the variants drawn, if the model has rivals


class Departures(NamedTuple):
    """How a rig differs from its model. By default it does not."""

    gain: float = 1.0
    """A factor on what an input has beyond its deadband."""
    lag: float = 1.0
    """A factor on every time in the model. An integrator keeps its rate."""
    delay: float = 0.0
    """Seconds more until an input acts."""
    friction: float = 0.0
    """What an input loses towards 0, in its units."""
    offset: float = 0.0
    """What a load adds to an input, in its units."""

    def felt(self, u: Floats, dead: Floats, integrators: int) -> Floats:
        """The inputs that would do to the model what `u` does to the rig. `dead` is from `dead_spans`."""
        left = np.sign(u) * np.maximum(np.abs(u) - self.friction, 0) + self.offset
        lost = np.minimum(np.maximum(left, dead[0]), dead[1])
        return np.asarray(lost + self.gain * self.lag**integrators * (left - lost))


def dead_spans(model: Model) -> Floats:
    """(2, inputs): each input's least and greatest value that does nothing, or 0 if it has no deadband."""
    found = model.deadband
    return np.array([found.get(name, (0.0, 0.0)) for name in model.inputs]).reshape(-1, 2).T


def integrators(model: Model) -> int:
    """The number of integrators that lie between every input and every output."""
    return min((gain.integrators for gain in model.gains.values()), default=0)


def jackknife_models(model: Model) -> list[Model]:
    """The model with each of its `jackknife_members`, for the interval of anything that is computed from it."""
    return [model.with_member(each) for each in jackknife_members(model.member, model.evidence.jackknife_weights)]


def draw_variant(model: Model, seed: int) -> Model:
    """Draws another model that the samples allow.

    If there are rivals, it is one of them half the time. Otherwise its weights are normal, with the jackknife's
    covariance.
    """
    random, jackknife_weights = np.random.default_rng(seed), model.evidence.jackknife_weights
    if model.rivals and random.random() < _RIVAL_SHARE:
        return model.with_member(model.rivals[random.integers(len(model.rivals))])
    move = (
        math.sqrt((FOLDS - 1) / FOLDS)
        * random.standard_normal(FOLDS)
        @ (jackknife_weights - jackknife_weights.mean(axis=0))
    )
    return model.with_member(model.member.with_weights(model.member.weights + move))


def sensor_noise(model: Model) -> Floats:
    """A bound on each sensor's standard deviation: the errors one sample ahead and of a free run both include it."""
    return np.minimum(model.evidence.noise, model.evidence.errors[0, :, 0])

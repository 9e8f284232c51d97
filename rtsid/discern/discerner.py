"""Physical parameters from a noisy rig in closed loop, each with its uncertainty."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from rtsid._physics import Coordinates, FilterBank
from rtsid.discern.scaling import scaling_for
from rtsid.errors import InputError
from rtsid.estimate import Estimates
from rtsid.plants.plant import Plant

Noise = float | Sequence[float] | Mapping[str, float] | None


_WIDE_RANGE = 100  # a range that spans this factor is searched on a log scale, however the parameter acts


class Discerner(FilterBank):
    """Follows a plant's parameters through sudden changes and slow drift, by a bank of extended Kalman filters.

    `noise` is a rough standard deviation of the sensors: one for all, one for each, or some by name. It is only where
    the learning of the noise starts, and may be left out.

    >>> import numpy as np, rtsid
    >>> motor, pwm = rtsid.plants.Motor(), np.random.default_rng(0).uniform(50, 200, 20).repeat(25)
    >>> discerner = rtsid.Discerner(motor)
    >>> history = discerner.observe_many(motor.simulate([0], pwm, {"gain": 3}), pwm)
    >>> round(discerner.parameters["gain"], 1)
    3.0
    """

    def __init__(self, plant: Plant, noise: Noise = None) -> None:
        self.coordinates = Coordinates(plant, _on_log_scale(plant))
        super().__init__(plant, _deviations(plant, noise), self.coordinates.logarithmic)

    def estimates(self) -> Estimates:
        """For each parameter: its value, deviation, 95% interval, and the flags cannot_tell and at_limit."""
        return self.coordinates.report(*self._posterior())

    def __reduce__(self) -> tuple[Any, ...]:
        return Discerner, (self.plant,), self.__getstate__()


def _on_log_scale(plant: Plant) -> list[bool]:
    """For each parameter, whether the estimators move its logarithm."""
    uneven = scaling_for(plant).logarithmic
    return [name in uneven or 0 < _WIDE_RANGE * low < high for name, (low, high) in plant.parameters.items()]


def _deviations(plant: Plant, noise: Noise) -> list[float]:
    """Each sensor's stated deviation, or NaN where it is not known."""
    if noise is None or isinstance(noise, Mapping):
        if unknown := [name for name in noise or () if name not in plant.measured]:
            raise InputError(f'noise: the plant measures {", ".join(plant.measured)}, but no "{unknown[0]}".')
        stated = dict(noise or {})
    elif np.ndim(noise) == 0 or np.shape(noise) == (len(plant.measured),):
        stated = dict(zip(plant.measured, np.broadcast_to(noise, len(plant.measured)).tolist(), strict=True))
    else:
        raise InputError(f"noise must be one number, or one for each of {', '.join(plant.measured)}.")
    for deviation in stated.values():
        if not (isinstance(deviation, int | float | np.number) and 0 <= deviation < math.inf):
            raise InputError(f"noise must be a standard deviation, zero or more, not {deviation!r}.")
    return [stated.get(name, math.nan) for name in plant.measured]

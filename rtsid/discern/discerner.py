"""Physical parameters from a noisy rig in closed loop, each with its uncertainty."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import TypedDict

import numpy as np

from rtsid._physics import Bank
from rtsid.errors import InputError
from rtsid.plants.plant import Plant

Noise = float | Sequence[float] | Mapping[str, float] | None

_NORMAL_95 = 1.96
_TOLD = 0.25  # the data must shrink a parameter's deviation to this share of what its range alone gives


class Estimate(TypedDict):
    value: float
    deviation: float
    interval: tuple[float, float]
    """Holds the truth 95% of the time, if the equations are right."""
    cannot_tell: bool
    """The data since the last change says too little about this parameter."""
    at_limit: bool
    """The estimate presses against its range, which is too narrow, or the equations lack something."""


class Discerner(Bank):
    """Follows a plant's parameters through sudden changes and slow drift.

    `noise` is a rough standard deviation of the sensors: one for all, one for each, or some by name. It is only where
    the learning of the noise starts, and may be left out.
    """

    def __init__(self, plant: Plant, noise: Noise = None) -> None:
        super().__init__(plant, _deviations(plant, noise))

    def estimates(self) -> dict[str, Estimate]:
        found = {}
        for (name, value), (logarithmic, deviation, prior) in zip(
            self.parameters.items(), self._beliefs(), strict=True
        ):
            low, high = self.plant.parameters[name]
            reach = _NORMAL_95 * deviation
            ends = (
                (value * math.exp(-reach), value * math.exp(reach)) if logarithmic else (value - reach, value + reach)
            )
            found[name] = Estimate(
                value=value,
                deviation=deviation * value if logarithmic else deviation,
                interval=(max(ends[0], low), min(ends[1], high)),
                cannot_tell=deviation > _TOLD * prior,
                at_limit=math.isclose(value, low) or math.isclose(value, high),
            )
        return found


def _deviations(plant: Plant, noise: Noise) -> list[float]:
    """NaN stands for unknown."""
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

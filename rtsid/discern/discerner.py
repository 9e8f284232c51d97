"""Physical parameters from a noisy rig in closed loop, each with its uncertainty."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import TypedDict

import numpy as np

from rtsid._physics import Bank
from rtsid.errors import InputError
from rtsid.plants.plant import Array, Plant

Noise = float | Sequence[float] | Mapping[str, float] | None

_NORMAL_95 = 1.96
_BLIND = 0.005  # of a parameter's prior variance, along directions that the data cannot see
_LEAST_CONTRAST = 0.003  # between the effects of parameters, below which they count as the same
_TOLD = 0.25  # the data must shrink a parameter's deviation to this share of the prior's, and of the value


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
        logs, deviations, priors = self._beliefs()
        scales = priors * np.where(logs, list(self.parameters.values()), 1)
        blind = _unexcited(*self._effects() * scales)
        deviations = np.sqrt(deviations**2 + priors**2 * blind).clip(max=priors)
        vague = (blind > _BLIND) | (deviations > _TOLD * np.where(logs, priors.clip(max=1), priors))
        found = {}
        for (name, value), logarithmic, deviation, cannot_tell in zip(
            self.parameters.items(), logs, deviations.tolist(), vague.tolist(), strict=True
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
                cannot_tell=cannot_tell,
                at_limit=math.isclose(value, low) or math.isclose(value, high),
            )
        return found


def _unexcited(effects: Array, noisy_effects: Array) -> Array:
    """Each parameter's share in the directions along which the equations do not change where the rig has been.

    A filter cannot see these by itself: it takes the wandering of its own linearisation for information. The effects
    are indexed by landmark, state and parameter.
    """
    count = effects.shape[2]
    sizes = np.sqrt(np.sum(effects**2 + noisy_effects**2, axis=(0, 2), keepdims=True)) + 1e-150
    signal, noise = (np.reshape(part / sizes, (-1, count)) for part in (effects, noisy_effects - effects))
    gram = signal.T @ signal
    floor = 2 * noise.T @ noise + np.diag(
        _LEAST_CONTRAST**2 * np.diag(gram) + 1e-12 * np.trace(noise.T @ noise) + 1e-24
    )
    whiten = np.linalg.inv(np.linalg.cholesky(floor))
    strengths, directions = np.linalg.eigh(whiten @ gram @ whiten.T)
    blind = np.linalg.qr(whiten.T @ directions[:, strengths < 1])[0]
    return np.sum(blind**2, axis=1)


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

"""Choosing what a network sees of a plant, and at what scale, from simulated steps."""

from __future__ import annotations

import numpy as np

from rtsid.arrays import Floats
from rtsid.discern.network import PublishedScaling
from rtsid.errors import InputError
from rtsid.plants.plant import Plant, bounds, on_trial

_DRAWS = 500
_DRAWS_FOR_EFFECTS = 100
_NO_EFFECT = 1e-9  # of the largest effect of the parameters
_NUDGE = 1e-5  # of a parameter's range
_SMALL_DIFFERENCE = 0.33  # the quantile of a wrong model's errors that counts as 1


@on_trial()
def scaling_for(plant: Plant) -> PublishedScaling:
    """Chooses the states that matter, the errors to compare, and the parameters to move on a log scale.

    On the pole-cart this finds the paper's seven features: theta, omega, the force, two errors and two estimates.
    """
    rng = np.random.default_rng(0)
    (Z, U, P), (other_Z, _, other_P) = plant.draw(rng, _DRAWS), plant.draw(rng, _DRAWS)

    def effect(states: Floats) -> Floats:
        """What other parameters do to the derivative in these states."""
        rows = list(zip(states, U, P, other_P, strict=True))[:_DRAWS_FOR_EFFECTS]
        return np.array([plant.derivative(z, u, p) - plant.derivative(z, u, other) for z, u, p, other in rows])

    usual = effect(Z)
    if not usual.any() and (plant.dynamics.read_many(Z, U, P) == plant.dynamics.read_many(Z, U, other_P)).all():
        raise InputError(f'the equations of "{plant.name}" do not depend on its parameters.')
    watched = {
        name: limits
        for (name, limits), column in zip(plant.states.items(), np.eye(len(plant.states), dtype=bool), strict=True)
        if np.any(
            np.abs(effect(np.where(column, other_Z, Z)) - usual) > _NO_EFFECT * np.abs(usual).max(axis=0) + 1e-300
        )
    }
    after = plant.dynamics.advance_many(Z, U, P)
    errors = np.abs(plant.dynamics.advance_many(Z, U, other_P) - after)
    sizes = {
        i: float(np.quantile(errors[errors[:, i] > 0, i], _SMALL_DIFFERENCE)) for i in np.flatnonzero(usual.any(axis=0))
    }

    def unevenness(j: int, lever: Floats | float) -> float:
        """How much the effect of a small move of parameter j varies over its range."""
        low, high = bounds(plant.parameters)[:, j]
        nudged = P.copy()
        nudged[:, j] += np.where(P[:, j] < (low + high) / 2, _NUDGE, -_NUDGE) * (high - low)
        moved = (plant.dynamics.advance_many(Z, U, nudged) - after)[:, list(sizes)] / list(sizes.values())
        size = np.linalg.norm(moved, axis=1) * lever
        return float(np.log(size[size > 0]).std()) if size.any() else 0

    return PublishedScaling(
        watched,
        plant.inputs,
        {list(plant.states)[i]: float(f"{size:.2g}") for i, size in sizes.items()},
        [
            name
            for j, (name, (low, _)) in enumerate(plant.parameters.items())
            if low > 0 and unevenness(j, P[:, j]) < unevenness(j, 1)
        ],
    )

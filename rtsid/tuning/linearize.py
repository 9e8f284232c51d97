"""Where a model rests at its set-points, and its linear equations there."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
from scipy import optimize

from rtsid.control.law import Matrix
from rtsid.control.linear import System
from rtsid.errors import InputError

if TYPE_CHECKING:
    from rtsid.model.model import Model

_NO_DEADBAND = (0.0, 0.0)
_RESTING = 0.1  # of a usual step: the unit of a drift, and so of the tolerances with which rest is sought


def equilibrium(model: Model, targets: dict[int, float], driven: list[int], limits: Matrix) -> tuple[Matrix, Matrix]:
    """The outputs and inputs, with the driven ones inside their limits, that come nearest to resting at the targets."""
    y, u = model.operating_point
    y[list(targets)] = list(targets.values())
    free = [j for j in range(len(y)) if j not in targets]
    seen = np.array([model.ranges[model.outputs[j]] for j in free]).reshape(-1, 2)
    low, high = np.vstack([limits, seen + np.array([-1e-9, 1e-9])]).T

    def drift(shares: Matrix) -> Matrix:
        u[driven], y[free] = np.split(low + shares * (high - low), [len(driven)])
        return model.drift(y, u) / (_RESTING * model.usual_drift)

    usual = np.clip((np.append(u[driven], y[free]) - low) / (high - low), 0.01, 0.99)
    starts = [usual, np.full(len(low), 0.3), np.full(len(low), 0.7)]  # a deadband has no slope to follow
    fits = [optimize.least_squares(drift, start, bounds=(0, 1), gtol=1e-14, max_nfev=30) for start in starts]
    drift(min(fits, key=lambda fit: round(fit.cost, 8)).x)
    return y, u


def usual_steps(model: Model, driven: list[int]) -> Matrix:
    return np.array([np.ptp(model.ranges[model.inputs[i]]) / 10 for i in driven])


def linearized(model: Model, y: Matrix, u: Matrix, driven: list[int], steps: Matrix) -> System:
    """The mean slopes to either side of `u`, outside any deadband."""
    found = model.deadband
    bands = [found.get(model.inputs[i], _NO_DEADBAND) for i in driven]
    sides = []
    for side in (-1, 1):
        at = u.copy()
        for i, step, (low, high) in zip(driven, steps, bands, strict=True):
            least, most = model.ranges[model.inputs[i]]
            at[i] = np.clip(u[i] + side * step / 2, least, most)
            if low < high and low - step < at[i] < high + step:
                below = least < low - step / 2 and (at[i] < (low + high) / 2 or most < high + step / 2)
                at[i] = low - step if below else high + step
        sides.append(model.linearize(y, at, span=0.2))
    one, other = sides
    mean = System((one.A + other.A) / 2, (one.B + other.B)[:, driven] / 2, one.C, one.D[:, driven])
    if not all(np.isfinite(matrix).all() for matrix in mean):
        raise InputError("the model is not finite at the set-point.")
    return mean.read_first().without_idle_modes(model.horizon)

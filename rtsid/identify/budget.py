"""Work, counted from the sizes alone, so that a fit depends on neither the clock nor the number of cores.

The unit is about a second of one desktop core. The coefficients are fitted to timings, most of them in nanoseconds.
"""

from __future__ import annotations

import numpy as np

from rtsid.identify.cross_validation import CrossValidation
from rtsid.model.latent import LatentModel
from rtsid.model.member import LOAD, MEASUREMENT, LearnedDynamics


class Budget:
    """The work that is left, in seconds. It may go below 0."""

    def __init__(self, seconds: float) -> None:
        self.left = seconds

    def spend(self, member: LearnedDynamics, validation: CrossValidation, traced: int = 0) -> None:
        """Charges for one pass over the windows."""
        self.left -= cost(member, validation, traced)


def cost(member: LearnedDynamics, validation: CrossValidation, traced: int = 0, replays: bool = False) -> float:
    """The work of one pass over the windows that differentiates by `traced` weights, with its normal equations.

    A pass that differentiates, or that `replays` the filter's gains, needs no covariance and is cheaper for that.
    """
    filtered = 0 if traced or replays else validation.filtered
    ny, steps, weights = len(member.noise), validation.steps, len(member.weights)
    total = steps * (22 + 0.25 * weights + 4 * member.shape.hidden) + 1.5e4
    if isinstance(member, LatentModel):  # its products are dense
        n = member.order + ny
        total += filtered * (100 + n * n * (2 + 0.5 * ny + 0.11 * n)) + 40 * steps + 4e4
        if traced:
            total += steps * (50 + traced * (2.5 + 0.1 * n * n + ny * (0.6 + 0.02 * traced)))
            total += traced * traced * (15 + 0.03 * traced) + 1e5
        return 1e-9 * total
    n = (member.order + 1) * ny
    if validation.feedback:  # the controller's law and the pilot model run beside each free run
        total += (steps - validation.filtered) * ny * (20 + 4 * traced)
    if np.count_nonzero(member.noise[:, MEASUREMENT] + member.noise[:, LOAD]):
        total += filtered * ny * n * (10 + 0.6 * n)
    if traced:
        total += steps * ny * (40 + traced * (1.5 + 0.35 * n + 0.015 * traced)) + 7.5e4
    return 1e-9 * total


def adam_cost(batch: int, hidden: int, features: int, outputs: int) -> float:
    """The work of one step of training a wide rig's network."""
    return 35e-6 + 0.65e-9 * batch * hidden * (4 + 0.08 * (features + 1.5 * outputs))


def subspace_cost(rows: int, columns: int) -> float:
    """The work of the subspace method on a Hankel matrix of this size."""
    return 1e-9 * columns * (rows * (2 + 0.02 * columns) + 0.05 * columns * columns)

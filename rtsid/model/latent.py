"""A state-space model with latent states: an equation for each state's next value, and one for each output."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from rtsid._statespace import Latent
from rtsid.arrays import Floats
from rtsid.model.member import LearnedDynamics, Scaling, check_shape, require

MOST_STATES = 64
# The rows that a Kalman filter needs to find the state through noise: so many for each state of an output, in limits.
_ROWS_A_STATE = 4
_FEWEST_ROWS = 8
_MOST_ROWS = 48
_PROBE = 0.01  # the move of a state in a linearisation
# An equilibrium that moves the outputs less than this is not used to explain a reading. An accelerometer at rest
# shows next to nothing, and a start that took its reading for a rest would be hundreds of deviations off.
FAINT_REST = 0.07
FAINTEST_REST = 0.003  # for a model on which the search finds that this does no harm


@dataclass(frozen=True)
class LatentShape:
    """The order of a model with latent states, each input's delay in samples, and the sizes of its nonlinear parts."""

    states: int
    delays: tuple[int, ...]
    hinges: tuple[bool, ...] = ()
    """For each hidden unit, whether it is a soft hinge and not a sigmoid."""
    input_knots: int = 0
    sensor_knots: int = 0

    def __post_init__(self) -> None:
        require(1 <= self.states <= MOST_STATES, "a member has an impossible number of states")
        check_shape(self.delays, self.hidden, self.input_knots, self.sensor_knots)

    @property
    def hidden(self) -> int:
        return len(self.hinges)


@dataclass(frozen=True, eq=False)
class LatentModel(LearnedDynamics):
    """A nonlinear state-space model. Its features are 1, the states and the delayed inputs.

    The states are scaled to a deviation of about 1.
    """

    shape: LatentShape
    disturbances: Floats
    """(outputs, states): how each output's process noise pushes the states."""
    rest: Floats
    """(states, 1 + outputs): from 1 and the scaled outputs, the state in which the rig rests there."""

    def __post_init__(self) -> None:
        super().__post_init__()
        n, ny = self.order, len(self.noise)
        sizes = self.limits.shape, self.disturbances.shape, self.rest.shape
        require(sizes == ((2, n), (ny, n), (n, 1 + ny)), "a member's tables do not fit it")
        require(not self.scaling.angles, "a member with latent states has an angle")

    @staticmethod
    def equations(shape: LatentShape, scaling: Scaling) -> tuple[int, int]:
        return shape.states + len(scaling.y_scale), 1 + shape.states + len(shape.delays)

    @property
    def name(self) -> str:
        return " + ".join(
            ["state space", *["feedthrough"] * self.feedthrough, *(part.value for part in self.nonlinearities)]
        )

    @property
    def order(self) -> int:
        return self.shape.states

    @property
    def window(self) -> int:
        rows = _ROWS_A_STATE * math.ceil(self.order / len(self.noise))
        return min(max(rows, _FEWEST_ROWS), _MOST_ROWS) + max(self.shape.delays, default=0)

    @property
    def feedthrough(self) -> bool:
        return bool(self.parts.linear[self.order :, 1 + self.order :].any())

    def probes(self, usual: Scaling) -> tuple[Floats, Floats]:
        """Small moves. The states go together, so a large move of one alone leaves all that the samples showed."""
        return _PROBE * np.eye(self.order), np.ones(self.order)

    def usual_steps(self, usual: Scaling) -> Floats:
        return np.full(self.order, usual.y_step.mean())

    def compile(self) -> Latent:
        return Latent(self.shape, self.scaling, self.weights, self.noise, self.limits, self.disturbances, self.rest)


def rest_map(linear: Floats, n: int, faint: float = FAINT_REST) -> Floats:
    """`LatentModel.rest` for these linear equations of `n` states.

    The equilibria are the null space of [A - I, B]. Among them, regularised least squares finds the smallest that shows
    given outputs.
    """
    motion = linear[:n, 1:] - np.eye(n, linear.shape[1] - 1)  # [A - I, B]
    equilibria = np.linalg.svd(motion)[2][n:].T  # (states + inputs, inputs)
    shown, offset = linear[n:, 1:] @ equilibria, -np.linalg.lstsq(motion, linear[:n, 0])[0]
    gram = shown.T @ shown
    by_output = equilibria @ np.linalg.solve(gram @ gram + faint**4 * np.eye(len(gram)), gram @ shown.T)
    return np.column_stack([offset - by_output @ (linear[n:, 0] + linear[n:, 1:] @ offset), by_output])[:n].copy()

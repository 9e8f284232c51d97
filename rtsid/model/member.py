"""What NARX models and models with latent states have in common. docs/models.md has their equations.

One set of such equations is a "member", here as in `Model.member` and in the model file. Either kind is linear in its
features, and may add piecewise-linear curves on its inputs (a Hammerstein model), on its outputs (a Wiener model), and
one layer of hidden units.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from enum import Enum
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np

from rtsid._statespace import StateSpace
from rtsid.arrays import Floats, Rows

MOST_SIGNALS = 16  # outputs, and as many inputs
LONGEST_DELAY = 40  # samples: as far as the general search looks
MOST_DELAY = 512  # samples that a member may have. Only a process model looks further than LONGEST_DELAY
_MOST_HIDDEN = 256
_MOST_KNOTS = 16
FAR = 1e9  # in scaled units: where a state that has no other limits is stopped, so that it stays finite

# The columns of a noise table. A load is an unmeasured disturbance that changes slowly, as an AR(1) process.
MEASUREMENT, PROCESS, LOAD, PERSISTENCE = range(4)
DRIFT_PERSISTENCE = 0.9995  # of a load that stands for a drift: it lasts some 2,000 samples


def require(holds: object, fault: str) -> None:
    """Raises ValueError unless it holds. The kernels trust their sizes, so each is checked as it is made or loaded."""
    if not holds:
        raise ValueError(fault)


def check_shape(delays: tuple[int, ...], hidden: int, *knots: int) -> None:
    require(all(0 <= delay <= MOST_DELAY for delay in delays), "a member has an impossible delay")
    require(0 <= hidden <= _MOST_HIDDEN, "a member has an impossible number of hidden units")
    require(all(0 <= count <= _MOST_KNOTS for count in knots), "a member has too many knots")


@dataclass(frozen=True, eq=False)
class Scaling:
    """A scaled signal is (signal - centre) / scale. `y_step` is the size of a usual increment, in scaled units."""

    y_centre: Floats
    y_scale: Floats
    y_step: Floats
    u_centre: Floats
    u_scale: Floats
    angles: tuple[int, ...]
    """The outputs that wrap. They are never scaled."""

    def __post_init__(self) -> None:
        ny, nu = self.y_centre.size, self.u_centre.size
        require(1 <= ny <= MOST_SIGNALS and nu <= MOST_SIGNALS, "there are too many or too few signals")
        require(self.y_centre.shape == self.y_scale.shape == self.y_step.shape == (ny,), "the scales do not match")
        require(self.u_centre.shape == self.u_scale.shape == (nu,), "the scales do not match")
        require(np.concatenate([self.y_scale, self.y_step, self.u_scale]).min() > 0, "a scale is not positive")
        require(list(self.angles) == [i for i in range(ny) if i in self.angles], "an angle is not an output")

    @classmethod
    def identity(cls, n_outputs: int, n_inputs: int, angles: tuple[int, ...]) -> Scaling:
        ones = np.ones(n_outputs)
        return cls(0 * ones, ones, ones, np.zeros(n_inputs), np.ones(n_inputs), angles)


class Nonlinearity(Enum):
    """A part of a member that is not linear. The value is its name for people."""

    INPUT_CURVE = "input curve"
    HIDDEN_UNITS = "network"
    SENSOR_CURVE = "sensor curve"
    STOPS = "stops"
    TREES = "trees"


class Parts(NamedTuple):
    """Views of a member's flat weights, in their order. A curve is a slope, then each knot and its change of slope."""

    linear: Floats
    """(equations, features)"""
    mixing: Floats
    """(equations, hidden)"""
    input_curves: Floats
    """(inputs, 1 + 2 knots), or no columns"""
    sensor_curves: Floats
    """(outputs, 1 + 2 knots), or no columns"""
    hidden: Floats
    """(hidden, features)"""


@dataclass(frozen=True, eq=False)
class LearnedDynamics(ABC):
    """The equations of a learned model, as plain arrays. `state_space` is the same, compiled."""

    shape: Any
    """A `NarxShape` or a `LatentShape`. Both have `delays`, `hidden`, `input_knots` and `sensor_knots`."""
    scaling: Scaling
    weights: Floats
    noise: Floats
    """(outputs, 4), for the Kalman filter.

    The columns are the variances of measurement, process and load, in scaled units, and the share of the load that
    persists from one sample to the next.
    """
    limits: Floats
    """Two rows: the least and the most that the new state of each equation may reach."""

    def __post_init__(self) -> None:
        require(len(self.shape.delays) == len(self.scaling.u_scale), "a member's delays do not match its inputs")
        require(
            self.weights.shape == (self.count_weights(self.shape, self.scaling),), "a member's weights do not fit it"
        )
        require(self.noise.shape == (len(self.scaling.y_scale), 4), "a member's noise table does not fit it")

    @property
    @abstractmethod
    def name(self) -> str:
        """A list of its parts, for people. No logic may read it."""

    @property
    @abstractmethod
    def order(self) -> int:
        """The number of latent states, or of a NARX model's past rows of outputs."""

    @property
    @abstractmethod
    def window(self) -> int:
        """The rows of outputs and inputs that a prediction needs."""

    @staticmethod
    @abstractmethod
    def equations(shape: Any, scaling: Scaling) -> tuple[int, int]:
        """The number of equations, and of the features in each."""

    @abstractmethod
    def probes(self, usual: Scaling) -> tuple[Floats, Floats]:
        """For `linearize`: (states, states) independent moves of the state, and the unit in which each is shown."""

    @abstractmethod
    def usual_steps(self, usual: Scaling) -> Floats:
        """How far each state moves in a usual sample, in the units in which it is shown."""

    @abstractmethod
    def compile(self) -> StateSpace: ...

    @cached_property
    def state_space(self) -> StateSpace:
        return self.compile()

    @classmethod
    def part_shapes(cls, shape: Any, scaling: Scaling) -> list[tuple[int, int]]:
        """The rows and columns of each of `Parts`."""
        rows, width = cls.equations(shape, scaling)
        curves = (len(shape.delays), shape.input_knots), (len(scaling.y_scale), shape.sensor_knots)
        return [(rows, width), (rows, shape.hidden), *((n, k and 1 + 2 * k) for n, k in curves), (shape.hidden, width)]

    @classmethod
    def count_weights(cls, shape: Any, scaling: Scaling) -> int:
        return sum(rows * columns for rows, columns in cls.part_shapes(shape, scaling))

    @classmethod
    def split(cls, weights: np.ndarray, shape: Any, scaling: Scaling) -> Parts:
        """Views of anything that is laid out as the weights are, such as a prior's deviations."""
        parts, at = [], 0
        for rows, columns in cls.part_shapes(shape, scaling):
            parts.append(weights[at : at + rows * columns].reshape(rows, columns))
            at += rows * columns
        return Parts(*parts)

    @cached_property
    def parts(self) -> Parts:
        return self.split(self.weights, self.shape, self.scaling)

    @property
    def integrators(self) -> Rows:
        """For each output, how many integrators its equation has by construction."""
        return np.zeros(len(self.noise), np.intp)

    @property
    def nonlinearities(self) -> list[Nonlinearity]:
        sizes = {
            Nonlinearity.INPUT_CURVE: self.shape.input_knots,
            Nonlinearity.HIDDEN_UNITS: self.shape.hidden,
            Nonlinearity.SENSOR_CURVE: self.shape.sensor_knots,
        }
        return [part for part, size in sizes.items() if size]

    @property
    def in_motion(self) -> LearnedDynamics:
        """The member that is linearised: itself, unless a part of it shows only at a standstill."""
        return self

    def with_weights(self, weights: Floats) -> Self:
        return replace(self, weights=weights)

    def __getstate__(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in self.__dataclass_fields__}


def no_limits(count: int, far: float = FAR) -> Floats:
    """(2, count) limits that only keep the states finite."""
    return np.repeat([[-1.0], [1.0]], count, axis=1) * far


def exact_readings(n_outputs: int) -> Floats:
    """The noise table under which the filter takes each reading as it is."""
    return readings_of_gain(np.ones(n_outputs))


def readings_of_gain(gain: Floats) -> Floats:
    """The noise table under which a random walk's filter has these gains, and innovations of variance 1."""
    return np.column_stack([1 - gain, gain**2, np.zeros((len(gain), 2))])


def wrap(y: Floats, angles: tuple[int, ...]) -> Floats:
    """Wraps these columns of `y` to ±π, in place."""
    for i in angles:
        y[..., i] -= 2 * np.pi * np.round(y[..., i] / (2 * np.pi))
    return y

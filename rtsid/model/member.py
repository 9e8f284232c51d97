"""What the two kinds of learned dynamics have in common. docs/models.md has their equations."""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from rtsid._statespace import StateSpace

Floats = NDArray[np.float64]
Rows = NDArray[np.intp]
Flags = NDArray[np.bool_]

MOST_SIGNALS, LONGEST_DELAY = 16, 40
MOST_DELAY = 512  # that a member may have. Only a process model looks further than LONGEST_DELAY.
FAR = 1e9  # in scaled units: where a state that has no other limits is stopped, so that it stays finite
MEASUREMENT, PROCESS, LOAD, PERSISTENCE = range(4)  # the columns of a noise table


def require(holds: object, fault: str) -> None:
    """The kernels trust the sizes that they are given, so everything is checked as it is made or loaded."""
    if not holds:
        raise ValueError(fault)


def check_shape(delays: tuple[int, ...], hidden: int, *knots: int) -> None:
    require(all(0 <= delay <= MOST_DELAY for delay in delays), "a member has an impossible delay")
    require(0 <= hidden <= 256, "a member has an impossible number of hidden units")
    require(all(0 <= count <= 16 for count in knots), "a member has too many knots")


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


class Parts(NamedTuple):
    """Views of a member's weights, in their order. A curve is a slope, then each knot and its kink."""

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
    """Learned dynamics, as plain arrays. `state_space` is the same, compiled."""

    shape: Any
    """It has `delays`, `hidden`, `input_knots` and `sensor_knots`, and what else the kind needs."""
    scaling: Scaling
    weights: Floats
    noise: Floats
    """For the Kalman filter, a row for each output: the variances of measurement, process and load, and the share of
    the load that persists from one sample to the next."""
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
        """Its parts, for people."""

    @property
    @abstractmethod
    def order(self) -> int: ...

    @property
    @abstractmethod
    def window(self) -> int:
        """The rows of outputs and inputs that a prediction needs."""

    @staticmethod
    @abstractmethod
    def equations(shape: Any, scaling: Scaling) -> tuple[int, int]:
        """How many there are, and how many features each has."""

    @abstractmethod
    def probes(self, usual: Scaling) -> tuple[Floats, Floats]:
        """Rows that move the state in independent ways, for secants; and each state's unit when shown."""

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
        rows, width = cls.equations(shape, scaling)
        curves = (len(shape.delays), shape.input_knots), (len(scaling.y_scale), shape.sensor_knots)
        return [(rows, width), (rows, shape.hidden), *((n, k and 1 + 2 * k) for n, k in curves), (shape.hidden, width)]

    @classmethod
    def count_weights(cls, shape: Any, scaling: Scaling) -> int:
        return sum(rows * columns for rows, columns in cls.part_shapes(shape, scaling))

    @classmethod
    def split(cls, weights: np.ndarray, shape: Any, scaling: Scaling) -> Parts:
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
    def curves(self) -> list[str]:
        """The names of its parts that are not linear."""
        shape = self.shape
        parts = {"input curve": shape.input_knots, "network": shape.hidden, "sensor curve": shape.sensor_knots}
        return [name for name, present in parts.items() if present]

    @property
    def in_motion(self) -> LearnedDynamics:
        """The member that is linearised: itself, unless a part of it shows only at a standstill."""
        return self

    def with_weights(self, weights: Floats) -> Self:
        return replace(self, weights=weights)

    def __getstate__(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in self.__dataclass_fields__}


def no_limits(count: int, far: float = FAR) -> Floats:
    return np.repeat([[-1.0], [1.0]], count, axis=1) * far


def exact_readings(n_outputs: int) -> Floats:
    """The noise table under which the filter takes each reading as it is."""
    return readings_of_gain(np.ones(n_outputs))


def readings_of_gain(gain: Floats) -> Floats:
    """The noise table under which a random walk's filter has these gains, and innovations of variance 1."""
    return np.column_stack([1 - gain, gain**2, np.zeros((len(gain), 2))])


def wrap(y: Floats, angles: tuple[int, ...]) -> Floats:
    """In place, along the last axis."""
    for i in angles:
        y[..., i] -= 2 * np.pi * np.round(y[..., i] / (2 * np.pi))
    return y

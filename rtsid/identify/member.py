"""One member of a model: a difference equation with plain arrays for weights. docs/models.md has the equations."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from rtsid._identify import Dynamics
from rtsid._trees import FrozenForest

Floats = NDArray[np.float64]
Rows = NDArray[np.intp]

MOST_SIGNALS, MOST_LAGS, LONGEST_DELAY = 16, 24, 40
FAR = 1e9  # in scaled units: where a member that has no other limits is stopped, so that it stays finite
UNFENCED = 1e300


def require(holds: object, fault: str) -> None:
    """The kernels trust the sizes that they are given, so everything is checked as it is made or loaded."""
    if not holds:
        raise ValueError(fault)


@dataclass(frozen=True)
class Shape:
    lags: int
    """Rows of outputs in the state."""
    taps: int
    """Rows of each input that are read, starting at its delay."""
    delays: tuple[int, ...]
    hidden: int = 0
    input_knots: int = 0
    sensor_knots: int = 0

    def __post_init__(self) -> None:
        require(1 <= self.lags <= MOST_LAGS and 1 <= self.taps <= 64, "a member has an impossible number of lags")
        require(all(0 <= delay <= 64 for delay in self.delays), "a member has an impossible delay")
        require(0 <= self.hidden <= 256, "a member has an impossible number of hidden units")
        require(0 <= self.input_knots <= 16 and 0 <= self.sensor_knots <= 16, "a member has too many knots")

    @property
    def history(self) -> int:
        """The rows that one prediction reads."""
        return max([self.lags, *(delay + self.taps for delay in self.delays)])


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


class Columns(NamedTuple):
    """Where each kind of feature is. Column 0 is the constant 1."""

    levels: slice
    """Each output, or for an angle its sine, and then each angle's cosine."""
    steps: slice
    """Differences of successive outputs, newest first, a row of all outputs at a time."""
    taps: slice
    """Each input in turn, newest first."""

    @classmethod
    def of(cls, shape: Shape, scaling: Scaling) -> Columns:
        ny = len(scaling.y_scale)
        steps = 1 + ny + len(scaling.angles)
        taps = steps + (shape.lags - 1) * ny
        return cls(slice(1, steps), slice(steps, taps), slice(taps, taps + shape.taps * len(shape.delays)))


class Parts(NamedTuple):
    """Views of a member's weights, in their order."""

    linear: Floats
    """(outputs, features)"""
    mixing: Floats
    """(outputs, hidden)"""
    input_curves: Floats
    """(inputs, 1 + 2 knots), or no columns"""
    sensor_curves: Floats
    """(outputs, 1 + 2 knots), or no columns"""
    hidden: Floats
    """(hidden, features)"""


def part_shapes(shape: Shape, scaling: Scaling) -> list[tuple[int, int]]:
    ny, width = len(scaling.y_scale), Columns.of(shape, scaling).taps.stop
    curves = (len(shape.delays), shape.input_knots), (ny, shape.sensor_knots)
    return [(ny, width), (ny, shape.hidden), *((n, k and 1 + 2 * k) for n, k in curves), (shape.hidden, width)]


def split(weights: Floats, shape: Shape, scaling: Scaling) -> Parts:
    parts, at = [], 0
    for rows, columns in part_shapes(shape, scaling):
        parts.append(weights[at : at + rows * columns].reshape(rows, columns))
        at += rows * columns
    return Parts(*parts)


def count_weights(shape: Shape, scaling: Scaling) -> int:
    return sum(rows * columns for rows, columns in part_shapes(shape, scaling))


@dataclass(frozen=True, eq=False)
class Member:
    name: str
    shape: Shape
    scaling: Scaling
    weights: Floats
    noise: Floats
    """For the Kalman filter, a row for each output: the variances of measurement, process and load, and the share of
    the load that persists from one sample to the next."""
    limits: Floats
    """Two rows: the least and the most that each scaled output may reach."""
    forest: FrozenForest | None = None
    """Adds to the increments, from all the features but the constant."""

    def __post_init__(self) -> None:
        ny = len(self.scaling.y_scale)
        require(len(self.shape.delays) == len(self.scaling.u_scale), "a member's delays do not match its inputs")
        require(self.weights.shape == (count_weights(self.shape, self.scaling),), "a member's weights do not fit it")
        require(self.noise.shape == (ny, 4) and self.limits.shape == (2, ny), "a member's tables do not fit it")
        if self.forest is not None:
            sizes = self.forest.n_inputs + 1, self.forest.n_outputs
            require(sizes == (self.columns.taps.stop, ny), "a member's trees do not fit it")

    @property
    def columns(self) -> Columns:
        return Columns.of(self.shape, self.scaling)

    @property
    def parts(self) -> Parts:
        return split(self.weights, self.shape, self.scaling)

    @property
    def integrates(self) -> NDArray[np.bool_]:
        """For each output, whether nothing depends on where it is."""
        levels = self.parts.linear[:, 1 : 1 + len(self.noise)]
        return (np.count_nonzero(levels, axis=0) == 0) & (self.forest is None)

    @cached_property
    def dynamics(self) -> Dynamics:
        return Dynamics(self.shape, self.scaling, self.limits[0], self.limits[1], self.forest)

    def predict(self, y: Floats, u: Floats, windows: Rows, count: int, weights: Floats | None = None) -> Floats:
        """The `count` rows that these windows score; see `Dynamics.run`."""
        predicted = np.empty((count, y.shape[1]))
        self.dynamics.run(self.weights if weights is None else weights, self.noise, y, u, windows, predicted)
        return predicted


def no_limits(n_outputs: int, far: float = FAR) -> Floats:
    return np.repeat([[-far], [far]], n_outputs, axis=1)


def exact_readings(n_outputs: int) -> Floats:
    """The noise table under which the filter takes each reading as it is."""
    return readings_of_gain(np.ones(n_outputs))


def readings_of_gain(gain: Floats) -> Floats:
    """The noise table under which a random walk's filter has these gains, and innovations of variance 1."""
    return np.column_stack([1 - gain, gain**2, np.zeros((len(gain), 2))])

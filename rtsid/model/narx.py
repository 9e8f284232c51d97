"""A nonlinear ARX (NARX) model: a difference equation for each output's increment, in past outputs and inputs."""

from __future__ import annotations

import itertools
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from rtsid._statespace import DriftingNarx, Narx
from rtsid._trees import FrozenForest
from rtsid.arrays import Flags, Floats, Rows
from rtsid.model.member import LearnedDynamics, Nonlinearity, Scaling, check_shape, exact_readings, no_limits, require

MOST_LAGS = 24
_MOST_TAPS = 64
UNSCALED_FAR = 1e60  # the limit of a state that is in the rig's own units
_DRY_FRICTION_SLOPE = 2.0  # a hidden unit that is this steep in a rate has all but saturated at the usual speed
_ROUNDING = 1e-10  # weights that are constrained to sum to 1 do so within this


@dataclass(frozen=True)
class NarxShape:
    """The orders of a NARX model, and the sizes of its nonlinear parts."""

    lags: int
    """Rows of outputs in the state."""
    taps: int
    """Rows of each input that are read, starting at its delay."""
    delays: tuple[int, ...]
    """For each input, the samples that it takes to act beyond the usual one."""
    hidden: int = 0
    input_knots: int = 0
    sensor_knots: int = 0
    products: tuple[tuple[int, int], ...] = ()
    """Further features, each the product of two earlier ones. Only a planner's model has them, and it is not stored."""
    drift: float = 0.0
    """If not 0, the model has a context (`DriftingNarx`), each number of which gains this variance in a sample.

    Only a planner's model has one.
    """
    rests: tuple[float, ...] = ()
    """For each input, the value about which a context's gain scales it."""

    def __post_init__(self) -> None:
        require(
            1 <= self.lags <= MOST_LAGS and 1 <= self.taps <= _MOST_TAPS, "a member has an impossible number of lags"
        )
        check_shape(self.delays, self.hidden, self.input_knots, self.sensor_knots)

    @property
    def history(self) -> int:
        """The rows that one prediction reads."""
        return max([self.lags, *(delay + self.taps for delay in self.delays)])


class Columns(NamedTuple):
    """Where each kind of feature (regressor) is. Column 0 is the constant 1."""

    levels: slice
    """Each output, or for an angle its sine, and then each angle's cosine."""
    steps: slice
    """Differences of successive outputs, newest first, a row of all outputs at a time."""
    taps: slice
    """Each input in turn, newest first."""
    products: slice

    @classmethod
    def of(cls, shape: NarxShape, scaling: Scaling) -> Columns:
        ny = len(scaling.y_scale)
        steps = 1 + ny + len(scaling.angles)
        taps = steps + (shape.lags - 1) * ny
        products = taps + shape.taps * len(shape.delays)
        return cls(
            *itertools.starmap(slice, itertools.pairwise((1, steps, taps, products, products + len(shape.products))))
        )


@dataclass(frozen=True, eq=False)
class NarxModel(LearnedDynamics):
    """Its state is `shape.lags` rows of scaled outputs. Without nonlinearities it is an ARX model."""

    shape: NarxShape
    label: str = ""
    """A name for one that is known by how it was learned, such as "IMTI". Nothing but people reads it."""
    stops: bool = False
    """Whether `limits` are the rig's own, and not only a bound on a run that has gone astray."""
    forest: FrozenForest | None = None
    """Model trees that add to the increments. They see all the features but the constant."""

    def __post_init__(self) -> None:
        super().__post_init__()
        require(self.limits.shape == (2, len(self.noise)), "a member's limits do not fit it")
        factors = enumerate(self.shape.products, self.columns.products.start)
        require(all(0 <= factor < own for own, pair in factors for factor in pair), "a product has no such factor")
        if self.forest is not None:
            sizes = self.forest.n_inputs + 1, self.forest.n_outputs
            require(sizes == (self.columns.taps.stop, len(self.noise)), "a member's trees do not fit it")

    @classmethod
    def blank(cls, shape: NarxShape, scaling: Scaling, label: str = "") -> NarxModel:
        """The model of this shape whose weights are all 0, so that it repeats the last reading."""
        ny, weights = len(scaling.y_scale), np.zeros(cls.count_weights(shape, scaling))
        return cls(shape, scaling, weights, exact_readings(ny), no_limits(ny, UNSCALED_FAR), label)

    @staticmethod
    def equations(shape: NarxShape, scaling: Scaling) -> tuple[int, int]:
        return len(scaling.y_scale), Columns.of(shape, scaling).products.stop

    @property
    def name(self) -> str:
        integrators = ([], ["integrator"], ["double integrator"])[self.integrators.max()]
        return self.label or " + ".join(integrators + [part.value for part in self.nonlinearities]) or "linear"

    @property
    def nonlinearities(self) -> list[Nonlinearity]:
        own = [Nonlinearity.STOPS] * self.stops + [Nonlinearity.TREES] * (self.forest is not None)
        return super().nonlinearities + own

    @property
    def order(self) -> int:
        return self.shape.lags

    @property
    def window(self) -> int:
        return self.shape.history

    @cached_property
    def columns(self) -> Columns:
        return Columns.of(self.shape, self.scaling)

    @cached_property
    def integrators(self) -> Rows:
        """For each output: 1 if no equation depends on its level, and 2 if its rate also carries on undiminished."""
        ny, linear = len(self.noise), self.parts.linear
        once = (np.count_nonzero(linear[:, 1 : 1 + ny], axis=0) == 0) & (self.forest is None)
        carried = linear[:, self.columns.steps].reshape(ny, -1, ny).sum(axis=1).diagonal()
        return once.astype(np.intp) + (once & (np.abs(carried - 1) < _ROUNDING))

    @property
    def free_rates(self) -> Rows:
        """The features that are increments of an output with two integrators."""
        steps = np.arange(self.columns.steps.start, self.columns.steps.stop)
        return steps[np.tile(self.integrators == 2, self.order - 1)]

    @property
    def dry_friction(self) -> Flags:
        """For each hidden unit, whether it is a sharp step in one of `free_rates`, as Coulomb friction is."""
        return np.abs(self.parts.hidden[:, self.free_rates]).sum(axis=1) > _DRY_FRICTION_SLOPE

    @property
    def in_motion(self) -> NarxModel:
        """Without dry friction on a double integrator. Its slope at a standstill would pass for a lag."""
        if not (self.shape.hidden and self.dry_friction.any()):
            return self
        moving = self.with_weights(self.weights.copy())
        moving.parts.mixing[:, self.dry_friction] = 0
        return moving

    def probes(self, usual: Scaling) -> tuple[Floats, Floats]:
        """A shift of each output's level, and of each of its past increments."""
        lags, ny = self.shape.lags, len(self.noise)
        sizes = usual.y_scale / self.scaling.y_scale * np.vstack([np.ones(ny), np.tile(usual.y_step, (lags - 1, 1))])
        this_lag_and_older = sum(np.eye(lags * ny, k=lag * ny) for lag in range(lags))
        return this_lag_and_older * sizes.reshape(-1, 1), np.tile(self.scaling.y_scale, lags)

    def usual_steps(self, usual: Scaling) -> Floats:
        return np.tile(usual.y_scale * usual.y_step, self.order)

    def compile(self) -> Narx:
        if self.shape.drift:
            return DriftingNarx(self.shape, self.scaling, self.weights, self.noise, self.limits)
        return Narx(self.shape, self.scaling, self.weights, self.noise, self.limits, self.forest)

    def regressors(self, y: Floats, u: Floats, rows: Rows, firsts: Rows) -> Floats:
        """The (rows, features) from which these rows are predicted. `firsts` has the first row of each one's run."""
        return self.compile().regressors(y, u, rows, firsts)

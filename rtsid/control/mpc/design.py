"""All that a predictive controller is made from. It is plain data, which crosses from the designer to the tick."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from rtsid._planner import Adapted, Correction, Objective, Observer, Planner
from rtsid.control.drive import Drive
from rtsid.control.law import Margins, Matrix
from rtsid.learners.imti import SmallIMTI
from rtsid.learners.rls import RLS
from rtsid.rig import Rig

if TYPE_CHECKING:
    from rtsid._statespace import StateSpace

CATCH_UP = 150  # rows of the log that a new filter follows before its planner takes over
_CENTRING = 0.05  # the cost of an output at the end of its range, beside that of an angle half a turn from its goal


class Task(NamedTuple):
    """What is asked of a controller. Outputs are named by their places."""

    rig: Rig
    tracked: tuple[int, ...]
    angles: tuple[int, ...] = ()
    pace: float = 1.0
    """Below 1 it is gentler, and above 1 faster."""
    rates: tuple[float, ...] = ()
    """The most that each output, and then each command, may change in a second."""

    @property
    def driven(self) -> list[int]:
        return [self.rig.inputs.index(signal) for signal in self.rig.driven]

    @property
    def spans(self) -> Matrix:
        return np.array([drive.high - drive.low for drive in map(Drive, self.rig.driven)])

    @property
    def safe(self) -> list[float]:
        return [signal.safe_value for signal in self.rig.driven]

    def shares(self, sizes: Matrix) -> Matrix:
        """Of each output's weight. A cart under a pole has no set-point, but would never come back by itself."""
        shares = np.isin(np.arange(len(sizes)), self.tracked).astype(float)
        for angle in set(self.angles) & set(self.tracked):
            for i, signal in enumerate(self.rig.outputs):
                if signal.limited and not shares[i]:
                    ratio = math.tau / (signal.high - signal.low) * sizes[i] / sizes[angle]
                    shares[i] = min(_CENTRING * ratio**2, 0.5)
        return shares


@dataclass(frozen=True, eq=False)
class Estimation:
    """A model, and the variances of its filter. The arrays are those that `Adapted` and `Observer` take."""

    dynamics: Callable[[], StateSpace]
    noise: Matrix
    drifts: Matrix
    jumps: Matrix
    ceilings: Matrix
    doubts: Matrix
    wild: Matrix
    process: float = 1.0
    """The share of the model's process noise that the filter allows for."""

    roughness: float = 1.0
    """How much larger than these variances say its innovations usually are, since it was slowed."""

    def system(self, task: Task) -> Adapted:
        return Adapted(self.dynamics(), task.driven, task.safe, task.spans, self.noise, self.process)

    def observer(self, task: Task) -> Observer:
        variances = self.drifts, self.jumps, self.ceilings, self.doubts
        return Observer(self.system(task), *variances, self.wild, self.roughness)


class Residual(NamedTuple):
    """What RLS and IMTI have learned of all that a model leaves out. The fields are those that `Correction` takes."""

    quick: Estimation
    lag: int
    tolerances: Matrix
    learners: tuple[RLS, SmallIMTI]
    scores: Matrix

    def correction(self, task: Task) -> Correction:
        """It goes on teaching these very learners."""
        return Correction(self.quick.observer(task), self.lag, self.tolerances, task.angles, self.learners, self.scores)


@dataclass(frozen=True, eq=False)
class Design:
    """Times are in steps of the model."""

    estimation: Estimation
    dt: float
    horizon: int
    sizes: Matrix
    """For each output: how far the commands can soon move it. Errors are weighed by this."""
    shares: Matrix
    """Of that weight: 1 for an output with a set-point."""
    deviations: Matrix
    """Of each sensor's noise."""
    penalties: Matrix
    """On each command's moves."""
    usual: Matrix
    """The slopes of the moving states by the model's taps."""
    units: Matrix
    """For each state of the context: the value that does as much as the commands' spans, or 0 if it is not used."""
    effects: Matrix
    """By output and command: the lasting effect of the whole span, in `sizes`."""
    responses: Matrix
    """To a step of one unit: by step, output and command."""
    measured: Matrix
    """The same, straight from the log if there is one."""
    landing: float
    """The time constant with which the last of a step is closed."""
    margins: Margins
    settling: int
    unstable: bool
    ground: Matrix
    """Rows with the least and the most of each output, and then of each command, that the model is good for."""
    name: str = ""
    """The model's parts, for people."""
    residual: Residual | None = None

    @property
    def adapts(self) -> bool:
        """Whether its model has a context of its own, beyond its loads."""
        return len(self.units) > len(self.sizes) + 2 * len(self.penalties)

    def planner(self, task: Task) -> Planner:
        objective = Objective(self.horizon, self.sizes, self.shares, task.angles)
        return Planner(self.estimation.observer(task), objective, self.usual, self.penalties)


class Lessons(NamedTuple):
    """What one fit hands on to the next. The tick carries it and never opens it."""

    rivals: Any = ()
    turn: int = 0


class Answer(NamedTuple):
    design: Design | None
    reason: str = ""
    """Why there is none."""
    lessons: Lessons = Lessons()
    changed: bool = False
    """The rig is not the same since the upset that the request named."""

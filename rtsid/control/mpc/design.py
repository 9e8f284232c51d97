"""All that a predictive controller is made from. It is plain data, which is pickled from the designer to the tick."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from rtsid._planner import AugmentedModel, Correction, Objective, Observer, Planner
from rtsid.arrays import Floats
from rtsid.control.drive import Drive
from rtsid.control.margins import Margins
from rtsid.control.mpc.effort import Effort
from rtsid.learners.imti import SmallIMTI
from rtsid.learners.rls import RLS
from rtsid.rig import Rig

if TYPE_CHECKING:
    from rtsid._statespace import StateSpace

WARM_UP_ROWS = 150  # of the log, which a new filter replays before its planner takes over
_CENTRING = 0.05  # the cost of a cart at the end of its range, beside that of an angle half a turn from its set-point
_MOST_CENTRING = 0.5  # of the weight of an output with a set-point


class Task(NamedTuple):
    """What is asked of a controller. Outputs are given by their positions in the rig."""

    rig: Rig
    tracked: tuple[int, ...]
    """The outputs with a set-point."""
    angles: tuple[int, ...] = ()
    pace: float = 1.0
    """Below 1 it is gentler, and above 1 faster."""
    rates: tuple[float, ...] = ()
    """The most that each output, and then each command, may change in a second. Empty if nothing is limited."""
    timer: Callable[[], float] | None = None
    """As in `Controller`."""

    @property
    def driven(self) -> list[int]:
        """The position of each command among the rig's inputs."""
        return [self.rig.inputs.index(signal) for signal in self.rig.driven]

    @property
    def spans(self) -> Floats:
        return np.array([drive.high - drive.low for drive in map(Drive, self.rig.driven)])

    @property
    def safe(self) -> list[float]:
        return [signal.safe_value for signal in self.rig.driven]

    def tracking(self, scales: Floats) -> Floats:
        """`Design.tracking`. A cart under a pole has no set-point, but needs some weight to come back to the middle."""
        tracking = np.isin(np.arange(len(scales)), self.tracked).astype(float)
        for angle in set(self.angles) & set(self.tracked):
            for i, signal in enumerate(self.rig.outputs):
                if signal.limited and not tracking[i]:
                    ratio = math.tau / (signal.high - signal.low) * scales[i] / scales[angle]
                    tracking[i] = min(_CENTRING * ratio**2, _MOST_CENTRING)
        return tracking


@dataclass(frozen=True, eq=False)
class FilterDesign:
    """A model, and the variances of its extended Kalman filter. `AugmentedModel` defines the context."""

    dynamics: Callable[[], StateSpace]
    noise: Floats
    """The variance of each scaled reading."""
    drifts: Floats
    """For each state of the context: the variance that it gains in a step."""
    alarm_drifts: Floats
    """What a full alarm adds to that."""
    max_variances: Floats
    """The variance at which it drifts no more."""
    initial_variances: Floats
    """For all states, beyond the model's own."""
    outlier_limits: Floats
    """For each output: a larger innovation is more than the rig could do."""
    process_scale: float = 1.0
    """The share of the model's process noise that the filter allows for."""
    innovation_scale: float = 1.0
    """How much larger its innovations usually are than these variances say, since it was slowed for its margins."""

    def system(self, task: Task) -> AugmentedModel:
        return AugmentedModel(self.dynamics(), task.driven, task.safe, task.spans, self.noise, self.process_scale)

    def observer(self, task: Task) -> Observer:
        return Observer(
            self.system(task),
            drifts=self.drifts,
            alarm_drifts=self.alarm_drifts,
            max_variances=self.max_variances,
            initial_variances=self.initial_variances,
            outlier_limits=self.outlier_limits,
            innovation_scale=self.innovation_scale,
        )


class CorrectionDesign(NamedTuple):
    """What RLS and IMTI have learned of all that a model leaves out. The fields are those that `Correction` takes."""

    fast_filter: FilterDesign
    lag: int
    tolerances: Floats
    learners: tuple[RLS, SmallIMTI]
    scores: Floats

    def build(self, task: Task) -> Correction:
        """The result goes on teaching these very learners, and updating these scores."""
        fast_observer = self.fast_filter.observer(task)
        return Correction(fast_observer, self.lag, self.tolerances, task.angles, self.learners, self.scores)


@dataclass(frozen=True, eq=False, kw_only=True)
class Design:
    """Times are in steps of the model, which last `dt` seconds."""

    estimation: FilterDesign
    dt: float
    horizon: int
    scales: Floats
    """For each output: how far the commands can soon move it. An error of this size costs 1."""
    tracking: Floats
    """The share of that cost which counts: 1 for an output with a set-point."""
    noise_std: Floats
    """Of each sensor, in its own unit."""
    move_penalties: Floats
    """For each command: the cost of a move by its whole span."""
    usual_slopes: Floats
    """Of the dynamic states by the model's taps, away from any deadband."""
    context_scales: Floats
    """For each state of the context: the value that does as much as the commands' spans, or 0 if it is not used."""
    gains: Floats
    """(outputs, commands): the lasting effect of a whole span, in `scales`."""
    responses: Floats
    """The model's, to a unit step: (steps, outputs, commands)."""
    measured_responses: Floats
    """The same, straight from the log where the barrier needs that."""
    reference_lag: float
    """The time constant with which a step of a set-point is closed."""
    margins: Margins
    settling: int
    """The closed loop's settling time."""
    unstable: bool
    """The rig is, without a controller."""
    known_range: Floats
    """Rows with the least and the most of each output, and then of each command, that the model is good for."""
    name: str = ""
    """The model's parts, for people."""
    correction: CorrectionDesign | None = None
    effort: Effort = field(default_factory=Effort)

    @property
    def has_own_context(self) -> bool:
        """Whether the model has inertias and dampings that drift, beyond each output's load and each command's two."""
        return len(self.context_scales) > len(self.scales) + 2 * len(self.move_penalties)

    def planner(self, task: Task) -> Planner:
        objective = Objective(self.horizon, self.scales, self.tracking, task.angles)
        observer = self.estimation.observer(task)
        return Planner(observer, objective, self.usual_slopes, self.move_penalties, self.effort.iterations)


class WarmStart(NamedTuple):
    """What one fit hands on to the next. The tick carries it and never opens it."""

    pickled_fits: bytes = b""
    """The best models so far, best first. They stay pickled, so that the tick has no objects of theirs to build."""
    turn: int = 0
    """How many fits there have been."""


class DesignResult(NamedTuple):
    design: Design | None
    reason: str = ""
    """Why there is none."""
    warm_start: WarmStart = WarmStart()
    changed: bool = False
    """The rig is not the same since the upset that the request named."""

"""A model as the designer needs it, whether it was learned just now, was saved, or is a user's plant."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from rtsid._planner import AugmentedModel, Observer
from rtsid.arrays import Floats
from rtsid.control.mpc.design import Task
from rtsid.model.evidence import FOLDS
from rtsid.model.member import LOAD, MEASUREMENT, PERSISTENCE, PROCESS, LearnedDynamics, no_limits
from rtsid.model.narx import UNSCALED_FAR, NarxModel

if TYPE_CHECKING:
    from rtsid._statespace import StateSpace
    from rtsid.model.model import Model
    from rtsid.plants.plant import Parameters, Plant

Point = tuple[Floats, Floats]
"""An operating point: the state of an `AugmentedModel`, and the inputs."""

_POINTS = 25  # from which the designer picks one
_NEAREST_ROWS = 0.15  # the share of a log that stands for an angle near its set-point
_NO_DRIFT = 1e-300  # keeps a model's own context in its state, while the controller's filter sets its drift
_INITIAL_STEPS = 3  # the standard deviation of a NARX model's first state, in the outputs' usual steps
_LEAST_MEASUREMENT = 0.05  # of a saved model's error one step ahead, which its filter may have put down to the rig
_PLANT_NOISE = 0.001  # of a plant's ranges


def replay(observer: Observer, rows: Floats, starts: Sequence[int]) -> Floats:
    """Filters a training log. Each row of the result has the state, and then the largest bias of the innovations."""
    states = np.empty((len(rows), observer.system.order + 1))
    for start, stop in zip(starts, [*starts[1:], len(rows)], strict=True):
        observer.restart()
        observer.replay(rows[start:stop], states[start:stop])
    return states


class DesignModel(NamedTuple):
    dynamics: Callable[[], StateSpace]
    """Compiles the model. Unlike the result, it can be pickled."""
    name: str
    dt: float
    noise: Floats
    """The variance of each scaled reading."""
    reading_scales: Floats
    """The unit of each scaled reading."""
    drifts: Floats
    """The variance that each state of the model's own context was seen to gain in a step."""
    initial_variances: Floats
    """Of the dynamic states, beyond the model's own."""
    known_range: Floats
    """As in `Design`."""
    outlier_limits: Floats
    """As in `FilterDesign`."""
    member: LearnedDynamics | None = None
    points: Sequence[Point] = ()
    """Where it will work."""
    perturbed: Sequence[Callable[[], StateSpace]] = ()
    """Models that the data allows as well. Their spread about it, times `perturbation_scale`, is its standard error."""
    perturbation_scale: float = 1.0
    log: tuple[Floats, Sequence[int]] | None = None
    """The rows and starts of the training log that it was fitted to."""

    @classmethod
    def learned(cls, member: LearnedDynamics, dt: float, known_range: Floats, outlier_limits: Floats) -> DesignModel:
        """It has no points yet: see `along_log` and `at_setpoints`."""
        drifts = member.noise[:, LOAD] * (1 - member.noise[:, PERSISTENCE] ** 2)
        initial_variances = np.zeros(member.state_space.order - member.state_space.n_loads)
        if isinstance(member, NarxModel):
            # Its loads must last, to remove steady errors. Its stops must go: a plan would push against one at will.
            lasting = np.column_stack([member.noise[:, :PERSISTENCE], np.ones(len(drifts))])
            drifts = np.pad(drifts, (0, member.state_space.n_loads - len(drifts)), constant_values=member.shape.drift)
            shape = replace(member.shape, drift=_NO_DRIFT * bool(member.shape.drift))
            limits = no_limits(len(lasting), UNSCALED_FAR)
            member = replace(member, shape=shape, noise=lasting, limits=limits, stops=False)
            initial_variances = np.tile((_INITIAL_STEPS * member.scaling.y_step) ** 2, member.order)
        return cls(
            dynamics=member.compile,
            name=member.name,
            dt=dt,
            noise=member.noise[:, MEASUREMENT].copy(),
            reading_scales=member.scaling.y_scale,
            drifts=drifts,
            initial_variances=initial_variances,
            known_range=known_range,
            outlier_limits=outlier_limits,
            member=member,
        )

    @classmethod
    def saved(cls, task: Task, model: Model, setpoints: Sequence[float]) -> DesignModel:
        """Its variances are scaled to its errors one step ahead. If it is not trusted, its jackknife must agree."""
        member, table = model.member, model.member.noise.copy()
        variances = (np.array([model.noise[name] for name in model.outputs]) / member.scaling.y_scale) ** 2 + 1e-12
        table[:, :PERSISTENCE] *= (variances / (table[:, MEASUREMENT] + table[:, PROCESS]))[:, None]
        table[:, MEASUREMENT] = np.maximum(table[:, MEASUREMENT], _LEAST_MEASUREMENT * variances)
        known = np.transpose([model.ranges[name] for name in (*model.outputs, *np.take(model.inputs, task.driven))])
        outlier_limits = np.ptp(known[:, : len(table)], axis=0) / 2
        result = cls.learned(replace(member, noise=table), model.dt, known, outlier_limits)
        perturbed = [] if model.trust.ok else list(map(result.with_weights, model.evidence.jackknife_weights))
        result = result._replace(perturbed=perturbed, perturbation_scale=math.sqrt(FOLDS - 1))
        return result.at_setpoints(task, *model.operating_point, setpoints)

    @classmethod
    def of_plant(cls, task: Task, plant: Plant, parameters: Parameters, setpoints: Sequence[float]) -> DesignModel:
        ranges = np.transpose(list(plant.sensors.values()))
        result = cls(
            dynamics=partial(plant.state_space, parameters),
            name=plant.name,
            dt=plant.dt,
            noise=np.full(len(plant.measured), _PLANT_NOISE**2),
            reading_scales=np.ptp(ranges, axis=0),
            drifts=np.empty(0),
            initial_variances=np.zeros(len(plant.states)),
            known_range=np.hstack([ranges, np.transpose([(each.low, each.high) for each in task.rig.driven])]),
            outlier_limits=np.ptp(ranges, axis=0),
        )
        return result.at_setpoints(task, ranges.mean(axis=0), np.mean(list(plant.inputs.values()), axis=1), setpoints)

    @property
    def noise_std(self) -> Floats:
        """Of each sensor, in its own unit."""
        return np.sqrt(self.noise) * self.reading_scales

    def with_weights(self, weights: Floats) -> Callable[[], StateSpace]:
        """Its `dynamics`, with other weights."""
        assert self.member
        return self.member.with_weights(weights).compile

    def system(self, task: Task) -> AugmentedModel:
        return AugmentedModel(self.dynamics(), task.driven, task.safe, task.spans, self.noise)

    def along_log(self, task: Task, rows: Floats, starts: Sequence[int], setpoints: Sequence[float]) -> DesignModel:
        """With this log, and with points spread evenly along the distance that the tracked outputs travel in it.

        A pendulum is another rig when upright, so for an angle the points are those nearest its set-point.
        """
        system, outputs = self.system(task), len(self.noise)
        drifts = np.pad(self.drifts, (0, 2 * system.n_driven))
        observer = Observer(
            system,
            drifts=drifts,
            alarm_drifts=0 * drifts,
            max_variances=np.inf + drifts,
            initial_variances=np.concatenate([self.initial_variances, drifts]),
            outlier_limits=self.outlier_limits,
        )
        states = replay(observer, rows, starts)[:, :-1]
        steps = np.abs(np.diff(states[:, :outputs], axis=0, prepend=states[:1, :outputs]))
        steps[list(starts)] = 0
        path = np.cumsum(np.nan_to_num(steps / np.ptp(states[:, :outputs], axis=0))[:, list(task.tracked)].sum(axis=1))
        kept = np.searchsorted(path, np.linspace(0, path[-1], _POINTS + 2)[1:-1])
        if angles := [(i, setpoint) for i, setpoint in zip(task.tracked, setpoints, strict=True) if i in task.angles]:
            kept = np.argsort(-sum(np.cos(rows[:, i] - setpoint) for i, setpoint in angles))
            kept = kept[np.linspace(0, _NEAREST_ROWS * len(rows), _POINTS).astype(int)]
        return self._replace(points=list(zip(states[kept], rows[kept, outputs:], strict=True)), log=(rows, starts))

    def at_setpoints(self, task: Task, y: Floats, u: Floats, setpoints: Sequence[float]) -> DesignModel:
        """With points at the set-points, under commands from across their ranges. `y` and `u` give all else."""
        system, y, outputs, points = self.system(task), y.copy(), len(y), []
        y[list(task.tracked)] = setpoints
        y = np.where(np.isin(np.arange(outputs), task.angles), y, np.clip(y, *self.known_range[:, :outputs]))
        for commands in np.linspace(self.known_range[0, outputs:], self.known_range[1, outputs:], _POINTS):
            u = u.copy()
            u[task.driven] = commands
            points.append((system.filter(y[None], u[None])[0][: system.order], u))
        return self._replace(points=points)

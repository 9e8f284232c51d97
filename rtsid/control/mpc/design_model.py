"""A model as the designer needs it, whether it was learned just now, was saved, or is a user's plant."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from rtsid._planner import Adapted, Observer
from rtsid.control.law import Matrix
from rtsid.control.mpc.design import Task
from rtsid.model.evidence import FOLDS
from rtsid.model.member import LOAD, MEASUREMENT, PERSISTENCE, PROCESS, LearnedDynamics, no_limits
from rtsid.model.narx import UNSCALED_FAR, NarxModel

if TYPE_CHECKING:
    from rtsid._statespace import StateSpace
    from rtsid.model.model import Model
    from rtsid.plants.plant import Parameters, Plant

_POINTS = 25
_STILL = 1e-300  # the drift of a context whose drift the controller sets
_NEAR_THE_GOAL = 0.15  # of the rows
_LEAST_MEASUREMENT = 0.05  # of a saved model's error one step ahead, which its filter may have put down to the rig
_PLANT_NOISE = 0.001  # of a plant's ranges


def follow(observer: Observer, rows: Matrix, starts: Sequence[int]) -> Matrix:
    """For each row of a logbook: the state, and then the largest bias of the innovations."""
    states = np.empty((len(rows), observer.system.order + 1))
    for start, stop in zip(starts, [*starts[1:], len(rows)], strict=True):
        observer.restart()
        observer.follow(rows[start:stop], states[start:stop])
    return states


class Subject(NamedTuple):
    dynamics: Callable[[], StateSpace]
    name: str
    dt: float
    noise: Matrix
    """The variance of each scaled reading."""
    scales: Matrix
    """Of the readings."""
    drifts: Matrix
    """The variance that each of the model's own loads was seen to gain in a step."""
    doubts: Matrix
    """Variances that the moving states start with, beyond the model's own."""
    ground: Matrix
    wild: Matrix
    member: LearnedDynamics | None = None
    points: Sequence[tuple[Matrix, Matrix]] = ()
    """States of the model with its context, and inputs, at which it will work."""
    others: Sequence[Callable[[], StateSpace]] = ()
    """Models that the data allows as well. They differ from it by its doubt, over `doubt_scale`."""
    doubt_scale: float = 1.0
    log: tuple[Matrix, Sequence[int]] | None = None
    """The rows and starts of the logbook that it was fitted to."""

    @classmethod
    def learned(cls, member: LearnedDynamics, dt: float, ground: Matrix, wild: Matrix) -> Subject:
        drifts = member.noise[:, LOAD] * (1 - member.noise[:, PERSISTENCE] ** 2)
        doubts = np.zeros(member.state_space.order - member.state_space.n_loads)
        if isinstance(member, NarxModel):
            # Its loads are to last. And a plan that believed in a stop would push against it as hard as it liked.
            lasting = np.column_stack([member.noise[:, :PERSISTENCE], np.ones(len(drifts))])
            drifts = np.pad(drifts, (0, member.state_space.n_loads - len(drifts)), constant_values=member.shape.drift)
            shape = replace(member.shape, drift=_STILL * bool(member.shape.drift))
            member = replace(
                member, shape=shape, noise=lasting, limits=no_limits(len(lasting), UNSCALED_FAR), stops=False
            )
            doubts = np.tile((3 * member.scaling.y_step) ** 2, member.order)
        noise, scales = member.noise[:, MEASUREMENT].copy(), member.scaling.y_scale
        return cls(member.compile, member.name, dt, noise, scales, drifts, doubts, ground, wild, member)

    @classmethod
    def saved(cls, task: Task, model: Model, goals: Sequence[float]) -> Subject:
        member, table = model.member, model.member.noise.copy()
        variances = (np.array([model.noise[name] for name in model.outputs]) / member.scaling.y_scale) ** 2 + 1e-12
        table[:, :PERSISTENCE] *= (variances / (table[:, MEASUREMENT] + table[:, PROCESS]))[:, None]
        table[:, MEASUREMENT] = np.maximum(table[:, MEASUREMENT], _LEAST_MEASUREMENT * variances)
        ground = np.transpose([model.ranges[name] for name in (*model.outputs, *np.take(model.inputs, task.driven))])
        wild = np.ptp(ground[:, : len(table)], axis=0) / 2
        subject = cls.learned(replace(member, noise=table), model.dt, ground, wild)
        replicas = [] if model.trust.ok else list(model.evidence.jackknife_weights)
        subject = subject._replace(others=list(map(subject.with_weights, replicas)), doubt_scale=math.sqrt(FOLDS - 1))
        return subject.resting_at(task, *model.operating_point, goals)

    @classmethod
    def of_plant(cls, task: Task, plant: Plant, parameters: Parameters, goals: Sequence[float]) -> Subject:
        dynamics, nothing = partial(plant.state_space, parameters), np.empty(0)
        ranges = np.transpose(list(plant.sensors.values()))
        spans, noise = np.ptp(ranges, axis=0), np.full(len(plant.measured), _PLANT_NOISE**2)
        ground = np.hstack([ranges, np.transpose([(each.low, each.high) for each in task.rig.driven])])
        subject = cls(dynamics, plant.name, plant.dt, noise, spans, nothing, np.zeros(len(plant.states)), ground, spans)
        return subject.resting_at(task, ranges.mean(axis=0), np.mean(list(plant.inputs.values()), axis=1), goals)

    def with_weights(self, weights: Matrix) -> Callable[[], StateSpace]:
        assert self.member
        return self.member.with_weights(weights).compile

    def system(self, task: Task) -> Adapted:
        return Adapted(self.dynamics(), task.driven, task.safe, task.spans, self.noise)

    def visited(self, task: Task, rows: Matrix, starts: Sequence[int], goals: Sequence[float]) -> Subject:
        """With points spread along the path in a logbook. A pendulum is another rig upright, so those near its goal."""
        system, outputs = self.system(task), len(self.noise)
        drifts = np.pad(self.drifts, (0, 2 * system.n_driven))
        doubts = np.concatenate([self.doubts, drifts])
        observer = Observer(system, drifts, 0 * drifts, np.inf + drifts, doubts, self.wild)
        states = follow(observer, rows, starts)[:, :-1]
        steps = np.abs(np.diff(states[:, :outputs], axis=0, prepend=states[:1, :outputs]))
        steps[list(starts)] = 0
        path = np.cumsum(np.nan_to_num(steps / np.ptp(states[:, :outputs], axis=0))[:, list(task.tracked)].sum(axis=1))
        kept = np.searchsorted(path, np.linspace(0, path[-1], _POINTS + 2)[1:-1])
        if turned := [(i, goal) for i, goal in zip(task.tracked, goals, strict=True) if i in task.angles]:
            kept = np.argsort(-sum(np.cos(rows[:, i] - goal) for i, goal in turned))
            kept = kept[np.linspace(0, _NEAR_THE_GOAL * len(rows), _POINTS).astype(int)]
        return self._replace(points=list(zip(states[kept], rows[kept, outputs:], strict=True)), log=(rows, starts))

    def resting_at(self, task: Task, y: Matrix, u: Matrix, goals: Sequence[float]) -> Subject:
        """With points at the set-points, under commands from across their ranges."""
        system, y, outputs, points = self.system(task), y.copy(), len(y), []
        y[list(task.tracked)] = goals
        y = np.where(np.isin(np.arange(outputs), task.angles), y, np.clip(y, *self.ground[:, :outputs]))
        for commands in np.linspace(self.ground[0, outputs:], self.ground[1, outputs:], _POINTS):
            u = u.copy()
            u[task.driven] = commands
            points.append((system.filter(y[None], u[None])[0][: system.order], u))
        return self._replace(points=points)

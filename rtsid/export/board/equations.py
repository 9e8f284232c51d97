"""A model of either kind in the one form that the board steps: a curve for each signal, and one table between them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from rtsid.arrays import Floats, Rows
from rtsid.control.mpc.design import Task
from rtsid.errors import InputError
from rtsid.export.tables import check_known
from rtsid.model.latent import LatentModel
from rtsid.model.member import PERSISTENCE, LearnedDynamics
from rtsid.model.narx import NarxModel

_LEAST_RISE = 1e-4  # of a curve's height, from one point to the next: even a deadband must have an inverse
_MOST_FALL = 0.1  # of a curve's height
_LONGEST_LOAD = 0.999  # the persistence of a load on a reading, which could else not be told from one on an input


class Curve(NamedTuple):
    """A broken line that only rises or only falls, and goes straight on beyond its ends. Both columns are monotonic."""

    signal: Floats
    level: Floats

    @classmethod
    def of(cls, name: str, weights: Floats, ends: Sequence[float], must_rise: bool = True) -> Curve:
        """From a member's curve in scaled units, with its argument as `signal`."""
        knots, kinks = weights[1::2], weights[2::2]
        gap = _LEAST_RISE * (ends[1] - ends[0])
        x = np.array([ends[0], *np.sort(knots[(knots > ends[0] + gap) & (knots < ends[1] - gap)]), ends[1]])
        x = x[np.diff(x, prepend=-np.inf) >= gap]
        y = x * (weights[0] if len(weights) else 1) + (np.maximum(knots - x[:, None], 0) - np.maximum(knots, 0)) @ kinks
        if not must_rise:
            return cls(x, y)
        way, ramp = np.sign(y[-1] - y[0]), _LEAST_RISE * np.ptp(y) * np.arange(len(y))
        rising = np.maximum.accumulate(way * y - ramp) + ramp
        if not way or (rising - way * y).max() > _MOST_FALL * np.ptp(y):
            raise InputError(
                f'the model\'s curve of "{name}" turns back, so a board could not invert it. Try --linear.'
            )
        return cls(x, way * rising)

    def to_level(self, signal: float) -> float:
        return _along(self.signal, self.level, signal)[0]

    def to_signal(self, level: float) -> float:
        return _along(self.level, self.signal, level)[0]

    def slope(self, level: float) -> float:
        return _along(self.level, self.signal, level)[1]


def _along(xs: Floats, ys: Floats, x: float) -> tuple[float, float]:
    i = np.count_nonzero((x > xs[1:-1]) == (xs[-1] > xs[0]))
    slope = (ys[i + 1] - ys[i]) / (xs[i + 1] - xs[i])
    return float(ys[i] + slope * (x - xs[i])), float(slope)


@dataclass(frozen=True, eq=False)
class Equations:
    """The terms are 1, the states, the taps and the hidden units. `past` has a row of the inputs' levels for each lag.

    The states are the member's own, with its loads, and then any loads on the commands. A command's level runs from 0
    at its lower limit to 1 at its upper one, and a deadband takes up next to none of that.
    """

    inputs: list[Curve]
    outputs: list[Curve]
    taps: Rows
    """Places in the flattened `past`."""
    drives: Floats
    """For each unit, the weights of the terms before the units."""
    hinges: Floats
    changes: Floats
    """For each state, the weights of the terms in its change over a sample."""
    levels: Floats
    """For each output, the weights of the terms in its level."""
    rest: Floats
    """For each state, the weights of 1 and the outputs' levels in its value at rest."""
    moving: int
    """The states that are not loads."""

    @classmethod
    def of(cls, member: LearnedDynamics, task: Task, spans: Floats) -> Equations:
        """`spans` has the least and the most of each input."""
        check_known(member)
        if member.scaling.angles:
            raise InputError("a board's controller cannot follow an angle that wraps. Fit the model without --angles.")
        if getattr(member, "forest", None) is not None:
            raise InputError("a board's controller cannot hold a model with trees. Try --linear.")
        scaling, parts, nu = member.scaling, member.parts, len(spans)
        assert isinstance(member, NarxModel | LatentModel)
        each = member.shape.taps if isinstance(member, NarxModel) else 1
        taps = np.array([(delay + lag) * nu + i for i, delay in enumerate(member.shape.delays) for lag in range(each)])
        form = _narx(member) if isinstance(member, NarxModel) else _latent(member, task)
        inputs, outputs, first = [], [], 1 + len(form.changes)
        for i, signal in enumerate(task.rig.inputs):
            centre, scale, driven = scaling.u_centre[i], scaling.u_scale[i], i in task.driven
            x, y = Curve.of(signal.name, parts.input_curves[i], (spans[i] - centre) / scale, driven)
            origin, height = (y[0], y[-1] - y[0]) if driven else (0, 1)
            inputs.append(Curve(np.r_[spans[i, 0], centre + scale * x[1:-1], spans[i, 1]], (y - origin) / height))
            own = first + np.flatnonzero(taps % nu == i)
            for table in (form.drives, form.changes, form.levels):
                table[:, 0] += origin * table[:, own].sum(axis=1)
                table[:, own] *= height
                if driven and isinstance(member, LatentModel):
                    table[:, first - len(task.driven) + task.driven.index(i)] += table[:, own].sum(axis=1)
        for i, signal in enumerate(task.rig.outputs):
            reach = 1 + np.abs(parts.sensor_curves[i, 1::2]).max(initial=0)
            x, y = Curve.of(signal.name, parts.sensor_curves[i], (-reach, reach))
            outputs.append(Curve(scaling.y_centre[i] + scaling.y_scale[i] * y, x))
        moving = member.state_space.order - member.state_space.n_loads
        return cls(inputs, outputs, taps, *form, moving)

    @property
    def order(self) -> int:
        return len(self.changes)

    @property
    def depth(self) -> int:
        """The rows of `past`."""
        return int(self.taps.max()) // len(self.inputs) + 1

    def evaluate(self, x: Floats, past: Floats) -> tuple[Floats, Floats]:
        """The states' changes, and the outputs."""
        terms = self._terms(x, past)[0]
        levels = zip(self.outputs, (self.levels @ terms).tolist(), strict=True)
        return self.changes @ terms, np.array([curve.to_signal(level) for curve, level in levels])

    def slopes(self, x: Floats, past: Floats) -> Floats:
        """The Jacobian of the changes and then the outputs, by the states and then the flattened `past`."""
        terms, unit_slopes = self._terms(x, past)
        table, width = np.vstack([self.changes, self.levels]), self.drives.shape[1]
        by_term = table[:, :width] + table[:, width:] * unit_slopes @ self.drives
        slopes = np.zeros((len(table), self.order + past.size))
        slopes[:, np.r_[: self.order, self.order + self.taps]] = by_term[:, 1:]
        for i, curve in enumerate(self.outputs):
            slopes[self.order + i] *= curve.slope(self.levels[i] @ terms)
        return slopes

    def _terms(self, x: Floats, past: Floats) -> tuple[Floats, Floats]:
        plain = np.concatenate([[1], x, past.flat[self.taps]])
        drives = self.drives @ plain
        roots = np.sqrt(1 + drives**2)
        units = np.where(self.hinges, roots - 1, drives / roots)
        return np.concatenate([plain, units]), np.where(self.hinges, drives / roots, roots**-3)


class _Form(NamedTuple):
    """The tables of `Equations`, while the taps are still in the member's units."""

    drives: Floats
    hinges: Floats
    changes: Floats
    levels: Floats
    rest: Floats


def _narx(member: NarxModel) -> _Form:
    """A NARX model in state-space form. Its states are the recent outputs, and a load on each output."""
    parts, step, ny = member.parts, member.scaling.y_step, len(member.noise)
    moving, hidden = member.order * ny, member.shape.hidden
    terms = np.eye(1 + moving + ny + member.shape.taps * len(member.shape.delays) + hidden)
    states, loads, taps, units = np.split(terms[1:], [moving, moving + ny, len(terms) - 1 - hidden])
    steps = (states[:-ny] - states[ny:]) / np.tile(step, member.order - 1)[:, None]
    features = np.vstack([terms[:1], states[:ny], steps, taps])
    newest = step[:, None] * (parts.linear @ features + parts.mixing @ units + loads)
    changes = np.vstack([newest, states[:-ny] - states[ny:], 0 * loads])
    rest = np.pad(np.tile(np.eye(ny), (member.order, 1)), ((0, ny), (1, 0)))
    return _Form((parts.hidden @ features)[:, : len(terms) - hidden], np.zeros(hidden), changes, states[:ny], rest)


def _latent(member: LatentModel, task: Task) -> _Form:
    """A load that lasts for each reading takes out steady errors: on the commands, and on the untracked outputs."""
    parts, n, ny, m = member.parts, member.order, len(member.noise), len(task.driven)
    table = np.insert(np.hstack([parts.linear, parts.mixing]), [1 + n] * (ny + m), 0, axis=1)
    states, loads = np.split(np.eye(table.shape[1])[1 : 1 + n + ny], [n])
    tracked = np.isin(np.arange(ny), task.tracked)
    fading = tracked * (np.minimum(member.noise[:, PERSISTENCE], _LONGEST_LOAD) - 1)
    changes = np.pad(np.vstack([table[:n] - states, fading[:, None] * loads]), ((0, m), (0, 0)))
    drives, hinges = np.insert(parts.hidden, [1 + n] * (ny + m), 0, axis=1), np.array(member.shape.hinges, float)
    return _Form(drives, hinges, changes, table[n:] + loads, np.pad(member.rest, ((0, ny + m), (0, 0))))

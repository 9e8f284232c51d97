"""A model's linear equations about an operating point, for MATLAB, Octave and whatever reads JSON."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from typing import Any, NamedTuple

import msgspec
import numpy as np

from rtsid.arrays import Floats
from rtsid.errors import InputError
from rtsid.export import matfile
from rtsid.export.tables import check_known
from rtsid.export.trees import Trees
from rtsid.logs.names import require
from rtsid.model.latent import LatentModel
from rtsid.model.member import LearnedDynamics, no_limits
from rtsid.model.model import Model
from rtsid.model.narx import NarxModel
from rtsid.model.schema import plain
from rtsid.model.simulation import UNFENCED

VERSION = 1
_AT_REST = 1e-6  # in usual steps
_RIDGE = 1e-6  # towards the typical point, which chooses among several points of rest
_MOST_EVALUATIONS = 100
_FARTHEST = 1e15
_NEAR_THE_RANGE = 0.05  # share of the fitted range by which a point may lie outside it without a note


class Point(NamedTuple):
    y: Floats
    u: Floats
    notes: list[str]

    def by_name(self, model: Model) -> dict[str, float]:
        return dict(zip(model.outputs + model.inputs, [*self.y.tolist(), *self.u.tolist()], strict=True))


def point_at(model: Model, settings: Sequence[str]) -> Point:
    """From `name=value`. Signals that are not named go to where the rig would rest, or else stay typical."""
    names, ny = model.outputs + model.inputs, len(model.outputs)
    given = _parse(settings, names)
    values, notes = np.concatenate(model.operating_point), []
    values[list(given)] = list(given.values())
    if given and (free := [place for place in range(len(names)) if place not in given]):
        if (rest := _rest(model, values, free)) is None:
            notes.append("The model cannot rest there, so the signals that --at does not name are at typical values.")
        else:
            values = rest
    for (name, (low, high)), value in zip(model.ranges.items(), values, strict=True):
        if given and not low - _NEAR_THE_RANGE * (high - low) <= value <= high + _NEAR_THE_RANGE * (high - low):
            notes.append(f'"{name}" is at {value:.6g}, outside the {low:.6g} to {high:.6g} that was fitted.')
    return Point(values[:ny], values[ny:], notes)


def as_json(model: Model, point: Point) -> bytes:
    """The linearisation at `point`, with the model's summary and all of its weights."""
    whole = {
        "members": [_member(member) for member in model.members],
        "shares": model.shares,
        "fences": model.blend.fences if model.blend else no_limits(len(model.outputs), UNFENCED)[None],
        "reference": _member(model.reference),
    }
    return (
        msgspec.json.encode(_contents(model, point) | {"summary": model.summary(), "model": whole}, enc_hook=plain)
        + b"\n"
    )


def as_mat(model: Model, point: Point) -> bytes:
    # Signals' names need not be valid as a struct's fields, so the summary stays JSON.
    summary = msgspec.json.encode(model.summary(), enc_hook=plain).decode()
    return matfile.encode(_contents(model, point) | {"summary_json": summary})


def _contents(model: Model, point: Point) -> dict[str, Any]:
    """The variables that JSON and MAT-files share. Their names are a stored format."""
    linear = model.linearize(point.y, point.u)
    drift = model.drift(point.y, point.u)
    return {
        "rtsid_export": VERSION,  # variables named "format" and "version" would hide MATLAB's commands
        **linear._asdict(),
        "y0": point.y,
        "u0": point.u,
        "drift": np.pad(drift, (0, len(linear.A) - len(drift))),
        "outputs": list(model.outputs),
        "inputs": list(model.inputs),
        "output_units": [model.units.get(name, "") for name in model.outputs],
        "input_units": [model.units.get(name, "") for name in model.inputs],
        "trusted": model.trust.ok,
        "reasons": list(model.trust.reasons),
    }


def _member(member: LearnedDynamics) -> dict[str, Any]:
    """One member as plain data."""
    check_known(member)
    if isinstance(member, LatentModel):
        own: dict[str, Any] = {"kind": "latent", "disturbances": member.disturbances, "rest": member.rest}
    else:
        assert isinstance(member, NarxModel)
        own = {"kind": "narx", "forest": None if member.forest is None else Trees.of(member.forest)._asdict()}
    return own | {
        "name": member.name,
        "shape": asdict(member.shape),
        "scaling": asdict(member.scaling),
        "weights": member.parts._asdict(),
        "noise": member.noise,
        "limits": member.limits,
    }


def _parse(settings: Sequence[str], names: Sequence[str]) -> Mapping[int, float]:
    """Each `name=value` as a value at the signal's place."""
    given: dict[int, float] = {}
    for setting in settings:
        name, _, text = setting.rpartition("=")
        try:
            value = float(text)
        except ValueError:
            value = math.nan
        if not name or not abs(value) <= _FARTHEST:
            raise InputError(f'--at takes name=value, with a number within ±{_FARTHEST:g}, not "{setting}".')
        place = require(name.strip(), names, "the model", "Check --at.")
        if place in given:
            raise InputError(f'--at names "{names[place]}" twice.')
        given[place] = value
    return given


def _rest(model: Model, start: Floats, free: list[int]) -> Floats | None:
    """An equilibrium that differs from `start` only in the `free` signals, by least squares. None if none is found."""
    from scipy.optimize import least_squares

    scaling, steps = model.reference.scaling, model.usual_drift
    scale, ny = np.append(scaling.y_scale, scaling.u_scale)[free], len(scaling.y_scale)

    def moved(by: Floats) -> Floats:
        values = start.copy()
        values[free] += by * scale
        return values

    def misses(by: Floats) -> Floats:
        drift = model.drift(*np.split(moved(by), [ny])) / steps
        return np.append(drift, _RIDGE * by)

    for first in (0.0, 1.0, -1.0):  # inside a dead zone there is no slope to follow
        found = least_squares(misses, np.full(len(free), first), jac="3-point", gtol=None, max_nfev=_MOST_EVALUATIONS)
        if np.abs(found.fun[: len(steps)]).max() < _AT_REST:
            return moved(found.x)
    return None

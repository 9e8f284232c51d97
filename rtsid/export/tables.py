"""A member's weights, rewritten so that single precision can carry them.

Members scale their signals in several ways, and some not at all: about an offset of 1e5, their terms cancel far
beyond seven digits. Here every signal is in its own units, less a centre, and the rest is folded in beforehand.
"""

from __future__ import annotations

from dataclasses import dataclass, fields
from typing import Any, NamedTuple

import numpy as np

from rtsid.arrays import Floats
from rtsid.errors import InputError
from rtsid.export.trees import Trees
from rtsid.model.latent import LatentModel, LatentShape
from rtsid.model.member import FAR, LOAD, MEASUREMENT, PERSISTENCE, PROCESS, LearnedDynamics, Parts, Scaling
from rtsid.model.model import Model
from rtsid.model.narx import NarxModel, NarxShape

# The fields of each class that the exports carry.
_KNOWN: dict[type, str] = {
    NarxModel: "shape scaling weights noise limits label stops forest",
    LatentModel: "shape scaling weights noise limits disturbances rest",
    LatentShape: "states delays hinges input_knots sensor_knots",
    NarxShape: "lags taps delays hidden input_knots sensor_knots products drift rests",
    Scaling: "y_centre y_scale y_step u_centre u_scale angles",
    Parts: "linear mixing input_curves sensor_curves hidden",
}
_BESIDE_A_KNOT = 0.001  # in scaled units, as in curves.pxi


class Centres(NamedTuple):
    """Exact in single precision, so that subtracting them loses nothing."""

    y: Floats
    u: Floats

    @classmethod
    def of(cls, model: Model) -> Centres:
        y, u = (point.astype(np.float32).astype(float) for point in model.operating_point)
        y[list(model.reference.scaling.angles)] = 0
        return cls(y, u)


@dataclass(frozen=True)
class Tables:
    """One member's constants, as the C templates take them."""

    name: str
    order: int
    shape: NarxShape | LatentShape
    width: int
    """The number of features."""
    first_tap: int
    arrays: dict[str, Floats]
    """Only those that the member needs. predictor.h and latent.h say what each holds."""


class _Features(NamedTuple):
    """The member's own feature is slope * ours + offset, and ours is a raw value less `centre`."""

    slope: Floats
    offset: Floats
    centre: Floats


def tables_of(member: LearnedDynamics, centres: Centres) -> Tables:
    check_known(member)
    if isinstance(member, LatentModel):
        return _latent_tables(member, centres)
    assert isinstance(member, NarxModel)
    return _narx_tables(member, centres)


def _latent_tables(member: LatentModel, centres: Centres) -> Tables:
    """Its states are near 1 in size, so it stays in scaled units."""
    shape, scaling, parts = member.shape, member.scaling, member.parts
    shifts = np.append(centres.y - scaling.y_centre, centres.u - scaling.u_centre)
    arrays = {"scales": np.column_stack([shifts, np.append(scaling.y_scale, scaling.u_scale)])}
    if shape.sensor_knots:
        curves = _curves(parts.sensor_curves, np.ones_like(centres.y), 0 * centres.y)
        arrays["sensor_curves"] = np.column_stack([np.full(len(curves), _BESIDE_A_KNOT), curves])
    if shape.input_knots and shape.delays:
        arrays["input_curves"] = _curves(parts.input_curves, np.ones_like(centres.u), 0 * centres.u)
    arrays["equations"] = np.hstack([parts.linear, parts.mixing])
    if shape.hidden:
        arrays["drives"] = np.column_stack([parts.hidden, shape.hinges])
    arrays |= {
        "limits": bounds(member.limits),
        "rest": member.rest,
        "process": member.disturbances.T * member.noise[:, PROCESS] @ member.disturbances,
        "noise": member.noise[:, [MEASUREMENT, LOAD, PERSISTENCE]],
    }
    return Tables(member.name, member.order, shape, parts.linear.shape[1], 1 + member.order, arrays)


def _narx_tables(member: NarxModel, centres: Centres) -> Tables:
    """The weights of a NARX model, with its scaling folded in."""
    shape, scaling, parts = member.shape, member.scaling, member.parts
    features, step = _features(member, centres), scaling.y_scale * scaling.y_step
    y_shift, u_shift = centres.y - scaling.y_centre, centres.u - scaling.u_centre
    arrays = {}
    if shape.sensor_knots:
        curves = _curves(parts.sensor_curves, scaling.y_scale, y_shift)
        arrays["sensor_curves"] = np.column_stack([_BESIDE_A_KNOT * scaling.y_scale, curves])
    if shape.input_knots and shape.delays:
        arrays["input_curves"] = _curves(parts.input_curves, scaling.u_scale, u_shift)
    if parts.linear.any():
        arrays["linear"] = step[:, None] * _folded(parts.linear, features)
    if shape.hidden:
        arrays["units"] = np.hstack([_folded(parts.hidden, features), parts.mixing.T * step])
    if member.forest is not None:
        arrays |= _forest(Trees.of(member.forest), _Features(*(each[1:] for each in features)), step)
    if (np.abs(member.limits) < FAR).any():
        arrays["limits"] = bounds(member.limits * scaling.y_scale - y_shift)
    return Tables(member.name, member.order, shape, member.columns.taps.stop, member.columns.taps.start, arrays)


def bounds(least_and_most: Floats) -> Floats:
    """From two rows to a row for each output. A bound beyond single precision is as good as none."""
    return np.clip(least_and_most.T, -1e38, 1e38)


def check_known(member: LearnedDynamics) -> None:
    """A part that was added to members, and not here, must not be silently left out."""
    whole: Any
    for whole in (member, member.shape, member.scaling, member.parts):
        kind = type(whole).__name__
        names = getattr(whole, "_fields", None) or [field.name for field in fields(whole)]
        known = next((text.split() for base, text in _KNOWN.items() if isinstance(whole, base)), [])
        if unknown := [name for name in names if name not in known]:
            raise InputError(f'the member "{member.name}" has a part that cannot be exported: {kind}.{unknown[0]}.')
    if getattr(member.shape, "products", ()) or getattr(member.shape, "drift", 0):
        raise InputError(f'the member "{member.name}" has products of features or a context, which cannot be exported.')
    scaling = member.scaling
    if any(scaling.y_centre[i] != 0 or scaling.y_scale[i] != 1 for i in scaling.angles):
        raise InputError(f'the member "{member.name}" scales an angle, which cannot be exported.')


def _features(member: NarxModel, centres: Centres) -> _Features:
    """How each of the member's scaled features follows from the centred signals."""
    shape, scaling, columns = member.shape, member.scaling, member.columns
    slope, offset, centre = np.ones(columns.taps.stop), np.zeros(columns.taps.stop), np.zeros(columns.taps.stop)
    levels = slice(1, 1 + len(centres.y))
    slope[levels], centre[levels] = 1 / scaling.y_scale, centres.y
    offset[levels] = (centres.y - scaling.y_centre) / scaling.y_scale
    slope[columns.steps] = np.tile(1 / (scaling.y_scale * scaling.y_step), shape.lags - 1)
    slope[columns.taps], centre[columns.taps] = np.repeat([1 / scaling.u_scale, centres.u], shape.taps, axis=1)
    offset[columns.taps] = np.repeat((centres.u - scaling.u_centre) / scaling.u_scale, shape.taps)
    return _Features(slope, offset, centre)


def _folded(weights: Floats, features: _Features) -> Floats:
    folded = weights * features.slope
    folded[:, 0] += weights @ features.offset
    return folded


def _curves(curves: Floats, scale: Floats, shift: Floats) -> Floats:
    """Rows of [offset, slope, knot, kink, ...], with both axes moved alike."""
    slope, knots, kinks = curves[:, 0], curves[:, 1::2], curves[:, 2::2]
    at_zero = (kinks * np.maximum(knots, 0)).sum(axis=1)
    moved = np.column_stack([(slope - 1) * shift - scale * at_zero, curves])
    moved[:, 2::2] = knots * scale[:, None] - shift[:, None]
    return moved


def _forest(trees: Trees, features: _Features, step: Floats) -> dict[str, Floats]:
    """The trees' nodes, leaves and ranges in the signals' units. `step` is each output's usual change."""
    inputs, each = len(features.slope), len(trees.shares) // len(step)
    terms = np.append(1, features.slope)
    if trees.leaves.shape[1] > len(terms):
        terms = np.append(terms, np.outer(features.slope, features.slope)[np.triu_indices(inputs)])
    # Children follow their parents, so one pass tells each node its output.
    output_of = np.arange(len(trees.axis)) // each
    for node in np.flatnonzero(trees.axis >= 0).tolist():
        output_of[trees.next[node] : trees.next[node] + 2] = output_of[node]
    leaves = trees.leaves * terms * step[output_of[trees.axis < 0], None]
    lines = trees.lines * terms[: 1 + inputs] * np.repeat(step, each)[:, None]
    ranges = np.column_stack([trees.origin - np.append(features.offset, 0 * step), trees.low, trees.high])
    return {
        "nodes": np.column_stack([trees.axis, _cuts(trees, features), trees.next]),
        "leaves": leaves,
        "trees": np.column_stack([trees.shares, lines]),
        "ranges": ranges * np.append(1 / features.slope, step)[:, None],
    }


def _cuts(trees: Trees, features: _Features) -> Floats:
    """Rounded down as raw values, so that a reading on a cut, as counts often are, falls to the same side."""
    slope, offset, centre = (each[trees.axis] for each in features)
    raw = trees.cut / slope + (centre - offset / slope)
    single = raw.astype(np.float32)
    single = np.where(single > raw, np.nextafter(single, -np.inf), single)
    return np.where(trees.axis < 0, 0, single - centre)

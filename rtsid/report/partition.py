"""The section that shows how IMTI divides the rig's states and inputs into cells."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from rtsid.arrays import Floats
from rtsid.logs.names import counted
from rtsid.logs.samples import Samples
from rtsid.model.member import Nonlinearity
from rtsid.model.model import Model
from rtsid.model.narx import NarxModel
from rtsid.report.charts import Chart, Series, Size, chart
from rtsid.report.section import Section, with_unit

_MOST_ROWS = 50_000


class _Feature(NamedTuple):
    name: str
    values: Floats
    usual: float


def partition_section(model: Model, tree: NarxModel, samples: Samples | None) -> Section:
    """Each output's first tree, cut along the two features that it divides most."""
    assert tree.forest is not None
    features, charts = _features(model, tree, samples), []
    size: Size = "half" if model.outputs[1:] else "wide"
    for output, name in enumerate(model.outputs):
        charts += _cut(name, *tree.forest.boxes(output), features, samples is not None, size)
    text = "IMTI fits one local model to each cell, and divides a cell where the rig is not linear."
    if len(features) > 2:
        text += " This is a cut through the operating point."
    if not any(Nonlinearity.TREES in member.nonlinearities for member in model.members):
        text += " Here another kind of model simulated better, and was chosen."
    return Section("Partition", text, charts)


def _cut(output: str, low: Floats, high: Floats, features: list[_Feature], dotted: bool, size: Size) -> list[Chart]:
    """The chart of one tree, if two features vary. `low` and `high` are its cells' corners: (cells, features)."""
    least, most = np.array([[np.nanmin(each.values), np.nanmax(each.values)] for each in features]).T
    usual = np.array([feature.usual for feature in features])
    splits = [len(set(edges[(least[k] < edges) & (edges < most[k])].tolist())) for k, edges in enumerate(low.T)]
    drawn = sorted((k for k in range(len(features)) if most[k] > least[k]), key=lambda k: -splits[k])[:2]
    if len(drawn) < 2:
        return []
    across, up = sorted(drawn)
    in_the_cut = np.delete((low <= usual) & (usual < high), drawn, axis=1).all(axis=1)
    corners = np.clip([low[in_the_cut], high[in_the_cut]], least, most)
    breaks = np.full(corners.shape[1], math.nan)
    x = np.vstack([corners[[0, 1, 1, 0, 0], :, across], breaks]).T.ravel()
    y = np.vstack([corners[[0, 0, 1, 1, 0], :, up], breaks]).T.ravel()
    dots = [Series(features[across].values, features[up].values, "measured", "samples", "dots")] if dotted else []
    label = f"{counted(len(low), 'cell')} for {output}"
    return [chart(features[up].name, features[across].name, [*dots, Series(x, y, "model", label, "cells")], size)]


def _features(model: Model, tree: NarxModel, samples: Samples | None) -> list[_Feature]:
    """In the order of `Columns`. Without samples, each has the ends of its range, and an increment none."""
    usual_y, usual_u = model.operating_point
    ends = np.array([model.ranges[name] for name in model.outputs + model.inputs]).T
    y, u = (samples.y[-_MOST_ROWS:], samples.u[-_MOST_ROWS:]) if samples else np.hsplit(ends, [len(usual_y)])
    levels, cosines, increments, taps = [], [], [], []
    for name, values, usual in zip(model.outputs, y.T, usual_y.tolist(), strict=True):
        if name in model.angles:
            angles = values if samples else np.linspace(*values)
            levels.append(_Feature(f"sin {name}", np.sin(angles), math.sin(usual)))
            cosines.append(_Feature(f"cos {name}", np.cos(angles), math.cos(usual)))
        else:
            levels.append(_Feature(with_unit(name, model.units), values, usual))
    for lag in range(tree.shape.lags - 1):
        for name, values in zip(model.outputs, y.T, strict=True):
            steps = np.zeros(len(values))
            if samples:
                steps[1:] = np.where(samples.gaps[-len(values) :][1:], math.nan, np.diff(values))
                steps = np.angle(np.exp(1j * steps)) if name in model.angles else steps
            increments.append(_lagged(f"change of {with_unit(name, model.units)} in a sample", steps, 0.0, lag))
    for name, values, usual, delay in zip(model.inputs, u.T, usual_u.tolist(), tree.shape.delays, strict=True):
        lags = range(delay, delay + tree.shape.taps)
        taps += [_lagged(with_unit(name, model.units), values, usual, lag) for lag in lags]
    return levels + cosines + increments + taps


def _lagged(name: str, values: Floats, usual: float, lag: int) -> _Feature:
    earlier = f", {counted(lag, 'sample')} earlier" if lag else ""
    return _Feature(name + earlier, np.roll(values, lag), usual)

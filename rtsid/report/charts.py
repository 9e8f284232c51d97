"""Chart geometry. Shapes are paths in a square that the page stretches; all text is left to the page."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from rtsid.arrays import Floats
from rtsid.logs.overview import min_max_decimate

SIDE = 2000  # of the square, in the whole units of its paths
_BUCKETS = 700  # into which a long line is decimated: about a chart's width in pixels
_MOST_LINE_POINTS = 3 * _BUCKETS  # a shorter line is drawn whole
_MOST_DOTS = 1500
_LARGEST = 1e150  # a larger value, as of a run that diverges, is not drawn
_PADDING = 0.05  # of an axis's range, at each end
_LINEAR_REACH = 1.5  # ranges of the other series: how far beyond them a linear model may stretch the axis
_OUTSIDE = -2, 3  # sides of the square: where a path that leaves the chart is clipped

# An axis whose range is only rounding is given a share of its value to either side, or 1 if that value is about 0.
_ROUNDING = 1e-12
_CONSTANT_MARGIN = 0.1
_ABOUT_ZERO = 1e-100

Size = Literal["wide", "strip", "half", "square"]
Style = Literal["measured", "model", "linear", "input", "guide"]


class Series(NamedTuple):
    """A line breaks at NaN. Only a line, whose x rises, is thinned; a `curve` is drawn as it is."""

    x: ArrayLike
    y: ArrayLike
    style: Style
    label: str = ""
    form: Literal["line", "steps", "curve", "cells", "dots", "marks"] = "line"


class Axis:
    def __init__(self, values: Floats, padding: float, logarithmic: bool = False) -> None:
        self._logarithmic = logarithmic
        known = self._linear(values)
        known = known[np.isfinite(known)]
        low, high = (float(known.min()), float(known.max())) if len(known) else (0.0, 1.0)
        margin = padding * (high - low)
        if high - low <= max(_ROUNDING * abs(high), 1 / _LARGEST):
            margin = max(_CONSTANT_MARGIN * abs(high), 1.0 if abs(high) < _ABOUT_ZERO else 0.0)
        self.low, self.high = low - margin, high + margin

    def place(self, values: ArrayLike) -> Floats:
        """From 0 at the low end to 1 at the high end."""
        return (self._linear(np.asarray(values, float)) - self.low) / (self.high - self.low)

    def ticks(self, most: int) -> list[tuple[float, str]]:
        """Round values, each with its place in percent."""
        if self._logarithmic:
            values = [10.0**power for power in range(math.ceil(self.low), math.floor(self.high) + 1)]
            labels = [f"{value:g}" for value in values]
        else:
            least = (self.high - self.low) / most
            power = math.floor(math.log10(least))
            step = next(factor * 10.0**power for factor in (1, 2, 5, 10) if factor * 10.0**power >= least)
            values = [step * count for count in range(math.ceil(self.low / step), math.floor(self.high / step) + 1)]
            digits = max(math.floor(math.log10(max(-self.low, self.high))) - power + 1, 6)
            labels = [f"{value:.{digits}g}".replace("-", "−") for value in values]
        return [
            (round(100 * place, 2), label) for place, label in zip(self.place(values).tolist(), labels, strict=True)
        ]

    def _linear(self, values: Floats) -> Floats:
        values = np.where(np.abs(values) < _LARGEST, values, math.nan)
        return np.log10(np.where(values > 0, values, math.nan)) if self._logarithmic else values


class Shape(NamedTuple):
    style: str
    path: str


@dataclass
class Chart:
    title: str
    x_label: str
    size: Size
    x_ticks: list[tuple[float, str]]
    y_ticks: list[tuple[float, str]]
    shapes: list[Shape]
    legend: dict[str, Style]


def chart(
    title: str,
    x_label: str,
    series: Sequence[Series],
    size: Size = "half",
    log_x: bool = False,
) -> Chart:
    """A `linear` series may leave the chart, so that one that runs away does not flatten the others."""
    points = [_points(each) for each in series]
    xs = np.concatenate([x for x, _ in points])
    ys = np.concatenate([y for (_, y), each in zip(points, series, strict=True) if each.style != "linear"])
    known = ys[np.isfinite(ys)]
    for (_, y), each in zip(points, series, strict=True):
        if each.style == "linear" and len(known):
            reach = _LINEAR_REACH * np.ptp(known)
            ys = np.append(ys, np.clip(y, known.min() - reach, known.max() + reach))
    scattered = size == "square" or any(each.form in ("dots", "cells") for each in series)
    x_axis, y_axis = Axis(xs, _PADDING if scattered else 0.0, log_x), Axis(ys, _PADDING)
    shapes = [
        Shape(f"{each.style} {each.form}", _path(x_axis.place(x), 1 - y_axis.place(y), each.form in ("dots", "marks")))
        for each, (x, y) in zip(series, points, strict=True)
    ]
    legend = {each.label: each.style for each in series if each.label}
    x_ticks = x_axis.ticks(9 if size in ("wide", "strip") else 6)
    return Chart(title, x_label, size, x_ticks, y_axis.ticks(4 if size == "strip" else 6), shapes, legend)


def _points(series: Series) -> tuple[Floats, Floats]:
    """The x and y to draw: thinned if there are too many, and for steps, with their corners."""
    x, y = np.asarray(series.x, float), np.asarray(series.y, float)
    if series.form == "dots":
        x, y = x[np.isfinite(y)], y[np.isfinite(y)]
        x, y = x[:: 1 + len(x) // _MOST_DOTS], y[:: 1 + len(y) // _MOST_DOTS]
    elif series.form in ("line", "steps") and len(x) > _MOST_LINE_POINTS:
        x, y = min_max_decimate(np.column_stack([x, y]), np.arange(_BUCKETS) * len(x) // _BUCKETS).T
    elif series.form == "steps":
        x, y = np.repeat(x, 2)[1:], np.repeat(y, 2)[:-1]
    return x, np.where(np.abs(y) < _LARGEST, y, math.nan)


def _path(x: Floats, y: Floats, apart: bool) -> str:
    """An SVG path, whose points are joined unless `apart`. A stroke of no length shows a lone point as a dot."""
    known = np.isfinite(x) & np.isfinite(y)
    first = (apart | ~np.append(False, known[:-1]))[known].tolist()
    across, down = (np.rint(SIDE * np.clip(values[known], *_OUTSIDE)).astype(int).tolist() for values in (x, y))
    return "".join(f"M{a} {d}h0" if new else f"L{a} {d}" for a, d, new in zip(across, down, first, strict=True))

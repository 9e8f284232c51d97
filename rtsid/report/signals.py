"""The sections that show samples: the data, the free run and its residuals."""

from __future__ import annotations

import math
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from rtsid.arrays import Floats
from rtsid.logs.diagnostics import ResidualTest, residual_tests
from rtsid.logs.freerun import FreeRun, free_run
from rtsid.logs.samples import Log, Samples
from rtsid.model.model import Model
from rtsid.report.charts import Chart, Series, chart
from rtsid.report.section import Grid, Section, number, with_unit

_MOST_COLUMNS = 32
_MOST_GAP_MARKS = 100
_MOST_TESTS_DRAWN = 8
_MOST_WIDE_CHARTS = 3  # outputs: with more, each chart takes half the page's width
_CLOSE_UP_ROWS = 600
_LONG_RUN_ROWS = 3 * _CLOSE_UP_ROWS  # a longer free run also gets a close-up
_FAR_WORSE = 10  # times the model's error: a linear model's larger residuals would only be stripes across the chart


def data_section(log: Log) -> Section:
    table, dt = log.table, log.sampling.dt
    x, x_label = np.arange(table.rows, dtype=float) * (dt or 1.0), "time (s)" if dt else "row"
    names = [name for name in table.columns if name != log.sampling.clock or log.recording]
    outlined = log.recording.overview.signals if log.recording and log.recording.is_excerpt else None
    gaps = np.flatnonzero(log.sampling.gaps[1 : 1 if outlined else None]) + 1
    charts, rows = [], []
    for place, (name, values) in enumerate(table.columns.items()):
        figures = log.statistics(name)
        if outlined:
            at, values = outlined.outline(place)
            x = at * (dt or 1.0)
        numbers = [number(figures[key], 6) for key in ("mean", "min", "max")]
        rows.append([name, table.units[name], *numbers, f"{figures['missing']:,}"])
        if name in names[:_MOST_COLUMNS]:
            marks = _vertical_lines(x[gaps[:_MOST_GAP_MARKS]], figures["min"], figures["max"])
            charts.append(chart(with_unit(name, table.units), x_label, [marks, Series(x, values, "input")], "strip"))
    text = "Every column as it was read."
    if len(gaps):
        text += " The rows are set end to end, and a dashed line marks a gap. Nothing is learned across one."
    if len(names) > _MOST_COLUMNS:
        text += f" The first {_MOST_COLUMNS} are drawn."
    return Section(
        "Data", text, charts, [Grid(["column", "unit", "mean", "min", "max", "missing"], rows, 2)], log.notes
    )


def comparison_sections(model: Model, samples: Samples, held_out: bool) -> Iterator[Section]:
    """The free run and its residuals."""
    ours = free_run(model, samples)
    linear = free_run(model.linear, samples, ours.horizon)
    whose = (
        f"It did not learn from this file, {Path(samples.source).name}" if held_out else "It learned from these samples"
    )
    restart = "at every sample" if ours.horizon == 1 else f"only every {number(ours.horizon * model.dt, 3)} s"
    text = f"The model gets the inputs, and is put back on the measurements {restart}. {whose}."
    if samples.stream:
        text += f" These are the last {len(samples.y):,} of its {samples.rows:,} rows."
    charts = list(_traces(model, samples, ours, linear, slice(None), ""))
    if len(samples.y) > _LONG_RUN_ROWS:
        charts += _traces(model, samples, ours, linear, _liveliest(ours.y), ", close up")
    rows = [
        [with_unit(name, model.units), number(error, 3), number(linear_error, 3), number(spread, 3)]
        for name, error, linear_error, spread in zip(model.outputs, ours.rms, linear.rms, samples.spread, strict=True)
    ]
    yield Section("Free run", text, charts, [Grid(["RMS error here", "model", "linear model", "the mean"], rows)])
    text = "Measured minus simulated. An even band is noise; a shape is something that the model has missed."
    yield Section("Residuals", text, list(_residuals(model, samples, ours, linear)))
    if tests := residual_tests(model, samples):
        yield _residual_tests(tests, len(model.outputs) * (1 + len(model.inputs)) <= _MOST_TESTS_DRAWN)


def _residual_tests(tests: list[ResidualTest], drawn: bool) -> Section:
    charts, rows = [], []
    for test in tests:
        title = f"error of {test.output} with {'earlier ' + test.input if test.input else 'itself'}"
        lags = np.arange(1, len(test.correlations) + 1)
        rows.append(
            [
                title,
                "passes" if test.passes else "FAILS",
                number(abs(test.correlations).max(), 2),
                number(test.bound, 2),
            ]
        )
        bounds = Series(
            np.tile([1, lags[-1], math.nan], 2), np.repeat([test.bound, -test.bound], 3), "guide", form="curve"
        )
        charts.append(chart(title, "lag (samples)", [bounds, Series(lags, test.correlations, "model")]))
    text = (
        "Correlations of the errors one sample ahead, and the bound that chance keeps them all within 99 times in 100. "
        "One with an input shows dynamics that the model has missed. One with itself shows only that the noise is not "
        "as the filter takes it, which harms a free run little."
    )
    grid = Grid(["correlation", "test", "largest", "bound"], rows, 2)
    return Section("Residual tests", text, charts if drawn else [], [grid])


def _traces(model: Model, samples: Samples, ours: FreeRun, linear: FreeRun, rows: slice, which: str) -> Iterator[Chart]:
    time_s, many = (np.arange(len(samples.y)) * samples.dt)[rows], len(model.outputs) > _MOST_WIDE_CHARTS
    for i, name in enumerate(model.outputs):
        series = [
            Series(time_s, samples.y[rows, i], "measured", "measured"),
            Series(time_s, linear.y[rows, i], "linear", "linear model"),
            Series(time_s, ours.y[rows, i], "model", "model"),
        ]
        yield chart(with_unit(name, model.units) + which, "time (s)", series, "half" if many else "wide")
    for i, name in enumerate(model.inputs):
        series = [Series(time_s, samples.u[rows, i], "input", form="steps")]
        yield chart(with_unit(name, model.units) + which, "time (s)", series, "half" if many else "strip")


def _liveliest(simulated: Floats) -> slice:
    """The stretch in which the first output moves most."""
    stretches = simulated[: len(simulated) // _CLOSE_UP_ROWS * _CLOSE_UP_ROWS, 0].reshape(-1, _CLOSE_UP_ROWS)
    travel = np.nansum(np.abs(np.diff(stretches)), axis=1)
    start = int(travel.argmax()) * _CLOSE_UP_ROWS
    return slice(start, start + _CLOSE_UP_ROWS)


def _residuals(model: Model, samples: Samples, ours: FreeRun, linear: FreeRun) -> Iterator[Chart]:
    time_s = np.arange(len(samples.y)) * samples.dt
    for i, name in enumerate(model.outputs):
        title = f"residual of {with_unit(name, model.units)}"
        pair = [
            Series(time_s, linear.residuals[:, i], "linear", "linear model"),
            Series(time_s, ours.residuals[:, i], "model", "model"),
        ]
        if linear.rms[i] > _FAR_WORSE * ours.rms[i]:
            del pair[0]
        yield chart(title, "time (s)", pair)
        dots = [each._replace(x=ours.y[:, i], form="dots") for each in pair]
        yield chart(title, f"simulated {with_unit(name, model.units)}", dots)


def _vertical_lines(x: Floats, low: float, high: float) -> Series:
    return Series(np.repeat(x, 3), np.tile([low, high, math.nan], len(x)), "guide", form="curve")

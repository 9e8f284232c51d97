"""The sections that state what a model found: its figures and its parameters."""

from __future__ import annotations

from collections.abc import Iterator, Mapping

from rtsid.arrays import Floats
from rtsid.estimate import Estimate
from rtsid.logs.names import counted
from rtsid.model.explain import gain_unit
from rtsid.model.model import Model
from rtsid.report.charts import Series, chart
from rtsid.report.section import Grid, Section, Tile, number, span, with_unit


def headline(model: Model) -> Iterator[Tile]:
    name, errors = next(iter(model.errors.items()))
    beside = f"linear model {number(errors.linear.value, 3)}, on {model.evidence.judged_on}"
    yield Tile(f"free-run error of {name}", number(errors.model.value, 3), model.units.get(name, ""), beside)
    if len(model.gains) == 1:
        (output, cause), gain = next(iter(model.gains.items()))
        yield _tile("gain", gain, gain_unit(model, output, cause))
    if model.modes:
        slowest = model.modes[0]
        if slowest.pole.imag:
            yield _tile("resonance", slowest.frequency_hz, "Hz")
        elif slowest.surely_grows:
            yield _tile("unstable pole", slowest.rate, "1/s")
        elif model.time_constants:
            yield _tile("time constant", model.time_constants[0], "s")
    if model.inputs:
        yield Tile("delay", number(model.delay * model.dt), "s", counted(model.delay, "sample"))


def model_section(model: Model) -> Section:
    errors = [
        [
            with_unit(name, model.units),
            *_cells(each.model, 3),
            number(each.linear.value, 3),
            number(each.trivial.value, 3),
        ]
        for name, each in model.errors.items()
    ]
    grids = [Grid(["RMS error", "model", "95% interval", "linear model", "no model"], errors)]
    if gains := [
        [
            f"{cause} → {output}",
            gain_unit(model, output, cause),
            *_cells(gain),
            number(model.delays[cause] * model.dt),
        ]
        for (output, cause), gain in model.gains.items()
    ]:
        grids.append(Grid(["gain", "unit", "value", "95% interval", "delay (s)"], gains, 2))
    if bands := [[name, span(*band)] for name, band in model.deadband.items()]:
        grids.append(Grid(["deadband", "no effect from"], bands))
    grids.append(Grid(["structure", "order"], [[member.name, str(member.order)] for member in model.members]))
    text = (
        f"The model is the candidate that simulated best. Errors are from free runs of "
        f"{number(model.horizon * model.dt, 3)} s on {model.evidence.judged_on}. "
        "With no model, the guess is the mean or the last measurement."
    )
    changes = ["The rig changed while it was sampled, and the model is of its latest state."] if model.changes else []
    return Section("Model", text, grids=grids, items=[*changes, *model.notes])


def parameter_section(model: Model, history: Mapping[str, Floats]) -> Section:
    rows = []
    for name, value in model.parameters.items():
        found = (model.discerned or {}).get(name, {})
        remark = (
            "the data cannot tell"
            if found.get("cannot_tell")
            else "at the end of its range"
            if found.get("at_limit")
            else ""
        )
        interval = span(*found["interval"]) if "interval" in found else ""
        others = found.get("last", value), found.get("cdn")
        rows.append([name, remark, number(value), interval, *("" if each is None else number(each) for each in others)])
    charts = [
        chart(name, "time (s)", [Series(values[:, 0], values[:, 1], "model")]) for name, values in history.items()
    ]
    grid = Grid(["parameter", "", "value", "95% interval", "at the last sample", "the network's value"], rows, 2)
    fitted = any("last" in found for found in (model.discerned or {}).values())
    how = "fitted to the whole log, beside their course" if fitted else "as discerned by the last sample"
    return Section("Parameters", f"The plant's physical parameters, {how}.", charts, [grid])


def _tile(label: str, estimate: Estimate, unit: str) -> Tile:
    interval = span(estimate.low, estimate.high)
    return Tile(label, number(estimate.value, 3), unit, interval and f"{interval} (95%)")


def _cells(estimate: Estimate, digits: int = 4) -> list[str]:
    return [number(estimate.value, digits), span(estimate.low, estimate.high, digits)]

from __future__ import annotations

import math
from pathlib import Path
from typing import Annotated, Any

import typer
from rich.cells import cell_len

from rtsid.cli import reading
from rtsid.cli.output import JsonFlag, print_json
from rtsid.logs.columns.contents import summarise
from rtsid.logs.names import counted
from rtsid.logs.samples import is_model_file, read_log


def command(
    context: typer.Context,
    file: Annotated[Path, typer.Argument(metavar="FILE", help="A log, a recording or a model.")],
    dt: reading.Dt = None,
    time: reading.Time = None,
    columns: reading.Columns = None,
    decimal: reading.Decimal = None,
    encoding: reading.Encoding = None,
    dbc: reading.Dbc = None,
    as_json: JsonFlag = False,
) -> None:
    """Show what a log, a recording or a model holds."""
    if is_model_file(file):
        from rtsid.model.model import load

        model = load(file)
        summary, lines = {"kind": "model", **model.summary()}, model.describe()
    else:
        with reading.progress_bar() as progress:
            options = reading.read_options(context.params)
            log = read_log(file, (), (), lambda share: progress("Reading", share), brief=True, **options)
        summary = summarise(log)
        lines = [
            f"{file}: {_headline(summary)}",
            "",
            *_table(summary["columns"]),
            "",
            *summary["notes"],
            *(_run(summary) if log.recording else ()),
        ]
    if as_json:
        print_json(summary)
    else:
        reading.print_lines(lines if lines[-1] else lines[:-1])


def _headline(summary: dict[str, Any]) -> str:
    rows, dt, gaps = summary["rows"], summary["dt"], summary["gaps"]
    parts = [f"a {summary['kind']} of {counted(rows, 'row')}"]
    if dt:
        parts += [f"one every {dt:.4g} s ({1 / dt:.4g} Hz)", f"{rows * dt:,.5g} s in all"]
    return ", ".join(parts + ([counted(gaps, "gap")] if gaps else []))


def _table(columns: dict[str, dict[str, Any]]) -> list[str]:
    """Padded by hand, since a narrow terminal must not cut a number short."""
    resampled = any("rows" in column for column in columns.values())
    rows = [["column", "unit", "mean", "min", "max", *(["rows", "every (s)"] if resampled else ["missing"])]]
    for name, column in columns.items():
        numbers = [f"{column[key]:.6g}" for key in ("mean", "min", "max")]
        counts = [f"{column['rows']:,}", f"{column['dt'] or math.nan:.4g}"] if resampled else [f"{column['missing']:,}"]
        rows.append([name, column["unit"], *numbers, *counts])
    widths = [max(map(cell_len, cells)) for cells in zip(*rows, strict=True)]

    def padded(place: int, cell: str) -> str:
        space = " " * (widths[place] - cell_len(cell))
        return cell + space if place < 2 else space + cell

    return ["  ".join(padded(place, cell) for place, cell in enumerate(row)) for row in rows]


def _run(summary: dict[str, Any]) -> list[str]:
    """The lines on the run that made a recording."""
    compute = summary["compute_us"]
    lines = [f"Started {summary['started']}: {summary['ticks']:,} ticks, {summary['missed']:,} missed."]
    if compute:
        lines.append(f"A tick took {compute['p50']:.0f} µs (99%: {compute['p99']:.0f} µs).")
    lines += [f"{name} ended at {value:.4g}." for name, value in summary["parameters"].items()]
    return lines + [f"{event['time_s']:9.2f} s  {event['text']}" for event in summary["events"]]

from __future__ import annotations

import contextlib
import sys
from pathlib import Path
from typing import Annotated

import typer

from rtsid.cli import reading
from rtsid.cli.output import JsonFlag, OverwriteFlag, print_json, split_commas
from rtsid.files import write_or_rescue
from rtsid.logs.fitting import fit
from rtsid.logs.names import counted
from rtsid.plants import find


def command(
    context: typer.Context,
    logs: Annotated[list[Path], typer.Argument(metavar="LOG...", help="Logs or recordings of one rig.")],
    outputs: reading.Outputs = None,
    inputs: reading.Inputs = None,
    save: Annotated[Path | None, typer.Option(metavar="MODEL", help="Save the model.")] = None,
    validate: reading.Validate = None,
    dt: reading.Dt = None,
    time: reading.Time = None,
    signal: reading.Signals = None,
    step: reading.Steps = None,
    inputs_before: reading.InputsBefore = False,
    angles: reading.Angles = None,
    lags: reading.Lags = None,
    effort: Annotated[
        float | None,
        typer.Option(metavar="SECONDS", help="Search with this much work, on all cores.  [default: up to about 3]"),
    ] = None,
    plant: reading.PlantName = None,
    network: reading.Network = None,
    noise: reading.Noise = None,
    columns: reading.Columns = None,
    decimal: reading.Decimal = None,
    encoding: reading.Encoding = None,
    dbc: reading.Dbc = None,
    overwrite: OverwriteFlag = False,
    as_json: JsonFlag = False,
) -> None:
    """Learn a model from logs or recordings, with the estimators of a live run."""
    if save:
        reading.check_target(save, [*logs, validate], overwrite)
    # A print in a user's plant must not spoil the JSON.
    with contextlib.redirect_stdout(sys.stderr), reading.progress_bar() as progress:
        result = fit(
            logs,
            split_commas(outputs),
            split_commas(inputs),
            angles=split_commas(angles),
            lags=lags,
            plant=find(plant) if plant else None,
            network=network,
            noise=noise,
            validate=validate,
            effort=effort,
            progress=progress,
            **reading.read_options(context.params),
        )
    if save:
        write_or_rescue(save, result.model.to_bytes(), overwrite)
    if as_json:
        print_json(result.summary() | {"saved": str(save) if save else None})
        return
    gaps = f", with {counted(result.gaps, 'gap')}" if result.gaps else ""
    read = f"Read {result.rows:,} rows from {', '.join(map(str, logs))}{gaps}."
    reading.print_lines(
        [read, *result.notes, "", *result.describe(), *([f"Saved the model as {save}."] if save else [])]
    )

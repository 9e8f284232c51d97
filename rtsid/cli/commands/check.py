from __future__ import annotations

from pathlib import Path
from typing import Annotated

import typer

from rtsid.cli import reading
from rtsid.cli.output import JsonFlag, print_json
from rtsid.errors import RigError


def command(
    context: typer.Context,
    model_file: Annotated[Path, typer.Argument(metavar="MODEL", help="A saved model.")],
    log: Annotated[Path, typer.Argument(help="A new log, recording or model of the same rig.")],
    tolerance: Annotated[float, typer.Option(help="Fail past this many times the model's own error.")] = 2,
    dt: reading.Dt = None,
    time: reading.Time = None,
    signal: reading.Signals = None,
    step: reading.Steps = None,
    inputs_before: reading.InputsBefore = False,
    columns: reading.Columns = None,
    decimal: reading.Decimal = None,
    encoding: reading.Encoding = None,
    dbc: reading.Dbc = None,
    as_json: JsonFlag = False,
) -> None:
    """Does a saved model still fit the rig, and what has changed? Exits with 1 if it does not fit."""
    from rtsid.logs.checking import check  # SciPy, which would double the time of `rtsid --help`

    verdict = check(model_file, log, tolerance, **reading.read_options(context.params))
    if as_json:
        print_json(verdict.summary())
    else:
        reading.print_lines(verdict.describe())
    if not verdict.ok:
        failed = ", ".join(name for name, output in verdict.outputs.items() if not output.fits)
        kinds = ", ".join(dict.fromkeys(change.kind for change in verdict.changes))
        raise RigError(f"{model_file} no longer fits {failed} in {log}." + f" What has changed: {kinds}." * bool(kinds))

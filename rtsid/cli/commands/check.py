from __future__ import annotations

from pathlib import Path
from typing import Annotated

import typer

from rtsid.cli import reading
from rtsid.cli.output import JsonFlag, print_json
from rtsid.errors import InputError, RigError
from rtsid.logs.checking import check
from rtsid.logs.columns.wraps import wrap_notes
from rtsid.logs.samples import read_samples
from rtsid.model.model import load


def command(
    context: typer.Context,
    model_file: Annotated[Path, typer.Argument(metavar="MODEL", help="A saved model.")],
    log: Annotated[Path, typer.Argument(help="A new log or recording of the same rig.")],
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
    """Does a saved model still fit the rig? Exits with 1 if it does not."""
    if not tolerance > 0:
        raise InputError(f"--tolerance must be positive, not {tolerance:g}.")
    model = load(model_file)
    advice = "Give the --signal that the model was fitted with, or name the columns with --columns."
    options = reading.read_options(context.params)
    samples = read_samples(log, model.outputs, model.inputs, advice=advice, step_s=model.dt, **options)
    verdicts = check(model, samples, tolerance)
    notes = [*samples.notes, *wrap_notes(samples, model.angles)]
    failed = [name for name, verdict in verdicts.items() if not verdict.fits]
    if as_json:
        outputs = {name: verdict._asdict() for name, verdict in verdicts.items()}
        print_json({"ok": not failed, "outputs": outputs, "notes": notes})
    else:
        lines = [f"{name}: free-run error {v.error:.3g} RMS, limit {v.limit:.3g}" for name, v in verdicts.items()]
        reading.print_lines([*notes, *lines, *([] if failed else ["The model still fits."])])
    if failed:
        raise RigError(f"{model_file} no longer fits {', '.join(failed)} in {log}.")

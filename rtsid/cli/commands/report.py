from __future__ import annotations

import contextlib
import sys
from pathlib import Path
from typing import Annotated

import typer

from rtsid.cli import reading
from rtsid.cli.output import JsonFlag, OverwriteFlag, print_json, split_commas
from rtsid.errors import InputError
from rtsid.files import write_atomically
from rtsid.logs.fitting import Fit, learn
from rtsid.logs.samples import is_model_file, read_log, read_samples, samples_of
from rtsid.model.model import load
from rtsid.plants import find
from rtsid.report.page import is_report, render

_FOR_FITTING = ("outputs", "inputs", "angles", "lags", "plant", "network", "noise")  # flags that a model cannot take


def command(
    context: typer.Context,
    file: Annotated[Path, typer.Argument(metavar="FILE", help="A log, a recording or a model.")],
    to: Annotated[Path | None, typer.Option(metavar="FILE.html", help="[default: FILE, ending in .html]")] = None,
    outputs: reading.Outputs = None,
    inputs: reading.Inputs = None,
    validate: reading.Validate = None,
    dt: reading.Dt = None,
    time: reading.Time = None,
    signal: reading.Signals = None,
    step: reading.Steps = None,
    inputs_before: reading.InputsBefore = False,
    angles: reading.Angles = None,
    lags: reading.Lags = None,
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
    """Write one self-contained HTML page about a log, a recording or a model."""
    to = to or file.parent / f"{file.stem}.html"
    reading.check_target(to, [file, validate], overwrite or is_report(to))
    options, outputs, inputs = reading.read_options(context.params), split_commas(outputs), split_commas(inputs)
    log = samples = fit = None
    with contextlib.redirect_stdout(sys.stderr), reading.progress_bar() as progress:
        if is_model_file(file):
            if flag := next((name for name in _FOR_FITTING if context.params[name] not in (None, (), [])), None):
                raise InputError(f"{file} is a model already, so --{flag} does not apply.")
            model = load(file)
            fit = Fit(model, model.samples, 0, [], {})
        else:
            physics = find(plant) if plant else None
            if physics and not outputs and not inputs:
                outputs, inputs = list(physics.measured), list(physics.inputs)
            log = read_log(file, outputs, inputs, lambda share: progress("Reading", share), brief=True, **options)
            if outputs or inputs or validate or (log.recording and log.table.rows):
                samples = samples_of(log, outputs, inputs, **options)
                fit = learn(
                    [samples],
                    angles=split_commas(angles),
                    lags=lags,
                    plant=physics,
                    network=network,
                    noise=noise,
                    progress=progress,
                )
        if validate and fit:
            samples = read_samples(
                validate, fit.model.outputs, fit.model.inputs, step_s=fit.model.dt, brief=True, **options
            )
        progress("Drawing", 0.0)
        page = render(str(file), log, fit, samples, held_out=bool(validate))
    write_atomically(to, page.encode(errors="replace"), overwrite or is_report(to))
    if as_json:
        print_json({"report": str(to), "trust": fit.model.summary()["trust"] if fit else None})
    else:
        reading.print_lines([f"Wrote {to}." + ("" if fit else " For a model too, add --outputs and --inputs.")])

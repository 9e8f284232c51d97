"""The command line: parse, call, print."""

from __future__ import annotations

import importlib
import io
import os
import pkgutil
import sys
from collections.abc import Sequence

import typer

from rtsid.cli import commands
from rtsid.descriptors import reserve_standard_descriptors
from rtsid.errors import InputError, RigError

_FAILED, _WRONG_CALL = 1, 2  # exit statuses


def main(arguments: Sequence[str] | None = None) -> int:
    arguments = list(sys.argv[1:] if arguments is None else arguments) or ["--help"]
    _replace_closed_streams()
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")  # a terminal that lacks "µ" must not cost a result
    try:
        return _application(arguments[0])(arguments, prog_name="rtsid", standalone_mode=False) or 0
    except InputError as error:
        return _fail(str(error), _WRONG_CALL)
    except RigError as error:
        return _fail(str(error), _FAILED)
    except typer.TyperException as error:
        return _fail(error.format_message(), _WRONG_CALL)


def _replace_closed_streams() -> None:
    """Python makes a closed stream None, and `print` then takes standard output in place of standard error."""
    reserve_standard_descriptors()
    for name in ("stdout", "stderr"):
        if getattr(sys, name) is None:
            setattr(sys, name, open(os.devnull, "w"))  # noqa: PTH123, SIM115


def _application(wanted: str) -> typer.Typer:
    application = typer.Typer(add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)
    application.callback(help="Online system identification beside a physical rig.")(lambda: None)
    names = [module.name for module in pkgutil.iter_modules(commands.__path__)]
    for name in [wanted] if wanted in names else names:  # importing them all would delay a run's first sample
        application.command(name)(importlib.import_module(f"{commands.__name__}.{name}").command)
    return application


def _fail(message: str, status: int) -> int:
    print(f"rtsid: {message}", file=sys.stderr)
    return status

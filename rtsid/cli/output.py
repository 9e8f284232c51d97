"""Flags and printing that every command shares."""

from __future__ import annotations

import sys
from collections.abc import Iterable
from typing import Annotated, Any

import msgspec
import typer
from rich.console import Console

JsonFlag = Annotated[bool, typer.Option("--json", help="Print one JSON object on standard output, and nothing else.")]
OverwriteFlag = Annotated[bool, typer.Option("--overwrite", help="Replace a file that exists.")]
RunOption = Annotated[int | None, typer.Option(metavar="PID", help="Which run, if several are live.")]

# Without markup, a signal named "angle [deg]" stays text.
stdout = Console(markup=False, highlight=False, emoji=False)
stderr = Console(markup=False, highlight=False, emoji=False, stderr=True)


def print_json(result: Any) -> None:
    """NaN and infinity become null, and NumPy values become plain ones."""
    sys.stdout.buffer.write(msgspec.json.encode(result, enc_hook=lambda value: value.tolist()) + b"\n")
    sys.stdout.flush()


def split_commas(values: Iterable[str] | None) -> list[str]:
    """`--inputs a,b` and `--inputs a --inputs b` mean the same."""
    return [part.strip() for value in values or () for part in value.split(",") if part.strip()]

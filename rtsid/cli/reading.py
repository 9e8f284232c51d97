"""What the commands that read a log share: the flags that say how, and a progress bar."""

from __future__ import annotations

import contextlib
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from rtsid.cli.output import split_commas, stderr, stdout
from rtsid.errors import InputError
from rtsid.files import check_writable

if TYPE_CHECKING:
    from rtsid.logs.samples import ReadOptions

_QUIET_S = 0.5  # a shorter job gets no progress bar


class Mark(StrEnum):
    point = "point"
    comma = "comma"


Text = str | None
Texts = list[str] | None
Outputs = Annotated[Texts, Option(metavar="A,B", help="The columns that the rig measures.")]
Inputs = Annotated[Texts, Option(metavar="A,B", help="The columns that drive it. None for a free swing.")]
Dt = Annotated[float | None, Option(metavar="SECONDS", help="The sample time.  [default: from the time column]")]
Time = Annotated[Text, Option(metavar="COLUMN[:UNIT]", help="The time column, as in t:ms.  [default: found]")]
Signals = Annotated[Texts, Option(metavar="NAME=FORMULA", help='Such as "speed=rate(unwrap(counts, 65536))".')]
Steps = Annotated[Texts, Option(metavar="VALUE[@SECONDS]", help="A step from 0 of an input that was not logged.")]
InputsBefore = Annotated[bool, Option("--inputs-before", help="A row shows the input that acted before it.")]
Columns = Annotated[Texts, Option(metavar="A,B,C", help="Names for the columns, in order, if a header is lacking.")]
Decimal = Annotated[Mark | None, Option(help="The decimal mark, if 1,250 could be either.  [default: found]")]
Encoding = Annotated[Text, Option(metavar="NAME", help="Such as cp1251.  [default: UTF-8, UTF-16 or cp1252]")]
Dbc = Annotated[Path | None, Option(metavar="FILE", help="The DBC file that describes a CAN log's frames.")]
Angles = Annotated[Texts, Option(metavar="A,B", help="Outputs that wrap at ±π.")]
Lags = Annotated[int | None, Option(metavar="N", help="1 if the outputs are the whole state.  [default: found]")]
PlantName = Annotated[Text, Option(metavar="FILE.py:NAME", help="Physics whose parameters to discern, or a built-in.")]
Network = Annotated[Path | None, Option(metavar="FILE", help="The plant's network from `rtsid train`.")]
Noise = Annotated[float | None, Option(help="The sensors' rough deviation, for --plant.  [default: found]")]
Validate = Annotated[Path | None, Option(metavar="LOG", help="Score the model on this log, without learning from it.")]


def read_options(flags: Mapping[str, Any]) -> ReadOptions:
    """From a command's parsed flags."""
    return {
        "dt": flags.get("dt"),
        "time": flags.get("time"),
        "signals": flags.get("signal") or (),
        "steps": flags.get("step") or (),
        "inputs_before": flags.get("inputs_before", False),
        "columns": split_commas(flags.get("columns")),
        "decimal": {"point": ".", "comma": ","}.get(flags.get("decimal") or ""),
        "encoding": flags.get("encoding"),
        "dbc": flags.get("dbc"),
    }


def check_target(target: Path, sources: Iterable[Path | None], overwrite: bool) -> None:
    """Not even --overwrite lets a result replace the data that it comes from."""
    if target.exists() and any(source and source.exists() and source.samefile(target) for source in sources):
        raise InputError(f"{target} is one of the files to read. Choose another name for the result.")
    check_writable(target, overwrite)


def print_lines(lines: Iterable[str]) -> None:
    """Control characters are replaced, so that a name from a log cannot command the terminal."""
    for line in lines:
        stdout.print("".join(c if c.isprintable() or c == "\t" else "\ufffd" for c in line), soft_wrap=True)


@contextlib.contextmanager
def progress_bar() -> Iterator[Callable[[str, float], None]]:
    """Gives a function of the task and the share done. The bar appears only on a terminal, once the job proves long."""
    started, bar = time.monotonic(), None
    with contextlib.ExitStack() as stack:

        def show(task: str, share: float) -> None:
            nonlocal bar
            if bar is None and stderr.is_terminal and time.monotonic() - started > _QUIET_S:
                from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn

                text = TextColumn("{task.description}", markup=False)
                bar = stack.enter_context(
                    Progress(text, BarColumn(), TaskProgressColumn(), console=stderr, transient=True)
                )
                bar.add_task(task, total=1)
            if bar is not None:
                bar.update(bar.task_ids[0], description=task, completed=share)

        yield show

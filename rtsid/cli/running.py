"""What the commands that run the loop share: the live view around it, and the words after it."""

from __future__ import annotations

import contextlib
import logging
import os
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from rtsid.cli.output import stdout
from rtsid.report.keys import has_keyboard, restored
from rtsid.report.live import show
from rtsid.runtime.result import Result, Status
from rtsid.runtime.run import run
from rtsid.runtime.worker import Worker

_PATIENCE_S = 3.0  # for the live view to draw its last frame


@contextlib.contextmanager
def live_view(
    title: str, seconds: float | None, as_json: bool, lines: bool = True, keys: Path | None = None
) -> Iterator[Callable[..., None]]:
    """Gives the function to call with each Status, and with the true parameters if they are known.

    `keys` is the socket of the run that the keyboard steers.
    """
    logging.getLogger("rtsid").addHandler(logging.NullHandler())  # the command prints the fault itself

    def watch(status: Status, truth: dict[str, float] | None = None, note: str = "") -> None:
        viewer.send((tuple(status), truth or {}, note))  # a plain tuple pickles several times faster

    with contextlib.ExitStack() as stack:
        keyboard = (os.dup(0), keys) if keys and has_keyboard() else None
        if keyboard:
            stack.callback(os.close, keyboard[0])
            stack.enter_context(restored(keyboard[0]))  # here as well as in the viewer, since either may be killed
        lines, descriptors = lines and not as_json, keyboard[:1] if keyboard else ()
        viewer = Worker(show, title, seconds, as_json, lines, keyboard, descriptors=descriptors)
        stack.callback(viewer.finish, _PATIENCE_S)
        # A print in a user's controller must not spoil the JSON.
        with contextlib.redirect_stdout(sys.stderr if as_json else sys.stdout):
            yield watch


def run_until_stopped(*arguments: Any, **options: Any) -> Result:
    """For a command, a signal is one of the usual ways for a run to end, once the run has begun."""
    try:
        return run(*arguments, **options)
    except KeyboardInterrupt as interrupt:
        result: Result | None = getattr(interrupt, "result", None)
        if result is None:
            raise
        return result


def print_result(result: Result) -> None:
    compute = result.timing["compute"]
    stdout.print(
        f"{result.ticks} ticks, {result.missed} missed, {result.samples} samples learned. "
        f"A tick took {compute['p50']:.0f} µs (99%: {compute['p99']:.0f} µs).",
        soft_wrap=True,
    )
    if result.counts:
        stdout.print("; ".join(f"{kind}: {count}" for kind, count in result.counts.items()), soft_wrap=True)

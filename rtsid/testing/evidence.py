"""The HTML report that a failed test leaves beside each of its runs: the signals, events and timing."""

from __future__ import annotations

from pathlib import Path

from rtsid.errors import InputError
from rtsid.files import write_atomically
from rtsid.logs.samples import read_log
from rtsid.report.page import render


def report(run: Path) -> str:
    """Says where both are. A report that cannot be made must not hide the test's own failure."""
    page = run.with_suffix(".html")
    try:
        html = render(str(run), read_log(run, brief=True), None, None, held_out=False)
        write_atomically(page, html.encode(errors="replace"))
    except InputError as error:
        return f"The run is recorded in {run}. It has no report: {error}"
    return f"The run is recorded in {run}, and shown in {page}"

from __future__ import annotations

from pathlib import Path
from typing import Annotated

import typer

from rtsid.cli.output import JsonFlag, OverwriteFlag, print_json
from rtsid.cli.reading import check_target, print_lines, progress_bar
from rtsid.files import write_or_rescue
from rtsid.runtime.replay import replay

_VERDICTS = {
    True: "This is the run's model, bit for bit.",
    False: "This differs from the run's model, as it may with another version of rtsid or another processor.",
    None: "This is the model of the samples that are in the file.",
}


def command(
    recording: Annotated[Path, typer.Argument(help="What `rtsid run --record` wrote.")],
    save: Annotated[Path | None, typer.Option(metavar="MODEL", help="Save the model.")] = None,
    overwrite: OverwriteFlag = False,
    as_json: JsonFlag = False,
) -> None:
    """Learn a run's model again from its recording, and check that it is the same."""
    if save:
        check_target(save, [recording], overwrite)
    with progress_bar() as progress:
        model, identical, notes = replay(recording, progress)
    if save:
        write_or_rescue(save, model.to_bytes(), overwrite)
    if as_json:
        summary = model.summary()
        verdict = {"samples": model.samples, "identical": identical, "notes": notes}
        print_json(verdict | {"trust": summary["trust"], "model": summary})
    else:
        print_lines([*(f"Note: {note}" for note in notes), *model.describe(), _VERDICTS[identical]])

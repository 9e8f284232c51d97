from __future__ import annotations

from typing import Annotated

from typer import Argument

from rtsid.cli.output import JsonFlag, RunOption, print_json, split_commas, stdout
from rtsid.cli.platforms import require_posix
from rtsid.rig import name_and_number
from rtsid.runtime.remote import Request, ask, find_run


def command(
    changes: Annotated[list[str], Argument(metavar="NAME=VALUE...", help="Each replaces a set-point or its schedule.")],
    run: RunOption = None,
    as_json: JsonFlag = False,
) -> None:
    """Change set-points of a live run on this computer: all of them, or none."""
    require_posix()
    setpoints = dict(name_and_number(text, "rtsid set speed=450") for text in split_commas(changes))
    result = ask(find_run(run), Request("set", setpoints=setpoints))
    if as_json:
        print_json(result)
    else:
        present = ", ".join(f"{name} {value:.10g}" for name, value in result["setpoints"].items())
        stdout.print(f"Following {present}.", soft_wrap=True)

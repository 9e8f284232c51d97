from __future__ import annotations

import time

from rtsid.cli.output import JsonFlag, RunOption, print_json, stdout
from rtsid.cli.platforms import require_posix
from rtsid.errors import RigError
from rtsid.runtime.remote import Request, ask, find_run, is_live

_LAST_FIT_S = 120.0  # the longest wait for the run to fit and save its last model
_LOOK_EVERY_S = 0.05


def command(run: RunOption = None, as_json: JsonFlag = False) -> None:
    """Make the rig of a live run on this computer safe, and wait until the run has saved its files."""
    require_posix()
    path = find_run(run)
    result = ask(path, Request("stop"))
    if not (as_json or result["fault"]):
        stdout.print(f"Run {path.stem} has stopped, and drives nothing.", soft_wrap=True)
    give_up = time.monotonic() + _LAST_FIT_S
    while not result["fault"] and is_live(path) and time.monotonic() < give_up:
        time.sleep(_LOOK_EVERY_S)
    if as_json:
        print_json(result)
    if result["fault"]:
        raise RigError(f"run {path.stem} has ended on a fault: {result['fault']}")

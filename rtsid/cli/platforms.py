"""The loop needs POSIX terminals, signals and pipes.

`--help` imports every command. So one that needs a rig imports the loop only after it has called `require_posix`.
"""

import platform

from rtsid.errors import InputError


def require_posix() -> None:
    if platform.system() == "Windows":
        raise InputError(
            "this command needs Linux, such as a Raspberry Pi's. "
            "Those that work on Windows are check, export, fit, inspect, replay, report, train and tune."
        )

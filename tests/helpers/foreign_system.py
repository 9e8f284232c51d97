"""The command line, without what Windows or macOS lacks: python foreign_system.py SYSTEM 'CALL' ['CALL' ...]

It prints each call's exit status and standard error as JSON. What is missing is as Python's library reference has it.
"""

import asyncio  # noqa: F401, as the standard library picks its own POSIX or Windows parts on import
import contextlib
import io
import json
import multiprocessing.connection  # noqa: F401
import os
import platform
import select
import shlex
import signal
import socket
import subprocess  # noqa: F401
import sys
import time
import uuid  # noqa: F401

import numpy.random  # noqa: F401

WINDOWS_SIGNALS = {"SIGABRT", "SIGFPE", "SIGILL", "SIGINT", "SIGSEGV", "SIGTERM", "SIG_DFL", "SIG_IGN"}


def remove(module, *names):
    for name in names:
        delattr(module, name)


def become_macos():
    scheduling = [name for name in dir(os) if name.startswith(("sched_get", "sched_set", "sched_rr", "sched_param"))]
    remove(os, *scheduling, "SCHED_BATCH", "SCHED_IDLE", "SCHED_RESET_ON_FORK", "pipe2", "waitid")
    remove(signal, "SIGPWR", "SIGRTMIN", "SIGRTMAX")
    remove(time, "CLOCK_BOOTTIME")
    platform.system = lambda: "Darwin"


def become_windows():
    become_macos()
    sys.modules |= dict.fromkeys(["fcntl", "grp", "pty", "pwd", "resource", "termios", "tty"])
    sys.modules |= dict.fromkeys(["rtsid._failsafe", "rtsid._tick"])  # setup.py leaves them out
    remove(
        os, "fork", "register_at_fork", "getuid", "nice", "openpty", "sysconf", "O_CLOEXEC", "O_NOCTTY", "O_NONBLOCK"
    )
    remove(signal, *{name for name in dir(signal) if name.startswith(("SIG", "pthread_"))} - WINDOWS_SIGNALS)
    remove(select, "poll")
    remove(socket, "AF_UNIX")
    remove(time, "CLOCK_MONOTONIC", "clock_gettime")
    platform.system = lambda: "Windows"


def call(line):
    from rtsid.cli import main

    with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()) as errors:
        return main(shlex.split(line)), errors.getvalue()


if __name__ == "__main__":
    {"Windows": become_windows, "macOS": become_macos}[sys.argv[1]]()
    print(json.dumps({line: call(line) for line in sys.argv[2:]}))

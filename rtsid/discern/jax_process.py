"""Calls into JAX, in an interpreter of their own.

JAX's threads never end. In the caller's process they could deadlock a later fork, such as the emulator's.
"""

from __future__ import annotations

import os
import pickle
import subprocess
import sys
from collections.abc import Callable
from contextlib import suppress
from pkgutil import resolve_name
from typing import Any

from rtsid.errors import InputError

# multiprocessing's "spawn" would run the user's script again.
_BOOT = "import sys; sys.path[:] = sys.argv[1:]; import rtsid.discern.jax_process as a; a.serve()"


def call_in_process(name: str, *arguments: Any, progress: Callable[[int], object] | None = None) -> Any:
    """Calls `name`, which is "module:function", in a new interpreter, and returns its result.

    With `progress`, the function gets a last argument that calls it.
    """
    command = [sys.executable, "-P", "-c", _BOOT, *sys.path]
    # In its own session, Ctrl-C reaches only the caller.
    child = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, start_new_session=True)
    assert child.stdin and child.stdout
    with suppress(BrokenPipeError, EOFError), child:
        try:
            pickle.dump((name, arguments, progress is not None), child.stdin)
            child.stdin.close()
            while True:
                done, value = pickle.load(child.stdout)
                if done:
                    return value
                if progress:
                    progress(value)
        finally:
            child.kill()
    raise InputError("the process that trains the network ended early. It needs about 1 GB of memory.")


def serve() -> None:
    """The child's side: it reads one call from standard input, and replies with its progress and then its result."""
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # what a library prints is no reply

    def reply(value: Any, done: bool = False) -> None:
        pickle.dump((done, value), replies)
        replies.flush()

    name, arguments, reports = pickle.load(sys.stdin.buffer)
    with suppress(BrokenPipeError), replies:  # the caller has gone
        reply(resolve_name(name)(*arguments, *[reply] * reports), done=True)

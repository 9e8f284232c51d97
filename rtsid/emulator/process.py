"""The emulator in a process of its own, so that it keeps time whatever the host does."""

from __future__ import annotations

import gc
import multiprocessing
import os
import shutil
import signal
import tempfile
from collections.abc import Callable, Mapping, Sequence
from contextlib import closing, suppress
from multiprocessing.connection import Connection
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from rtsid.emulator.bench import Bench, BoardStatus
from rtsid.emulator.faults import Fault
from rtsid.emulator.terminal import Terminal
from rtsid.errors import InputError, RigError

if TYPE_CHECKING:
    from rtsid.adapters.standins import Subject


class Emulator:
    """`with Emulator("motor", "framed", noise=2) as board:` serves `board.port`. The options are those of `Bench`."""

    def __init__(self, plant: Subject = "motor", protocol: str = "text", **options: Any) -> None:
        bench = Bench(plant, protocol, **options)
        self.rig, self.plant = bench.rig, bench.plant
        self._folder = tempfile.mkdtemp(prefix="rtsid-")
        self.port = str(Path(self._folder, "port"))
        self._pipe, theirs = multiprocessing.Pipe()
        # Forked, since a plant's derivative may be a lambda, which cannot be sent to a fresh interpreter.
        context = multiprocessing.get_context("fork")
        self._process = context.Process(target=_serve, args=(bench, Path(self.port), theirs), daemon=True)
        self._process.start()
        theirs.close()
        self.status()

    def status(self) -> BoardStatus:
        status: BoardStatus = self._ask(Bench.status)
        return status

    def inject(self, kind: str, seconds: float = 1.0) -> None:
        """Start a fault now."""
        self._ask(Bench.inject, Fault(kind, self.status().time_s, seconds))

    def change(self, **parameters: float) -> None:
        """Give some of the plant's parameters new values."""
        self._ask(Bench.change, parameters)

    def schedule(self, changes: Mapping[float, Mapping[str, float]], faults: Sequence[Fault]) -> None:
        """Their times count from now."""
        self._ask(Bench.schedule, changes, faults)

    def close(self) -> None:
        with suppress(OSError):
            self._pipe.send(None)  # not only the pipe's end: a process forked later may hold that open
        self._pipe.close()
        self._process.join()
        shutil.rmtree(self._folder, ignore_errors=True)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _ask(self, method: Callable[..., Any], *arguments: Any) -> Any:
        try:
            with suppress(BrokenPipeError):  # its last words may still be there to read
                self._pipe.send((method, arguments))
            answer = self._pipe.recv()
        except (EOFError, OSError) as error:
            raise RigError("the emulator has stopped.") from error
        if isinstance(answer, Exception):
            raise answer
        return answer


def _serve(bench: Bench, link: Path, pipe: Connection) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # on Ctrl-C the host must still reach the board, to make it safe
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    gc.freeze()
    os.closerange(3, pipe.fileno())  # an inherited serial port would stay locked
    os.closerange(pipe.fileno() + 1, os.sysconf("SC_OPEN_MAX"))
    with suppress(EOFError, ConnectionError, KeyboardInterrupt), closing(Terminal(bench, link)) as terminal:
        try:
            while True:
                if terminal.step([pipe.fileno()]):
                    if (request := pipe.recv()) is None:
                        break
                    pipe.send(_answer(bench, *request))
        except RigError as error:
            pipe.send(RigError(f"the emulator has stopped: {error}"))
    with suppress(OSError):
        link.parent.rmdir()


def _answer(bench: Bench, method: Callable[..., Any], arguments: tuple[Any, ...]) -> Any:
    try:
        return method(bench, *arguments)
    except InputError as error:
        return error

"""Reaching a live run on this computer: where its socket is, and one request with its reply."""

from __future__ import annotations

import contextlib
import os
import select
import signal
import socket
import stat
import struct
import tempfile
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import msgspec

from rtsid.errors import InputError, RigError

if TYPE_CHECKING:
    from rtsid.model.model import Model

_PATIENCE_S = {"set": 40.0, "stop": 40.0, "status": 15.0, "model": 5.0}  # longer than a station may wait for its loop
_STOP_S = 0.5  # then the loop is signalled from here, in case its station has died or hangs
_CREDENTIALS = struct.Struct("iII")


class Order(NamedTuple):
    """From the station to the loop."""

    source: str
    """For the recording: "the page", say."""
    setpoints: dict[str, float] | None = None
    """None is a stop."""


class Request(msgspec.Struct):
    """To the station: status, set, stop, or from the modeller, model."""

    do: str
    source: str = "the command line"
    setpoints: dict[str, float] = {}
    model: bytes = b""
    description: list[str] = []


class Reply(msgspec.Struct):
    result: dict[str, Any] = {}
    refusal: str | None = None
    failure: str | None = None


def runs_folder() -> Path:
    """Not XDG_RUNTIME_DIR, which a login has and a system service of the same user lacks."""
    folder = Path(tempfile.gettempdir(), f"rtsid-{os.getuid()}")
    try:
        folder.mkdir(mode=0o700, exist_ok=True)
        found = folder.lstat()
    except OSError as error:
        raise InputError(f"cannot make {folder}: {error.strerror}.") from error
    if not stat.S_ISDIR(found.st_mode) or found.st_uid != os.getuid() or found.st_mode & 0o077:
        raise InputError(f"{folder} is not a folder of yours alone. Remove it, or set TMPDIR.")
    return folder


def socket_path(process: int) -> Path:
    return runs_folder() / str(process)


def find_run(process: int | None = None) -> Path:
    """The socket of that run, or of the only one."""
    live = {path.stem: path for path in sorted(runs_folder().glob("[0-9]*")) if is_live(path)}
    if process is not None and str(process) not in live:
        raise InputError(f"no run of yours has the process id {process}. Live runs: {', '.join(live) or 'none'}.")
    if not live:
        raise InputError("no run of yours is live on this computer.")
    if process is None and len(live) > 1:
        raise InputError(f"{len(live)} runs are live. Choose one with {' or '.join(map(_choice, live.values()))}.")
    return live[str(process)] if process is not None else next(iter(live.values()))


def is_live(path: Path) -> bool:
    """A power cut or `kill -9` may leave a socket behind."""
    with socket.socket(socket.AF_UNIX) as probe:
        probe.setblocking(False)
        try:
            probe.connect(str(path))
        except OSError as error:
            return isinstance(error, BlockingIOError)
    return True


def ask(path: Path, request: Request) -> dict[str, Any]:
    """Raises InputError for a refusal, and RigError if the run fails to answer."""
    try:
        with socket.socket(socket.AF_UNIX) as link, link.makefile("rb") as replies:
            link.settimeout(_PATIENCE_S[request.do])
            link.connect(str(path))
            link.sendall(msgspec.msgpack.encode(request))
            link.shutdown(socket.SHUT_WR)
            if request.do == "stop" and not select.select([link], [], [], _STOP_S)[0]:
                _signal_listener(link)
            reply = msgspec.msgpack.decode(replies.read(), type=Reply)
    except (OSError, msgspec.DecodeError) as error:
        ended = not is_live(path)
        why = "has ended without an answer. See its own output" if ended else "does not answer"
        raise RigError(f"run {path.stem} {why}.") from error
    if reply.refusal or reply.failure:
        raise InputError(reply.refusal) if reply.refusal else RigError(reply.failure)
    return reply.result


def send_model(path: Path, model: Model) -> None:
    """From the modeller straight to the station, so that no tick carries it."""
    with contextlib.suppress(RigError):
        ask(path, Request("model", model=model.to_bytes(), description=model.describe()))


def _signal_listener(link: socket.socket) -> None:
    """The loop made the socket, and so is its peer. One in another container has the id 0."""
    process, _, _ = _CREDENTIALS.unpack(link.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, _CREDENTIALS.size))
    if process:
        os.kill(process, signal.SIGTERM)


def _choice(path: Path) -> str:
    with contextlib.suppress(RigError):
        return f"--run {path.stem} ({ask(path, Request('status'))['rig']})"
    return f"--run {path.stem}"

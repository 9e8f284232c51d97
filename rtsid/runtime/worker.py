"""Work that must stay off the tick, in a process that the loop never waits for.

There is no thread on the loop's side: one would delay ticks through the interpreter lock.
"""

from __future__ import annotations

import contextlib
import fcntl
import os
import pickle
import select
import signal
import struct
import subprocess
import sys
from collections.abc import Callable, Iterator
from typing import Any, BinaryIO

Service = Callable[..., Iterator[Any]]
"""Called in the worker with the incoming messages and further arguments. What it yields goes back."""

OUTBOX_BYTES = 8 << 20  # about a minute of blocks at the highest rate, for a disk that stalls
_PIPE_BYTES = 1 << 20  # the most that Linux grants without privilege
_WRITE_BYTES = 1 << 16  # bounds the copying in one tick
_NICENESS = 5  # a worker gives way to the loop even if that was refused its real-time priority
_LENGTH = struct.Struct("<I")
_BOOT = "import sys; sys.path[:] = sys.argv[3:]; import rtsid.runtime.worker as w; w.serve(*map(int, sys.argv[1:3]))"


class Worker:
    def __init__(self, service: Service, *arguments: Any, descriptors: tuple[int, ...] = ()) -> None:
        their_input, self._requests = os.pipe()
        self._replies, their_output = os.pipe()
        # Its own session, so that Ctrl-C reaches only the loop. The worker ends when its input does.
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-c", _BOOT, str(their_input), str(their_output), *sys.path],
            stdin=subprocess.DEVNULL,
            pass_fds=(their_input, their_output, *descriptors),
            start_new_session=True,
            env=os.environ | {"OPENBLAS_NUM_THREADS": "1", "PYTHONIOENCODING": ":replace"},
        )
        os.close(their_input)
        os.close(their_output)
        self._outbox, self._inbox = bytearray(_framed((service, arguments))), bytearray()
        for descriptor in (self._requests, self._replies):
            with contextlib.suppress(AttributeError, OSError):  # Linux only, and only up to a quota
                fcntl.fcntl(descriptor, fcntl.F_SETPIPE_SZ, _PIPE_BYTES)
        while self._outbox:  # the arguments may be megabytes, which no tick is to carry
            self._flush()
        for descriptor in (self._requests, self._replies):
            os.set_blocking(descriptor, False)
        readable = select.poll()
        readable.register(self._replies, select.POLLIN)
        self.poll = readable.poll
        """Takes milliseconds to wait. It is true if `receive` has something to do, and far cheaper."""
        self.alive = True

    def suspended(self) -> bool:
        """As by SIGSTOP. Its pipe would go on taking messages for minutes."""
        try:
            return os.waitid(os.P_PID, self._process.pid, os.WSTOPPED | os.WNOHANG | os.WNOWAIT) is not None
        except (AttributeError, ChildProcessError):  # older Pythons lack it on macOS; it has ended
            return False

    def send(self, message: Any) -> bool:
        """False if the worker is dead, or so far behind that the message was dropped."""
        accepted = self.alive and len(self._outbox) < OUTBOX_BYTES
        if accepted:
            self._outbox += _framed(message)
        self._flush()
        return accepted

    @property
    def midway(self) -> bool:
        """Whether a long message has begun to leave or to arrive, which only `receive` carries on."""
        return bool(self._outbox or self._inbox)

    def receive(self) -> list[Any]:
        if self._outbox:
            self._flush()
        if not self.alive or not self.poll(0):
            return []
        chunk = os.read(self._replies, _WRITE_BYTES)
        self.alive = bool(chunk)
        self._inbox += chunk
        replies = []
        while len(self._inbox) >= _LENGTH.size:
            end = _LENGTH.size + _LENGTH.unpack_from(self._inbox)[0]
            if len(self._inbox) < end:
                break
            replies.append(pickle.loads(self._inbox[_LENGTH.size : end]))
            del self._inbox[:end]
        return replies

    def finish(self, patience_s: float) -> list[Any]:
        """Let it work off what was sent, for as long as it makes progress. Returns its last replies."""
        self._process.send_signal(signal.SIGCONT)
        replies = []
        while self.alive and self._outbox and any(select.select([self._replies], [self._requests], [], patience_s)):
            replies += self.receive()
        os.close(self._requests)
        self._outbox.clear()
        while self.alive and self.poll(1000 * patience_s):
            replies += self.receive()
        os.close(self._replies)
        self._process.kill()
        with contextlib.suppress(subprocess.TimeoutExpired):  # a process inside a disk write cannot be killed
            self._process.wait(1)
        return replies

    def _flush(self) -> None:
        try:
            del self._outbox[: os.write(self._requests, self._outbox[:_WRITE_BYTES])]
        except BlockingIOError:
            pass
        except BrokenPipeError:
            self._outbox.clear()


def serve(requests: int, replies: int) -> None:
    """The worker's side."""
    os.nice(_NICENESS)
    with contextlib.suppress(AttributeError, OSError):  # a batch process does not preempt the loop that wakes it
        os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))
    messages = _messages(os.fdopen(requests, "rb"))
    for service, arguments in messages:
        for reply in service(messages, *arguments):
            unsent = _framed(reply)
            with contextlib.suppress(BrokenPipeError):  # the loop was killed, but what it sent still counts
                while unsent:
                    unsent = unsent[os.write(replies, unsent) :]


def _framed(message: Any) -> bytes:
    body = pickle.dumps(message)
    return _LENGTH.pack(len(body)) + body


def _messages(stream: BinaryIO) -> Iterator[Any]:
    while len(head := stream.read(_LENGTH.size)) == _LENGTH.size:
        (size,) = _LENGTH.unpack(head)
        if len(body := stream.read(size)) == size:
            yield pickle.loads(body)

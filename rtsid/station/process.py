"""The station's threads: one reads the loop's messages, one serves clients, and the main one passes orders on."""

from __future__ import annotations

import asyncio
import contextlib
import os
import queue
import signal
import socket
import threading
from collections.abc import Iterator
from functools import partial
from typing import Any

import msgspec

from rtsid.errors import InputError, RigError
from rtsid.runtime.remote import Order, Reply, Request
from rtsid.station.run import LiveRun
from rtsid.station.setup import Setup

_LAST_REPLIES_S = 0.01  # to answer the clients that were waiting for the run to end


class _Listening(socket.socket):
    def listen(self, _: int = 0, /) -> None:
        """asyncio would listen again, and so take the loop's place as the peer that `rtsid stop` may signal."""


def orders(messages: Iterator[Any], setup: Setup) -> Iterator[tuple[Any, ...]]:
    """The station's main thread: yields each client's `Order` to the loop, and follows a stop with SIGTERM."""
    outbox: queue.SimpleQueue[Order | None] = queue.SimpleQueue()

    def work() -> None:
        try:
            asyncio.run(_serve(messages, setup, LiveRun(setup, outbox.put)))
        finally:
            outbox.put(None)

    threading.Thread(target=work, daemon=True).start()
    for order in iter(outbox.get, None):
        yield tuple(order)
        if order.setpoints is None and os.getppid() == setup.process:  # if it has died, another may have its id
            os.kill(setup.process, signal.SIGTERM)


async def _serve(messages: Iterator[Any], setup: Setup, run: LiveRun) -> None:
    loop = asyncio.get_running_loop()

    def read() -> None:
        for message in messages:
            loop.call_soon_threadsafe(run.take, message)

    async with contextlib.AsyncExitStack() as stack:
        if setup.web is not None:
            from rtsid.station.web import serving

            await stack.enter_async_context(serving(run, socket.socket(fileno=setup.web), setup.token))
        await asyncio.start_unix_server(partial(_answer, run), sock=_Listening(fileno=setup.local))
        await asyncio.to_thread(read)
        setup.path.unlink(missing_ok=True)
        run.note_pipe_closed()
        await asyncio.sleep(_LAST_REPLIES_S)


async def _answer(run: LiveRun, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    # Python 3.11 prints a traceback for a handler that is cancelled, as all are when the station ends.
    with contextlib.closing(writer), contextlib.suppress(OSError, msgspec.DecodeError, asyncio.CancelledError):
        request = msgspec.msgpack.decode(await reader.read(), type=Request)
        try:
            reply = Reply(await _result(run, request))
        except InputError as error:
            reply = Reply(refusal=str(error))
        except RigError as error:
            reply = Reply(failure=str(error))
        writer.write(msgspec.msgpack.encode(reply, enc_hook=float))
        await writer.drain()


async def _result(run: LiveRun, request: Request) -> dict[str, Any]:
    match request.do:
        case "status":
            await run.started()
            return run.summary() | {"page": run.setup.url or None}
        case "set":
            return await run.set(request.setpoints, request.source)
        case "stop":
            return await run.stop(request.source)
        case "model":
            run.take_model(request.model, request.description)
            return {}
    raise InputError(f'a run does not know "{request.do}".')

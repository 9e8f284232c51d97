"""The live page and its API. docs/live.md lists the routes."""

from __future__ import annotations

import asyncio
import contextlib
import hmac
import logging
import math
import secrets
import socket
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import jinja2
import msgspec
from aiohttp import web
from aiohttp.typedefs import Handler

import rtsid.report
from rtsid.errors import InputError, RigError
from rtsid.station import metrics
from rtsid.station.downloads import Downloads
from rtsid.station.history import KEPT_S
from rtsid.station.run import LiveRun

_MOST_CONNECTIONS = 200
_LARGEST_REQUEST_BYTES = 16_384
_FAREWELL_S = 0.5  # the server outlasts its run by this, so that an open page learns how it ended
_HEADERS = {
    "Cache-Control": "no-store",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
    "Cross-Origin-Resource-Policy": "same-origin",
}
_POLICY = "default-src 'none'; frame-ancestors 'none'; base-uri 'none'; form-action 'none'"


class _Window(msgspec.Struct):
    seconds: Annotated[float, msgspec.Meta(ge=0.01, le=KEPT_S)] = 60.0
    end_s: Annotated[float, msgspec.Meta(ge=0, le=1e12)] | None = None
    points: Annotated[int, msgspec.Meta(ge=2, le=4000)] = 1000


class _Site:
    def __init__(self, run: LiveRun, token: str) -> None:
        self._run, self._token = run, token.encode()
        self.asked_at = -math.inf
        loader = jinja2.FileSystemLoader([Path(__file__).parent, *rtsid.report.__path__])
        self._nonce = secrets.token_urlsafe(16)
        # One document, so that no request goes without the token. No name or other text of the run is in it.
        self._page = (
            jinja2.Environment(loader=loader)
            .get_template("live.html")
            .render(nonce=self._nonce, source=lambda name: loader.get_source(jinja2.Environment(), name)[0])
        )

    def application(self) -> web.Application:
        application = web.Application(middlewares=[self._guarded], client_max_size=_LARGEST_REQUEST_BYTES)
        downloads = Downloads(self._run)
        application.add_routes(
            [
                web.get("/", self._show),
                web.get("/api/status", self._status),
                web.get("/api/history", self._history),
                web.post("/api/setpoints", self._set),
                web.post("/api/stop", self._stop),
                web.get("/api/model", partial(_download, downloads.model, "live.model")),
                web.get("/api/report", partial(_download, downloads.report, "report.html")),
                web.get("/api/gains", partial(_download, downloads.gains, "gains.txt")),
                web.get("/metrics", self._metrics),
            ]
        )
        return application

    @web.middleware
    async def _guarded(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        """Checks the token and the origin. The token is in no cookie, so another site cannot forge a request (CSRF)."""
        given = request.headers.get("Authorization", "").removeprefix("Bearer ") or request.query.get("token", "")
        origin = request.headers.get("Origin")
        if not hmac.compare_digest(given.encode(errors="replace"), self._token):
            response: web.StreamResponse = _error(
                401, "this needs the run's token. `rtsid status` shows the address with it."
            )
            response.headers["WWW-Authenticate"] = "Bearer"
        elif origin is not None and origin.partition("://")[2] != request.host:
            response = _error(403, "another site's page may not use this run.")
        else:
            self.asked_at = time.monotonic()
            response = await _handled(request, handler)
        response.headers.update(_HEADERS)
        response.headers.setdefault("Content-Security-Policy", _POLICY)
        return response

    async def _show(self, _: web.Request) -> web.Response:
        own = f"'nonce-{self._nonce}'"
        policy = f"{_POLICY}; script-src {own}; style-src {own}; connect-src 'self'; img-src data:"
        return web.Response(text=self._page, content_type="text/html", headers={"Content-Security-Policy": policy})

    async def _status(self, _: web.Request) -> web.Response:
        return _json(self._run.summary())

    async def _history(self, request: web.Request) -> web.Response:
        window = msgspec.convert(dict(request.query), _Window, strict=False)
        if self._run.traces is None:
            raise InputError("the rig is not open yet.")
        return _json(self._run.traces.window(window.seconds, window.end_s, window.points))

    async def _set(self, request: web.Request) -> web.Response:
        setpoints = msgspec.json.decode(await request.read(), type=dict[str, float])
        return _json(await self._run.set(setpoints, _source(request)))

    async def _stop(self, request: web.Request) -> web.Response:
        return _json(await self._run.stop(_source(request)))

    async def _metrics(self, _: web.Request) -> web.Response:
        body = metrics.exposition(self._run.summary())
        return web.Response(body=body, headers={"Content-Type": metrics.CONTENT_TYPE})


@contextlib.asynccontextmanager
async def serving(run: LiveRun, listener: socket.socket, token: str) -> AsyncIterator[None]:
    logging.getLogger("aiohttp").setLevel(logging.CRITICAL)  # a stranger's garbage is not to fill the run's terminal
    site = _Site(run, token)
    runner = web.AppRunner(site.application(), access_log=None, shutdown_timeout=0.1, auto_decompress=False)
    await runner.setup()

    def connection() -> asyncio.Protocol:
        """Idle connections must not use up the descriptors that a stop needs, so the oldest gives way."""
        assert runner.server
        for oldest in runner.server.connections[:-_MOST_CONNECTIONS]:
            if oldest.transport:
                oldest.transport.abort()
        return runner.server()

    server = await asyncio.get_running_loop().create_server(connection, sock=listener)
    try:
        yield
        await asyncio.sleep(_FAREWELL_S * (time.monotonic() - site.asked_at < 2 * _FAREWELL_S))
    finally:
        server.close()
        await runner.cleanup()


async def _handled(request: web.Request, handler: Handler) -> web.StreamResponse:
    try:
        return await handler(request)
    except InputError as error:
        return _error(400, str(error))
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        return _error(400, f"the request is wrong: {error}.")
    except RigError as error:
        return _error(504, str(error))
    except web.HTTPError as error:
        return _error(error.status, f"{error.reason.lower()}.")


async def _download(make: Callable[[], Awaitable[bytes]], name: str, _: web.Request) -> web.Response:
    return web.Response(body=await make(), headers={"Content-Disposition": f'attachment; filename="{name}"'})


def _source(request: web.Request) -> str:
    return f"the page at {request.remote}"


def _json(value: Any, status: int = 200) -> web.Response:
    """NaN and infinity become null."""
    return web.Response(body=msgspec.json.encode(value, enc_hook=float), status=status, content_type="application/json")


def _error(status: int, text: str) -> web.Response:
    return _json({"error": text}, status)

"""The run as the station knows it, and the two things that a client may ask of it."""

from __future__ import annotations

import asyncio
import contextlib
import time
from collections import deque
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from rtsid.errors import InputError, RigError
from rtsid.rig import Rig
from rtsid.runtime.remote import Order
from rtsid.runtime.result import Status
from rtsid.station.setup import RunState, Setup

if TYPE_CHECKING:
    from rtsid.station.traces import Traces

_EVENTS_KEPT = 100
_PATIENCE_S = 5.0  # a user's `safe_stop` may take 3 s
_MOST_SETPOINTS = 64
_NOT_STARTED = Status(0.0, 0, 0, 0, False, {}, [], {}, {}, {}, {}, None, (0.0, 0.0), "", [])


class LiveRun:
    def __init__(self, setup: Setup, order: Callable[[Order], None]) -> None:
        self.setup, self._order = setup, order
        self.rig: Rig | None = None
        self.status = _NOT_STARTED
        self.traces: Traces | None = None
        self.model, self._description = b"", list[str]()
        self._events: deque[tuple[float, str]] = deque(maxlen=_EVENTS_KEPT)
        self._heard = time.monotonic()
        self._started, self._ended, self._turn = asyncio.Event(), asyncio.Event(), asyncio.Lock()
        self._answer: asyncio.Future[dict[str, float] | str] | None = None
        self._fault: str | None = None
        self._stopping = False

    def take(self, message: tuple[Any, ...]) -> None:
        """Handles one message from the loop's `Steering`."""
        self._heard = time.monotonic()
        match message:
            case "open", rig:
                self.rig = rig
                if self.setup.web is not None:
                    from rtsid.station.traces import Traces

                    self.traces = Traces(rig)
            case "update", fields, samples, dt, plan:
                self.status = Status(*fields)
                self._events.extend(self.status.events)
                self._started.set()
                if self.traces:
                    self.traces.add(self.status, samples, dt, plan)
            case "answer", answer if self._answer and not self._answer.done():
                self._answer.set_result(answer)
            case "end", fault:
                self._end(fault)

    def take_model(self, content: bytes, description: list[str]) -> None:
        self.model, self._description = content, description
        if self.traces:
            self.traces.take_model(content)

    def note_pipe_closed(self) -> None:
        """If the loop has not said that it ended, its process has died."""
        if not self._ended.is_set():
            self._end("the run's process has died, so check the rig." if self._started.is_set() else None)

    async def started(self) -> None:
        """Waits a little for the first sample."""
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(self._started.wait(), _PATIENCE_S)

    async def set(self, setpoints: dict[str, float], source: str) -> dict[str, Any]:
        if not 0 < len(setpoints) <= _MOST_SETPOINTS:
            raise InputError(f"name from 1 to {_MOST_SETPOINTS} set-points, not {len(setpoints)}.")
        await self.started()
        async with self._turn:
            if self.rig is None or self._state() is not RunState.RUNNING:
                raise InputError("the run has ended." if self._ended.is_set() else "the rig has sent no sample yet.")
            if self._answer and not self._answer.done():
                raise RigError("the loop has not yet answered the last change.")
            self._answer = answer = asyncio.get_running_loop().create_future()
            self._order(Order(source, setpoints))
            await asyncio.wait([answer], timeout=_PATIENCE_S + 2 * self.rig.dt)
        if not answer.done():
            raise RigError("the loop does not answer. The change still waits for it.")
        if isinstance(taken := answer.result(), str):
            raise InputError(taken)
        self.status = self.status._replace(setpoints={**self.status.setpoints, **taken})
        return {"setpoints": self.status.setpoints}

    async def stop(self, source: str) -> dict[str, Any]:
        """Returns once the safe values have been sent."""
        if not (self._ended.is_set() or self._stopping):
            self._stopping = True
            self._order(Order(source))
        try:
            await asyncio.wait_for(self._ended.wait(), _PATIENCE_S)
        except TimeoutError:
            self._stopping = False
            raise RigError("the run was told to stop, but has not confirmed it. Check the rig.") from None
        return {"stopped": True, "fault": self._fault}

    def summary(self) -> dict[str, Any]:
        """The run's status, ready for JSON. docs/live.md describes its keys."""
        status, rig, live = self.status, self.rig, not self._ended.is_set()
        signals = {each.name: each for each in (*rig.outputs, *rig.inputs, *rig.commands)} if rig else {}
        return {
            "run": self.setup.process,
            "rig": self.setup.title,
            "state": self._state(),
            "armed": status.armed and live,
            "activity": status.controller if live else "",
            "fault": self._fault or status.fault,
            "time_s": status.time_s,
            "age_s": time.monotonic() - self._heard,
            "period_s": rig.dt if rig else None,
            "outputs": status.outputs,
            "commands": status.commands if status.armed and live else {},
            "setpoints": status.setpoints if live else {},
            "limits": {name: [each.low, each.high] for name, each in signals.items() if each.limited},
            "units": {name: each.unit for name, each in signals.items() if each.unit},
            "trust": status.trust and dict(zip(("ok", "reasons"), status.trust, strict=True)),
            "control_has_own_model": status.own_model,
            "model": self._description,
            "parameters": status.parameters,
            "discerned": status.estimates,
            "changes": status.changes,
            "samples": status.samples,
            "ticks": status.ticks,
            "missed": status.missed,
            "compute_us": dict(zip(("p50", "p99"), status.compute_us, strict=True)),
            "events": [{"time_s": time_s, "text": text} for time_s, text in self._events],
        }

    def _state(self) -> RunState:
        if self._ended.is_set():
            return RunState.ENDED
        return RunState.RUNNING if self._started.is_set() else RunState.STARTING

    def _end(self, fault: str | None) -> None:
        self._fault = fault
        self._ended.set()
        self._started.set()
        self.take(("answer", "the run has ended."))

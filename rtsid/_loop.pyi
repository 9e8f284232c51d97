from collections import deque
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from typing import Any, TypeVar

from rtsid._tick import Stopwatch
from rtsid.adapters.base import Adapter
from rtsid.discern import Discernment
from rtsid.guard.guard import Guard
from rtsid.identify.identifier import Identifier
from rtsid.logs.recording import Block, Header
from rtsid.runtime.actuator import Actuator
from rtsid.runtime.clock import Clock
from rtsid.runtime.result import Event, Status
from rtsid.runtime.snapshots import Snapshots
from rtsid.runtime.steering import Steering

_T = TypeVar("_T")
BACKLOG: int

class Interrupted(BaseException): ...

class Interruptible:
    received: str | None
    interruptible: bool
    def call(self, function: Callable[..., _T], *arguments: object) -> _T: ...

class Hook:
    def __init__(self, signals: Interruptible, method: Callable[..., Any]) -> None: ...
    def __call__(self, *arguments: object) -> Any: ...

def sleep_until(deadline: float, /) -> None: ...

class Deadlines:
    deadline_s: float
    def __init__(self, now: Callable[[], float], period_s: float, stall_s: float) -> None: ...
    def allow(self, seconds: float) -> None: ...
    def overrun(self) -> str: ...

class Pairing:
    dt: float
    dropped: int
    takes_reports_as_they_stand: bool

class Journal:
    events: deque[tuple[float, str]]
    first_samples: bytearray
    time_s: float
    def __init__(self, header: Header) -> None: ...
    def say(self, text: str) -> None: ...
    def seal(self, dt: float, ending: dict[str, Any] | None = None) -> Block: ...

class Feed:
    identifier: Identifier
    physics: Discernment | None
    parameters: Mapping[str, float]
    samples: int
    gaps: int
    broken: int
    def __init__(
        self,
        identifier: Identifier,
        physics: Discernment | None,
        places: tuple[list[int], list[int]] | None,
        timing: Stopwatch,
    ) -> None: ...
    def observe(self, gap: bool, y: Sequence[float], u: Sequence[float]) -> None: ...
    def discerned(self) -> dict[str, Any]: ...
    def discerned_before(self, samples: int) -> dict[str, Any]: ...
    def have_moved(self, since: Mapping[str, float], share: float) -> bool: ...

class Loop:
    actuator: Actuator
    pairing: Pairing
    compared: tuple[Sequence[float], Sequence[float]]
    ticks: int
    missed: int
    silent: bool
    fault: str | None
    keep: Callable[[Block], None] | None
    summarise: Callable[[list[Event]], Status] | None
    show: Callable[[Block, Status], None] | None
    steering: Steering | None
    def __init__(
        self,
        *,
        adapter: Adapter,
        step: Hook | None,
        guard: Guard,
        actuator: Actuator,
        watchdog: Deadlines,
        estimators: Feed,
        snapshots: Snapshots,
        journal: Journal,
        timing: Stopwatch,
        clock: Clock,
        signals: Interruptible,
    ) -> None: ...
    def run(self, seconds: float | None, arm: bool, core: AbstractContextManager[None] | None) -> None: ...
    def finish(self) -> None: ...
    def stop_safe(self, fault: str) -> None: ...
    def abort(self, fault: str) -> None: ...

"""What the station's process is started with. The loop's process imports this, and so neither asyncio nor a server."""

from __future__ import annotations

from collections.abc import Iterator
from enum import StrEnum, auto
from pathlib import Path
from typing import Any, NamedTuple


class RunState(StrEnum):
    """The values are public, as the `state` of a run's status."""

    STARTING = auto()
    RUNNING = auto()
    ENDED = auto()


class Setup(NamedTuple):
    process: int
    """The id of the loop's process."""
    title: str
    path: Path
    """Of the Unix socket that `rtsid status`, `set` and `stop` use."""
    local: int
    """The descriptor that listens at `path`."""
    web: int | None
    """The descriptor that listens for the page, if one is served."""
    token: str
    url: str


def serve(messages: Iterator[Any], setup: Setup) -> Iterator[Any]:
    from rtsid.station.process import orders

    return orders(messages, setup)

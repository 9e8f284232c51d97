"""What the station's process is started with. The loop's process imports this, and so neither asyncio nor a server."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple


class Setup(NamedTuple):
    process: int
    """The run's."""
    title: str
    path: Path
    local: int
    web: int | None
    """These two are listening sockets."""
    token: str
    url: str


def serve(messages: Iterator[Any], setup: Setup) -> Iterator[Any]:
    from rtsid.station.process import orders

    return orders(messages, setup)

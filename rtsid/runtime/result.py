"""What a run tells: as it goes, and when it is over."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple

from rtsid.notebook import Displayed

if TYPE_CHECKING:
    from rtsid.model.model import Model
    from rtsid.runtime.timing import Timing
    from rtsid.runtime.trace import Trace

Event = tuple[float, str]
"""The run's time in seconds, and a sentence for the user."""


class Status(NamedTuple):
    """Plain values, so that it crosses to another process cheaply."""

    time_s: float
    ticks: int
    missed: int
    samples: int
    armed: bool
    outputs: dict[str, float]
    predictions: list[float]
    commands: dict[str, float]
    errors: dict[str, float]
    parameters: dict[str, float]
    estimates: dict[str, Any]
    trust: tuple[bool, list[str]] | None
    compute_us: tuple[float, float]
    """The median and the 99th percentile."""
    controller: str
    events: list[Event]
    own_model: bool = False
    """The controller fits a model of its own, so `trust` says nothing of the control."""
    setpoints: Mapping[str, float] = {}
    changes: int = 0
    fault: str | None = None


@dataclass(frozen=True)
class Result(Displayed):
    model: Model
    ticks: int
    missed: int
    samples: int
    fault: str | None
    """Why the run failed, or None."""
    signal: str | None
    """The signal that ended it, or None."""
    timing: Timing
    counts: dict[str, int] = field(repr=False)
    """What was dropped, skipped or lost, by kind."""
    events: list[Event] = field(repr=False)
    trace: Trace = field(repr=False, compare=False)
    refusals: list[str] = field(default_factory=list, repr=False)
    """What the operating system refused of the real-time set-up, each with how to allow it."""

    def summary(self) -> dict[str, Any]:
        model = self.model.summary()
        plain = {name: getattr(self, name) for name in ("ticks", "missed", "samples", "fault", "signal", "counts")}
        return plain | {
            "dt": self.model.dt,
            "trust": model["trust"],
            "parameters": dict(self.model.parameters),
            "model": model,
            "events": [{"time_s": time_s, "text": text} for time_s, text in self.events],
            **self.timing.summary(),
        }

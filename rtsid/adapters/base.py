"""What the loop asks of the link to a rig."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Sequence
from typing import NamedTuple

from rtsid.descriptors import reserve_standard_descriptors
from rtsid.rig import Rig

_STALL_S, _STALL_PERIODS = 1.0, 5  # far beyond a busy machine's hiccups, and a slow rig's ticks may do more work


def stall_s(rig: Rig) -> float:
    """How late a command may be before the host counts as failed."""
    return max(_STALL_S, _STALL_PERIODS * rig.dt)


class Reading(NamedTuple):
    """One sample as the rig reported it. A value that it printed as `nan` or `ovf` is NaN."""

    y: Sequence[float]
    u: Sequence[float | None] | None = None
    """Every input, as it acts from this sample to the next. None: not reported, so the loop's command stands in."""
    time_s: float | None = None
    """The rig's own clock, unwrapped, if it has one."""
    gap: bool = False
    """Samples were lost before this one."""
    u_before: bool = False
    """`u` is what acted up to this sample, so the loop pairs it with the sample before."""


class Adapter(ABC):
    """Subclass this, and write `read` and `write`. After `open`, only `wait` may block.

    >>> import rtsid
    >>> class Thermometer(rtsid.Adapter):
    ...     def read(self):
    ...         return [rtsid.Reading([21.5])]
    ...
    ...     def write(self, command):
    ...         pass
    >>> thermometer = Thermometer(rtsid.Rig(outputs=["celsius"], rate_hz=10))
    >>> rtsid.run(thermometer, seconds=2, clock=rtsid.SimulatedClock()).samples
    20
    """

    paced = False
    """Whether the loop calls `wait` between ticks, instead of sleeping."""

    def __init__(self, rig: Rig) -> None:
        reserve_standard_descriptors()  # before a subclass opens its link
        self.rig = rig
        self.counts: Counter[str] = Counter()
        """What was dropped or repaired, by kind, for the run's summary."""
        self.events: list[str] = []
        """Sentences for the user. The loop takes them out every tick."""
        self.disarmed = False
        """Set when the rig stopped taking commands by itself. The loop then sends none for the rest of the run."""
        self.reconnecting = False
        """True while the link is down and being retried, which makes the loop wait longer for samples."""
        self.will_arm = False
        """Set by the loop before `open`."""
        self.age_s = 0.0
        """How long the newest sample had waited when `read` returned it, if the link can tell."""

    def open(self) -> None:  # noqa: B027
        """Connect, and complete `rig` if the board describes itself. Raises InputError if it cannot."""

    def arm(self) -> None:  # noqa: B027
        """Called once, before the first `write`, and only in an armed run."""

    def wait(self, deadline: float) -> float:
        """Wait for the rig's next sample near a deadline. Returns when the tick was due."""
        raise NotImplementedError

    @abstractmethod
    def read(self) -> Sequence[Reading]:
        """Every sample that arrived since the last call, oldest first."""

    @abstractmethod
    def write(self, command: Sequence[float]) -> Sequence[float] | None:
        """Set the driven inputs. If the link changes the values, as by rounding, return what was really sent."""

    def safe_stop(self) -> None:
        """Called only after `arm`. It may wait briefly for the values to leave."""
        self.write([signal.safe_value for signal in self.rig.driven])

    def safe_stop_elsewhere(self) -> Callable[[], None] | None:
        """A function that is pickled to another process, to open the link there and send the safe values."""
        return None

    def close(self) -> None:  # noqa: B027
        """Release the link, even after an `open` that failed."""

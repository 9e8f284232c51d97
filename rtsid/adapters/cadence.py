"""How often a sketch prints, from when its lines arrive and from its own clock."""

from __future__ import annotations

import math
from collections.abc import Sequence
from itertools import pairwise
from statistics import fmean, median

from rtsid.logs.text.lines import Record
from rtsid.logs.timing.clock import RigClock

_FEWEST_ARRIVALS, _LEAST_S = 3, 1.0  # before a rate is told: USB hands lines over in bursts, up to 16 ms apart
_CLOCK_AGREES = 0.25  # a time column further than this from the arrivals is in another unit, or is no clock
_RESONATOR_ERROR = 0.005  # within this of 50 Hz, the sketch means 50


class Cadence:
    def __init__(self) -> None:
        self.records: list[Record] = []
        self.arrivals: list[tuple[int, float]] = []
        """For each batch of records: how many there were by then, and the time."""

    def add(self, records: Sequence[Record], now: float) -> None:
        if records:
            self.records += records
            self.arrivals.append((len(self.records), now))

    @property
    def known(self) -> bool:
        return len(self.arrivals) >= _FEWEST_ARRIVALS and self.arrivals[-1][1] - self.arrivals[0][1] >= _LEAST_S

    def arrival_period_s(self) -> float:
        """A median of long spans, which neither a burst nor a late wake-up moves."""
        later = self.arrivals[len(self.arrivals) // 2 :]
        return median((t1 - t0) / (n1 - n0) for (n0, t0), (n1, t1) in zip(self.arrivals, later, strict=False))

    def clock_steps_s(self, units: Sequence[str], time: str | None) -> list[float]:
        """The regular steps of the rig's time column, if it has one."""
        names = self.records[-1].names
        if not (clock := RigClock.find(names, units, self.arrival_period_s(), time)):
            return []
        stamps = [clock.advance(record.values) for record in self.records if record.names is names]
        return [b - a for (a, _), (b, gap) in pairwise(stamps) if a is not None and b is not None and not gap]

    def rate_hz(self, units: Sequence[str], time: str | None) -> float:
        period_s, steps = self.arrival_period_s(), self.clock_steps_s(units, time)
        if steps and math.isclose(fmean(steps), period_s, rel_tol=_CLOCK_AGREES):
            period_s = fmean(steps)
        return plain_rate(1 / period_s)


def plain_rate(measured_hz: float) -> float:
    plain = float(f"{measured_hz:.2g}")
    return plain if math.isclose(plain, measured_hz, rel_tol=_RESONATOR_ERROR) else float(f"{measured_hz:.3g}")

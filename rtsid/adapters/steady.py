"""Telling a sketch's samples from what a board prints before them, such as a boot log or a calibration."""

from __future__ import annotations

import math
from collections.abc import Sequence

from rtsid.adapters.cadence import Cadence
from rtsid.logs.text.lines import LineReader

_MOST_RIVALS = 4  # bounds the work on a chatty log, in which every few lines are of a new kind


class HeardSamples:
    """The samples that one reader finds, and when they came."""

    def __init__(self, columns: Sequence[str]) -> None:
        self.reader, self.cadence = LineReader(columns=columns), Cadence()

    @property
    def lasted_s(self) -> float:
        arrivals = self.cadence.arrivals
        return arrivals[-1][1] - arrivals[0][1] if arrivals else -math.inf

    def feed(self, data: bytes, now: float) -> bool:
        """Whether the bytes completed a sample."""
        records = self.reader.feed(data)
        if records and self.cadence.records and records[0].names != self.cadence.records[0].names:
            self.cadence = Cadence()
        self.cadence.add([record for record in records if record.names == records[0].names], now)
        return bool(records)


class SteadyLines:
    """The samples are the lines that keep coming. Counting would not tell: a boot log has more than a slow rig.

    A reader settles on the first kind of line that repeats. So a fresh one gets whatever follows that reader's last
    sample, and takes over once its own samples have come for longer.
    """

    def __init__(self, columns: Sequence[str] = ()) -> None:
        self._columns = columns
        self._rivals = [HeardSamples(columns)]

    @property
    def series(self) -> HeardSamples:
        return self._rivals[0]

    def feed(self, data: bytes, now: float) -> bool:
        """Whether the bytes completed a sample of any kind."""
        for place, rival in enumerate(self._rivals):
            if rival.feed(data, now):
                earlier = [] if rival.lasted_s > self.series.lasted_s else self._rivals[: min(place, _MOST_RIVALS)]
                self._rivals = [*earlier, rival, HeardSamples(self._columns)]
                return True
        return False

"""Judging a run's timing: the rate it could hold, a budget, a histogram, a trace."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np

from rtsid.errors import InputError
from rtsid.rig import FASTEST_HZ
from rtsid.runtime.result import Result
from rtsid.runtime.timing import LATENESS, QUANTILES, STAGES, STEPS, Timing

_EDGES_US = np.outer(10.0 ** np.arange(10), [1, 2, 5]).ravel()


class TimeLimit(NamedTuple):
    figure: str
    limit: float

    @classmethod
    def parse(cls, text: str) -> TimeLimit:
        """From `missed=COUNT` or `STAGE.QUANTILE=MICROSECONDS`."""
        figure, _, limit = (part.strip() for part in text.partition("="))
        stage, _, quantile = figure.partition(".")
        try:
            if float(limit) >= 0 and (figure == "missed" or (stage in STAGES and quantile in QUANTILES)):
                return cls(figure, float(limit))
        except ValueError:
            pass
        raise InputError(
            f'the budget "{text}" should be missed=COUNT or STAGE.QUANTILE=MICROSECONDS, as in compute.p99=500. '
            f"The stages are {', '.join(STAGES)}, and the quantiles {', '.join(QUANTILES)}."
        )

    def excess(self, result: Result) -> str | None:
        stage, _, quantile = self.figure.partition(".")
        value, unit = (result.timing[stage][quantile], " µs") if quantile else (result.missed, "")
        return f"{self.figure} is {value:.0f}{unit}, over its budget of {self.limit:g}" if value > self.limit else None


def safe_rate_hz(timing: Timing) -> float:
    """The rate at which the worst wake-up and the worst work seen would together fill half a period."""
    worst_us = sum(timing[stage]["max"] for stage in ("lateness", "total"))
    return min(FASTEST_HZ, math.floor(10 * 0.5e6 / max(worst_us, 1)) / 10)


def histogram(timing: Timing, stage: str) -> dict[float, int]:
    """Ticks by the upper edge of their bin, in microseconds, from the first bin in use to the last."""
    tops, counts = timing.histogram(STAGES.index(stage))
    binned = np.bincount(np.searchsorted(_EDGES_US, tops), counts, len(_EDGES_US))
    used = np.flatnonzero(binned)
    return {float(_EDGES_US[i]): int(binned[i]) for i in range(used[0], used[-1] + 1)} if len(used) else {}


def trace(timing: Timing) -> dict[str, Any]:
    """The last ticks in the Trace Event Format. Each step is one slice, however many samples the tick learned."""
    rows, events = timing.recent(), []
    origin = rows[0, 0] - rows[0, 1 + LATENESS] if len(rows) else 0.0

    def add(name: str, track: int, start_us: float, length_us: float) -> None:
        # Whole nanoseconds, since slices that overlap by a rounding error are not drawn.
        start, end = (round(time_us - origin, 3) for time_us in (start_us, start_us + length_us))
        events.append({"name": name, "ph": "X", "pid": 1, "tid": track, "ts": start, "dur": round(end - start, 3)})

    for start_us, *durations in rows.tolist():
        add("late", 2, start_us - durations[LATENESS], durations[LATENESS])
        for name, length_us in zip(STEPS, durations, strict=False):
            if length_us:
                add(name, 1, start_us, length_us)
                start_us += length_us
    for track, name in ((1, "tick"), (2, "wake-up")):
        events.append({"name": "thread_name", "ph": "M", "pid": 1, "tid": track, "args": {"name": name}})
    return {"traceEvents": events}

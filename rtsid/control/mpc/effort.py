"""Fits the planner's work to the computer and the rate. The designer times one iteration, off the tick.

Iterations go first, since a plan is improved again at the next sample. The horizon goes only after them.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import NamedTuple

from rtsid._planner import FEWEST_ITERATIONS, MOST_ITERATIONS, Planner

_SHARE = 0.3  # of a period, for the longest plan. A real tick starts cold, and must also read, filter, learn and record
_OVERHEAD = 2  # iterations' worth: a plan first runs its three candidates forward, and finds a restart's policy
_TRIES = 5  # the quickest counts: the first finds the caches cold, and any may be interrupted


class Effort(NamedTuple):
    """What a design may spend on one plan."""

    iterations: int = MOST_ITERATIONS
    seconds: float = 0.0
    """What that many take. In a simulated run they take no time, so it gets them all on any computer."""
    period_s: float = math.inf

    def describe(self, horizon: int) -> str:
        iterations = f"{self.iterations} of its {MOST_ITERATIONS}" if self.is_cut else f"all {MOST_ITERATIONS}"
        text = (
            f"On this computer the planner gets {horizon} steps and {iterations} iterations, "
            f"which take about {1e3 * self.seconds:.2f} ms of each {1e3 * self.period_s:.4g} ms."
        )
        if self.seconds > _SHARE * self.period_s:
            text += " It can do with no less, so lower --rate if ticks are missed."
        return text

    @property
    def is_cut(self) -> bool:
        return self.iterations < MOST_ITERATIONS


class Allowance(NamedTuple):
    """What this computer can plan in one period of the loop."""

    period_s: float
    step_s: float = 0.0
    """What one iteration takes for each step of the horizon."""

    @classmethod
    def measure(cls, planner: Planner, horizon: int, period_s: float, timer: Callable[[], float]) -> Allowance:
        times_s = []
        for _ in range(_TRIES):
            began_s = timer()
            planner.rehearse()
            times_s.append(timer() - began_s)
        return cls(period_s, min(times_s) / horizon)

    @property
    def _steps(self) -> float:
        """Iterations times horizon, that a plan has time for."""
        return _SHARE * self.period_s / self.step_s if self.step_s else math.inf

    @property
    def longest_horizon(self) -> float:
        return self._steps / (FEWEST_ITERATIONS + _OVERHEAD)

    def effort(self, horizon: int) -> Effort:
        iterations = int(min(max(self._steps / horizon - _OVERHEAD, FEWEST_ITERATIONS), MOST_ITERATIONS))
        return Effort(iterations, (iterations + _OVERHEAD) * horizon * self.step_s, self.period_s)

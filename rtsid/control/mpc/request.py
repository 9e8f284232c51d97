"""The request for a design. It is pickled to a worker, so the loop's process never imports SciPy for it."""

from __future__ import annotations

from dataclasses import dataclass

from rtsid.arrays import Floats
from rtsid.control.mpc.design import DesignResult, Task, WarmStart


@dataclass(frozen=True, kw_only=True)
class DesignRequest:
    task: Task
    rows: Floats
    starts: list[int]
    """Both are copies of a `TrainingLog`'s."""
    dt: float
    """The seconds between rows."""
    extra_delay: float
    """How much delay beyond the model's the design must bear, in steps."""
    setpoints: list[float]
    warm_start: WarmStart
    proven: bool
    """A controller from these rows is already at work, so a fit to more of them need not show that it is certain."""
    idle: list[int]
    """The commands that have not been excited, since their loops are at rest."""
    upset_row: int
    """At which the rig may have changed; 0 if there is no sign of that."""
    rests: dict[int, tuple[float, float]]
    """Where each tracked output lay at the start, and the tolerance of its reading."""

    def __call__(self) -> DesignResult:
        from rtsid.control.mpc.refit import refit

        return refit(self)

"""The request for a design: picklable, and without SciPy in the loop's process."""

from __future__ import annotations

from dataclasses import dataclass

from rtsid.control.law import Matrix
from rtsid.control.mpc.design import Answer, Lessons, Task


@dataclass(frozen=True)
class Request:
    task: Task
    rows: Matrix
    starts: list[int]
    """Those of a `Logbook`."""
    dt: float
    lateness: float
    """How much delay beyond the model's the design must bear, in steps."""
    goals: list[float]
    lessons: Lessons
    proven: bool
    """A controller from these rows is already at work, and a fit to more of them needs no proof."""
    idle: list[int]
    """The commands that have not been excited, since their loops are at rest."""
    upset: int
    """The row at which the rig may have changed."""
    rests: dict[int, tuple[float, float]]

    def __call__(self) -> Answer:
        from rtsid.control.mpc.learning import learn

        return learn(self)

"""What the loop asks of a controller."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from rtsid._tick import as_values
from rtsid.guard.cross_check import CrossCheck

if TYPE_CHECKING:
    from rtsid.model.model import Model
    from rtsid.rig import Rig


class Sample(NamedTuple):
    """The newest measurement. A tick in which none arrived repeats the last one, with `fresh` false."""

    time_s: float
    y: NDArray[np.float64]
    parameters: Mapping[str, float]
    """The discerned parameters by name; empty without a plant."""
    changes: int = 0
    """How often the identifier has seen the rig change."""
    fresh: bool = True
    u: Sequence[float] = ()
    """The inputs: for a driven one the command that was last sent, and for another its latest reading."""


class Plan(NamedTuple):
    """The outputs that a controller expects, a row for each step."""

    first_s: float
    step_s: float
    outputs: NDArray[np.float64]


Command = Sequence[float] | NDArray[np.float64] | float
DesignJob = Callable[[], Any]
"""Work that is too slow for the tick. It is pickled, and called in another process."""


class Controller(CrossCheck):
    """Every hook that the loop knows. A user's class needs no base and only `step`; a function will do for that."""

    angles: Sequence[str] = ()
    """The outputs that wrap at ±π. The loop sets this before `start`."""
    timer: Callable[[], float] | None = None
    """Processor time in seconds, by which to fit its work to the computer. The loop sets this before `start`, unless
    its clock is simulated: such a run is the same on any computer."""
    prior: Model | None = None
    """The model that it starts from. The run goes on learning from that."""

    def start(self, rig: Rig, say: Callable[[str], None]) -> None:
        """Called once the rig is known, before the first tick. `say` puts a sentence among the run's events."""

    def step(self, sample: Sample) -> Command:
        """The driven inputs' values, in order. Raise RigError to stop safe with a reason."""
        raise NotImplementedError

    def adopt(self, model: Model) -> None:
        """Called last in a tick, with each new snapshot and whenever the discerned parameters have moved."""

    def request(self) -> DesignJob | None:
        """Asked each tick while no design is under way. What it returns is pickled and run off the tick."""
        return None

    def accept(self, design: Any) -> None:
        """The result of the requested function."""

    def prepare(self) -> bool:
        """Called after the command, in ticks with time to spare, for work that `step` would else have to do.

        Returns whether there was any.
        """
        return False

    def plan(self) -> Plan | None:
        """For the live page."""
        return None


class Overlay(Controller):
    """A controller that adds something to another's commands, if there is another, and passes on its hooks."""

    def __init__(self, controller: Any) -> None:
        self.inner = controller
        self._inner_step = getattr(controller, "step", controller)
        self._width = 0
        self.setpoints = getattr(controller, "setpoints", None)
        for hook in (
            ("adopt", "request", "accept", "prepare", "explains", "intends", "plan")
            if isinstance(controller, Controller)
            else ("adopt",)
        ):
            if hasattr(controller, hook):
                setattr(self, hook, getattr(controller, hook))

    def start(self, rig: Rig, say: Callable[[str], None]) -> None:
        self._width = len(rig.driven)
        if isinstance(self.inner, Controller):
            self.inner.angles, self.inner.timer = self.angles, self.timer
            self.inner.start(rig, say)

    def add_to_inner(self, sample: Sample, add: Callable[[list[float]], list[float]]) -> Command:
        """Steps the other controller, and passes its command through `add`."""
        command = self._inner_step(sample)
        values = as_values(command, self._width)
        return command if values is None else add(values)  # the loop says what is wrong with it

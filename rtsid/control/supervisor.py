"""The phases of a tracked rig: it is excited until there is a model, and then controlled."""

from __future__ import annotations

import math
from collections.abc import Callable, Generator, Iterator
from enum import StrEnum, auto

from rtsid.control.adaptive_mpc import AdaptiveMpc
from rtsid.control.drive import Drive
from rtsid.control.excitation.startup import StartupExcitation
from rtsid.control.level_slope import LevelSlopeFilter
from rtsid.control.mpc.design import Design, Task
from rtsid.control.mpc.refit_scheduler import RefitScheduler
from rtsid.control.mpc.switching import Successor
from rtsid.control.setpoints import Setpoints
from rtsid.errors import RigError

# Steps of the model for which the rig has been excited since the step test.
_FIRST_FIT = 40
_TELL_THE_USER = 160  # that there is no design yet
_OUTWEIGHS_THE_TEST = 500  # a model of so many is believed even if the step test found the other sign
_LAST_FIT = 3000
_LONGER = 1.3  # each fit has this many times as many of them as the last,
_FEWEST_NEW = 10  # and at least this many more


class Phase(StrEnum):
    LEARNING = auto()
    TRYING = auto()
    """A controller is at work, but has yet to hold the set-points."""
    HOLDING = auto()


class Supervisor:
    """Its owner keeps `dt`, the seconds between samples, up to date, and carries the requests of `refits`."""

    def __init__(
        self,
        task: Task,
        setpoints: Setpoints,
        y: list[float],
        say: Callable[[str], None],
        given: Design | None,
        freeze: bool,
    ) -> None:
        """`y` are the first readings. A `given` design needs no excitation. `freeze` keeps the first that works."""
        self._task, self._setpoints, self._say, self._given, self._freeze = task, setpoints, say, given, freeze
        self._drives = [Drive(signal) for signal in task.rig.driven]
        self._filters = [LevelSlopeFilter(signal, value) for signal, value in zip(task.rig.outputs, y, strict=True)]
        self._targets = dict(zip(task.tracked, setpoints.values(), strict=True))  # the present set-points, by output
        self._startup = StartupExcitation(task, self._filters, self._targets, say)
        self._steps: list[list[float]] = []  # of the model, that the latest sample has completed
        self._procedure, self._time_s, self.dt = self._run(), 0.0, task.rig.dt
        self.refits, self._late = RefitScheduler(task), False
        self.mpc: AdaptiveMpc | None = None
        self._first: Successor | None = None
        self._driven = task.driven
        self.command = task.safe
        self._wanted = self.command  # the same, before a value in an input's gap is replaced

    @property
    def phase(self) -> Phase:
        return Phase.LEARNING if self.mpc is None else Phase.HOLDING if self.mpc.arrived else Phase.TRYING

    @property
    def status(self) -> str:
        excitation = self._startup.excitation
        if len(self.mpc.resting) == len(self._targets) if self.mpc else excitation.resting:
            return f"{self.phase}: at rest"
        return f"{self.phase}: {'MPC' if self.mpc else excitation.status}"

    @property
    def successor(self) -> Successor | None:
        return self.mpc.successor if self.mpc else self._first

    def step(self, time_s: float, y: list[float], u: list[float], samples: int) -> None:
        """Sets `command` from the readings `y` and the inputs `u`. `samples` is 1, unless some were missed."""
        self._time_s, self._late = time_s, samples > 1
        self._targets.update(zip(self._task.tracked, self._setpoints.at(time_s), strict=True))
        for i in self._task.angles:  # from here on, an angle is unwrapped, and its set-point is the nearest turn's
            y[i] = self._filters[i].value + math.remainder(y[i] - self._filters[i].value, math.tau)
            if i in self._targets:
                self._targets[i] = y[i] + math.remainder(self._targets[i] - y[i], math.tau)
        for each, value in zip(self._filters, y, strict=True):
            each.update(value)
        if self._given and (self.mpc is None or self.mpc.given):
            self.refits.decimator.stride = self._given.dt / self.dt
        if self.mpc:  # modulation that stands for a value in an input's gap is logged as that value
            for i, sent, wanted in zip(self._driven, self.command, self._wanted, strict=True):
                u[i] = wanted if u[i] == sent else u[i]
        self._steps = self.refits.add(y + u, samples)
        next(self._procedure)

    def _run(self) -> Iterator[None]:
        """The whole run. Like `_learn`, it sets `command` and yields, once a sample."""
        design = self._given or (yield from self._learn())
        while not self._steps:
            yield
        first = self._first = Successor(
            self._task, design, self.refits.log.latest, [each.rest for each in self._filters]
        )
        while not self._given and not (first.ready and self._steps):  # a given model may be of a rig that cannot wait
            self._excite()
            yield
            first.later_rows += self._steps
        self.mpc = mpc = AdaptiveMpc(
            self._task,
            first.finish(),
            refits=self.refits,
            filters=self._filters,
            targets=self._targets,
            rests=self._startup.excitation.rests,
            pairing=self._startup.excitation.pairing,
            say=self._say,
        )
        margins = f"gain margin {design.margins.gain:.2g}, phase margin {design.margins.phase_deg:.0f} degrees"
        self._say(f"Handing over to predictive control, {design.horizon * design.dt:.3g} s ahead: {margins}.")
        if self._task.timer:
            self._say(design.effort.describe(design.horizon))
        while True:
            if self._steps:
                arrived = mpc.arrived
                planned = mpc.plan(self._steps[-1], self._setpoints, self._time_s, self.dt, self._late)
                if mpc.arrived and not arrived:
                    self._say("The design works. Holding the set-point.")
            self._slew_to(planned)
            self.command = list(map(Drive.modulate, self._drives, self._wanted))
            yield
            if self._steps:
                mpc.observe(self._steps)
                if self._freeze and (mpc.given or mpc.arrived):
                    mpc.successor = None
                else:
                    mpc.learn(self.dt)

    def _learn(self) -> Generator[None, None, Design]:
        """Excites the rig, and asks for fits, until one gives a design."""
        self._say("Learning: each input is raised from its safe value until the rig responds.")
        refits, excitation = self.refits, self._startup.excitation
        while not excitation.inputs or excitation.resting:  # the step test
            self._excite()
            if excitation.resting:
                refits.start_over()
            refits.make_room()
            yield
        refits.choose_stride(min(each.response.dead_time for each in excitation.inputs))
        refits.log.set_noise([each.noise() for each in self._filters])
        refits.rests = {i: (self._filters[i].rest, self._filters[i].tolerance()) for i in self._targets}
        excited, due = 0, _FIRST_FIT
        while True:
            self._excite()
            yield
            if excitation.resting or not excitation.inputs:
                continue
            excited += len(self._steps)
            if result := refits.take_result():
                if result.design and not (excited < _OUTWEIGHS_THE_TEST and self._acts_backwards(result.design)):
                    return result.design
                reason = result.reason or "The model's gain has the opposite sign to the step test's."
                due = self._excite_for_longer(due, excited, reason)
            elif excited >= due and not refits.waiting:
                refits.ask(self.dt, list(self._targets.values()), proven=False, idle=excitation.resting_inputs)

    def _acts_backwards(self, design: Design) -> bool:
        """Whether a command moves its output against the way that the step test found.

        A curved model can fit a log of one step with either slope at its end. An angle's sign depends on where it is.
        """
        excitation, effects = self._startup.excitation, design.responses.sum(axis=0)
        return not self._task.angles and any(
            relay.response.moves[i] and j not in excitation.resting_inputs and relay.sign * effects[i, j] < 0
            for j, (relay, i) in enumerate(zip(excitation.relays, excitation.pairing, strict=True))
        )

    def _excite_for_longer(self, due: int, excited: int, reason: str) -> int:
        """After a fit that gave no design: widens the excitation, and returns the steps at which the next is due."""
        if due > _LAST_FIT:
            raise RigError(f"no controller was found. {reason}")
        longer = max(round(_LONGER * due), excited + _FEWEST_NEW)
        if due < _TELL_THE_USER <= longer:
            self._say(f"Not ready for a controller yet, so the excitation goes on. {reason}")
        self._startup.widen()
        return longer

    def _excite(self) -> None:
        self._slew_to(self._startup.step())
        self.command = list(map(Drive.nearest, self._drives, self._wanted))

    def _slew_to(self, wanted: list[float]) -> None:
        """Moves towards these commands as far as the inputs' rate limits allow in one sample."""
        if rates := self._task.rates[len(self._filters) :]:
            moves = zip(wanted, self._wanted, rates, strict=True)
            wanted = [min(max(new, old - rate * self.dt), old + rate * self.dt) for new, old, rate in moves]
        self._wanted = list(wanted)

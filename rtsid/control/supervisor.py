"""The life of a tracked rig: it is excited until there is a model, and then controlled."""

from __future__ import annotations

import math
from collections.abc import Callable, Generator, Iterator

from rtsid.control.drive import Drive
from rtsid.control.follower import Follower
from rtsid.control.gauge import Gauge
from rtsid.control.mpc.design import Design, Task
from rtsid.control.mpc.tutor import Tutor
from rtsid.control.novice import Novice
from rtsid.control.setpoints import Setpoints
from rtsid.errors import RigError

# Steps of the model for which the rig is excited after the survey: before the first fit, a word, and giving up.
_FIRST_ASK, _WORTH_A_WORD, _LAST_ASK = 40, 160, 3000
_LONGER = 1.3  # each wait for a fit, over the last


class Supervisor:
    """Its owner keeps `dt` current, and carries the tutor's requests and answers."""

    def __init__(
        self, task: Task, setpoints: Setpoints, y: list[float], say: Callable[[str], None], given: Design | None,
        freeze: bool,
    ) -> None:  # fmt: skip
        self._task, self._setpoints, self._say, self._given, self._freeze = task, setpoints, say, given, freeze
        self._drives = [Drive(signal) for signal in task.rig.driven]
        self._gauges = [Gauge(signal, value) for signal, value in zip(task.rig.outputs, y, strict=True)]
        self._targets = dict(zip(task.tracked, setpoints.values(), strict=True))
        self._novice = Novice(task, self._gauges, self._targets, say)
        self._steps: list[list[float]] = []  # of the model, that the latest sample has completed
        self._script, self._time_s, self.dt = self._run(), 0.0, task.rig.dt
        self.tutor, self._late = Tutor(task), False
        self.follower: Follower | None = None
        self.command = self._planned = task.safe

    @property
    def phase(self) -> str:
        return "learning" if self.follower is None else "holding" if self.follower.arrived else "trying"

    @property
    def status(self) -> str:
        explorer = self._novice.explorer
        if len(self.follower.resting) == len(self._targets) if self.follower else explorer.resting:
            return f"{self.phase}: at rest"
        return f"{self.phase}: {'MPC' if self.follower else explorer.status}"

    def step(self, time_s: float, y: list[float], u: list[float], samples: int) -> None:
        """Sets `command`. `samples` is 1, unless some were missed."""
        self._time_s, self._late = time_s, samples > 1
        self._targets.update(zip(self._task.tracked, self._setpoints.at(time_s), strict=True))
        for i in self._task.angles:  # from here on, an angle counts its turns, and its set-point is the nearest
            y[i] = self._gauges[i].value + math.remainder(y[i] - self._gauges[i].value, math.tau)
            if i in self._targets:
                self._targets[i] = y[i] + math.remainder(self._targets[i] - y[i], math.tau)
        for gauge, value in zip(self._gauges, y, strict=True):
            gauge.update(value)
        if self._given and (self.follower is None or self.follower.given):
            self.tutor.blocks.stride = self._given.dt / self.dt
        if self.follower:  # switching that stands for a value in an input's gap counts as that value
            for i, sent, planned in zip(self._task.driven, self.command, self._planned, strict=True):
                u[i] = planned if u[i] == sent else u[i]
        self._steps = self.tutor.add(y + u, samples)
        next(self._script)

    def _run(self) -> Iterator[None]:
        """Yields once a sample."""
        design = self._given or (yield from self._learn())
        while not self._steps:
            yield
        explorer = self._novice.explorer
        self.follower = follower = Follower(
            self._task, design, self.tutor, self._gauges, self._targets, explorer.rests, explorer.outputs, self._say
        )
        margins = f"gain margin {design.margins.gain:.2g}, phase margin {design.margins.phase_deg:.0f} degrees"
        self._say(f"Handing over to predictive control, {design.horizon * design.dt:.3g} s ahead: {margins}.")
        while True:
            if self._steps:
                arrived = follower.arrived
                planned = follower.plan(self._steps[-1], self._setpoints, self._time_s, self.dt, self._late)
                if follower.arrived and not arrived:
                    self._say("The design works. Holding the set-point.")
            self._move_to(planned)
            self.command = list(map(Drive.modulate, self._drives, self._planned))
            yield
            if self._steps:
                follower.observe(self._steps)
                if not (self._freeze and (follower.given or follower.arrived)):
                    follower.learn(self.dt)

    def _learn(self) -> Generator[None, None, Design]:
        self._say("Learning: each input is raised from its safe value until the rig responds.")
        tutor, explorer = self.tutor, self._novice.explorer
        while not explorer.wanders or explorer.resting:
            self._excite()
            if explorer.resting:
                tutor.start_over()
            tutor.make_room()
            yield
        tutor.set_pace(min(wander.reaction.dead_time for wander in explorer.wanders))
        tutor.log.note_noise([gauge.noise() for gauge in self._gauges])
        tutor.rests = {i: (self._gauges[i].rest, self._gauges[i].tolerance()) for i in self._targets}
        excited, due = 0, _FIRST_ASK
        while True:
            self._excite()
            yield
            if explorer.resting or not explorer.wanders:
                continue
            excited += len(self._steps)
            if answer := tutor.take_answer():
                if answer.design:
                    return answer.design
                due = self._wait_longer(due, excited, answer.reason)
            elif excited >= due and not tutor.waiting:
                tutor.ask(self.dt, list(self._targets.values()), False, explorer.resting_inputs)

    def _wait_longer(self, due: int, excited: int, reason: str) -> int:
        if due > _LAST_ASK:
            raise RigError(f"no controller was found. {reason}")
        longer = max(round(_LONGER * due), excited + _FIRST_ASK // 4)
        if due < _WORTH_A_WORD <= longer:
            self._say(f"Not ready for a controller yet, so the excitation goes on. {reason}")
        self._novice.widen()
        return longer

    def _excite(self) -> None:
        self._move_to(self._novice.step())
        self.command = list(map(Drive.nearest, self._drives, self._planned))

    def _move_to(self, wanted: list[float]) -> None:
        """As far as the inputs' slew limits allow in one sample."""
        if rates := self._task.rates[len(self._gauges) :]:
            moves = zip(wanted, self._planned, rates, strict=True)
            wanted = [min(max(new, old - rate * self.dt), old + rate * self.dt) for new, old, rate in moves]
        self._planned = list(wanted)

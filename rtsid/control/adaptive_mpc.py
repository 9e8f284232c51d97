"""Follows the set-points with a predictive controller, and takes each better model in turn. Times are in its steps."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from random import Random

from rtsid.control.drive import Drive, pair
from rtsid.control.gauge import Gauge
from rtsid.control.mpc.design import Design, Task
from rtsid.control.mpc.pilot import MOST_CAUTION
from rtsid.control.mpc.succession import Succession
from rtsid.control.mpc.testimony import Testimony
from rtsid.control.mpc.tutor import SURPRISED, Tutor
from rtsid.control.progress import Stall, Strain
from rtsid.control.rest import Rest
from rtsid.control.setpoints import Setpoints
from rtsid.errors import RigError

_MOST_FAILED_PLANS, _LONGEST_THRASHING = 10, 500
_NEARLY = 3  # tolerances
_THRASHING = 40  # a caution that is as good a reason for a new fit as a surprise
_FEWEST_ROWS = 150  # before a given model may be replaced
_ARRIVED = 0.02  # of the ground
_DITHER_SIGMAS, _MOST_DITHER, _DITHER_CHANCE = 32, 0.05, 0.25  # of a held step's effect; of a span; of a new level


class Follower:
    """`outputs` has the one that each command serves, if a survey has found them. Its owner keeps `targets` current."""

    def __init__(
        self, task: Task, design: Design, tutor: Tutor, gauges: Sequence[Gauge], targets: Mapping[int, float],
        rests: Mapping[int, Rest], outputs: list[int], say: Callable[[str], None],
    ) -> None:  # fmt: skip
        self._task, self._tutor, self._gauges, self._targets, self._say = task, tutor, gauges, targets, say
        self._drives = [Drive(signal) for signal in task.rig.driven]
        self.pilots = Succession(task, design, tutor.log.latest, [gauge.rest for gauge in gauges])
        self.given = not outputs
        """Its model was not learned in this run, and may know far more than the run has seen."""
        self._outputs = outputs or pair(abs(design.effects.T).tolist(), task.tracked)
        self._rests = {} if self.given and design.unstable else rests
        for j, rest in self._rests.items() if self.given else ():
            effects = zip(self._drives, self._outputs, design.effects[j].tolist(), strict=True)
            rest.start(math.copysign(1, effect) * drive.way for drive, output, effect in effects if output == j)
        for gauge in gauges:
            gauge.smooth_over(design.settling * tutor.blocks.stride / 20)
        self._strains = [Strain(drive, gauges[j]) for drive, j in zip(self._drives, self._outputs, strict=True)]
        self._stalls = {
            j: Stall(rest, gauges[j], {i: self._drives[i] for i, output in enumerate(self._outputs) if output == j})
            for j, rest in self._rests.items()
        }
        self._failed_plans = self._thrashing = self._calm = 0
        self._testimony = Testimony(j for j, drive in zip(self._outputs, self._drives, strict=True) if not drive.way)
        self._hurried = False
        self._dither: list[float] = []
        self._random = Random(0)
        self.planned_s: float | None = None
        """The time of the first step of the latest plan, unless every input rests."""
        self.arrived = False
        """It has kept the outputs at their set-points for a horizon, at some time."""

    @property
    def resting(self) -> list[int]:
        return [j for j, rest in self._rests.items() if rest.resting]

    def explains(self, output: int, ticks: int, still: bool) -> bool:
        return self._testimony.explains(self.pilots.pilot, output, ticks / self._tutor.blocks.stride, still)

    def intends(self, output: int) -> bool:
        gauge = self._gauges[output]
        return output in self._targets and gauge.slope * (self._targets[output] - gauge.value) > 0

    def observe(self, steps: Sequence[list[float]]) -> None:
        outputs = len(self._gauges)
        for step in steps:
            if self.pilots.observe(step[:outputs], step[outputs:]):
                self._say("The new model predicts worse than the last, and is rolled back.")

    def learn(self, dt: float) -> None:
        """Takes a new design if there is one, and asks for the next when it is due."""
        tutor = self._tutor
        self._testimony.note_fit(self.pilots.pilot, tutor.upset, bool(tutor.answer))
        if answer := tutor.take_answer():
            self._dither = self._dither or [0.0] * len(self._drives) if answer.changed and not answer.design else []
            if answer.design:
                if answer.changed:
                    self._say("The rig has changed, and has a new model.")
                self.given = False
                self.pilots.adopt(answer.design, tutor.log.latest)
        pilot = self.pilots.pilot
        tutor.note(pilot.observer.surprise, pilot.frontier.is_fitted and pilot.familiar, pilot.design.adapts)
        if not tutor.upset:
            self._dither = []
        surprised = pilot.observer.surprise > SURPRISED or pilot.caution > _THRASHING
        if tutor.is_due(surprised) and (not self.given or (surprised and tutor.log.length > _FEWEST_ROWS)):
            tutor.ask(dt, list(self._targets.values()), not self.given, self._held())

    def plan(self, latest: list[float], setpoints: Setpoints, time_s: float, dt: float, late: bool) -> list[float]:
        """The commands for the step after this row of the log. It is `late` if the last one missed a sample."""
        pilot, task, outputs = self.pilots.pilot, self._task, len(self._gauges)
        design = pilot.design
        for j, rest in self._rests.items():
            tolerance = max(pilot.tolerances[j], self._gauges[j].tolerance())
            # A one-way input is cut as soon as the set-point allows, unless the output may only fall so fast.
            braked = task.rates and math.isfinite(task.rates[j]) and not rest.resting
            if not (braked and rest.shortfall(rest.level, self._gauges[j].value) < -_NEARLY * tolerance):
                rest.update(self._targets[j], tolerance, design.settling, 0)
        if len(held := self._held()) == len(self._drives):
            planned, self.planned_s = task.safe, None
        else:
            # A step's reading is the mean of its samples, and so stands for the middle of them.
            first_s = self.planned_s = time_s + design.dt * pilot.planner.delay - max(design.dt - dt, 0) / 2
            setpoints.ahead(first_s, design.dt, pilot.goals, task.tracked)
            self._hurried = late and not self._hurried
            sent = [latest[outputs + i] for i in task.driven]
            found = pilot.step(latest[:outputs], sent, self.resting, held, self._hurried)
            self._failed_plans = 0 if found else self._failed_plans + 1
            planned = self._dithered(found, held) if found and self._dither else found or task.safe
        self._judge(planned)
        return planned

    def _held(self) -> list[int]:
        resting = self.resting
        return [i for i, j in enumerate(self._outputs) if j in resting]

    def _dithered(self, planned: list[float], held: list[int]) -> list[float]:
        """After a change that is plain, but has not yet shown what the rig is like now."""
        design = self.pilots.pilot.design
        for i, (drive, j) in enumerate(zip(self._drives, self._outputs, strict=True)):
            if self._random.random() < _DITHER_CHANCE:
                share = min(_DITHER_SIGMAS * design.deviations[j] / design.sizes[j], _MOST_DITHER) * (i not in held)
                self._dither[i] = self._random.uniform(-share, share) * (drive.high - drive.low)
        return [drive.clamp(a + b) for drive, a, b in zip(self._drives, planned, self._dither, strict=True)]

    def _judge(self, planned: list[float]) -> None:
        pilot = self.pilots.pilot
        settling = max(pilot.design.settling, pilot.design.horizon)
        for strain, command, j in zip(self._strains, planned, self._outputs, strict=True):
            strain.update(command, self._targets[j], pilot.tolerances[j], settling)
            self._testimony.note_error(j, self._gauges[j].value - self._targets[j])
        for j, stall in self._stalls.items():
            stall.update(planned, self._targets[j], pilot.tolerances[j], settling)
        self._thrashing = self._thrashing + 1 if pilot.caution > MOST_CAUTION / 2 else 0
        if self._thrashing > _LONGEST_THRASHING:
            raise RigError("the commands swing, however gently the controller acts.")
        if self._failed_plans > _MOST_FAILED_PLANS:
            raise RigError("the model gives no plan where the rig now is.")
        if not self.arrived:
            self._calm = self._calm + 1 if all(map(self._is_there, self._targets)) else 0
            self.arrived = self._calm > pilot.design.horizon

    def _is_there(self, j: int) -> bool:
        pilot, error = self.pilots.pilot, self._gauges[j].value - self._targets[j]
        return abs(error) <= max(pilot.tolerances[j], _ARRIVED * pilot.frontier.width(j)) or j in self.resting

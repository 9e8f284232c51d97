"""Follows the set-points with a predictive controller, takes each better model in turn, and stops if none will do.

Times are in steps of the model. Outputs are numbered by `i`, and commands by `j`.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from random import Random

from rtsid.control.drive import Drive, pair_loops
from rtsid.control.level_slope import LevelSlopeFilter
from rtsid.control.mpc.controller import MOST_SUPPRESSION, PredictiveController
from rtsid.control.mpc.cross_check import ModelCrossCheck
from rtsid.control.mpc.design import Task
from rtsid.control.mpc.refit_scheduler import SURPRISING_NIS, RefitScheduler
from rtsid.control.mpc.switching import ControllerSwitch, Successor
from rtsid.control.progress import SaturationMonitor, StallMonitor
from rtsid.control.rest import RestDetector
from rtsid.control.setpoints import Setpoints
from rtsid.errors import RigError

_MOST_FAILED_PLANS = 10  # in a row, before the run is stopped
_LONGEST_CHATTER = 500  # steps at over half of the most move suppression, likewise
_SURPRISING_SUPPRESSION = 40  # as good a reason for a new fit as large innovations are
_FEWEST_ROWS = 150  # before a given model may be replaced
_SMOOTHING = 20  # the closed loop's settling time, over that of the filters that its progress is judged by
_ARRIVED = 0.02  # of the range seen: an output this near to its set-point is there
_NEARLY_AT_REST = 3  # tolerances: from here on, an output with a rate limit may be let go

# Dither, after a change of the rig that is plain, but has not yet shown what the rig is like now.
_DITHER_SIGMAS = 32  # of the noise: what a level would do to the output if it were held
_MOST_DITHER = 0.05  # of a span
_DITHER_CHANCE = 0.25  # of a new level, in each step


class AdaptiveMpc:
    """For each step, call `plan`; and once its commands are sent, `observe` and then `learn`."""

    def __init__(
        self,
        task: Task,
        first: PredictiveController,
        *,
        refits: RefitScheduler,
        filters: Sequence[LevelSlopeFilter],
        targets: Mapping[int, float],
        rests: Mapping[int, RestDetector],
        pairing: list[int],
        say: Callable[[str], None],
    ) -> None:
        """Its owner keeps `filters` and `targets`, the present set-points, up to date.

        `pairing` has the output that each command serves, as the step test found it. It is empty if there was none.
        """
        self._task, self._refits, self._filters, self._targets, self._say = task, refits, filters, targets, say
        self._drives = [Drive(signal) for signal in task.rig.driven]
        self.switch, design = ControllerSwitch(first), first.design
        self._resting_at = [each.rest for each in filters]
        self._told_cut = design.effort.is_cut
        self.successor: Successor | None = None
        """The next design, while its controller is still being built."""
        self.given = not pairing
        """Its model was not learned in this run, and may know far more than the run has seen."""
        self._pairing = pairing or pair_loops(abs(design.gains.T).tolist(), task.tracked)
        self._rests = {} if self.given and design.unstable else rests
        for i, rest in self._rests.items() if self.given else ():
            gains = zip(self._drives, self._pairing, design.gains[i].tolist(), strict=True)
            rest.start(math.copysign(1, gain) * drive.direction for drive, output, gain in gains if output == i)
        for each in filters:
            each.smooth_over(design.settling * refits.decimator.stride / _SMOOTHING)
        loops = list(zip(self._drives, self._pairing, strict=True))
        self._saturations = [SaturationMonitor(drive, filters[i]) for drive, i in loops]
        self._stalls = {
            i: StallMonitor(rest, filters[i], {j: drive for j, (drive, output) in enumerate(loops) if output == i})
            for i, rest in self._rests.items()
        }
        self._failed_plans = self._chatter_steps = self._steps_there = 0
        self._cross_check = ModelCrossCheck(i for drive, i in loops if not drive.direction)
        self._command_columns = [len(filters) + place for place in task.driven]  # in a row of the log
        self._hurried = False
        self._dither: list[float] = []  # its present levels; empty while it is off
        self._random = Random(0)
        self.planned_s: float | None = None
        """The time of the first step of the latest plan, unless every input rests."""
        self.arrived = False
        """It has kept the outputs at their set-points for a horizon, at some time."""

    @property
    def resting(self) -> list[int]:
        """The outputs whose set-points the safe values hold."""
        return [i for i, rest in self._rests.items() if rest.resting]

    def explains(self, output: int, ticks: int, still: bool) -> bool:
        """See the guard's `CrossCheck`, for this and the next."""
        return self._cross_check.explains(self.switch.active, output, ticks / self._refits.decimator.stride, still)

    def intends(self, output: int) -> bool:
        filtered = self._filters[output]
        return output in self._targets and filtered.slope * (self._targets[output] - filtered.value) > 0

    def observe(self, steps: Sequence[list[float]]) -> None:
        """Gives these new rows of the training log to the Kalman filters."""
        outputs = len(self._filters)
        if self.successor:
            self.successor.later_rows += steps
        for step in steps:
            if self.switch.observe(step[:outputs], step[outputs:]):
                self._say("The new model predicts worse than the last, and is rolled back.")

    def learn(self, dt: float) -> None:
        """Takes a new design if there is one, and asks for the next when it is due. Samples are `dt` seconds apart."""
        refits = self._refits
        self._cross_check.note_fit(self.switch.active, refits.upset, refitted=bool(refits.result))
        if result := refits.take_result():
            needs_dither = result.changed and not result.design
            self._dither = (self._dither or [0.0] * len(self._drives)) if needs_dither else []
            if result.design:
                if result.changed:
                    self._say("The rig has changed, and has a new model.")
                self.given = False
                self.successor = Successor(self._task, result.design, refits.log.latest, self._resting_at)
        if self.successor:
            if not self.successor.ready:
                return  # the old controller's surprise is no reason for yet another fit
            self._take_successor(self.successor)
        controller = self.switch.active
        mean_nis, in_known_range = controller.observer.mean_nis, controller.trust_region.is_fitted
        refits.watch_for_upset(mean_nis, in_known_range and controller.familiar, controller.design.has_own_context)
        if not refits.upset:
            self._dither = []
        surprised = mean_nis > SURPRISING_NIS or controller.move_suppression > _SURPRISING_SUPPRESSION
        if refits.is_due(surprised) and (not self.given or (surprised and refits.log.length > _FEWEST_ROWS)):
            refits.ask(dt, list(self._targets.values()), proven=not self.given, idle=self._held())

    def plan(self, latest: list[float], setpoints: Setpoints, time_s: float, dt: float, late: bool) -> list[float]:
        """The commands for the step after this row of the log. Raises RigError if the set-points cannot be held.

        It is `late` if a sample was missed. It then saves time, though never twice in a row.
        """
        controller, task, outputs = self.switch.active, self._task, len(self._filters)
        design = controller.design
        for i, rest in self._rests.items():
            tolerance = max(controller.tolerances[i], self._filters[i].tolerance())
            # A one-way input is cut as soon as the set-point allows, unless the output may only fall so fast.
            limited = task.rates and math.isfinite(task.rates[i]) and not rest.resting
            if not (limited and rest.shortfall(rest.level, self._filters[i].value) < -_NEARLY_AT_REST * tolerance):
                rest.update(self._targets[i], tolerance, calm=design.settling, patience=0)
        if len(held := self._held()) == len(self._drives):
            planned, self.planned_s = task.safe, None
        else:
            # A step's reading is the mean of its samples, and so stands for the middle of them.
            first_s = self.planned_s = time_s + design.dt * controller.planner.delay - max(design.dt - dt, 0) / 2
            setpoints.preview(first_s, design.dt, controller.setpoints, task.tracked)
            self._hurried = late and not self._hurried
            sent = [latest[column] for column in self._command_columns]
            found = controller.step(latest[:outputs], sent, self.resting, held, self._hurried)
            self._failed_plans = 0 if found else self._failed_plans + 1
            planned = self._dithered(found, held) if found and self._dither else found or task.safe
        self._check_progress(planned)
        return planned

    def _take_successor(self, successor: Successor) -> None:
        self.switch.adopt(successor.finish())
        self.successor, design = None, self.switch.active.design
        if design.effort.is_cut and not self._told_cut:
            self._told_cut = True
            self._say(design.effort.describe(design.horizon))

    def _held(self) -> list[int]:
        """The commands that stay at their safe values, since their outputs rest."""
        resting = self.resting
        return [j for j, i in enumerate(self._pairing) if i in resting]

    def _dithered(self, planned: list[float], held: list[int]) -> list[float]:
        design = self.switch.active.design
        for j, (drive, i) in enumerate(zip(self._drives, self._pairing, strict=True)):
            if self._random.random() < _DITHER_CHANCE:
                share = min(_DITHER_SIGMAS * design.noise_std[i] / design.scales[i], _MOST_DITHER) * (j not in held)
                self._dither[j] = self._random.uniform(-share, share) * (drive.high - drive.low)
        return [drive.clamp(a + b) for drive, a, b in zip(self._drives, planned, self._dither, strict=True)]

    def _check_progress(self, planned: list[float]) -> None:
        """Notes whether the outputs have arrived or stalled, and raises RigError if control has failed."""
        controller = self.switch.active
        settling = max(controller.design.settling, controller.design.horizon)
        for saturation, command, i in zip(self._saturations, planned, self._pairing, strict=True):
            saturation.update(command, self._targets[i], controller.tolerances[i], settling)
            self._cross_check.note_error(i, self._filters[i].value - self._targets[i])
        for i, stall in self._stalls.items():
            stall.update(planned, self._targets[i], controller.tolerances[i], settling)
        self._chatter_steps = self._chatter_steps + 1 if controller.move_suppression > MOST_SUPPRESSION / 2 else 0
        if self._chatter_steps > _LONGEST_CHATTER:
            raise RigError("the commands swing, however gently the controller acts.")
        if self._failed_plans > _MOST_FAILED_PLANS:
            raise RigError("the model gives no plan where the rig now is.")
        if not self.arrived:
            self._steps_there = self._steps_there + 1 if all(map(self._is_there, self._targets)) else 0
            self.arrived = self._steps_there > controller.design.horizon

    def _is_there(self, i: int) -> bool:
        controller, error = self.switch.active, self._filters[i].value - self._targets[i]
        near = max(controller.tolerances[i], _ARRIVED * controller.trust_region.width(i))
        return abs(error) <= near or i in self.resting

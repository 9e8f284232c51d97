"""One design at work: the planner, and the simple rules that keep it safe where its model is wrong.

Times are in steps of the model. Outputs are numbered by `i`, and commands by `j`.
"""

from __future__ import annotations

import math
from collections.abc import Collection, Sequence

import numpy as np

from rtsid._planner import Planner
from rtsid.control.drive import Drive
from rtsid.control.mpc.barrier import JUMP_STEPS, Barrier
from rtsid.control.mpc.design import Design, Task
from rtsid.control.mpc.override import OvershootOverride
from rtsid.control.mpc.swing_up import EnergySwingUp
from rtsid.control.mpc.trust_region import TrustRegion

_TOLERANCE_SIGMAS = 6  # an error within this much of a sensor's noise is none
_WARY_LAG = 20  # outside the known range a one-way input's reference lag triples, but grows by at most twice this

# Margins, between an output's soft limit and the end of its range, in shares of that range.
_MARGIN = 0.035
_UNTRACKED_MARGIN = 0.1  # wider, since only an output with a set-point has its model's errors made up for
_MARGIN_SIGMAS = 4  # of the sensor's noise, on top
_MOST_MARGIN = 0.25
_AT_SOFT_LIMIT = 0.25  # of its margin: an output this near to a soft limit is held by it
_OVERSHOOT = 0.02  # of the range seen: an output further beyond its set-point makes the others' soft limits give way

_STUCK_STEPS = 4  # in which no reading changes, so that friction holds the rig
_ONE_COUNT = 2  # tolerances that take in an encoder's count to either side

_CHATTER = 0.02  # of a span, in a step: commands that keep moving by more are suppressed
_SUPPRESSION_RATE = 0.005  # the log of the suppression moves by this in a step, for each such excess,
_MOST_EXCESS = 15  # up to so many
_LOST_NIS = 10  # above this, the model does not predict the rig,
_LOST_HASTE = 4  # and the suppression grows this many times as fast
MOST_SUPPRESSION = 300.0
_MOST_IF_UNSTABLE = 4.0  # a rig that would fall cannot be held gently
_MOST_FROM_A_LOST_MODEL = 4.0  # that is handed on to the next


class PredictiveController:
    """Each step, its owner has `observer` take the readings, fills `setpoints`, and calls `step`."""

    def __init__(self, task: Task, design: Design, planner: Planner, rests: Sequence[float]) -> None:
        """`planner` is the design's, and `rests` are where the safe values leave the outputs."""
        self.design, self._task, self._rests = design, task, rests
        self.planner = planner
        self.observer, self._objective, self._optimizer = planner.observer, planner.objective, planner.optimizer
        self._drives, outputs = [Drive(signal) for signal in task.rig.driven], len(task.rig.outputs)
        self.trust_region = TrustRegion(design.known_range, self._drives)
        self.setpoints = np.asarray(self._objective.setpoints)
        """(horizon, outputs). Its owner fills the tracked columns before each `step`."""
        self.tolerances: list[float] = (_TOLERANCE_SIGMAS * design.noise_std).tolist()
        self.familiar = True
        """Whether the model has seen the outputs at their present set-points."""
        self.move_suppression = 1.0
        """A move costs as much as one this many times as large did in the design."""
        self._move_penalties, self._last_planned = design.move_penalties.tolist(), task.safe
        self._most_suppression = _MOST_IF_UNSTABLE if design.unstable else MOST_SUPPRESSION
        self._stuck_steps, self._last_y = 0, [math.nan] * outputs

        lag, one_way = design.reference_lag, any(drive.direction for drive in self._drives)
        wary_lag = lag + 2 * min(lag, _WARY_LAG) * one_way
        self._wary_decay, self._usual_decay = (math.exp(-(task.pace**2) / steps) for steps in (wary_lag, lag))
        np.copyto(np.asarray(self._objective.tolerances), self.tolerances)
        if task.rates:
            np.copyto(np.asarray(self._objective.rate_limits), np.multiply(task.rates[:outputs], design.dt))
            np.copyto(np.asarray(self._optimizer.slews), np.multiply(task.rates[outputs:], design.dt))
        for i, rest in enumerate(rests):
            self._set_soft_limits(i, rest)

        jump_steps = self.observer.system.last_lag + JUMP_STEPS
        self._barrier = Barrier(design.measured_responses, jump_steps)
        self._constrained = [i for i, signal in enumerate(task.rig.outputs) if signal.limited and i not in task.tracked]
        self._overshoot_steps = 0
        self._reached = [math.nan] * outputs  # the last set-point that each output was at, or short of
        self._override = OvershootOverride(self._drives, design, task.tracked, planner.delay)
        balancer = design.unstable and len(task.tracked) < outputs  # it must first go the wrong way
        self._overridable = [] if balancer else set(task.tracked) - set(task.angles)
        # With a cart or a second link, a push that no plan has checked could harm what else moves.
        lone_pendulum = task.angles == (0,) and outputs == len(self._drives) == 1 and not one_way
        effect = design.responses[jump_steps, 0, 0]
        self._swing_up = EnergySwingUp(design.horizon, effect, self.tolerances[0]) if lone_pendulum else None

    @property
    def correction(self) -> dict[str, float]:
        """How far each learner corrects the model, from 0 to 1."""
        blend = np.max(self.observer.correction.blend, axis=1).tolist() if self.observer.correction else [0.0, 0.0]
        return dict(zip(("RLS", "IMTI"), blend, strict=True))

    def step(
        self,
        y: list[float],
        sent: Sequence[float],
        resting: Collection[int],
        held: Collection[int],
        hurried: bool = False,
    ) -> list[float] | None:
        """The commands that follow the readings `y` and the commands `sent`, or None if there is no finite plan.

        `resting` outputs are let go, and `held` commands are kept safe. A `hurried` step does not improve the plan.
        """
        objective, optimizer, region = self._objective, self._optimizer, self.trust_region
        self.familiar = all(i in resting or region.is_known(i, self.setpoints[0, i]) for i in self._task.tracked)
        region.update([*y, *sent], self.observer.mean_nis, self.familiar)
        objective.reference_decay = self._usual_decay if self.familiar else self._wary_decay
        for i in self._task.tracked:
            objective.tracking[i] = i not in resting
            (low, high), signal = region.bounds(i), self._task.rig.outputs[i]
            objective.trust_region[0, i] = max(low, signal.low + self.tolerances[i])
            objective.trust_region[1, i] = min(high, signal.high - self.tolerances[i])
        self._override.update(sent, y, self._last_y)
        overshoots = {i: error for i in self._overridable if (error := self._growing_overshoot(i, y[i]))}
        for j, drive in enumerate(self._drives):
            low, high = (drive.safe, drive.safe) if j in held else map(drive.clamp, region.command_bounds[j])
            optimizer.low[j], optimizer.high[j] = self._override.bounds(j, low, high, overshoots)
        if self._constrained:
            self._barrier.update(sent)
            self._relax_soft_limits(y)
        self._accept_friction(y)
        if planned := self.planner.plan(hurried):
            self._suppress_chatter(planned)
            swing_up = None if held else self._swing_up
            if swing_up and (push := swing_up.push(y[0], self.setpoints[0, 0], self.planner.outputs[:, 0])):
                planned = [optimizer.high[0] if push > 0 else optimizer.low[0]]
            for i in filter(lambda i: math.isfinite(y[i]), self._constrained):
                planned = self._barrier.limit(planned, i, *self._barrier_room(i, y[i]))
        return planned

    def inherit(self, earlier: PredictiveController) -> None:
        """Bumpless transfer: takes over all that the controller before it has learned about the run.

        A large move suppression is handed on too, as for a set-point that jerks, unless the old model was to blame.
        """
        self.trust_region.inherit(earlier.trust_region)
        self._last_planned, self._reached = earlier._last_planned, earlier._reached
        self._override.inherit(earlier._override)
        self._barrier.inherit(earlier._barrier)
        self._swing_up = earlier._swing_up
        limits, earlier_limits = self._objective.soft_limits, earlier._objective.soft_limits
        for i in self._constrained:
            limits[0, i] = min(limits[0, i], earlier_limits[0, i])
            limits[1, i] = max(limits[1, i], earlier_limits[1, i])
        most = _MOST_FROM_A_LOST_MODEL if earlier.observer.mean_nis > _LOST_NIS else self._most_suppression
        self._set_move_suppression(min(earlier.move_suppression, most))

    def _set_soft_limits(self, i: int, rest: float) -> None:
        """No margin takes more than half of the room between the output's rest and the end of its range.

        Until it is given a set-point, the output is drawn to the middle.
        """
        signal, objective, known = self._task.rig.outputs[i], self._objective, self.design.known_range[:, i]
        span = signal.high - signal.low if signal.limited else 2 * np.ptp(known)
        share = _MARGIN if i in self._task.tracked else _UNTRACKED_MARGIN
        margin = min(span * share + _MARGIN_SIGMAS * self.design.noise_std[i], _MOST_MARGIN * span) or 1.0
        objective.margins[i] = margin
        objective.soft_limits[0, i] = min(signal.low + margin, (signal.low + rest) / 2)
        objective.soft_limits[1, i] = max(signal.high - margin, (signal.high + rest) / 2)
        self.setpoints[:, i] = (signal.low + signal.high) / 2 if signal.limited else known.mean()

    def _barrier_room(self, i: int, y: float) -> tuple[float, float]:
        """How far an output at `y` may fall and rise: to halfway through its margins."""
        signal, limits = self._task.rig.outputs[i], self._objective.soft_limits
        return (signal.low + limits[0, i]) / 2 - y, (signal.high + limits[1, i]) / 2 - y

    def _growing_overshoot(self, i: int, y: float) -> float:
        """The error of an output that is past its set-point, outside the known range and still moving away; or 0."""
        error = y - self.setpoints[0, i]
        if abs(error) < self.tolerances[i] or self.trust_region.is_known(i, y) or not error * (y - self._last_y[i]) > 0:
            return 0
        return error * (error * (y - self._rests[i]) > 0)

    def _relax_soft_limits(self, y: list[float]) -> None:
        """Another output's margin may hold a rig short of its set-point, but is halved if it keeps the rig beyond."""
        planned = self.planner.outputs[-1]
        overshooting = sum(self._overshoots(i, y[i], planned[i]) for i in self._task.tracked)
        self._overshoot_steps = self._overshoot_steps + 1 if overshooting else 0
        if self._overshoot_steps > self.design.horizon // 2:
            self._overshoot_steps, limits = 0, self._objective.soft_limits
            for i in self._constrained:
                signal, near = self._task.rig.outputs[i], _AT_SOFT_LIMIT * self._objective.margins[i]
                if y[i] < limits[0, i] + near:
                    limits[0, i] = (signal.low + min(y[i], limits[0, i])) / 2
                if y[i] > limits[1, i] - near:
                    limits[1, i] = (signal.high + max(y[i], limits[1, i])) / 2

    def _overshoots(self, i: int, y: float, planned: float) -> bool:
        """Whether it passes a steady set-point, now or at the plan's end, and is not on its way back from another."""
        setpoint, slack = self.setpoints[0, i], _OVERSHOOT * self.trust_region.width(i) + self.tolerances[i]
        side = math.copysign(1, setpoint - self._rests[i])
        if side * (y - setpoint) < slack:
            self._reached[i] = setpoint
        beyond = max(side * (y - setpoint), side * (planned - self.setpoints[-1, i]))
        return beyond > slack and abs(setpoint - self._reached[i]) < slack

    def _accept_friction(self, y: list[float]) -> None:
        """Moves the set-point to a rig that sticks a count away. To push for the last count would only make it hunt."""
        self._stuck_steps, self._last_y = (self._stuck_steps + 1 if y == self._last_y else 0), y
        for i in self._task.tracked if self._stuck_steps >= _STUCK_STEPS else ():
            error = max(abs(self.setpoints[0, i] - y[i]), abs(self.setpoints[-1, i] - y[i]))
            if error < _ONE_COUNT * self.tolerances[i]:
                self.setpoints[:, i] = y[i]

    def _suppress_chatter(self, planned: list[float]) -> None:
        """Integral control of the move suppression. A wrong model makes the commands chatter; a swing-up is no sign."""
        moves = zip(planned, self._last_planned, self._drives, strict=True)
        move = sum(abs(new - old) / (drive.high - drive.low) for new, old, drive in moves) / len(planned)
        excess = -1 if self.planner.swinging_up else move / (_CHATTER * max(self._task.pace, 1)) - 1
        haste = _LOST_HASTE if excess > 1 and self.observer.mean_nis > _LOST_NIS else 1
        suppression = self.move_suppression * math.exp(_SUPPRESSION_RATE * haste * min(excess, _MOST_EXCESS))
        self._last_planned = planned
        self._set_move_suppression(min(max(suppression, 1), self._most_suppression))

    def _set_move_suppression(self, suppression: float) -> None:
        if suppression != self.move_suppression:
            self.move_suppression = suppression
            for j, penalty in enumerate(self._move_penalties):
                self._optimizer.move_penalties[j] = penalty * suppression**2

"""A design at work. Times are in steps of its model."""

from __future__ import annotations

import math
from collections.abc import Collection, Sequence

import numpy as np

from rtsid.control.drive import Drive
from rtsid.control.mpc.barrier import JUMP_STEPS, Barrier
from rtsid.control.mpc.design import Design, Task
from rtsid.control.mpc.frontier import Frontier
from rtsid.control.mpc.pump import Pump
from rtsid.control.mpc.reins import Reins

_NOISE_PEAK = 6  # deviations
_MARGIN, _UNTRACKED_MARGIN = 0.035, 0.1  # of a range. Only an output with a set-point has errors made up for
_WARY_LANDING = 20  # on new ground a one-way input lands three times as slowly, but by at most twice this much more
_STUCK, _A_COUNT = 4, 2  # steps in which no reading changes; tolerances that take in a count to either side
_CHATTER = 0.02  # of a span, in a step: commands that keep moving by more are made dearer
_CALMING, _WORST_EXCESS = 0.005, 15  # the log of the caution moves by this for each such excess, up to so many
_HASTE, _LOST = 4, 10  # times as fast, while the surprise is above this
MOST_CAUTION, _MOST_IF_UNSTABLE = 300.0, 4.0  # a rig that would fall cannot be held gently
_BEYOND = 0.02  # of the ground
_HANDED_ON = 4.0


class Pilot:
    def __init__(self, task: Task, design: Design, rests: Sequence[float]) -> None:
        """`rests` are where the safe values leave the outputs."""
        self.design, self._task = design, task
        self.planner = planner = design.planner(task)
        self.observer, self._objective, self._optimizer = planner.observer, planner.objective, planner.optimizer
        if design.residual:
            self.observer.correction = design.residual.correction(task)
        self._drives, outputs = [Drive(signal) for signal in task.rig.driven], len(task.rig.outputs)
        self.frontier = Frontier(design.ground, self._drives)
        self.goals = np.asarray(self._objective.goals)
        """By step and output. Its owner fills the tracked columns before each `step`."""
        self.tolerances: list[float] = (_NOISE_PEAK * design.deviations).tolist()
        self.familiar = True
        """Whether the model has seen the outputs at their present set-points."""
        self.caution = 1.0
        """A move costs as much as one this many times as large did in the design."""
        self._penalties, self._planned = design.penalties.tolist(), task.safe
        self._most_caution = _MOST_IF_UNSTABLE if design.unstable else MOST_CAUTION
        self._stuck, self._last_y = 0, [math.nan] * outputs
        self._reins = Reins(self._drives, design, task.tracked, planner.delay)
        self._barrier = Barrier(design.measured, self.observer.system.reach + JUMP_STEPS)
        self._reined = [] if design.unstable and len(task.tracked) < outputs else set(task.tracked) - set(task.angles)
        wary = design.landing + 2 * min(design.landing, _WARY_LANDING) * any(drive.way for drive in self._drives)
        self._landings = [math.exp(-(task.pace**2) / steps) for steps in (wary, design.landing)]
        np.copyto(np.asarray(self._objective.tolerances), self.tolerances)
        if task.rates:
            np.copyto(np.asarray(self._objective.speeds), np.multiply(task.rates[:outputs], design.dt))
            np.copyto(np.asarray(self._optimizer.slews), np.multiply(task.rates[outputs:], design.dt))
        np.copyto(np.asarray(self._objective.fences), np.transpose(list(map(self._fence, range(outputs), rests))))
        self._fenced = [i for i, signal in enumerate(task.rig.outputs) if signal.limited and i not in task.tracked]
        # With a cart or a second link, a blind push could harm what else moves.
        lone = task.angles == (0,) and outputs == len(self._drives) == 1 and not self._drives[0].way
        soon = design.responses[self.observer.system.reach + JUMP_STEPS, 0, 0]
        self._pump = Pump(design.horizon, soon, self.tolerances[0]) if lone else None
        self._rests, self._beyond = rests, 0
        self._reached = [math.nan] * outputs

    @property
    def correction(self) -> dict[str, float]:
        """How far each learner corrects the model, from 0 to 1."""
        shares = np.max(self.observer.correction.shares, axis=1).tolist() if self.observer.correction else [0.0, 0.0]
        return dict(zip(("RLS", "IMTI"), shares, strict=True))

    def step(
        self,
        y: list[float],
        sent: Sequence[float],
        resting: Collection[int],
        held: Collection[int],
        late: bool = False,
    ) -> list[float] | None:
        """The commands, or None if there is no plan. `resting` outputs are let go, and `held` commands kept safe."""
        objective, optimizer, frontier = self._objective, self._optimizer, self.frontier
        self.familiar = all(i in resting or frontier.knows(i, self.goals[0, i]) for i in self._task.tracked)
        frontier.advance([*y, *sent], self.observer.surprise, self.familiar)
        objective.landing = self._landings[self.familiar]
        for i in self._task.tracked:
            objective.shares[i] = i not in resting
            (low, high), signal = frontier.bounds(i), self._task.rig.outputs[i]
            objective.ground[0, i] = max(low, signal.low + self.tolerances[i])
            objective.ground[1, i] = min(high, signal.high - self.tolerances[i])
        self._reins.note(sent, y, self._last_y)
        runaways = {i: error for i in self._reined if (error := self._runs_on(i, y[i]))}
        for j, drive in enumerate(self._drives):
            low, high = (drive.safe, drive.safe) if j in held else map(drive.clamp, frontier.commands[j])
            optimizer.low[j], optimizer.high[j] = self._reins.bounds(j, low, high, runaways)
        if self._fenced:
            self._barrier.note(sent)
            self._yield_fences(y)
        self._accept_friction(y)
        if planned := self.planner.plan(late):
            self._calm(planned)
            if (
                self._pump
                and not held
                and (push := self._pump.push(y[0], self.goals[0, 0], self.planner.outputs[:, 0]))
            ):
                planned = [optimizer.high[0] if push > 0 else optimizer.low[0]]
            for i in filter(lambda i: math.isfinite(y[i]), self._fenced):
                planned = self._barrier.limit(planned, i, *self._room(i, y[i]))
        return planned

    def inherit(self, earlier: Pilot) -> None:
        """A great caution is handed on too, as for a set-point that jerks, unless the old model was to blame."""
        self.frontier.inherit(earlier.frontier)
        self._planned, self._reached = earlier._planned, earlier._reached
        self._reins.inherit(earlier._reins)
        self._barrier.inherit(earlier._barrier)
        self._pump = earlier._pump
        for i in self._fenced:
            self._objective.fences[0, i] = min(self._objective.fences[0, i], earlier._objective.fences[0, i])
            self._objective.fences[1, i] = max(self._objective.fences[1, i], earlier._objective.fences[1, i])
        self._set_caution(min(earlier.caution, _HANDED_ON if earlier.observer.surprise > _LOST else self._most_caution))

    def _room(self, i: int, y: float) -> tuple[float, float]:
        """To halfway through its margins."""
        signal, fences = self._task.rig.outputs[i], self._objective.fences
        return (signal.low + fences[0, i]) / 2 - y, (signal.high + fences[1, i]) / 2 - y

    def _runs_on(self, i: int, y: float) -> float:
        """How far an output on unknown ground is beyond its set-point if it is still moving away, or else 0."""
        error = y - self.goals[0, i]
        if abs(error) < self.tolerances[i] or self.frontier.knows(i, y) or not error * (y - self._last_y[i]) > 0:
            return 0
        return error * (error * (y - self._rests[i]) > 0)

    def _fence(self, i: int, rest: float) -> tuple[float, float]:
        """No margin takes more than half of the room between the output's rest and the end of its range."""
        signal, objective = self._task.rig.outputs[i], self._objective
        span = signal.high - signal.low if signal.limited else 2 * np.ptp(self.design.ground[:, i])
        margin = span * (_MARGIN if i in self._task.tracked else _UNTRACKED_MARGIN) + 4 * self.design.deviations[i]
        objective.margins[i] = margin = min(margin, span / 4) or 1.0
        self.goals[:, i] = (signal.low + signal.high) / 2 if signal.limited else self.design.ground[:, i].mean()
        return min(signal.low + margin, (signal.low + rest) / 2), max(signal.high - margin, (signal.high + rest) / 2)

    def _yield_fences(self, y: list[float]) -> None:
        """Another output's margin may hold a rig short of its set-point, but must not keep it beyond."""
        planned = self.planner.outputs[-1]
        beyond = sum(self._is_beyond(i, y[i], planned[i]) for i in self._task.tracked)
        self._beyond = self._beyond + 1 if beyond else 0
        if self._beyond > self.design.horizon // 2:
            self._beyond, fences = 0, self._objective.fences
            for i in self._fenced:
                signal, near = self._task.rig.outputs[i], self._objective.margins[i] / 4
                if y[i] < fences[0, i] + near:
                    fences[0, i] = (signal.low + min(y[i], fences[0, i])) / 2
                if y[i] > fences[1, i] - near:
                    fences[1, i] = (signal.high + max(y[i], fences[1, i])) / 2

    def _is_beyond(self, i: int, y: float, planned: float) -> bool:
        """Whether it passes a set-point that stands, now or in the plan, and is not on its way back from another."""
        goal, slack = self.goals[0, i], _BEYOND * self.frontier.width(i) + self.tolerances[i]
        side = math.copysign(1, goal - self._rests[i])
        if side * (y - goal) < slack:
            self._reached[i] = goal
        return (
            max(side * (y - goal), side * (planned - self.goals[-1, i])) > slack
            and abs(goal - self._reached[i]) < slack
        )

    def _accept_friction(self, y: list[float]) -> None:
        """To push for the last count of an encoder that stands still would only make the rig hunt."""
        self._stuck, self._last_y = (self._stuck + 1 if y == self._last_y else 0), y
        for i in self._task.tracked if self._stuck >= _STUCK else ():
            if max(abs(self.goals[0, i] - y[i]), abs(self.goals[-1, i] - y[i])) < _A_COUNT * self.tolerances[i]:
                self.goals[:, i] = y[i]

    def _calm(self, planned: list[float]) -> None:
        """A model that is wrong makes the commands thrash. Pumping a pendulum is not that."""
        moves = zip(planned, self._planned, self._drives, strict=True)
        move = sum(abs(new - old) / (drive.high - drive.low) for new, old, drive in moves) / len(planned)
        excess = -1 if self.planner.swinging else move / (_CHATTER * max(self._task.pace, 1)) - 1
        haste = _HASTE if excess > 1 and self.observer.surprise > _LOST else 1
        caution = min(
            max(self.caution * math.exp(_CALMING * haste * min(excess, _WORST_EXCESS)), 1), self._most_caution
        )
        self._planned = planned
        self._set_caution(caution)

    def _set_caution(self, caution: float) -> None:
        if caution != self.caution:
            self.caution = caution
            for j, penalty in enumerate(self._penalties):
                self._optimizer.penalties[j] = penalty * caution**2

"""Keeps a predictive controller's model up to date: logs the samples, asks for fits, and says when one is worth it."""

from __future__ import annotations

from collections.abc import Sequence

from rtsid.control.mpc.design import Answer, Lessons, Task
from rtsid.control.mpc.logbook import CAPACITY, Blocks, Logbook
from rtsid.control.mpc.request import Request

_STEPS_IN_A_DEAD_TIME = 16  # at most twice as many
SURPRISED = 10.0
_GROWTH, _FEWEST_NEW = 0.3, 30  # of the log, and in rows, between fits
_SURPRISED_GROWTH, _SURPRISED_FEWEST = 0.08, 15
_LONG_CALM = 100  # steps on known ground without a surprise, after which one may be a change of the rig
_AFTER_AN_UPSET = 60  # rows before the first fit that can tell
_EXPLAINED = 10  # calm steps after one
_TELLING = 300  # rows after which an upset that has shown no change is forgotten


class Tutor:
    """Its owner takes `request` away, and brings `answer`."""

    def __init__(self, task: Task) -> None:
        self._task, outputs, width = task, len(task.rig.outputs), len(task.rig.outputs) + len(task.rig.inputs)
        self.blocks = Blocks(outputs)
        self.log = Logbook(width, [i for i in range(width) if i - outputs not in task.driven])
        self.request: Request | None = None
        self.answer: Answer | None = None
        self.waiting = False
        self.rests: dict[int, tuple[float, float]] = {}
        """Where each tracked output lay at the start, and the tolerance of its reading."""
        self._lessons = Lessons()
        self._asked = self._calm = 0
        self._upset: int | None = None  # as `written` then stood

    def add(self, row: list[float], samples: int) -> list[list[float]]:
        """Returns the steps of the model that this sample completes."""
        steps = self.blocks.add(row, samples)
        for step in steps:
            self.log.add(step)
        return steps

    def make_room(self) -> None:
        """While the rig's time scale is not known, a full log shows that it is slow."""
        if self.log.length == CAPACITY:
            self._coarsen(2)

    def start_over(self) -> None:
        self.log.clear()
        self.blocks.stride = 1

    def set_pace(self, dead_time: float) -> None:
        """From the samples that the rig takes to answer."""
        self._coarsen(int(dead_time / _STEPS_IN_A_DEAD_TIME / self.blocks.stride))

    def note(self, surprise: float, on_known_ground: bool, adapts: bool) -> None:
        """Once a step, under a controller. One that `adapts` has a context, which may explain an upset."""
        if adapts and self._calm > _EXPLAINED:
            self._upset = None
        if self._upset is not None and self.log.written - self._upset > _TELLING:
            self._upset = None
        if surprise > SURPRISED and self._calm > _LONG_CALM and self._upset is None:
            self._upset = self.log.written - 3
        self._calm = self._calm + 1 if surprise < SURPRISED and on_known_ground else 0

    @property
    def upset(self) -> bool:
        return self._upset is not None

    def is_due(self, surprised: bool) -> bool:
        log, new = self.log, self.log.written - self._asked
        if self.waiting:
            return False
        if self._upset is not None:
            return log.written - self._upset >= max(_AFTER_AN_UPSET, 1.6 * (self._asked - self._upset))
        growth, fewest = (_SURPRISED_GROWTH, _SURPRISED_FEWEST) if surprised else (_GROWTH, _FEWEST_NEW)
        return new > max(growth * log.length, fewest)

    def ask(self, dt: float, goals: Sequence[float], proven: bool, idle: Sequence[int]) -> None:
        log, stride = self.log, self.blocks.stride
        self.waiting, self._asked = True, log.written
        self.request = Request(
            self._task, log.rows.copy(), log.starts.copy(), dt * stride, 1 / stride, list(goals), self._lessons, proven,
            list(idle), self._upset_row(), self.rests,
        )  # fmt: skip

    def take_answer(self) -> Answer | None:
        answer, self.answer = self.answer, None
        if answer:
            self.waiting, self._lessons = False, answer.lessons
            if answer.design:
                if answer.changed:
                    self.log.forget(self._upset_row())
                    self._upset = None
                self.log.note_noise(answer.design.deviations.tolist())
        return answer

    def _upset_row(self) -> int:
        return 0 if self._upset is None else max(self.log.length - (self.log.written - self._upset), 0)

    def _coarsen(self, factor: int) -> None:
        if factor > 1:
            self.log.coarsen(factor)
            self.blocks.stride *= factor

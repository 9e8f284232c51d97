"""Keeps a predictive controller's model up to date: logs the samples, says when a fit is worth it, and asks for it.

An "upset" is a burst of large innovations after a long calm in the known range. The rig may have changed there.
"""

from __future__ import annotations

from collections.abc import Sequence

from rtsid.control.mpc.design import DesignResult, Task, WarmStart
from rtsid.control.mpc.request import DesignRequest
from rtsid.control.mpc.training_log import CAPACITY, Decimator, TrainingLog

SURPRISING_NIS = 10.0  # the filter's mean normalised innovation squared, which is about 1 for a model that is right
_STEPS_IN_A_DEAD_TIME = 16  # samples are decimated to this many, or up to twice as many

# A fit is due when the log has grown by this share, and by this many rows.
_USUAL_GROWTH = 0.3, 30
_SURPRISED_GROWTH = 0.08, 15

_LONG_CALM = 100  # steps before an upset
_DETECTION_LAG = 3  # rows by which an upset is taken to have begun before it shows
_FIRST_UPSET_ROWS = 60  # since the upset, before the first fit that can tell a change
_UPSET_GROWTH = 1.6  # each further fit has this many times as many of those
_LAST_UPSET_ROWS = 300  # after which an upset that has shown no change is forgotten
_EXPLAINED_STEPS = 10  # of calm, which show that the model's own context has made up for an upset


class RefitScheduler:
    """Its owner takes `request` away, runs it off the tick, and puts what it returns into `result`."""

    def __init__(self, task: Task) -> None:
        self._task, outputs, width = task, len(task.rig.outputs), len(task.rig.outputs) + len(task.rig.inputs)
        self.decimator = Decimator(outputs)
        self.log = TrainingLog(width, [i for i in range(width) if i - outputs not in task.driven])
        self.request: DesignRequest | None = None
        self.result: DesignResult | None = None
        self.waiting = False
        """A request has been made, and its result has not been taken."""
        self.rests: dict[int, tuple[float, float]] = {}
        """Where each tracked output lay at the start, and the tolerance of its reading."""
        self._warm_start = WarmStart()
        self._calm_steps = 0
        self._asked_at = 0  # as the log's `written` then stood
        self._upset_at: int | None = None  # likewise

    def add(self, row: list[float], samples: int) -> list[list[float]]:
        """Takes the readings and inputs that end this many samples. Returns the model's steps that they complete."""
        steps = self.decimator.add(row, samples)
        for step in steps:
            self.log.add(step)
        return steps

    def make_room(self) -> None:
        """Halves the rate of a full log. While the rig's time scale is not known, that shows it to be slow."""
        if self.log.length == CAPACITY:
            self._decimate(2)

    def start_over(self) -> None:
        self.log.clear()
        self.decimator.stride = 1

    def choose_stride(self, dead_time: float) -> None:
        """Sets the length of the model's steps, from the samples that the rig takes to answer."""
        self._decimate(int(dead_time / _STEPS_IN_A_DEAD_TIME / self.decimator.stride))

    def watch_for_upset(self, mean_nis: float, in_known_range: bool, has_own_context: bool) -> None:
        """Called once a step, under a controller."""
        if has_own_context and self._calm_steps > _EXPLAINED_STEPS:
            self._upset_at = None
        if self._upset_at is not None and self.log.written - self._upset_at > _LAST_UPSET_ROWS:
            self._upset_at = None
        if mean_nis > SURPRISING_NIS and self._calm_steps > _LONG_CALM and self._upset_at is None:
            self._upset_at = self.log.written - _DETECTION_LAG
        self._calm_steps = self._calm_steps + 1 if mean_nis < SURPRISING_NIS and in_known_range else 0

    @property
    def upset(self) -> bool:
        return self._upset_at is not None

    def is_due(self, surprised: bool) -> bool:
        """Whether to ask for a fit now. A controller that is `surprised` by the rig gets one sooner."""
        log, upset_at = self.log, self._upset_at
        if self.waiting:
            return False
        if upset_at is not None:
            return log.written - upset_at >= max(_FIRST_UPSET_ROWS, _UPSET_GROWTH * (self._asked_at - upset_at))
        share, fewest = _SURPRISED_GROWTH if surprised else _USUAL_GROWTH
        return log.written - self._asked_at > max(share * log.length, fewest)

    def ask(self, dt: float, setpoints: Sequence[float], proven: bool, idle: Sequence[int]) -> None:
        """Sets `request`. `dt` is the seconds between the loop's samples, and the rest is as in `DesignRequest`."""
        log, stride = self.log, self.decimator.stride
        self.waiting, self._asked_at = True, log.written
        self.request = DesignRequest(
            task=self._task,
            rows=log.rows.copy(),
            starts=log.starts.copy(),
            dt=dt * stride,
            extra_delay=1 / stride,
            setpoints=list(setpoints),
            warm_start=self._warm_start,
            proven=proven,
            idle=list(idle),
            upset_row=self._upset_row(),
            rests=self.rests,
        )

    def take_result(self) -> DesignResult | None:
        """The result, once. If it has a design for a rig that has changed, the rows from before the change go."""
        result, self.result = self.result, None
        if result:
            self.waiting, self._warm_start = False, result.warm_start
            if result.design:
                if result.changed:
                    self.log.forget(self._upset_row())
                    self._upset_at = None
                self.log.set_noise(result.design.noise_std.tolist())
        return result

    def _upset_row(self) -> int:
        return 0 if self._upset_at is None else max(self.log.length - (self.log.written - self._upset_at), 0)

    def _decimate(self, factor: int) -> None:
        if factor > 1:
            self.log.decimate(factor)
            self.decimator.stride *= factor

"""The controller behind `--excite`."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from rtsid.control.excitation.dither import Dither
from rtsid.control.excitation.open_loop import OpenLoopExcitation
from rtsid.control.hook import Command, Overlay, Sample
from rtsid.control.level_slope import LevelSlopeFilter
from rtsid.errors import InputError
from rtsid.rig import Rig


class Excite(Overlay):
    """Drives the inputs so that the rig can be learned, or adds dither to what `controller` commands."""

    def __init__(self, controller: Any = None, seed: int = 0) -> None:
        super().__init__(controller)
        self._seed = seed
        self._source: OpenLoopExcitation | Dither | None = None

    @property
    def status(self) -> str:
        if isinstance(self._source, Dither):
            return f"dither of {self._source.share:.1%} of the input's range"
        return self._source.status if self._source else "waiting for the first sample"

    def start(self, rig: Rig, say: Callable[[str], None]) -> None:
        if not rig.driven:
            raise InputError("there is no input to excite. Give one its limits, as in --inputs pwm=0:255.")
        self._rig, self._say, self._source = rig, say, None
        super().start(rig, say)

    def step(self, sample: Sample) -> Command:
        y = sample.y.tolist()
        source = self._source or self._begin(y)
        if sample.fresh:
            for each, value in zip(self._filters, y, strict=True):
                each.update(value)
        if isinstance(source, OpenLoopExcitation):
            if sample.fresh:
                next(self._procedure)
            return source.command.copy()
        return self.add_to_inner(sample, source.add_to)

    def _begin(self, y: list[float]) -> OpenLoopExcitation | Dither:
        self._filters = [LevelSlopeFilter(signal, value) for signal, value in zip(self._rig.outputs, y, strict=True)]
        if self.inner is None:
            self._say("Exciting: each input is raised from its safe value until the rig responds.")
            self._source = OpenLoopExcitation(self._rig, self._filters, targets={}, say=self._say, seed=self._seed)
            self._procedure = self._source.run()
        else:
            self._say("Exciting: dither is added to the controller's commands.")
            for each in self._filters:  # under a controller, an output's room is counted from its middle
                if each.signal.limited:
                    each.rest = (each.signal.low + each.signal.high) / 2
            self._source = Dither(self._rig, self._filters, self._seed)
        return self._source

"""The loop's side of the modeller and the designer: when to ask, and handing the answers to the controller."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from typing import Any

from rtsid.errors import RigError
from rtsid.logs.recording import Block, Header
from rtsid.model.model import Model
from rtsid.rig import SLOWEST_HZ
from rtsid.runtime.estimators import Estimators
from rtsid.runtime.hooks import Hooks
from rtsid.runtime.modeller import (
    InlineWorker,
    Modeller,
    Uses,
    design_beside_the_loop,
    make_design,
    model_beside_the_loop,
    verdict,
)
from rtsid.runtime.worker import Worker

_SOONEST_S, _LATEST_S, _LATEST_IF_SHOWN_S, _FEWEST_SAMPLES = 1.0, 30.0, 120.0, 10
_AGE_SHARE = 0.2  # a model that has learned for longer gains less from another second
_BUSY_SHARE = 0.5  # of the time, at most, goes to models that no controller waits for
_PARAMETERS_MOVED = 0.02
_ANSWER_S = 120.0  # a model is a few seconds' work on a desktop, and may be a hundred on a busy Raspberry Pi


class _Errand:
    """A worker with at most one question open. A controller may be `waiting` for the answer."""

    def __init__(self, worker: Worker | InlineWorker, waiting: bool) -> None:
        self.worker, self._waiting = worker, waiting
        self.open = False
        self.took_s = self._checked_s = 0.0

    def send(self, message: Any, asks: bool) -> None:
        if not self.worker.send(message):
            raise RigError("the process that makes the models has stopped, or cannot keep up.")
        if asks:
            self.open, self.took_s = True, 0.0

    def check(self, time_s: float) -> None:
        if not self.worker.alive:
            raise RigError("the process that makes the models has stopped.")
        if self.worker.suspended():
            raise RigError("the process that makes the models is suspended.")
        # No block counts for longer than the slowest period: a computer that slept took the worker with it.
        self.took_s += self.open * min(time_s - self._checked_s, 1 / SLOWEST_HZ)
        self._checked_s = time_s
        if self._waiting and self.took_s > _ANSWER_S:
            raise RigError(f"the process that makes the models has not answered for {_ANSWER_S:g} s.")


class Snapshots:
    """Each model is the whole fit, the one that the run would save if it ended there. Without `uses`, none is made."""

    def __init__(
        self, header: Header, estimators: Estimators, hooks: Hooks, inline: bool, uses: Uses,
        say: Callable[[str], None],
    ) -> None:  # fmt: skip
        self._estimators, self._hooks, self._say = estimators, hooks, say
        self._uses, self._keeper, adopted = uses, uses.keeper, uses.adopted
        self._modeller = self._designer = None
        if any(uses):
            self._modeller = _Errand(
                InlineWorker(Modeller(estimators, uses).answer)
                if inline
                else Worker(model_beside_the_loop, header, uses),
                waiting=adopted,
            )
        if hooks.request:
            self._designer = _Errand(InlineWorker(make_design) if inline else Worker(design_beside_the_loop), True)
        self._errands = [errand for errand in (self._designer, self._modeller) if errand]
        # Parameters are worth adopting before the first snapshot is.
        self._model = estimators.model(header.rig.dt, refine=False) if adopted and estimators.physics else None
        self._adopted: Mapping[str, float] | None = None
        self._asked_s = self._changed_s = 0.0
        self._asked_samples = self._changes = 0
        self.trust: tuple[bool, list[str]] | None = None

    def ask_for_design(self) -> None:
        if self._designer and self._hooks.request and not self._designer.open and (design := self._hooks.request()):
            self._designer.send(design, asks=True)

    def send(self, block: Block, time_s: float) -> None:
        for errand in self._errands:
            errand.check(time_s)
        if modeller := self._modeller:
            ready = not modeller.open and self._estimators.samples - self._asked_samples >= _FEWEST_SAMPLES
            saves = bool(ready and self._keeper and self._keeper.take_turn(time_s))
            pause_s = self._pause_s(modeller, time_s)
            if due := saves or (ready and time_s - self._asked_s >= pause_s):
                self._asked_s, self._asked_samples = time_s, self._estimators.samples
            modeller.send((block.samples, block.dt, self._estimators.discerned() if due else None, saves), due)

    def deliver(self) -> None:
        hooks = self._hooks
        for errand in self._errands:
            for kind, value in errand.worker.receive():
                errand.open &= kind not in ("trust", "design")
                self._take(kind, value)
        if hooks.adopt and self._model is not None and self._stale():
            self._adopted = self._estimators.parameters
            hooks.adopt(self._estimators.with_parameters(self._model))

    def close(self) -> None:
        while self._errands:
            for kind, value in self._errands.pop().worker.finish(patience_s=0):
                if kind == "claim":
                    self._take(kind, value)

    def start_from(self, model: Model) -> None:
        """A saved model stands until the first that goes on from it."""
        self.trust = verdict(model)
        if self._hooks.adopt:
            self._model = model

    def _take(self, kind: str, value: Any) -> None:
        match kind:
            case "fault":
                raise RigError(value)
            case "event":
                self._say(value)
            case "model":
                self._model, self._adopted = Model.from_bytes(value), None
            case "trust":
                self.trust = value
            case "claim" if self._keeper:
                self._keeper.claim(value)
            case "design" if self._hooks.accept:
                self._hooks.accept(value)

    def _pause_s(self, modeller: _Errand, time_s: float) -> float:
        if (changes := self._estimators.identifier.changes) != self._changes:
            self._changes, self._changed_s = changes, time_s
        pause_s = max(_SOONEST_S, _AGE_SHARE * (time_s - self._changed_s))
        if self._uses.adopted:
            return min(pause_s, _LATEST_S)
        return max(min(pause_s, _LATEST_IF_SHOWN_S), modeller.took_s / _BUSY_SHARE) if self._uses.judged else math.inf

    def _stale(self) -> bool:
        if self._adopted is None:
            return True
        for name, value in self._estimators.parameters.items():
            if abs(value - self._adopted[name]) > _PARAMETERS_MOVED * abs(value):
                return True
        return False

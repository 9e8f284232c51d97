"""The loop's side of the modeller and the designer: when to ask, and handing the answers to the controller."""

from __future__ import annotations

import math
from collections import deque
from collections.abc import Callable, Mapping
from typing import Any

from rtsid.errors import RigError
from rtsid.logs.recording import Block, Header
from rtsid.model.model import Model
from rtsid.rig import SLOWEST_HZ
from rtsid.runtime.estimators import Estimators
from rtsid.runtime.hooks import Hooks
from rtsid.runtime.modeller import (
    PARCELLED,
    InlineWorker,
    Kind,
    Modeller,
    Uses,
    design_beside_the_loop,
    make_design,
    model_beside_the_loop,
    verdict,
)
from rtsid.runtime.parcel import Parcel
from rtsid.runtime.worker import Worker

_SOONEST_S, _FEWEST_SAMPLES = 1.0, 10  # between two models
_LATEST_S, _LATEST_IF_SHOWN_S = 30.0, 120.0  # the same, if a controller adopts them, and if only their verdict is shown
_AGE_SHARE = 0.2  # a model that has learned for longer gains less from another second
_BUSY_SHARE = 0.5  # of the time, at most, goes to models that no controller waits for
_PARAMETERS_MOVED = 0.02  # of a value: gains that were designed for the old one are then worth redesigning
_ANSWER_S = 120.0  # a model is a few seconds' work on a desktop, and may be a hundred on a busy Raspberry Pi
_UNSENT_BYTES = 4096  # of samples, past which the modeller is woken to catch up: a few milliseconds of its work
_UNPACKED_PER_S = 500  # objects: a design has some tens, and so takes about a tenth of a second at any rate


class _Errand:
    """A worker with at most one question open. A controller may be `waiting` for the answer."""

    def __init__(self, worker: Worker | InlineWorker, waiting: bool) -> None:
        self.worker, self._waiting = worker, waiting
        self.open = False
        self.unread = False
        """Whether replies may have come that the next `Snapshots.exchange` should look for."""
        self.took_s = self._checked_s = 0.0

    def send(self, message: Any, asks: bool) -> None:
        if not self.worker.send(message):
            raise RigError("the process that makes the models has stopped, or cannot keep up.")
        self.unread = True
        if asks:
            self.open, self.took_s = True, 0.0

    def check(self, time_s: float) -> None:
        if not self.worker.alive:
            raise RigError("the process that makes the models has stopped.")
        if self.worker.suspended():
            raise RigError("the process that makes the models is suspended.")
        # No block counts for longer than the slowest period: a computer that slept took the worker with it.
        self.took_s += self.open * min(time_s - self._checked_s, 1 / SLOWEST_HZ)
        self._checked_s, self.unread = time_s, True
        if self._waiting and self.took_s > _ANSWER_S:
            raise RigError(f"the process that makes the models has not answered for {_ANSWER_S:g} s.")


class Snapshots:
    """Each model is the whole fit, the one that the run would save if it ended there. Without `uses`, none is made."""

    def __init__(
        self, header: Header, estimators: Estimators, hooks: Hooks, uses: Uses, say: Callable[[str], None], inline: bool
    ) -> None:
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
        self._replies: deque[tuple[Kind, Any]] = deque()
        self._inline, self._unpacked_per_tick = inline, math.ceil(_UNPACKED_PER_S * header.rig.dt)
        self._unsent = b""
        self._asked_s = self._changed_s = 0.0
        self._asked_samples = self._changes = 0
        self.trust: tuple[bool, list[str]] | None = None

    def send(self, block: Block, time_s: float) -> None:
        for errand in self._errands:
            errand.check(time_s)
        if modeller := self._modeller:
            ready = not modeller.open and self._estimators.samples - self._asked_samples >= _FEWEST_SAMPLES
            saves = bool(ready and self._keeper and self._keeper.take_turn(time_s))
            pause_s = self._pause_s(modeller, time_s)
            if due := saves or (ready and time_s - self._asked_s >= pause_s):
                self._asked_s, self._asked_samples = time_s, self._estimators.samples
            self._unsent += block.samples
            if due or len(self._unsent) > _UNSENT_BYTES:
                samples, self._unsent = self._unsent, b""
                modeller.send((samples, block.dt, self._estimators.discerned() if due else None, saves), due)

    def exchange(self, may_ask: bool, busy: bool) -> bool:
        """Once a tick: passes on the controller's request, and the answers to it. Returns whether it had such work.

        A tick that is `busy` with a block leaves the workers to the next.
        """
        hooks, worked = self._hooks, False
        if self._inline or not busy:
            designer = self._designer
            if designer and may_ask and not designer.open and hooks.request and (design := hooks.request()):
                designer.send(design, asks=True)
                worked = True
            for errand in self._errands:
                if errand.unread:
                    self._receive(errand)
            if self._replies:
                self._take_replies()
                worked = True
            if hooks.prepare and not worked:
                worked = bool(hooks.prepare())
        if self._model is not None and hooks.adopt:
            estimators = self._estimators
            if self._adopted is None or estimators.have_moved(self._adopted, _PARAMETERS_MOVED):
                self._adopted, worked = estimators.parameters, True
                hooks.adopt(estimators.with_parameters(self._model))
        return worked

    def close(self) -> None:
        while self._errands:
            self._replies += self._errands.pop().worker.finish(patience_s=0)
        while self._replies:
            if (reply := self._replies.popleft())[0] is Kind.CLAIM:
                self._take(*reply)

    def start_from(self, model: Model) -> None:
        """A saved model stands until the first that goes on from it."""
        self.trust = verdict(model)
        if self._hooks.adopt:
            self._model = model

    def _receive(self, errand: _Errand) -> None:
        """A design is looked for in every tick. A model has taken seconds, and can wait for the next block."""
        for kind, value in errand.worker.receive():
            self._replies.append((kind, Parcel(value) if kind in PARCELLED and not self._inline else value))
        errand.unread = errand.worker.midway or (errand.open and errand is self._designer)

    def _take_replies(self) -> None:
        while self._replies:
            kind, value = self._replies[0]
            if isinstance(value, Parcel) and not value.unpack(self._unpacked_per_tick):
                return
            self._replies.popleft()
            self._take(kind, value.value if isinstance(value, Parcel) else value)

    def _take(self, kind: Kind, value: Any) -> None:
        match kind:
            case Kind.FAULT:
                raise RigError(value)
            case Kind.EVENT:
                self._say(value)
            case Kind.MODEL:
                self._model, self._adopted = value, None
            case Kind.TRUST if self._modeller:
                self.trust, self._modeller.open = value, False
            case Kind.CLAIM if self._keeper:
                self._keeper.claim(value)
            case Kind.DESIGN if self._designer:
                self._designer.open = False
                if self._hooks.accept:
                    self._hooks.accept(value)

    def _pause_s(self, modeller: _Errand, time_s: float) -> float:
        if (changes := self._estimators.identifier.changes) != self._changes:
            self._changes, self._changed_s = changes, time_s
        pause_s = max(_SOONEST_S, _AGE_SHARE * (time_s - self._changed_s))
        if self._uses.adopted:
            return min(pause_s, _LATEST_S)
        return max(min(pause_s, _LATEST_IF_SHOWN_S), modeller.took_s / _BUSY_SHARE) if self._uses.judged else math.inf

"""The loop's side of the modeller: when to ask for a snapshot, and handing the answers to the controller."""

from __future__ import annotations

from collections.abc import Mapping

from rtsid.control.hook import Design
from rtsid.errors import RigError
from rtsid.logs.recording import Block, Header
from rtsid.model.model import Model
from rtsid.rig import SLOWEST_HZ
from rtsid.runtime.estimators import Estimators
from rtsid.runtime.hooks import Hooks
from rtsid.runtime.modeller import InlineModeller, Modeller, model_beside_the_loop
from rtsid.runtime.worker import Worker

_SOONEST_S, _LATEST_S, _FEWEST_SAMPLES = 1.0, 30.0, 10
_AGE_SHARE = 0.2  # a model that has learned for longer gains less from another second
_PARAMETERS_MOVED = 0.02
_ANSWER_S = 120.0  # a model is about a second's work here, and may be a hundred on a busy Raspberry Pi


class Snapshots:
    def __init__(self, header: Header, estimators: Estimators, hooks: Hooks, inline: bool) -> None:
        self._estimators, self._hooks = estimators, hooks
        wants_models = hooks.adopt is not None
        self._modeller = (
            InlineModeller(Modeller(estimators, wants_models))
            if inline
            else Worker(model_beside_the_loop, header, wants_models)
        )
        # Parameters are worth adopting before the first snapshot is.
        self._model = estimators.model(header.rig.dt, refine=False) if wants_models and estimators.physics else None
        self._adopted: Mapping[str, float] | None = None
        self._asked_s = self._changed_s = self._sent_s = self._waited_s = 0.0
        self._asked_samples = self._changes = self._unanswered = 0
        self._designing = False
        self.trust: tuple[bool, list[str]] | None = None

    def wanted_design(self) -> Design | None:
        return self._hooks.request() if self._hooks.request and not self._designing else None

    def send(self, block: Block, time_s: float, design: Design | None) -> None:
        snapshot = bool(design) or self._due(time_s)
        if not self._modeller.send((block.samples, block.dt, snapshot, design)):
            raise RigError("the process that makes the models has stopped, or cannot keep up.")
        self._require_answers(time_s)
        if snapshot:
            self._asked_s, self._asked_samples = time_s, self._estimators.samples
            self._unanswered += 1
            self._designing |= bool(design)

    def deliver(self) -> None:
        hooks = self._hooks
        for kind, value in self._modeller.receive():
            if kind == "fault":
                raise RigError(value)
            if kind == "trust":
                self.trust = value
                self._unanswered, self._waited_s = self._unanswered - 1, 0.0
            elif kind == "model":
                self._model, self._adopted = Model.from_bytes(value), None
            elif hooks.accept:
                self._designing = False
                hooks.accept(value)
        if hooks.adopt and self._model is not None and self._stale():
            self._adopted = self._estimators.parameters
            hooks.adopt(self._estimators.with_parameters(self._model))

    def close(self) -> None:
        self._modeller.finish(patience_s=0)

    def _require_answers(self, time_s: float) -> None:
        if isinstance(self._modeller, Worker) and self._modeller.suspended():
            raise RigError("the process that makes the models is suspended.")
        # No block counts for longer than the slowest period: a computer that slept took the modeller with it.
        self._waited_s = self._waited_s + min(time_s - self._sent_s, 1 / SLOWEST_HZ) if self._unanswered else 0.0
        self._sent_s = time_s
        if self._waited_s > _ANSWER_S:
            raise RigError(f"the process that makes the models has not answered for {_ANSWER_S:g} s.")

    def _due(self, time_s: float) -> bool:
        if (changes := self._estimators.identifier.changes) != self._changes:
            self._changes, self._changed_s = changes, time_s
        pause_s = min(max(_SOONEST_S, _AGE_SHARE * (time_s - self._changed_s)), _LATEST_S)
        fresh = self._estimators.samples - self._asked_samples
        return not self._unanswered and time_s - self._asked_s >= pause_s and fresh >= _FEWEST_SAMPLES

    def _stale(self) -> bool:
        if self._adopted is None:
            return True
        for name, value in self._estimators.parameters.items():
            if abs(value - self._adopted[name]) > _PARAMETERS_MOVED * abs(value):
                return True
        return False

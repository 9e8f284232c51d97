"""Models and designs, off the tick.

Copying the identifier out of the loop would take milliseconds. So the modeller feeds a replica from the same
blocks, and since an identifier depends only on its samples, the replica's models are the loop's.
"""

from __future__ import annotations

import os
import zlib
from collections.abc import Callable, Iterable, Iterator
from enum import IntEnum, auto
from typing import Any, NamedTuple

from rtsid.control.hook import DesignJob
from rtsid.errors import InputError
from rtsid.files import write_atomically
from rtsid.logs.recording import Header, sample_rows
from rtsid.model.model import Model
from rtsid.runtime.estimators import Estimators
from rtsid.runtime.keeper import Keeper
from rtsid.runtime.parcel import pack
from rtsid.runtime.timing import Timing
from rtsid.usercode import describe

Request = tuple[bytes, float, dict[str, Any] | None, bool]
"""New samples; the sample time; if a model is wanted, its parameters; whether to save it. Plain tuples pickle fast."""

_UNHURRIED = 10  # added to the niceness of a modeller that no controller waits for


class Kind(IntEnum):
    """What a reply's value is."""

    TRUST = auto()
    """A verdict, which ends the answer to a request for a model."""
    MODEL = auto()
    DESIGN = auto()
    """What the controller's function returned."""
    FAULT = auto()
    EVENT = auto()
    CLAIM = auto()
    """The checksum of a file that is about to be saved."""


PARCELLED = Kind.MODEL, Kind.DESIGN
"""These cross from another process packed for a `Parcel`."""
Reply = tuple[Kind, Any]


class Uses(NamedTuple):
    """What becomes of the models."""

    adopted: bool
    judged: bool
    """Somebody looks at the verdict."""
    keeper: Keeper | None
    show: Callable[[Model], None] | None


def verdict(model: Model) -> tuple[bool, list[str]]:
    return model.trust.ok, list(model.trust.reasons)


class Modeller:
    def __init__(self, estimators: Estimators, uses: Uses) -> None:
        self._estimators, self._uses = estimators, uses
        self._failure = ""

    def answer(self, request: Request) -> Iterator[Reply]:
        (_, dt, discerned, saves), (adopted, _, keeper, show) = request, self._uses
        if discerned is None:
            return
        model = self._estimators.model(dt).replace(**discerned)
        if adopted:  # as a file would give it, and without the samples, for which a tick has no time
            yield Kind.MODEL, Model.from_bytes(model.with_experience(None).to_bytes())
        if show:
            show(model)
        yield Kind.TRUST, verdict(model)
        if keeper and saves and not keeper.objection(model):
            yield from self._save(keeper, model.to_bytes())

    def _save(self, keeper: Keeper, content: bytes) -> Iterator[Reply]:
        replaces = keeper.may_replace()
        keeper.claim(checksum := zlib.crc32(content))
        yield Kind.CLAIM, checksum  # first, since the run may end this process at any moment
        try:
            write_atomically(keeper.path, content, replaces)
        except InputError as error:
            if str(error) != self._failure:
                self._failure = str(error)
                yield Kind.EVENT, f"the model so far is not saved: {error}"


def model_beside_the_loop(requests: Iterator[Request], header: Header, uses: Uses) -> Iterator[Reply]:
    os.nice(0 if uses.adopted else _UNHURRIED)
    replica = Estimators(header, Timing())
    modeller = Modeller(replica, uses)
    for request in requests:
        _, gaps, outputs, inputs = sample_rows(request[0], header.rig)
        for gap, y, u in zip(gaps, outputs.tolist(), inputs.tolist(), strict=True):
            replica.observe(gap, y, u)
        yield from map(_packed, modeller.answer(request))


def make_design(design: DesignJob) -> Iterator[Reply]:
    try:
        yield Kind.DESIGN, design()
    except Exception as error:
        yield Kind.FAULT, f"the controller's design failed: {describe(error)}"


def design_beside_the_loop(designs: Iterator[DesignJob]) -> Iterator[Reply]:
    """It has a process of its own, since a controller cannot wait for seconds behind a model's fit."""
    for design in designs:
        yield from map(_packed, make_design(design))


def _packed(reply: Reply) -> Reply:
    kind, value = reply
    return kind, pack(value) if kind in PARCELLED else value


class InlineWorker:
    """Stands in for a worker under a simulated clock, where work takes no time and must be repeatable."""

    alive, midway = True, False

    def __init__(self, answer: Callable[[Any], Iterable[Reply]]) -> None:
        self._answer = answer
        self._replies: list[Reply] = []

    def suspended(self) -> bool:
        return False

    def send(self, request: Any) -> bool:
        self._replies += self._answer(request)
        return True

    def receive(self) -> list[Reply]:
        replies, self._replies = self._replies, []
        return replies

    def finish(self, patience_s: float) -> list[Reply]:
        return self.receive()

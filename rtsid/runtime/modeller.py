"""Models and designs, off the tick.

Copying the identifier out of the loop would take milliseconds. So the modeller feeds a twin of it from the same
blocks, and since an identifier depends only on its samples, the twin's models are the loop's.
"""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

from rtsid.control.hook import Design
from rtsid.logs.recording import Header, sample_rows
from rtsid.model.model import Model
from rtsid.runtime.estimators import Estimators
from rtsid.runtime.timing import Timing
from rtsid.usercode import describe

Request = tuple[bytes, float, bool]
"""New samples, the sample time, and whether a model is wanted. Plain tuples pickle fast."""

_UNHURRIED = 10  # added to the niceness of a modeller that no controller waits for


class Reply(NamedTuple):
    kind: str
    """trust: a verdict. model: its bytes. design: what the function returned. fault: a sentence."""
    value: Any


def verdict(model: Model) -> tuple[bool, list[str]]:
    return model.trust.ok, list(model.trust.reasons)


class Modeller:
    def __init__(self, estimators: Estimators, adopted: bool) -> None:
        self._estimators, self._adopted = estimators, adopted

    def answer(self, request: Request) -> Iterator[Reply]:
        _, dt, wanted = request
        if wanted:
            model = self._estimators.model(dt)
            if self._adopted:
                yield Reply("model", model.to_bytes())
            yield Reply("trust", verdict(model))


def model_beside_the_loop(requests: Iterator[Request], header: Header, adopted: bool) -> Iterator[Reply]:
    os.nice(0 if adopted else _UNHURRIED)
    twin = Estimators(header, Timing())
    modeller = Modeller(twin, adopted)
    for request in requests:
        _, gaps, outputs, inputs = sample_rows(request[0], header.rig)
        for gap, y, u in zip(gaps, outputs.tolist(), inputs.tolist(), strict=True):
            twin.observe(gap, y, u)
        yield from modeller.answer(request)


def make_design(design: Design) -> Iterator[Reply]:
    try:
        yield Reply("design", design())
    except Exception as error:
        yield Reply("fault", f"the controller's design failed: {describe(error)}")


def design_beside_the_loop(designs: Iterator[Design]) -> Iterator[Reply]:
    """It has a process of its own, since a controller cannot wait for seconds behind a model's fit."""
    for design in designs:
        yield from make_design(design)


class InlineWorker:
    """Stands in for a worker under a simulated clock, where work takes no time and must be repeatable."""

    alive = True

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

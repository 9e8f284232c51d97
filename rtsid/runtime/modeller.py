"""Snapshots and designs, off the tick.

Copying the identifier out of the loop would take milliseconds. So the worker feeds a twin of it from the same
blocks, and since an identifier depends only on its samples, the twin's snapshots are the loop's.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, NamedTuple

from rtsid.control.hook import Design
from rtsid.logs.recording import Header, sample_rows
from rtsid.runtime.estimators import Estimators
from rtsid.runtime.timing import Timing
from rtsid.usercode import describe

Request = tuple[bytes, float, bool, Design | None]
"""New samples, the sample time, whether a snapshot is wanted, and a design to make. Plain tuples pickle fast."""


class Reply(NamedTuple):
    kind: str
    """trust: (ok, reasons). model: its bytes. design: what the function returned. fault: a sentence."""
    value: Any


class Modeller:
    def __init__(self, estimators: Estimators, wants_models: bool) -> None:
        self._estimators, self._wants_models = estimators, wants_models

    def answer(self, request: Request) -> Iterator[Reply]:
        _, dt, snapshot, design = request
        if design:
            try:
                yield Reply("design", design())
            except Exception as error:
                yield Reply("fault", f"the controller's design failed: {describe(error)}")
        if snapshot:
            model = self._estimators.model(dt, refine=self._wants_models)
            yield Reply("trust", (model.trust.ok, [str(reason) for reason in model.trust.reasons]))
            if self._wants_models:
                yield Reply("model", model.to_bytes())


def model_beside_the_loop(requests: Iterator[Request], header: Header, wants_models: bool) -> Iterator[Reply]:
    twin = Estimators(header, Timing())
    modeller = Modeller(twin, wants_models)
    for request in requests:
        _, gaps, outputs, inputs = sample_rows(request[0], header.rig)
        for gap, y, u in zip(gaps, outputs.tolist(), inputs.tolist(), strict=True):
            twin.observe(gap, y, u)
        yield from modeller.answer(request)


class InlineModeller:
    """Stands in for the worker under a simulated clock, where work takes no time and must be repeatable."""

    alive = True

    def __init__(self, modeller: Modeller) -> None:
        self._modeller = modeller
        self._replies: list[Reply] = []

    def send(self, request: Request) -> bool:
        self._replies += self._modeller.answer(request)
        return True

    def receive(self) -> list[Reply]:
        replies, self._replies = self._replies, []
        return replies

    def finish(self, patience_s: float) -> list[Reply]:
        return self.receive()

"""From the values that a board reports to a rig's outputs and inputs."""

from __future__ import annotations

from collections.abc import Sequence

from rtsid.adapters.dialect import LinkSettings
from rtsid.logs.columns.derived import Derived
from rtsid.logs.names import find, require
from rtsid.rig import Rig


class SignalColumns:
    def __init__(self, settings: LinkSettings, names: Sequence[str], dt: float) -> None:
        self._port = settings.port
        self.derived = Derived(settings.signals, names, dt, settings.port)
        self._outputs: list[int] = []
        self._inputs: list[int | None] = []

    def select(self, rig: Rig) -> None:
        """A driven input need not be reported."""
        names = self.derived.names
        self._outputs = [require(s.name, names, self._port, "Check --outputs.") for s in rig.outputs]
        self._inputs = [
            find(s.name, names) if s.limited else require(s.name, names, self._port, "Check --inputs.")
            for s in rig.inputs
        ]

    def split(self, values: Sequence[float], gap: bool) -> tuple[list[float], list[float | None]]:
        values = self.derived.step(values, gap)
        return [values[i] for i in self._outputs], [None if i is None else values[i] for i in self._inputs]

"""The loop's side of the station: the process through which a run is watched and steered.

A set-point is all that can come in. A stop comes as a signal, which ends a wait or a hung controller at once.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping

from rtsid.errors import InputError
from rtsid.logs import names
from rtsid.logs.recording import Block
from rtsid.model.model import Model
from rtsid.rig import Rig
from rtsid.runtime.hooks import Hooks
from rtsid.runtime.result import Status
from rtsid.runtime.worker import Worker

_PATIENCE_S = 2.0  # for the station to tell its pages that the run has ended


class Steering:
    """With `show_model`, the station draws: it gets the samples, the plan and, through that function, each model."""

    def __init__(self, station: Worker, show_model: Callable[[Model], None] | None = None) -> None:
        self._station, self.show_model = station, show_model
        self.has_orders = station.poll
        self._told_lost = False

    def open(self, rig: Rig, hooks: Hooks, say: Callable[[str], None]) -> None:
        self._rig, self._hooks, self._say = rig, hooks, say
        self._station.send(("open", rig))

    def publish(self, status: Status, block: Block) -> None:
        plan = self._hooks.plan() if self.show_model and self._hooks.plan and status.armed else None
        plain = plan and (plan.first_s, plan.step_s, plan.outputs.tobytes())
        self._station.send(("update", tuple(status), block.samples if self.show_model else b"", block.dt, plain))
        if not (self._station.alive or self._told_lost):
            self._told_lost = True
            self._say("the process behind `status`, `set` and the page has ended. `rtsid stop` still stops the run.")

    def take_orders(self, armed: bool) -> None:
        """The station sends one set of set-points, and waits for the answer. So a tick never gets a flood."""
        for source, setpoints in self._station.receive():
            if setpoints is None:
                self._say(f"stopped from {source}.")
                continue
            try:
                self._station.send(("answer", self._set(setpoints, source, armed)))
            except InputError as refusal:
                self._station.send(("answer", str(refusal)))

    def end(self, fault: str | None) -> None:
        """The safe values have been sent, unless the fault says otherwise."""
        self.take_orders(armed=False)
        self._station.send(("end", fault))

    def close(self) -> None:
        self._station.finish(_PATIENCE_S)

    def _set(self, wanted: Mapping[str, float], source: str, armed: bool) -> dict[str, float]:
        """All of them, or none."""
        if not armed:
            raise InputError("this run is not armed, so it follows no set-point.")
        if not (known := list(self._hooks.present_setpoints())):
            raise InputError("this run has no set-points. Start it with --track, or give your controller `setpoints`.")
        checked = dict(self._checked(known, name, value) for name, value in wanted.items())
        for name, value in checked.items():
            self._hooks.setpoints[name] = value
            self._say(f'the set-point of "{name}" is now {value:.10g}, from {source}.')
        return checked

    def _checked(self, known: list[str], name: str, value: float) -> tuple[str, float]:
        if (place := names.find(name, known)) is None:
            raise InputError(f'"{name}" has no set-point. There is one for {names.listed(known)}.')
        if not math.isfinite(value):
            raise InputError(f'the set-point of "{name}" must be a number, not {value}.')
        if (output := names.find(known[place], [signal.name for signal in self._rig.outputs])) is not None:
            self._rig.outputs[output].check_setpoint(value)
        return known[place], value

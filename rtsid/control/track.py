"""The controller behind `--track`."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from rtsid.control.brief import Brief
from rtsid.control.hook import Command, Controller, Sample
from rtsid.control.law import Design
from rtsid.control.setpoints import Setpoints
from rtsid.control.supervisor import Supervisor
from rtsid.errors import InputError
from rtsid.files import StrPath
from rtsid.model.model import Model, load
from rtsid.rig import Rig


class Track(Controller):
    """Learns the rig, designs a controller and holds the set-points. With `freeze`, the first design that works stays.

    A set-point is a number, a schedule (text, or pairs of seconds and value) or a function of the time in seconds.
    Assign to `setpoints[name]` to change one while it runs.
    """

    def __init__(
        self, setpoints: Mapping[str, Any], model: Model | StrPath | None = None, freeze: bool = False
    ) -> None:
        self.setpoints = Setpoints(setpoints)
        self._model = load(model) if isinstance(model, str | os.PathLike) else model
        self._freeze = freeze
        self._supervisor: Supervisor | None = None
        if self._model and not self._model.trust.ok:
            raise InputError(f"the model is not trusted, so it is not used. {' '.join(self._model.trust.reasons)}")

    @classmethod
    def parse(cls, texts: Iterable[str], model: Model | StrPath | None = None, freeze: bool = False) -> Track:
        """From texts such as `speed=300` or `speed=300/500@20`."""
        setpoints = {}
        for text in texts:
            name, _, value = (part.strip() for part in text.rpartition("="))
            if not name:
                raise InputError(f'"{text}" should be name=value, as in --track speed=300.')
            if name in setpoints:
                raise InputError(f'"{name}" has two set-points. For a schedule, write {name}=300/500@20.')
            setpoints[name] = value
        return cls(setpoints, model, freeze)

    @property
    def status(self) -> str:
        return self._supervisor.status if self._supervisor else "waiting for the first sample"

    def summary(self) -> dict[str, Any]:
        supervisor = self._supervisor
        holder = supervisor and supervisor.holder
        return {
            "phase": supervisor.phase if supervisor else "waiting",
            "setpoints": dict(self.setpoints),
            "kind": holder and holder.design.kind,
            "gains": holder and holder.design.gains,
            "gain_cut_to": holder and holder.gain,
            "margins": holder and holder.design.margins._asdict(),
            "designs": supervisor.designs if supervisor else 0,
            "rollbacks": supervisor.rollbacks if supervisor else 0,
        }

    def start(self, rig: Rig, say: Callable[[str], None]) -> None:
        self._tracked = self.setpoints.bind(rig)
        if len(rig.driven) < len(self._tracked):
            raise InputError(
                f"each set-point needs an input to drive, but there are {len(self._tracked)} set-points and "
                f"{len(rig.driven)} driven inputs. Give an input its limits, as in --inputs pwm=0:255."
            )
        if not set(rig.driven) <= set(rig.inputs):
            raise InputError("this board runs its own controller, so it cannot be tracked. Use --excite, then tune.")
        if self._model:
            _check_signals(self._model, rig)
        self._saved = self._model.to_bytes() if self._model else None
        self._rig, self._say, self._supervisor = rig, say, None

    def step(self, sample: Sample) -> Command:
        y, setpoints = sample.y.tolist(), self.setpoints.at(sample.time_s)
        supervisor = self._supervisor
        if supervisor is None:
            targets = dict(zip(self._tracked, setpoints, strict=True))
            supervisor = self._supervisor = Supervisor(self._rig, y, targets, self._say, self._saved, self._freeze)
            self._script, self._began_s, self._samples = supervisor.run(), sample.time_s, 0
        elif not sample.fresh:
            return supervisor.command.copy()
        else:
            self._samples += 1
            supervisor.dt = (sample.time_s - self._began_s) / self._samples
        supervisor.y, supervisor.changes = y, sample.changes
        supervisor.targets.update(zip(self._tracked, setpoints, strict=True))
        for gauge, value in zip(supervisor.gauges, y, strict=True):
            gauge.update(value)
        next(self._script)
        return supervisor.command.copy()

    def request(self) -> Brief | None:
        if self._supervisor is None:
            return None
        brief, self._supervisor.brief = self._supervisor.brief, None
        return brief

    def accept(self, design: Design | str) -> None:
        assert self._supervisor
        self._supervisor.answer = design


def _check_signals(model: Model, rig: Rig) -> None:
    for kind, known, signals in (("outputs", model.outputs, rig.outputs), ("inputs", model.inputs, rig.inputs)):
        names = [signal.name for signal in signals]
        if [name.casefold() for name in known] != [name.casefold() for name in names]:
            raise InputError(
                f"the model's {kind} are {', '.join(known) or 'none'}, but the rig's are {', '.join(names)}."
            )

"""What the page draws: each signal's history, its set-point, the model's prediction and the controller's plan."""

from __future__ import annotations

import contextlib
import math
from typing import Any

import numpy as np

from rtsid.arrays import Floats
from rtsid.errors import InputError
from rtsid.logs.names import find
from rtsid.logs.recording import sample_rows
from rtsid.model.model import Model
from rtsid.rig import Rig
from rtsid.runtime.result import Status
from rtsid.station.history import History

_WARM_UP = 60  # samples, from which the model finds its state
_LEAD_SHARE = 0.25  # of the model's horizon: how far ahead the prediction that is drawn was made


class Traces:
    def __init__(self, rig: Rig) -> None:
        self._rig, self._outputs = rig, [signal.name for signal in rig.outputs]
        self._commands = [signal.name for signal in rig.driven if signal not in rig.inputs]
        self._columns: list[tuple[str, str, str]] = []
        self._history: History | None = None
        self._model: Model | None = None
        self._recent = np.empty((0, len(rig.outputs) + len(rig.inputs)))  # since the last gap
        self._plan: tuple[float, float, bytes] | None = None
        self._now_s = self._last_s = 0.0

    def take_model(self, content: bytes) -> None:
        model = Model.from_bytes(content).with_experience(None)
        self._model = model if model.evidence.fitted else None

    def add(self, status: Status, samples: bytes, dt: float, plan: tuple[float, float, bytes] | None) -> None:
        """`plan` has the time of its first row, the step between its rows, and the packed (rows, outputs)."""
        self._now_s, self._plan = status.time_s, plan
        _, gaps, y, u = sample_rows(samples, self._rig)
        if not len(y):
            return
        if self._history is None:
            self._columns = self._columns_of(status)
            self._history = History(1 + len(self._columns))
        wanted = {find(name, self._outputs): value for name, value in status.setpoints.items()}
        held = [wanted.get(place, math.nan) for place in range(len(self._outputs))]
        held += [status.commands[name] if status.armed else math.nan for name in self._commands]
        held += status.parameters.values()
        # A sample's own time may be on the rig's clock, which starts again when the board does.
        times = np.maximum(status.time_s - dt * np.arange(len(y))[::-1], self._last_s)
        rows = np.column_stack([times, y, self._predicted(gaps, y, u), u, np.tile(held, (len(y), 1))])
        if gaps[0]:
            rows = np.vstack([[self._last_s] + [math.nan] * len(self._columns), rows])
        self._history.add(rows)
        self._last_s = times[-1]

    def window(self, seconds: float, end_s: float | None, points: int) -> dict[str, Any]:
        """The traces of the `seconds` before `end_s`, or before now, ready for JSON. docs/live.md has the keys."""
        plan, end_s = self._planned() if end_s is None else None, self._now_s if end_s is None else end_s
        rows = self._history.between(end_s - seconds, end_s + 1e-6, points) if self._history else np.empty((0, 1))
        times, *columns = rows.T.tolist()
        signals: dict[tuple[str, str], dict[str, Any]] = {}
        for (kind, name, series), values in zip(self._columns, columns, strict=True):
            signals.setdefault((kind, name), {"name": name, "kind": kind})[series] = values
        lead_s = self._lead(self._model) * self._model.dt if self._model else None
        return {"end_s": end_s, "time_s": times, "signals": list(signals.values()), "lead_s": lead_s, "plan": plan}

    def _columns_of(self, status: Status) -> list[tuple[str, str, str]]:
        groups = (
            ("output", self._outputs, "value"),
            ("output", self._outputs, "predicted"),
            ("input", [signal.name for signal in self._rig.inputs], "value"),
            ("output", self._outputs, "setpoint"),
            ("command", self._commands, "value"),
            ("parameter", list(status.parameters), "value"),
        )
        return [(kind, name, series) for kind, names, series in groups for name in names]

    def _planned(self) -> dict[str, Any] | None:
        if self._plan is None:
            return None
        first_s, step_s, packed = self._plan
        outputs = np.frombuffer(packed).reshape(-1, len(self._outputs))
        times = first_s + step_s * np.arange(len(outputs))
        return {"time_s": times.tolist(), "outputs": dict(zip(self._outputs, outputs.T.tolist(), strict=True))}

    @staticmethod
    def _lead(model: Model) -> int:
        return max(round(_LEAD_SHARE * model.horizon), 1)

    def _predicted(self, gaps: np.ndarray, y: Floats, u: Floats) -> Floats:
        """A free run from some way back. One sample ahead, any model would only trace the readings."""
        model, rows, predicted = self._model, np.hstack([y, u]), np.full_like(y, math.nan)
        if gaps.any() or not np.isfinite(rows).all():
            self._recent = self._recent[:0]
            return predicted
        unseen = len(y) - 1 + (self._lead(model) if model else 1)
        self._recent = recent = np.vstack([self._recent, rows])[-_WARM_UP - unseen :]
        if model and len(recent) > unseen:
            with np.errstate(all="ignore"), contextlib.suppress(InputError):
                return model.simulate(recent[:, y.shape[1] :], recent[:-unseen, : y.shape[1]])[-len(y) :]
        return predicted

"""What a user asks of a board's controller, checked against the model."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from rtsid.arrays import Floats
from rtsid.control.mpc.design import Task
from rtsid.errors import InputError
from rtsid.logs import names
from rtsid.model.model import Model
from rtsid.rig import Rig, Signal

# How far beyond what the model was fitted to, as shares of that width: set-points, and readings and commands.
_SETPOINTS_BEYOND, _SIGNALS_BEYOND = 0.1, 0.5


class ControllerRequest(NamedTuple):
    """Each table has a row of the least and the most for each signal."""

    task: Task
    goals: list[float]
    setpoints: Floats
    fitted: Floats
    """The part of `setpoints` that the model was fitted to."""
    inputs: Floats
    """The limits of a command, or the range of a measured input."""

    @classmethod
    def parse(
        cls, model: Model, track: Sequence[str], inputs: Sequence[str], outputs: Sequence[str] = ()
    ) -> ControllerRequest:
        """From the texts of the flags, which are those of `rtsid run`."""
        goals = dict(sorted(_goal(text, model) for text in track))
        ys = [
            signal if signal.limited else _within(signal, _widened(model, signal.name, _SIGNALS_BEYOND))
            for signal in _signals(outputs, model.outputs, "outputs")
        ]
        us = _signals(inputs, model.inputs, "inputs")
        rig = Rig(ys, us, 1 / model.dt)
        if len(goals) != len(track) or len(goals) != len(rig.driven):
            raise InputError(
                "give limits to one input for each output that is tracked, as in --inputs NAME=LOW:HIGH. "
                f"The model's inputs are {', '.join(model.inputs) or 'none'}."
            )
        for signal in rig.driven:
            _check_command(signal, model)
        tracked = [ys[i] for i in goals]
        setpoints = _table([_within(each, _widened(model, each.name, _SETPOINTS_BEYOND)) for each in tracked])
        for signal, goal, (low, high) in zip(tracked, goals.values(), setpoints, strict=True):
            if not low <= goal <= high:
                raise InputError(
                    f'the set-point of "{signal.name}" must be from {low:.4g} to {high:.4g}: '
                    "inside its range, and near what the model was fitted to."
                )
        fitted = _table([_within(each, model.ranges[each.name]) for each in tracked])
        spans = [each if each.limited else _within(each, _widened(model, each.name, _SIGNALS_BEYOND)) for each in us]
        return cls(Task(rig, tuple(goals)), list(goals.values()), setpoints, fitted, _table(spans))


def _place(name: str, known: Sequence[str], kind: str) -> int:
    if (place := names.find(name, known)) is None:
        raise InputError(f'"{name}" is not among the model\'s {kind}: {", ".join(known) or "none"}.')
    return place


def _goal(text: str, model: Model) -> tuple[int, float]:
    """The output's place and its set-point, from `NAME=VALUE`."""
    name, _, value = text.rpartition("=")
    try:
        goal = float(value)
    except ValueError:
        goal = math.nan
    if not (name and math.isfinite(goal)):
        raise InputError(f'--track takes NAME=VALUE, with the set-point that the sketch starts with, not "{text}".')
    return _place(name.strip(), model.outputs, "outputs"), goal


def _signals(texts: Sequence[str], known: Sequence[str], kind: str) -> list[Signal]:
    given: dict[int, Signal] = {}
    for signal in map(Signal.parse, texts):
        if given.setdefault(_place(signal.name, known, kind), signal) is not signal:
            raise InputError(f'"{signal.name}" is named twice among the {kind}.')
    return [replace(given.get(i, Signal(name)), name=name) for i, name in enumerate(known)]


def _check_command(signal: Signal, model: Model) -> None:
    """Raise unless the command has a safe value, and limits near what the model was fitted to."""
    if not signal.has_safe_value:
        raise InputError(f'the limits of "{signal.name}" leave out 0, so give its safe value: NAME=LOW:HIGH:SAFE.')
    low, high = _widened(model, signal.name, _SIGNALS_BEYOND)
    if signal.low < low or signal.high > high:
        raise InputError(
            f'the model knows too little of "{signal.name}" for these limits, and a board does not learn. '
            f"Keep them from {low:.4g} to {high:.4g}, or fit a log that covers more."
        )


def _widened(model: Model, name: str, share: float) -> tuple[float, float]:
    low, high = model.ranges[name]
    return low - share * (high - low), high + share * (high - low)


def _within(signal: Signal, span: tuple[float, float]) -> Signal:
    low, high = max(signal.low, span[0]), min(signal.high, span[1])
    if not low < high:
        raise InputError(f'the model has not seen "{signal.name}" vary inside its range.')
    return replace(signal, low=low, high=high)


def _table(signals: Sequence[Signal]) -> Floats:
    return np.array([(signal.low, signal.high) for signal in signals])

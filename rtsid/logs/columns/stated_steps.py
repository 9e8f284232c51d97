"""An input that was not logged, from the steps that `--step` states."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from rtsid.arrays import Floats
from rtsid.errors import InputError

_MOST_ROWS = 2_000_000  # in which a step's time is sought


class Step(NamedTuple):
    value: float
    seconds: float | None


class StatedInput(NamedTuple):
    values: Floats
    note: str
    timed: bool


def parse_steps(texts: Sequence[str | float]) -> list[Step]:
    steps = [_parse(str(text)) for text in texts]
    if len(steps) > 1 and any(step.seconds is None for step in steps):
        raise InputError("with more than one --step, each needs its time, as in --step 100@5 --step 0@125.")
    if steps and not any(step.value for step in steps):
        raise InputError("--step is the value that the input went to from 0, so 0 is no step.")
    return sorted(steps, key=lambda step: step.seconds or 0)


def stated_input(steps: Sequence[Step], name: str, seconds: Floats, dt: float, y: Floats) -> StatedInput:
    """It is 0 before the first step. `seconds` has each row's time from the first, and `y` the first output."""
    timed = steps[0].seconds is not None
    if not timed:
        steps = [Step(steps[0].value, float(seconds[_onset(y)]))]
    values, told = np.zeros(len(seconds)), []
    for value, at in steps:
        assert at is not None
        if at > seconds.max():
            raise InputError(
                f"--step {value:g}@{at:g} is after the log's end. Its time counts from the first row, "
                f"and the last is at {seconds.max():.4g} s."
            )
        values += (value - values) * np.clip((seconds + dt - at) / dt, 0, 1).round(6)  # a row holds its mean
        told.append(f"{value:g} at {at:.4g} s")
    found = "" if timed else ", where the response begins"
    return StatedInput(values, f'"{name}" is taken to step from 0 to {", then to ".join(told)}{found}.', timed)


def _parse(text: str) -> Step:
    value, at, seconds = text.partition("@")
    try:
        step = Step(float(value), float(seconds.removesuffix("s")) if at else None)
    except ValueError:
        step = Step(math.nan, None)
    if not (abs(step.value) < 1e100 and 0 <= (step.seconds or 0) < math.inf):
        raise InputError(f'--step is "{text}". Write the input\'s new value and perhaps its time, as in 12 or 12@1.5.')
    return step


def _onset(y: Floats) -> int:
    """The row at which the output begins to respond."""
    from rtsid.identify.process.fitting import onset

    row = onset(np.where(np.isfinite(y), y, np.nan)[:_MOST_ROWS])
    if row is None:
        raise InputError(
            "the output shows no response, so the time of --step cannot be found. Give it as VALUE@SECONDS."
        )
    return min(math.floor(row), len(y) - 1)

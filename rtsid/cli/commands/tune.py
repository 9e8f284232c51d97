from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import numpy as np
from typer import Argument, Option

from rtsid.cli.output import JsonFlag, print_json, stdout
from rtsid.errors import InputError

if TYPE_CHECKING:
    from rtsid.control.tuning import Tuner, Verdict

_WIDTH, _HEIGHT = 64, 11


def command(
    model: Annotated[Path, Argument(metavar="MODEL", help="A model saved by fit or run.")],
    response_time: Annotated[
        float | None, Option(metavar="S", help="Seconds to get within 10% of a step. Default: as quick as is safe.")
    ] = None,
    sample_time: Annotated[
        float | None, Option(metavar="S", help="Seconds between the board's PID updates. Default: the model's.")
    ] = None,
    gains: Annotated[str | None, Option(metavar="KP,KI,KD", help="Your present gains, to compare with.")] = None,
    on_measurement: Annotated[bool, Option("--on-measurement", help="Your present gains use P_ON_M.")] = False,
    setpoint: Annotated[float | None, Option(metavar="VALUE", help="Where the loop will work.")] = None,
    output: Annotated[str | None, Option(metavar="NAME", help="The output to hold, if there are several.")] = None,
    input: Annotated[str | None, Option(metavar="NAME", help="The input to drive, if there are several.")] = None,
    json: JsonFlag = False,
) -> None:
    """Find PID gains to type into a board, and compare them with yours."""
    from rtsid.control.tuning import Gains, Tuner
    from rtsid.model.model import load

    if response_time is not None and not 0 < response_time < math.inf:
        raise InputError(f"--response-time is a positive number of seconds, not {response_time:g}.")
    if sample_time is not None and not 0.001 <= sample_time < math.inf:
        raise InputError(f"--sample-time is in seconds, from 0.001 up, not {sample_time:g}.")
    present = None if gains is None else Gains(*_three_gains(gains), on_measurement)
    tuner = Tuner(load(model), sample_time, output, input, setpoint)
    verdicts = {"suggested": tuner.suggest(response_time)} | ({"present": tuner.judge(present)} if present else {})
    reached = verdicts["suggested"].response_time_s or math.inf
    met = response_time is None or reached <= 1.15 * response_time
    if json:
        loop = {"output": tuner.output, "input": tuner.input, "setpoint": tuner.setpoint, "reverse": tuner.reverse}
        loop |= {"sample_time_ms": tuner.sample_time_ms, "response_time_met": met}
        print_json(loop | {name: _plain(verdict) for name, verdict in verdicts.items()})
        return
    lines = [f"{tuner.input} holds {tuner.output} near {tuner.setpoint:.4g}, every {tuner.sample_time_ms} ms.", ""]
    if not met:
        lines += [f"No PID with safe margins responds in {response_time:g} s. These gains come nearest.", ""]
    lines += [*_table(verdicts), "", *_chart(verdicts), "", *_sketch(tuner, verdicts["suggested"])]
    stdout.print("\n".join(lines), soft_wrap=True)


def _three_gains(text: str) -> tuple[float, float, float]:
    try:
        kp, ki, kd = (*map(float, text.split(",")), *[0.0] * (2 - text.count(",")))
    except ValueError:
        kp = ki = kd = math.nan
    if not (all(0 <= gain < 1e12 for gain in (kp, ki, kd)) and kp + ki > 0):
        raise InputError(f'--gains is "{text}". Write Kp,Ki,Kd as the sketch has them, none negative, as in 2,5,0.1.')
    return kp, ki, kd


def _plain(verdict: Verdict) -> dict[str, Any]:
    return asdict(verdict) | {"margins": verdict.margins and verdict.margins._asdict()}


def _table(verdicts: dict[str, Verdict]) -> Iterator[str]:
    def row(title: str, cell: Callable[[Any], str], always: bool = False) -> str:
        cells = (cell(verdict) if always or verdict.stable else "-" for verdict in verdicts.values())
        return f"{title:28}" + "".join(f"{text:>12}" for text in cells)

    def finite(value: float, form: str, otherwise: str) -> str:
        return form.format(value) if math.isfinite(value) else otherwise

    yield " " * 28 + "".join(f"{name:>12}" for name in verdicts)
    yield row("Kp", lambda v: f"{v.gains.kp:g}", always=True)
    yield row("Ki", lambda v: f"{v.gains.ki:g}", always=True)
    yield row("Kd", lambda v: f"{v.gains.kd:g}", always=True)
    yield row("proportional on", lambda v: "measurement" if v.gains.on_measurement else "error", always=True)
    yield row("stable", lambda v: "yes" if v.stable else "NO", always=True)
    yield row("gain margin", lambda v: finite(v.margins.gain, "{:.1f}x", "unlimited"))
    yield row("phase margin", lambda v: f"{v.margins.phase_deg:.0f} deg")
    yield row("peak sensitivity", lambda v: f"{v.margins.peak_sensitivity:.2f}")
    yield row("response time (to 10%)", lambda v: finite(v.response_time_s, "{:.3g} s", "never"))
    yield row("overshoot", lambda v: f"{v.overshoot:.0%}")
    yield row("summed error of a unit load", lambda v: finite(v.load_error, "{:.3g}", "endless"))
    yield row("noise on the input", lambda v: f"{v.input_noise:.3g}")


def _chart(verdicts: dict[str, Verdict]) -> Iterator[str]:
    curves = [
        (mark, name, verdict.time_s, verdict.step)
        for mark, (name, verdict) in zip("*o", verdicts.items(), strict=False)
        if verdict.time_s is not None and verdict.step is not None
    ]
    waits = [verdict.response_time_s or 0.0 for verdict in verdicts.values()]
    end_s = min(max(2.5 * waits[0], 1.3 * max(waits)), 10 * waits[0])
    top = 1.25 if all(step.max() < 1.3 for *_, step in curves) else 2.0
    grid = np.full((_HEIGHT, _WIDTH), " ")
    grid[round((_HEIGHT - 1) / top)] = "-"
    for mark, _, time_s, step in reversed(curves):
        heights = np.interp(np.linspace(0, end_s, _WIDTH), time_s, step) / top
        grid[np.round(np.clip(heights, 0, 1) * (_HEIGHT - 1)).astype(int), np.arange(_WIDTH)] = mark
    yield "A small step of the set-point: " + ", ".join(f"{mark} {name}" for mark, name, *_ in curves)
    for height in reversed(range(_HEIGHT)):
        label = f"{height * top / (_HEIGHT - 1):.0%}" if height in (0, round((_HEIGHT - 1) / top), _HEIGHT - 1) else ""
        yield f"{label:>5} |{''.join(grid[height])}".rstrip()
    yield f"{'0':>8}{f'{end_s:.3g} s':>{_WIDTH - 1}}"


def _sketch(tuner: Tuner, verdict: Verdict) -> Iterator[str]:
    gains = verdict.gains
    mode, direction = "P_ON_M" if gains.on_measurement else "P_ON_E", "REVERSE" if tuner.reverse else "DIRECT"
    yield "For the Arduino PID library (PID_v1), with SetOutputLimits set to the input's range:"
    yield f"  PID pid(&Input, &Output, &Setpoint, {gains.kp:g}, {gains.ki:g}, {gains.kd:g}, {mode}, {direction});"
    yield f"  pid.SetSampleTime({tuner.sample_time_ms});  // in setup(), before pid.SetMode(AUTOMATIC)"

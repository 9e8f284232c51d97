from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import numpy as np
from typer import Argument, Option

from rtsid.cli.output import JsonFlag, print_json
from rtsid.cli.reading import print_lines
from rtsid.errors import InputError, RigError

if TYPE_CHECKING:
    from rtsid.tuning.feedforward import Feedforward
    from rtsid.tuning.tuner import Evaluation, Tuner

_SHORTEST_SAMPLE_S = 0.001  # a board's sample time is in whole milliseconds
_LARGEST = 1e12  # of a gain or a limit: far beyond any board's, and far from overflow

_WIDTH, _HEIGHT = 64, 11  # of the chart, in characters
# Its time axis, in response times: of the first curve, of the slowest if that is longer, and at most of the first.
_USUAL_SPAN, _SLOWEST_SPAN, _LONGEST_SPAN = 2.5, 1.3, 10
_USUAL_TOP, _HIGH_TOP = 1.25, 2.0  # in shares of the step
_HIGH_PEAK = 1.3  # a curve that reaches this needs the high top
_MARKS = {"suggested": "*", "present": "o"}

BoardName = Literal["arduino", "simple-pid", "klipper", "marlin", "esphome", "wpilib"]


def command(
    model: Annotated[Path, Argument(metavar="MODEL", help="A model saved by fit or run.")],
    board: Annotated[BoardName, Option(help="Whose PID it is.")] = "arduino",
    response_time: Annotated[
        float | None, Option(metavar="S", help="Seconds to get within 10% of the step. Default: as quick as is safe.")
    ] = None,
    sample_time: Annotated[
        float | None, Option(metavar="S", help="Seconds between PID updates. Default: the board's, or the model's.")
    ] = None,
    gains: Annotated[str | None, Option(metavar="KP,KI,KD", help="Your present gains, as the board has them.")] = None,
    on_measurement: Annotated[
        bool | None, Option("--on-measurement/--on-error", help="What Kp acts on. Default: whichever does better.")
    ] = None,
    setpoint: Annotated[float | None, Option(metavar="VALUE", help="Where the loop will work.")] = None,
    start: Annotated[
        float | None,
        Option("--from", metavar="VALUE", help="Where the step to it starts. Default: with the input off."),
    ] = None,
    limits: Annotated[str | None, Option(metavar="LOW:HIGH", help="The input's range. Default: as in the log.")] = None,
    feedforward: Annotated[
        Literal["motor", "lift", "arm"] | None, Option(help="Also give kS, kV, kA and, against gravity, kG.")
    ] = None,
    output: Annotated[str | None, Option(metavar="NAME", help="The output to hold, if there are several.")] = None,
    input: Annotated[str | None, Option(metavar="NAME", help="The input to drive, if there are several.")] = None,
    json: JsonFlag = False,
) -> None:
    """Find PID gains to type into a board, and compare them with yours."""
    from rtsid.model.model import load
    from rtsid.tuning.boards import BOARDS
    from rtsid.tuning.feedforward import Mechanism, feedforward_of
    from rtsid.tuning.pid import Gains
    from rtsid.tuning.tuner import NEARLY_MET, Tuner

    if response_time is not None and not 0 < response_time < math.inf:
        raise InputError(f"--response-time is a positive number of seconds, not {response_time:g}.")
    if sample_time is not None and not _SHORTEST_SAMPLE_S <= sample_time < math.inf:
        raise InputError(f"--sample-time is in seconds, from {_SHORTEST_SAMPLE_S:g} up, not {sample_time:g}.")
    if on_measurement and not BOARDS[board].offers_on_measurement:
        raise InputError(f"the Kp of {board} always acts on the error, so --on-measurement does not apply.")
    present = (
        None if gains is None else Gains(*_three_gains(gains), bool(on_measurement), BOARDS[board].default_filter_s)
    )
    tuner = Tuner(
        load(model),
        BOARDS[board],
        sample_time_s=sample_time,
        output=output,
        input=input,
        setpoint=setpoint,
        start=start,
        limits=None if limits is None else _two_limits(limits),
    )
    ahead = feedforward_of(tuner.plant, Mechanism(feedforward)) if feedforward else None
    suggested, notes = tuner.suggest(response_time, on_measurement)
    if not suggested and not present:
        raise InputError(notes[0])
    evaluations = {"suggested": suggested} if suggested else {}
    evaluations |= {"present": tuner.evaluate(present.times(1 / tuner.scale))} if present else {}
    met = not response_time or bool(suggested and (suggested.response_time_s or 0) <= NEARLY_MET * response_time)
    if suggested and not met:
        notes.insert(0, f"No PID with safe margins responds in {response_time:g} s. These gains come nearest.")
    if json:
        print_json(_summary(tuner, evaluations, ahead) | {"response_time_met": met, "notes": notes})
    else:
        print_lines(_page(tuner, evaluations, ahead, notes if suggested else []))
    if not suggested:
        raise RigError(notes[0])


def _three_gains(text: str) -> tuple[float, float, float]:
    try:
        kp, ki, kd = (*map(float, text.split(",")), *[0.0] * (2 - text.count(",")))
    except ValueError:
        kp = ki = kd = math.nan
    if not (all(0 <= gain < _LARGEST for gain in (kp, ki, kd)) and kp + ki > 0):
        raise InputError(f'--gains is "{text}". Write Kp,Ki,Kd as the board has them, none negative, as in 2,5,0.1.')
    return kp, ki, kd


def _two_limits(text: str) -> tuple[float, float]:
    try:
        low, high = map(float, text.split(":"))
    except ValueError:
        low = high = math.nan
    if not -_LARGEST < low < high < _LARGEST:
        raise InputError(f'--limits is "{text}". Write the least and the most of the input, as in 0:255.')
    return low, high


def _summary(tuner: Tuner, evaluations: dict[str, Evaluation], ahead: Feedforward | None) -> dict[str, Any]:
    def plain(evaluation: Evaluation) -> dict[str, Any]:
        setting = tuner.setting(evaluation.gains)
        parts = {"gains": evaluation.gains, "board_gains": setting.gains, "margins": evaluation.margins}
        return vars(evaluation) | {name: part and part._asdict() for name, part in parts.items()}

    return {
        "board": tuner.board.name,
        "output": tuner.output,
        "input": tuner.input,
        "setpoint": tuner.setpoint,
        "from": tuner.start,
        "limits": tuner.limits,
        "holding_input": tuner.holding_input,
        "reverse": tuner.reverse,
        "sample_time_ms": tuner.sample_time_ms,
        "feedforward": ahead and ahead._asdict(),
        "suggested": None,
    } | {name: plain(evaluation) for name, evaluation in evaluations.items()}


def _page(
    tuner: Tuner, evaluations: dict[str, Evaluation], ahead: Feedforward | None, notes: list[str]
) -> Iterator[str]:
    low, high = tuner.limits
    yield (
        f"{tuner.input}, from {low:.4g} to {high:.4g}, holds {tuner.output} at {tuner.setpoint:.4g} with about "
        f"{tuner.holding_input:.3g}. The PID runs every {tuner.sample_time_ms} ms."
    )
    yield from ("", *_table(tuner, evaluations))
    if stable := {name: evaluation for name, evaluation in evaluations.items() if evaluation.stable}:
        yield from ("", *_chart(f"A step from {tuner.start:.4g} to {tuner.setpoint:.4g}", stable))
    if notes:
        yield from ("", *notes)
    if "suggested" in evaluations:
        yield from ("", *tuner.board.lines(tuner.setting(evaluations["suggested"].gains)))
    if ahead:
        yield from ("", *ahead.describe(tuner.input, tuner.output))


def _table(tuner: Tuner, evaluations: dict[str, Evaluation]) -> Iterator[str]:
    def row(title: str, cell: Callable[[Any], str], always: bool = False) -> str:
        cells = (cell(evaluation) if always or evaluation.stable else "-" for evaluation in evaluations.values())
        return f"{title:28}" + "".join(f"{text:>12}" for text in cells)

    def finite(value: float, form: str, otherwise: str) -> str:
        return form.format(value) if math.isfinite(value) else otherwise

    yield " " * 28 + "".join(f"{name:>12}" for name in evaluations)
    yield row("Kp", lambda v: f"{tuner.setting(v.gains).gains.kp:g}", always=True)
    yield row("Ki", lambda v: f"{tuner.setting(v.gains).gains.ki:g}", always=True)
    yield row("Kd", lambda v: f"{tuner.setting(v.gains).gains.kd:g}", always=True)
    if any(evaluation.gains.filter_s for evaluation in evaluations.values()):
        yield row("filter", lambda v: f"{v.gains.filter_s:.3g} s" if v.gains.filter_s else "none", always=True)
    yield row("proportional on", lambda v: "measurement" if v.gains.on_measurement else "error", always=True)
    yield row("stable", lambda v: "yes" if v.stable else "NO", always=True)
    yield row("gain margin", lambda v: finite(v.margins.gain, "{:.1f}x", "unlimited"))
    yield row("phase margin", lambda v: f"{v.margins.phase_deg:.0f} deg")
    yield row("peak sensitivity", lambda v: f"{v.margins.peak_sensitivity:.2f}")
    yield row("  the worst the data allows", lambda v: finite(v.worst_sensitivity, "{:.2f}", "UNSTABLE"))
    yield row("response time (to 10%)", lambda v: finite(v.response_time_s, "{:.3g} s", "never"))
    yield row("overshoot", lambda v: f"{v.overshoot:.0%}")
    yield row("  the most the data allows", lambda v: finite(v.worst_overshoot, "{:.0%}", "UNSTABLE"))
    yield row("summed error of a unit load", lambda v: finite(v.load_error, "{:.3g}", "endless"))
    yield row("noise on the input", lambda v: f"{v.input_noise:.3g}")


def _chart(title: str, evaluations: dict[str, Evaluation]) -> Iterator[str]:
    curves = [
        (_MARKS[name], name, evaluation.time_s, evaluation.step)
        for name, evaluation in evaluations.items()
        if evaluation.time_s is not None and evaluation.step is not None
    ]
    waits = [evaluation.response_time_s or 0.0 for evaluation in evaluations.values()]
    simulated_s = max(time_s[-1] for _, _, time_s, _ in curves)
    end_s = min(max(_USUAL_SPAN * waits[0], _SLOWEST_SPAN * max(waits)), _LONGEST_SPAN * waits[0], simulated_s)
    top = _USUAL_TOP if all(step.max() < _HIGH_PEAK for *_, step in curves) else _HIGH_TOP
    grid = np.full((_HEIGHT, _WIDTH), " ")
    grid[round((_HEIGHT - 1) / top)] = "-"
    for mark, _, time_s, step in reversed(curves):
        heights = np.interp(np.linspace(0, end_s, _WIDTH), time_s, step) / top
        grid[np.round(np.clip(heights, 0, 1) * (_HEIGHT - 1)).astype(int), np.arange(_WIDTH)] = mark
    yield f"{title}: " + ", ".join(f"{mark} {name}" for mark, name, *_ in curves)
    for height in reversed(range(_HEIGHT)):
        label = f"{height * top / (_HEIGHT - 1):.0%}" if height in (0, round((_HEIGHT - 1) / top), _HEIGHT - 1) else ""
        yield f"{label:>5} |{''.join(grid[height])}".rstrip()
    yield f"{'0':>8}{f'{end_s:.3g} s':>{_WIDTH - 1}}"

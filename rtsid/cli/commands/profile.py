from __future__ import annotations

import json
import tempfile
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from rich.table import Table
from typer import Option

from rtsid.cli.output import JsonFlag, OverwriteFlag, print_json, stdout
from rtsid.cli.platforms import require_posix
from rtsid.errors import InputError, RigError
from rtsid.files import check_writable, write_atomically
from rtsid.runtime.result import Result

if TYPE_CHECKING:
    from rtsid.control.mpc.design import Design
    from rtsid.runtime.rigfile import Settings

_BAR_WIDTH = 20


def command(
    rig_file: Annotated[Path | None, typer.Argument(metavar="[RIG.toml]", help="Without it, the demo's rig.")] = None,
    rate: Annotated[float | None, Option(metavar="HZ", help="Ticks a second.  [default: the rig's]")] = None,
    seconds: Annotated[float, Option(help="How long to run.")] = 10,
    plant: Annotated[str | None, Option(metavar="FILE.py:NAME", help="Without a rig, it is simulated too.")] = None,
    controller: Annotated[str | None, Option(metavar="FILE.py:NAME", help="Your own function or class.")] = None,
    track: Annotated[list[str] | None, Option(metavar="NAME=VALUE", help="Time the planner too.")] = None,
    arm: Annotated[bool, Option("--arm", help="Drive a real rig.")] = False,
    budget: Annotated[list[str] | None, Option(help="Fail past compute.p99=500 (µs), or missed=0.")] = None,
    trace: Annotated[Path | None, Option(metavar="FILE.json", help="Write the last ticks for Perfetto.")] = None,
    realtime: Annotated[bool | None, Option(help="Ask for real-time priority.  [default: on]")] = None,
    overwrite: OverwriteFlag = False,
    as_json: JsonFlag = False,
) -> None:
    """Will this computer hold the rate? Time the real loop, stage by stage."""
    require_posix()
    from rtsid.runtime import host, profile
    from rtsid.runtime.rigfile import load_settings

    budgets = [profile.TimeLimit.parse(text) for texts in budget or () for text in texts.split(",")]
    if trace:
        check_writable(trace, overwrite)
    if track and not (rig_file or plant):
        raise InputError("--track needs a rig: give a RIG.toml, or a --plant to simulate.")
    flags = {"rate": rate, "seconds": seconds, "plant": plant, "controller": controller, "realtime": realtime}
    flags_of_the_rig = {"track": track, "arm": arm} | ({} if rig_file else {"simulate": plant})
    settings = load_settings(rig_file, flags | flags_of_the_rig)
    result, design = _run(settings, arm, as_json)
    advice = [*result.refusals, *host.findings(settings.port)]
    if not settings.realtime:
        advice.insert(0, "The loop ran at normal priority. Leave out --no-realtime to ask for SCHED_FIFO.")
    if design:
        advice.insert(0, design.effort.describe(design.horizon))
    elif settings.track:
        advice.insert(0, "The planner never ran, so it is not timed here. That takes an armed run, and more --seconds.")
    failures = [text for item in budgets if (text := item.excess(result))]
    if trace:
        write_atomically(trace, json.dumps(profile.trace(result.timing)).encode(), overwrite)
    if as_json:
        counts = {"ticks": result.ticks, "missed": result.missed, "safe_rate_hz": profile.safe_rate_hz(result.timing)}
        histograms = {stage: list(profile.histogram(result.timing, stage).items()) for stage in ("lateness", "compute")}
        verdict = {"advice": advice, "over_budget": failures, "fault": result.fault}
        print_json(counts | result.timing.summary() | {"histogram_us": histograms} | verdict)
    else:
        _print(result, advice)
    if result.fault or failures:
        raise RigError(result.fault or "; ".join(failures) + ".")


def _run(settings: Settings, arm: bool, as_json: bool) -> tuple[Result, Design | None]:
    """With the recorder and the live view at work, as in a real run. The design is the last of `--track`."""
    from rtsid.cli.running import live_view, run_until_stopped
    from rtsid.control.track import Track
    from rtsid.runtime.assembly import make_adapter, make_controller, run_options
    from rtsid.runtime.demo import Demo

    with tempfile.TemporaryDirectory() as folder, live_view("profile", settings.seconds, as_json, lines=False) as watch:
        options = run_options(settings)
        options.update(record=Path(folder) / "run", watch=watch, arm=arm or not (settings.port or settings.adapter))
        if settings.port or settings.adapter or settings.simulate:
            adapter, controller = make_adapter(settings), make_controller(settings, options["arm"])
        else:
            demo = Demo(rate_hz=settings.rate)
            adapter, controller = demo.rig, make_controller(settings, True) or demo.controller
            options |= demo.options
        result = run_until_stopped(adapter, controller, **options)
    return result, controller.design if isinstance(controller, Track) else None


def _print(result: Result, advice: list[str]) -> None:
    from rtsid.runtime import profile
    from rtsid.runtime.timing import STEPS

    if not result.ticks:
        raise InputError(result.fault or "the run was stopped before its first tick.")
    stages = Table("µs", "p50", "p99", "worst", box=None)
    for column in stages.columns[1:]:
        column.justify = "right"
    rows = {"lateness": "wake-up lateness", **{step: f"  {step}" for step in STEPS[:-1]}, "compute": "compute, in all"}
    rows |= {"adopt": "adopt", "total": "the whole tick", "latency": "sensor to command"}
    for stage, label in rows.items():
        stages.add_row(label, *(f"{result.timing[stage][quantile]:,.0f}" for quantile in ("p50", "p99", "max")))
    stdout.print(stages, "", _histograms(result), "")
    stdout.print(f"{result.ticks} ticks, {result.missed} missed.")
    stdout.print(f"Highest safe rate: {profile.safe_rate_hz(result.timing):g} Hz, going by the worst tick seen.")
    for sentence in advice:
        stdout.print(f"- {sentence}", soft_wrap=True)


def _histograms(result: Result) -> Table:
    from rtsid.runtime import profile

    counts = [profile.histogram(result.timing, stage) for stage in ("lateness", "compute")]
    table = Table("up to µs", "lateness", "compute", box=None)
    table.columns[0].justify = "right"
    for edge in sorted(counts[0].keys() | counts[1].keys()):
        bars = (f"{n:>6} {'#' * -(-_BAR_WIDTH * n // result.ticks)}" if (n := c.get(edge)) else "" for c in counts)
        table.add_row(f"{edge:,.0f}", *bars)
    return table

from __future__ import annotations

from typing import Annotated

from typer import Option

from rtsid.cli.output import JsonFlag, print_json, stdout
from rtsid.cli.running import live_view, print_result, run_until_stopped
from rtsid.errors import RigError
from rtsid.runtime.demo import Demo
from rtsid.runtime.result import Status


def command(
    seconds: Annotated[float, Option(help="How long to run.")] = 15,
    paper: Annotated[bool, Option("--paper", help="Exact sensors and ±5 N of dither, which suit the CDN.")] = False,
    seed: Annotated[int, Option(min=0, help="For the noise and the dither.")] = 0,
    as_json: JsonFlag = False,
) -> None:
    """Balance a simulated pole-cart at 50 Hz while its pole is swapped, and discern each new pole."""
    demo, fall_s = Demo(paper, seed), Demo(paper, seed).fall_time_without_adopt_s()

    def rival(time_s: float) -> str:
        fallen = fall_s is not None and time_s >= fall_s
        return f"fixed gains: the pole fell at {fall_s:.1f} s" if fallen else "fixed gains: still up"

    with live_view("pole-cart, swapped every 3 s", seconds, as_json) as show:

        def watch(status: Status) -> None:
            show(status, demo.rig.parameters, rival(status.time_s))

        result = run_until_stopped(
            demo.rig, demo.controller, seconds=seconds, realtime=True, watch=watch, **demo.options
        )
    if as_json:
        print_json(result.summary() | {"true_parameters": demo.rig.parameters, "fixed_gains_fall_s": fall_s})
    else:
        print_result(result)
        for name, truth in demo.rig.parameters.items():
            stdout.print(f"The last pole's {name} was {truth:g}, discerned as {result.model.parameters[name]:.3g}.")
        if not result.fault:
            stdout.print(f"Scheduled gains kept the pole up. With {rival(demo.rig.time_s)}.")
    if result.fault:
        raise RigError(result.fault)

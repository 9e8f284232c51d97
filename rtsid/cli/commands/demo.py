from __future__ import annotations

from typing import Annotated, Any

from typer import Option

from rtsid.cli.output import JsonFlag, print_json, stdout
from rtsid.cli.platforms import require_posix
from rtsid.errors import RigError
from rtsid.runtime.result import Status


def command(
    seconds: Annotated[float, Option(help="How long each scene runs.")] = 15,
    paper: Annotated[bool, Option("--paper", help="Exact sensors and ±5 N of dither, which suit the CDN.")] = False,
    seed: Annotated[int, Option(min=0, help="For the noise and the dither.")] = 0,
    as_json: JsonFlag = False,
) -> None:
    """Swing up a simulated pendulum from nothing. Then balance a pole-cart, and discern each new pole that it gets."""
    require_posix()
    from rtsid.cli.running import live_view, print_result, run_until_stopped
    from rtsid.runtime.demo import Demo

    swing_up = _swing_up(seconds, seed, as_json)
    if swing_up.pop("interrupted"):
        if as_json:
            print_json({"swing_up": swing_up})
        return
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
        print_json(
            result.summary()
            | {"true_parameters": demo.rig.parameters, "fixed_gains_fall_s": fall_s, "swing_up": swing_up}
        )
    else:
        print_result(result)
        for name, truth in demo.rig.parameters.items():
            stdout.print(f"The last pole's {name} was {truth:g}, discerned as {result.model.parameters[name]:.3g}.")
        if not result.fault:
            stdout.print(f"Scheduled gains kept the pole up. With {rival(demo.rig.time_s)}.")
    if result.fault:
        raise RigError(result.fault)


def _swing_up(seconds: float, seed: int, as_json: bool) -> dict[str, Any]:
    from rtsid.cli.running import live_view, run_until_stopped
    from rtsid.runtime.demo import SwingUp

    scene = SwingUp(seed)
    with live_view("a pendulum too heavy for its motor", seconds, as_json) as show:
        result = run_until_stopped(
            scene.rig,
            scene.controller,
            seconds=seconds,
            realtime=True,
            watch=lambda status: show(status, None, scene.look()),
            **scene.options,
        )
    if result.fault:
        raise RigError(result.fault)
    if scene.stood_s and not as_json:
        stdout.print(f"From nothing, the pendulum stood after {scene.stood_s:.1f} s.")
    return {"stood_s": scene.stood_s, "interrupted": bool(result.signal)}

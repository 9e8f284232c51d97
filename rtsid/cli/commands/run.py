from __future__ import annotations

import contextlib
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Option

from rtsid.cli import reading
from rtsid.cli.output import JsonFlag, print_json
from rtsid.cli.platforms import require_posix
from rtsid.cli.reading import Text, Texts, print_lines
from rtsid.errors import InputError, RigError
from rtsid.files import same_file
from rtsid.runtime.result import Result

if TYPE_CHECKING:
    from rtsid.runtime.rigfile import Settings

Number = float | None
Count = int | None
Switch = bool | None


def command(
    context: typer.Context,
    rig_file: Annotated[Path | None, typer.Argument(metavar="[RIG.toml]", help="Holds any flag but --arm.")] = None,
    port: Annotated[Text, Option(help="Such as /dev/ttyACM0; or tcp://, udp://, can://, mqtt://, modbus://.")] = None,
    baud: Annotated[Count, Option(help="The port's baud rate.  [default: 115200]")] = None,
    protocol: Annotated[Text, Option(help="text, framed or tclab. The first two are recognised.")] = None,
    command: Annotated[Text, Option(help="The line that sets the inputs, such as M{pwm:d}.")] = None,
    start: Annotated[Texts, Option(help="A line to send when an armed run starts.")] = None,
    stop: Annotated[Texts, Option(help="A line to send after the safe values.")] = None,
    adapter: Annotated[Text, Option(metavar="FILE.py:NAME", help="Your own adapter, instead of a port.")] = None,
    map: Annotated[Texts, Option(metavar="NAME=ADDRESS", help="A signal's topic, register or CAN signal.")] = None,
    dbc: Annotated[Text, Option(metavar="FILE", help="Describes the frames on a CAN bus.")] = None,
    option: Annotated[Texts, Option(metavar="NAME=VALUE", help="A setting of the link or your adapter.")] = None,
    simulate: Annotated[Text, Option(metavar="PLANT", help="A plant such as motor, or a saved model.")] = None,
    rate: Annotated[Number, Option(metavar="HZ", help="Ticks a second.  [default: the rig's]")] = None,
    seconds: Annotated[Number, Option(help="How long, from the first sample.  [default: until Ctrl-C]")] = None,
    inputs: Annotated[Texts, Option(metavar="NAME=LOW:HIGH[:SAFE]", help="A bare name is only observed.")] = None,
    outputs: Annotated[Texts, Option(metavar="NAME[=LOW:HIGH]", help="The run stops outside the range.")] = None,
    signal: reading.Signals = None,
    columns: reading.Columns = None,
    time: reading.Time = None,
    inputs_before: Annotated[Switch, Option("--inputs-before", help="A line shows the input before it.")] = None,
    angles: reading.Angles = None,
    lags: reading.Lags = None,
    plant: reading.PlantName = None,
    network: reading.Network = None,
    noise: reading.Noise = None,
    arm: Annotated[Switch, Option(help="Without --arm, no command is ever sent.", show_default=False)] = None,
    patience: Annotated[
        Number, Option(metavar="SECONDS", help="Drive at full range that a rig gets to respond.  [default: 30]")
    ] = None,
    excite: Annotated[Switch, Option("--excite", help="Drive the inputs to learn, or dither --controller.")] = None,
    waveform: Annotated[Text, Option(help="Excite with step, steps, prbs, chirp, or a log's inputs.")] = None,
    amplitude: Annotated[Texts, Option(help="Of --waveform, for each input.  [default: a quarter range]")] = None,
    bias: Annotated[Texts, Option(help="The level that it swings about.  [default: mid-range]")] = None,
    slew: Annotated[Texts, Option(help="The most that it changes in a second.")] = None,
    hold: Annotated[Number, Option(metavar="SECONDS", help="Its time scale.  [default: 20 samples]")] = None,
    seed: Annotated[Count, Option(help="For random excitation.  [default: 0]")] = None,
    track: Annotated[Texts, Option(metavar="NAME=VALUE", help="Learn the rig, and follow a set-point.")] = None,
    model: Annotated[
        Text, Option(metavar="FILE", help="Go on learning from a saved model, and start --track from it.")
    ] = None,
    freeze: Annotated[Switch, Option("--freeze", help="Keep the first model that works for --track.")] = None,
    pace: Annotated[Number, Option(help="Of --track, from 0.1, gentle, to 2, fast.  [default: 1]")] = None,
    max_rate: Annotated[
        Texts, Option(metavar="NAME=VALUE", help="The most that --track moves a signal in 1 s.")
    ] = None,
    wait: Annotated[Switch, Option("--wait", help="Start the schedule of --track once the rig is learned.")] = None,
    controller: Annotated[Text, Option(metavar="FILE.py:NAME", help="Your own function or class.")] = None,
    save: Annotated[Text, Option(metavar="FILE", help="Save the model, from time to time and at the end.")] = None,
    record: Annotated[Text, Option(metavar="FILE", help="Record samples, commands, timing and events.")] = None,
    record_size: Annotated[
        Number, Option(metavar="MB", help="Then it goes on in FILE.2, and so on.  [default: 100]")
    ] = None,
    record_keep: Annotated[
        Count, Option(metavar="FILES", help="Delete all but the newest.  [default: keep all]")
    ] = None,
    overwrite: Annotated[Switch, Option("--overwrite", help="Replace a model or recording that exists.")] = None,
    serve: Annotated[
        Text, Option(metavar="[HOST:]PORT", help="A live page, for this computer alone unless a host is given.")
    ] = None,
    realtime: Annotated[Switch, Option(help="Ask for real-time priority.  [default: on]", show_default=False)] = None,
    cpu: Annotated[Count, Option(help="The core for the loop.  [default: it starts on the last]")] = None,
    as_json: JsonFlag = False,
) -> None:
    """Run the loop on a rig: read it, learn its model and, with --arm, drive it."""
    require_posix()
    from rtsid.cli.running import print_result
    from rtsid.runtime.rigfile import load_settings

    flags = {key: value for key, value in context.params.items() if key not in ("rig_file", "as_json")}
    summary = {"ticks": 0, "missed": 0, "samples": 0, "trust": {"ok": False, "reasons": ["The run did not start."]}}
    try:
        result, settings = _run(load_settings(rig_file, flags), as_json, summary)
    except KeyboardInterrupt:
        return
    except (InputError, RigError) as error:
        summary["fault"] = str(error)
        raise
    finally:
        if as_json:
            print_json(summary)
    if result.ticks and not as_json:
        print_result(result)
        print_lines(result.model.describe() if result.samples else ())
        print_lines([f"Saved the model as {settings.save}."] if "saved" in summary else ())
    if result.fault:
        raise RigError(result.fault)


def _run(settings: Settings, as_json: bool, summary: dict[str, Any]) -> tuple[Result, Settings]:
    from rtsid.cli.running import live_view, run_until_stopped
    from rtsid.runtime.assembly import make_adapter, make_controller, run_options
    from rtsid.runtime.keeper import Keeper
    from rtsid.runtime.stopping import Signals
    from rtsid.station.launch import station

    resumes = same_file(settings.save, settings.model)
    keeper = Keeper(settings.save, settings.overwrite or resumes) if settings.save else None
    title = settings.port or settings.adapter or f"simulated {settings.simulate}"
    with contextlib.redirect_stdout(sys.stderr if as_json else sys.stdout):  # a user's file may print as it loads
        adapter, options = make_adapter(settings), run_options(settings)
        controller = make_controller(settings, settings.arm)
    if not settings.arm and (settings.excite or settings.waveform or settings.track or settings.controller):
        adapter.events.append("not armed, so the rig is only watched. Add --arm to drive it.")
    # A second Ctrl-C must not cost the model.
    with Signals().caught(), station(title, settings.serve, adapter.events.append) as (steering, setup):
        if setup and setup.url:
            print(f"The live page is at {setup.url}", file=sys.stderr if as_json else sys.stdout, flush=True)
        keys = setup.path if setup and not settings.controller else None  # a user's controller may read them itself
        with live_view(title, settings.seconds, as_json, keys=keys) as watch:
            options |= {"model": settings.model, "save": keeper, "watch": watch, "steering": steering}
            result = run_until_stopped(adapter, controller, **options)
    summary |= result.summary()
    if settings.track and controller:
        summary["control"] = controller.summary()
    if keeper and keeper.saved:
        summary["saved"] = settings.save
    return result, settings

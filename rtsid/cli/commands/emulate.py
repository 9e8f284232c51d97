from __future__ import annotations

import contextlib
import math
import re
import shlex
import tempfile
from collections import defaultdict
from collections.abc import Collection, Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Option

from rtsid.adapters.standins import find_subject, stand_in
from rtsid.cli.output import JsonFlag, OverwriteFlag, print_json
from rtsid.cli.platforms import require_posix
from rtsid.cli.reading import Texts, print_lines
from rtsid.emulator.bench import Bench
from rtsid.emulator.faults import FaultKind
from rtsid.errors import InputError
from rtsid.files import check_writable
from rtsid.plants import Plant
from rtsid.rig import Signal

if TYPE_CHECKING:
    from rtsid.emulator.board_under_test import Played

_NOISE_SHARE = 0.001  # of a sensor's range: a plant's noise, unless --noise is given


def command(
    plant: Annotated[str, typer.Argument(metavar="[PLANT]", help="A built-in, FILE.py:NAME or a model.")] = "motor",
    link: Annotated[Path | None, Option(metavar="PATH", help="A name for the port, such as /tmp/motor.")] = None,
    protocol: Annotated[str, Option(help="text or framed.")] = "text",
    rate: Annotated[float | None, Option(metavar="HZ", help="Samples a second.  [default: the plant's]")] = None,
    noise: Annotated[
        float | None, Option(help="The sensors' deviation.  [default: a model's own, or 0.1% of each range]")
    ] = None,
    variant: Annotated[int | None, Option(min=0, help="Draw this variant from a model's uncertainty.")] = None,
    delay: Annotated[int | None, Option(metavar="SAMPLES", help="Until an input acts.  [default: the plant's]")] = None,
    changes: Annotated[
        Texts, Option("--set", metavar="NAME=VALUE[@SECONDS]", help="Change a parameter, or a --board's set-point.")
    ] = None,
    fault: Annotated[Texts, Option(metavar="KIND@START[+LENGTH]", help=f"One of {', '.join(FaultKind)}.")] = None,
    seed: Annotated[int, Option(min=0, help="For the noise and the faults.")] = 0,
    seconds: Annotated[float | None, Option(min=0, help="How long.  [default: until Ctrl-C]")] = None,
    board: Annotated[str | None, Option(metavar="PORT", help="Play the rig of the controller on this board.")] = None,
    baud: Annotated[int, Option(help="Of --board.")] = 115200,
    lock_step: Annotated[bool, Option("--lock-step", help="Time waits for --board, and for nothing else.")] = False,
    to: Annotated[Path | None, Option(metavar="FILE.csv", help="Save what --board read and answered.")] = None,
    overwrite: OverwriteFlag = False,
    as_json: JsonFlag = False,
) -> None:
    """Put a simulated plant, or a model's twin, behind a serial port, or before a board's own controller."""
    require_posix()
    from rtsid.emulator.board_under_test import play
    from rtsid.emulator.terminal import Terminal, clear_link
    from rtsid.runtime.stopping import Signals

    subject = find_subject(plant)
    deviation: float | list[float] | None = noise
    if noise is None and isinstance(subject, Plant):
        deviation = [_NOISE_SHARE * (high - low) for low, high in subject.sensors.values()]
    if board is None and (lock_step or to):
        raise InputError("--lock-step and --to need --board.")
    if board is not None:
        if link or rate or protocol != "text" or not seconds:
            raise InputError("--board needs --seconds, and takes no --link, --rate or --protocol.")
        if to:
            check_writable(to, overwrite)
        options: dict[str, Any] = {"noise": deviation, "variant": variant, "delay": delay, "seed": seed}
        options |= {"faults": fault or (), "baud": baud, "lock_step": lock_step}
        parameters, set_points = _split_changes(changes or (), stand_in(subject).parameters)
        played = play(subject, board, seconds, set_points, changes=parameters, **options)
        if to:
            played.trace.to_csv(to, overwrite)
        _print_played(played, as_json)
        return
    bench = Bench(
        subject, protocol, noise=deviation, variant=variant, delay=delay, rate_hz=rate, faults=fault or (), seed=seed
    )
    for change in changes or ():
        bench.change(*_parse_change(change))
    with contextlib.ExitStack() as stack:
        signals = Signals()
        stack.enter_context(signals.caught())
        port = link or Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="rtsid-")), "port")
        clear_link(port)
        terminal = stack.enter_context(contextlib.closing(Terminal(bench, port)))
        _announce(bench, str(port), as_json)
        while not signals.received and bench.status().time_s < (math.inf if seconds is None else seconds):
            terminal.step()


def _parse_change(text: str) -> tuple[dict[str, float], float]:
    match = re.fullmatch(r"([^=]+)=([-+]?\d*\.?\d+(?:[eE][-+]?\d{1,2})?)(?:@(\d*\.?\d+))?", text.strip())
    if not match:
        raise InputError(f'--set "{text}" should be name=value or name=value@seconds, such as gain=8@20.')
    return {match[1].strip(): float(match[2])}, float(match[3] or 0)


def _split_changes(
    texts: Iterable[str], parameters: Collection[str]
) -> tuple[dict[float, dict[str, float]], dict[str, dict[float, float]]]:
    """The rig's parameters by time, and the board's set-points by name."""
    changes, set_points = defaultdict[float, dict[str, float]](dict), defaultdict[str, dict[float, float]](dict)
    for changed, at_s in map(_parse_change, texts):
        for name, value in changed.items():
            if name in parameters:
                changes[at_s][name] = value
            else:
                set_points[name][at_s] = value
    return changes, set_points


def _print_played(played: Played, as_json: bool) -> None:
    trace = played.trace
    signals = {
        name: {"least": float(v.min()), "most": float(v.max()), "last": float(v[-1])} for name, v in trace.items()
    }
    if as_json:
        print_json({"samples": len(trace.time_s), "dt": played.dt, "late": played.late, "signals": signals})
        return
    late = f", and answered {played.late:,} of them late" * bool(played.late)
    lines = [
        f"{name}: from {v['least']:.5g} to {v['most']:.5g}, and {v['last']:.5g} at the end"
        for name, v in signals.items()
    ]
    print_lines([f"The board took {len(trace.time_s):,} samples at {1 / played.dt:.5g} Hz{late}.", *lines])


def _input_flag(signal: Signal) -> str:
    return f"{signal.name}={signal.low:g}:{signal.high:g}" + ("" if signal.safe is None else f":{signal.safe:g}")


def _announce(bench: Bench, port: str, as_json: bool) -> None:
    rig = bench.rig
    outputs, inputs = [s.name for s in rig.outputs], [_input_flag(signal) for signal in rig.inputs]
    if as_json:
        print_json(
            {"port": port, "protocol": bench.protocol, "rate": rig.rate_hz, "outputs": outputs, "inputs": inputs}
        )
        return
    run = ["rtsid", "run", "--port", port]
    if bench.protocol == "text":
        run += ["--outputs", ",".join(outputs), *(["--inputs", ",".join(inputs)] if inputs else [])]
    print_lines(
        [
            f"The {bench.stand_in.name} is on {port}, at {rig.rate_hz:g} Hz. Ctrl-C ends it. In another terminal, try:",
            f"  {shlex.join(run + ['--arm', '--excite'] * bool(inputs))}",
        ]
    )

from __future__ import annotations

import contextlib
import math
import re
import shlex
import tempfile
from pathlib import Path
from typing import Annotated

import typer
from typer import Option

from rtsid.adapters.standins import find_subject
from rtsid.cli.output import JsonFlag, print_json
from rtsid.cli.reading import print_lines
from rtsid.emulator.bench import Bench
from rtsid.emulator.faults import KINDS
from rtsid.emulator.terminal import Terminal, clear_link
from rtsid.errors import InputError
from rtsid.plants import Plant
from rtsid.rig import Signal
from rtsid.runtime.stopping import Signals

_NOISE_SHARE = 0.001
Texts = list[str] | None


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
    changes: Annotated[Texts, Option("--set", metavar="NAME=VALUE[@SECONDS]", help="Change a parameter.")] = None,
    fault: Annotated[Texts, Option(metavar="KIND@START[+LENGTH]", help=f"One of {', '.join(KINDS)}.")] = None,
    seed: Annotated[int, Option(min=0, help="For the noise and the faults.")] = 0,
    seconds: Annotated[float | None, Option(min=0, help="How long.  [default: until Ctrl-C]")] = None,
    as_json: JsonFlag = False,
) -> None:
    """Put a simulated plant, or a model's twin, behind a serial port, to try rtsid without hardware."""
    subject = find_subject(plant)
    deviation: float | list[float] | None = noise
    if noise is None and isinstance(subject, Plant):
        deviation = [_NOISE_SHARE * (high - low) for low, high in map(subject.states.__getitem__, subject.measured)]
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

from __future__ import annotations

import json
import shlex
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from rich.table import Table
from rich.text import Text
from typer import Option

from rtsid.cli.output import JsonFlag, OverwriteFlag, print_json, stderr, stdout
from rtsid.cli.platforms import require_posix
from rtsid.cli.reading import print_lines
from rtsid.errors import InputError
from rtsid.files import check_writable, write_atomically
from rtsid.logs.names import unnamed

if TYPE_CHECKING:
    from rtsid.adapters.probe import PortProbe

_USUAL_FILE = Path("RIG.toml")
_FORMATS = {"text": "lines of text", "framed": "frames", "tclab": "a TCLab's answers"}


def command(
    named: Annotated[str | None, typer.Argument(metavar="[PORT]", help="Without one, the ports are listed.")] = None,
    port: Annotated[str | None, Option(help="The same as PORT.")] = None,
    baud: Annotated[int | None, Option(min=1, help="The baud rate.  [default: found]")] = None,
    protocol: Annotated[str | None, Option(help="tclab, which must be asked for its readings.")] = None,
    seconds: Annotated[float, Option(min=1, max=600, help="How long to listen to the samples.")] = 3,
    to: Annotated[Path | None, Option(metavar="FILE", help="The rig file to write.  [default: RIG.toml]")] = None,
    overwrite: OverwriteFlag = False,
    as_json: JsonFlag = False,
) -> None:
    """Find a board's baud rate, format and signals, and write a RIG.toml. It never drives anything."""
    require_posix()
    from rtsid.adapters.probe import probe

    if not (port := port or named):
        _list_ports(as_json)
        return
    if protocol not in (None, "tclab"):
        raise InputError("text and frames are recognised by themselves, so --protocol here can only be tclab.")
    target = to or (None if _USUAL_FILE.exists() and not overwrite else _USUAL_FILE)
    if target:
        check_writable(target, overwrite)
    with stderr.status(Text(f"Listening to {port}")):
        found = probe(port, baud, seconds, tclab=bool(protocol))
    if target:
        write_atomically(target, _rig_file(found).encode())
    if as_json:
        facts = {key: value for key, value in asdict(found).items() if key != "rig"}
        print_json(facts | {"rate": found.rig.rate_hz, "written": target and str(target)})
    else:
        _show(found, target)


def _list_ports(as_json: bool) -> None:
    from rtsid.adapters.probe import serial_ports

    # None is opened unasked: the first open resets an Uno, which may be running a printer or holding a robot up.
    ports = serial_ports()
    if as_json:
        print_json({"ports": ports})
    elif ports:
        listing = [f"{port['port']}  {port['description']}" for port in ports]
        print_lines([*listing, "", f"Listen to one with: rtsid probe {shlex.quote(ports[0]['port'])}"])
    else:
        print_lines(["There are no serial ports. Plug the board in, or make a simulated one with `rtsid emulate`."])


def _show(found: PortProbe, target: Path | None) -> None:
    by_clock = "" if found.clock_jitter_ms is None else f", and {found.clock_jitter_ms:.2f} ms by the board's clock"
    jitter = f"{found.arrival_jitter_ms:.2f} ms on arrival{by_clock}"
    print_lines(
        [
            f"{found.port}: {_FORMATS[found.protocol]} at {found.baud} baud, {found.rig.rate_hz:g} samples a second.",
            f"{found.samples} samples, {found.gaps} gaps. Jitter: {jitter}.",
            "",
        ]
    )
    table = Table("signal", "role", "unit", box=None, pad_edge=False)
    for heading in ("mean", "min", "max", "noise", "changes/s"):
        table.add_column(heading, justify="right", overflow="fold")
    for name, signal in found.signals.items():
        numbers = (f"{signal[key]:.4g}" for key in ("mean", "min", "max", "noise", "changes_hz"))
        table.add_row(*map(Text, (name, signal["role"], signal["unit"], *numbers)))
    stdout.print(table)
    if not target:
        advice = [f"{_USUAL_FILE} exists, and was kept. To write a rig file, pass --to FILE or --overwrite."]
    elif found.protocol == "text":
        advice = [f'Wrote {target}. Check its guess of the roles, and give each input limits, as in "pwm=0:255". Then:']
    else:
        advice = [f"Wrote {target}. To learn the rig:"]
    next_step = [f"  rtsid run {shlex.quote(str(target))} --arm --excite"] if target else []
    print_lines(["", *found.notes, *advice, *next_step])


def _rig_file(found: PortProbe) -> str:
    from rtsid.runtime.rigfile import VERSION

    rig, text = found.rig, found.protocol == "text"
    port = str(Path(found.port).absolute())
    lines = [_entry("version", VERSION), _entry("port", port), _entry("baud", found.baud)]
    lines += [_entry("protocol", found.protocol), _entry("rate", rig.rate_hz), ""]
    if found.columns:
        lines += ["# The sketch's header, which it prints only when it starts.", _entry("columns", found.columns), ""]
    elif text and unnamed(0) in found.signals:
        lines += ["# The lines have no header. Name their values in order, and use those names below."]
        lines += ["# " + _entry("columns", list(found.signals)), ""]
    lines += ['# What the rig measures. With "name=low:high", a run stops outside that range.']
    lines += [_entry("outputs", [signal.name for signal in rig.outputs]), ""]
    if text:
        lines += ['# What drives it. A bare name is only observed: to drive it, give its limits, as in "pwm=0:255".']
    else:
        lines += ["# What drives it. The limits are the board's, and can be narrowed here."]
    inputs = dict.fromkeys(rig.inputs + rig.commands)
    lines += [_entry("inputs", [f"{s.name}={s.low!r}:{s.high!r}" if s.limited else s.name for s in inputs])]
    return "\n".join(lines) + "\n"


def _entry(key: str, value: Any) -> str:
    """JSON's numbers, strings and arrays are TOML's too, except for the character DEL."""
    return f"{key} = {json.dumps(value, ensure_ascii=False)}".replace("\x7f", "\\u007f")

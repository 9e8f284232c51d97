from __future__ import annotations

import shlex
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any, NamedTuple

from typer import Argument, Option

from rtsid.cli import reading
from rtsid.cli.output import JsonFlag, OverwriteFlag, print_json, split_commas
from rtsid.cli.reading import Texts
from rtsid.discern.network import is_network_file, load_network
from rtsid.errors import InputError
from rtsid.export import matrices, spreadsheet
from rtsid.export.fmu import PLATFORM, Fmu
from rtsid.export.footprint import UNO_FLASH_BYTES, UNO_RAM_BYTES
from rtsid.export.header import PREFIX, CHeader
from rtsid.export.network import network_header
from rtsid.files import write_atomically
from rtsid.logs.names import counted, listed
from rtsid.logs.recording import Recording, is_recording, read_recording
from rtsid.logs.samples import is_model_file
from rtsid.model.model import Model, load

_SUFFIXES = {"--at": (".mat", ".json"), "--prefix": (".h",), "--ticks": (".csv",)}
_SUFFIXES |= {"--track": (".h",), "--linear": (".h", ".fmu", ".mat", ".json")}


class _Export(NamedTuple):
    content: bytes | Iterator[bytes]
    facts: dict[str, Any]
    lines: list[str]
    sketch: str = ""


def command(
    file: Annotated[Path, Argument(metavar="FILE", help="A model, a network or a recording.")],
    to: Annotated[Path, Option(metavar="FILE", help=".h, .fmu, .mat or .json for a model, .csv for a recording.")],
    linear: Annotated[bool, Option("--linear", help="The best linear model of the same samples: far smaller.")] = False,
    at: Annotated[
        list[str] | None, Option(metavar="NAME=VALUE", help="Where to linearise.  [default: a typical point]")
    ] = None,
    prefix: Annotated[str | None, Option(metavar="NAME", help=f"Of the names in C.  [default: {PREFIX}]")] = None,
    track: Annotated[Texts, Option(metavar="NAME=VALUE", help="Write a controller for a board, and a sketch.")] = None,
    inputs: Annotated[Texts, Option(metavar="NAME=LOW:HIGH[:SAFE]", help="What that controller drives.")] = None,
    outputs: Annotated[Texts, Option(metavar="NAME=LOW:HIGH", help="It stops outside these ranges.")] = None,
    ticks: Annotated[bool, Option("--ticks", help="Timing, commands and parameters instead of samples.")] = False,
    overwrite: OverwriteFlag = False,
    as_json: JsonFlag = False,
) -> None:
    """Write a model or its controller as a C header, a model as an FMU, .mat or JSON; or a recording as CSV."""
    suffix = to.suffix.lower()
    if suffix not in (".h", ".fmu", ".mat", ".json", ".csv"):
        raise InputError(f"--to {to} must end in .h, .fmu, .mat or .json for a model, or in .csv for a recording.")
    flags = {"--at": at, "--linear": linear, "--prefix": prefix is not None, "--ticks": ticks, "--track": track}
    for flag, given in flags.items():
        if given and suffix not in _SUFFIXES[flag]:
            raise InputError(f"{flag} applies to {listed(_SUFFIXES[flag])}, not to {to}.")
    if (inputs or outputs) and not track:
        raise InputError("--inputs and --outputs apply to a controller. Say what it follows, with --track NAME=VALUE.")
    reading.check_target(to, [file], overwrite)
    prefix = PREFIX if prefix is None else prefix
    if suffix == ".csv":
        if is_model_file(file):
            raise InputError(f"{file} is a model, and holds no samples. Export it to .h, .fmu, .mat or .json.")
        export = _recording(read_recording(file, brief=True), to, ticks)
    elif is_network_file(file):
        export = _network(file, suffix == ".h" and not (linear or track), prefix)
    else:
        model = _model(file).linear if linear else _model(file)
        if track:
            export = _controller(model, prefix, to, *map(split_commas, (track, inputs, outputs)))
        elif suffix == ".fmu":
            export = _fmu(model, to)
        else:
            export = _header(model, prefix) if suffix == ".h" else _matrices(model, at, suffix)
        _add_trust(export, model)
    write_atomically(to, export.content, overwrite)
    if export.sketch:
        write_atomically(to.with_suffix(".ino"), export.sketch.encode(), False)
    if as_json:
        print_json({"exported": str(to), **export.facts})
    else:
        reading.print_lines([f"Wrote {to}: {export.lines[0]}", *export.lines[1:]])


def _add_trust(export: _Export, model: Model) -> None:
    export.facts["trust"] = model.summary()["trust"]
    if not model.trust.ok:
        export.lines.extend(["This model is NOT trusted, and the file says so:", *model.trust.reasons])


def _model(file: Path) -> Model:
    if file.is_file() and not is_model_file(file):
        also = ", or export its samples to .csv" if is_recording(file) else ""
        raise InputError(f"{file} is not a model. Make one with `rtsid fit --save MODEL`{also}.")
    return load(file)


def _header(model: Model, prefix: str) -> _Export:
    header = CHeader(model, prefix)
    size = header.footprint
    verdict = "It fits an Uno." if size.fits_uno else _too_large(model)
    lines = [
        f"{prefix}_predict reads {counted(model.lags, 'row')}, one every {model.dt:.4g} s.",
        f"On an AVR it takes {size}. {verdict}",
    ]
    facts = {"lags": model.lags, **size._asdict(), "fits_uno": size.fits_uno, "notes": header.notes}
    return _Export(header.text().encode(), facts, lines + header.notes)


def _network(file: Path, plainly: bool, prefix: str) -> _Export:
    if not plainly:
        raise InputError(f"{file} is a network. Export it to .h, with no option but --prefix.")
    network = load_network(file)
    text, names = network_header(network, prefix), list(network.plant.parameters)
    line = f"{prefix}_cdn_observe discerns {listed(names)}. Its weights take {len(network.weights):,} bytes of flash."
    return _Export(text.encode(), {"parameters": names, "weight_bytes": len(network.weights)}, [line])


def _fmu(model: Model, to: Path) -> _Export:
    fmu = Fmu(model, to.stem)
    lines = [f"FMI 2.0 for co-simulation, with a sample every {model.dt:.4g} s. It starts at rest under inputs of 0."]
    if fmu.has_library:
        lines.append(f"It holds its C source, and a library for {PLATFORM}.")
    else:
        lines.append(
            f"It holds only its C source, since there is no compiler here. `fmpy compile {to.name}` builds it."
        )
    return _Export(fmu.to_bytes(), {"platforms": [PLATFORM] * fmu.has_library}, lines)


def _controller(
    model: Model, prefix: str, to: Path, track: list[str], inputs: list[str], outputs: list[str]
) -> _Export:
    from rtsid.export.board.request import ControllerRequest  # the designer is slow to import
    from rtsid.export.board.source import ControllerSource

    source = ControllerSource(model, ControllerRequest.parse(model, track, inputs, outputs), prefix)
    sketch, path = source.sketch(to.name), to.with_suffix(".ino")
    kept = path.exists()  # it holds the user's own code by now
    lines = [
        f"call {source.prefix}_step every {model.dt:.4g} s.",
        f"Kept {path} as it is." if kept else f"Wrote {path}: fill in readSensors and writeActuators.",
        *source.describe(),
    ]
    facts = {
        "sketch": str(path),
        "sketch_kept": kept,
        **source.footprint._asdict(),
        "avr_step_s": source.avr_step_s,
        "boards": source.boards,
        "peak_sensitivity": source.peak_sensitivity,
        "simulated": {"board": source.board._asdict(), "planner": source.planner._asdict()},
        "notes": source.notes,
    }
    return _Export(source.header().encode(), facts, lines, "" if kept else sketch)


def _too_large(model: Model) -> str:
    verdict = f"It will NOT fit beside a sketch on an Uno, which has {UNO_FLASH_BYTES:,} and {UNO_RAM_BYTES:,}."
    if not CHeader(model.linear).footprint.fits_uno:
        return verdict
    name, errors = max(model.errors.items(), key=lambda item: item[1].linear.value / (item[1].model.value + 1e-300))
    return (
        f'{verdict} With --linear it will, and the error of "{name}" is then {errors.linear.value:.3g} '
        f"instead of {errors.model.value:.3g}."
    )


def _matrices(model: Model, at: list[str] | None, suffix: str) -> _Export:
    point = matrices.point_at(model, [part for each in at or () for part in _settings(each)])
    values = point.by_name(model)
    content = (matrices.as_mat if suffix == ".mat" else matrices.as_json)(model, point)
    where = ", ".join(f"{name} {value:.6g}" for name, value in values.items())
    return _Export(
        content, {"operating_point": values, "notes": point.notes}, [f"linearised at {where}.", *point.notes]
    )


def _settings(text: str) -> list[str]:
    """`a=1,b=2` is two. The comma of a name, or of `a=1,5`, parts nothing."""
    parts = text.split(",")
    return parts if all("=" in part for part in parts) else [text]


def _recording(recording: Recording, to: Path, ticks: bool) -> _Export:
    rig, notes = recording.header.rig, [note[0].upper() + note[1:] for note in recording.notes]
    if ticks:
        rows = recording.overview.ticks.rows
        return _Export(spreadsheet.ticks_csv(recording), {"rows": rows, "notes": notes}, [f"{rows:,} ticks.", *notes])
    rows, gaps = recording.overview.signals.rows, recording.overview.gaps
    flags = {
        "outputs": ",".join(signal.name for signal in rig.outputs),
        "inputs": ",".join(signal.name for signal in rig.inputs),
        "dt": recording.dt,
        "angles": ",".join(recording.header.angles),
        "lags": recording.header.lags,
    }
    again = shlex.join(["rtsid", "fit", str(to), *(f"--{flag}={value}" for flag, value in flags.items() if value)])
    lines = [f"{rows:,} samples, {counted(gaps, 'gap')}.", *notes, f"To fit it: {again}"]
    facts = {"rows": rows, "gaps": gaps, "dt": recording.dt, "notes": notes}
    return _Export(spreadsheet.samples_csv(recording), facts, lines)

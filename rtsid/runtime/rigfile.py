"""The settings of a run: the flags of `rtsid run`, which are also the keys of a RIG.toml."""

from __future__ import annotations

import difflib
import re
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any

import msgspec

from rtsid.adapters.address import scheme_of
from rtsid.errors import InputError
from rtsid.files import StrPath
from rtsid.logs.text.file import TextFile
from rtsid.runtime.recorder import FILE_MB

VERSION = 1
MOST_CHARACTERS = 100_000

_NAMES = ("inputs", "outputs", "track", "max_rate", "angles", "columns", "map")
"""Lists that may also be written with commas, or as a table."""
_NUMBERS = ("amplitude", "bias", "slew")
_LINES = ("start", "stop", "signal", "option")
_FILES = ("save", "record", "model", "network", "dbc")
_NAMES_OR_FILES = ("controller", "adapter", "plant", "simulate", "waveform")
_NEEDS = {
    **dict.fromkeys(("freeze", "pace", "max_rate", "wait"), "track"),
    **dict.fromkeys(("amplitude", "bias", "slew", "hold"), "waveform"),
    **dict.fromkeys(("record_size", "record_keep"), "record"),
    **dict.fromkeys(("network", "noise"), "plant"),
    **dict.fromkeys(("signal", "columns", "time", "inputs_before", "command", "start", "stop", "map", "dbc"), "port"),
}


class Settings(msgspec.Struct, frozen=True):
    version: int = VERSION
    port: str | None = None
    baud: int = 115200
    protocol: str = "auto"
    command: str | None = None
    start: tuple[str, ...] = ()
    stop: tuple[str, ...] = ()
    adapter: str | None = None
    map: tuple[str, ...] = ()
    dbc: str | None = None
    option: tuple[str, ...] = ()
    simulate: str | None = None
    rate: float | None = None
    seconds: float | None = None
    inputs: tuple[str, ...] = ()
    outputs: tuple[str, ...] = ()
    signal: tuple[str, ...] = ()
    columns: tuple[str, ...] = ()
    time: str | None = None
    inputs_before: bool = False
    angles: tuple[str, ...] = ()
    lags: int | None = None
    plant: str | None = None
    network: str | None = None
    noise: float | None = None
    arm: bool = False
    patience: float | None = None
    excite: bool = False
    waveform: str | None = None
    amplitude: tuple[float, ...] = ()
    bias: tuple[float, ...] = ()
    slew: tuple[float, ...] = ()
    hold: float | None = None
    seed: Annotated[int, msgspec.Meta(ge=0)] = 0
    track: tuple[str, ...] = ()
    model: str | None = None
    freeze: bool = False
    pace: float = 1.0
    max_rate: tuple[str, ...] = ()
    wait: bool = False
    controller: str | None = None
    save: str | None = None
    record: str | None = None
    record_size: float = FILE_MB
    record_keep: int | None = None
    overwrite: bool = False
    serve: str | None = None
    realtime: bool = True
    cpu: int | None = None


def load_settings(path: StrPath | None, flags: Mapping[str, Any]) -> Settings:
    """Flags that were given win over the file's keys. Only a flag can arm."""
    stored = _convert(_read(Path(path)), f"{path}: ") if path else {}
    given = _convert({key: value for key, value in flags.items() if value not in (None, (), [])}, "")
    if stored.get("arm") and "arm" not in given:
        raise InputError(
            f"{path} says arm = true, but a file cannot arm a rig. Pass --arm to drive it, or --no-arm to watch it."
        )
    if given.keys() & {"port", "adapter", "simulate"}:
        stored = {key: value for key, value in stored.items() if key not in ("port", "adapter", "simulate")}
    settings = Settings(**stored | given)
    scheme_of(settings.port or "")  # it refuses a password, before the port is shown anywhere
    for key in given.keys() & _NEEDS.keys():  # a file may keep them for the runs that need them
        if not getattr(settings, _NEEDS[key]):
            raise InputError(f"--{key.replace('_', '-')} needs --{_NEEDS[key]}.")
    return settings


def _read(path: Path) -> dict[str, Any]:
    try:
        table = tomllib.loads(TextFile(path, None, lambda _: None).whole(MOST_CHARACTERS))
    except InputError as error:
        raise InputError(f"{path}: {error}") from error
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is not a TOML file: {error}.") from error
    keys: dict[str, Any] = {}
    for spelling, value in table.items():
        key = spelling.strip().lower().replace("-", "_")
        if key in keys:
            raise InputError(f'{path} sets "{key}" twice.')
        beside_the_file = isinstance(value, str) and (key in _FILES or (key in _NAMES_OR_FILES and "." in value))
        keys[key] = str(path.parent / Path(value).expanduser()) if beside_the_file else value
    if str(keys.get("version", VERSION)) != str(VERSION):
        raise InputError(f"{path} has version {keys['version']!r}, and this rtsid reads version {VERSION}.")
    return keys


def _convert(keys: Mapping[str, Any], where: str) -> dict[str, Any]:
    kinds = {field.name: field.type for field in msgspec.structs.fields(Settings)}
    converted = {}
    for key, value in keys.items():
        if key not in kinds:
            guesses = difflib.get_close_matches(key, kinds, n=1)
            hint = f'Did you mean "{guesses[0]}"?' if guesses else "The keys are the flags of `rtsid run`."
            raise InputError(f'{where}there is no setting "{key}". {hint}')
        try:
            converted[key] = msgspec.convert(_normalised(key, value), kinds[key], strict=False)
        except msgspec.ValidationError as error:
            cause = re.sub(r"`| \| null| - at .*", "", str(error)).lower()
            raise InputError(f"{where}{key} = {value!r:.60} is wrong: {cause}.") from error
    return converted


def _normalised(key: str, value: Any) -> Any:
    if isinstance(value, Path) or (key == "serve" and type(value) is int):
        return str(value)
    if key in (*_NAMES, "option") and isinstance(value, dict):
        value = [f"{name}={':'.join(map(str, v)) if isinstance(v, list) else v}" for name, v in value.items()]
    if key in _NAMES + _NUMBERS + _LINES and not isinstance(value, list | tuple):
        value = [value]
    if key in _NAMES + _NUMBERS and isinstance(value, list | tuple) and all(isinstance(item, str) for item in value):
        value = [part.strip() for item in value for part in item.split(",") if part.strip()]
    return value

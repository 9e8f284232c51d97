"""The settings of a run: the flags of `rtsid run`, which are also the keys of a RIG.toml."""

from __future__ import annotations

import difflib
import re
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import msgspec

from rtsid.errors import InputError
from rtsid.files import StrPath

VERSION = 1
LARGEST_BYTES = 1 << 20

_NAMES = ("inputs", "outputs", "track", "angles", "columns")  # lists that may also be written with commas, or as a table
_LINES = ("start", "stop", "signal")
_FILES = ("save", "record", "model", "network")
_CODE = ("controller", "adapter", "plant", "simulate")


class Settings(msgspec.Struct, frozen=True):
    version: int = VERSION
    port: str | None = None
    baud: int = 115200
    protocol: str = "auto"
    command: str | None = None
    start: tuple[str, ...] = ()
    stop: tuple[str, ...] = ()
    adapter: str | None = None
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
    excite: bool = False
    track: tuple[str, ...] = ()
    model: str | None = None
    freeze: bool = False
    controller: str | None = None
    save: str | None = None
    record: str | None = None
    overwrite: bool = False
    realtime: bool = True
    cpu: int | None = None


def load_settings(path: StrPath | None, flags: Mapping[str, Any]) -> Settings:
    """Flags that were given win over the file's keys."""
    stored = _convert(_read(Path(path)), f"{path}: ") if path else {}
    given = _convert({key: value for key, value in flags.items() if value not in (None, (), [])}, "")
    if given.keys() & {"port", "adapter", "simulate"}:
        stored = {key: value for key, value in stored.items() if key not in ("port", "adapter", "simulate")}
    return Settings(**stored | given)


def _read(path: Path) -> dict[str, Any]:
    try:
        with path.open("rb") as file:
            content = file.read(LARGEST_BYTES + 1)
        if len(content) > LARGEST_BYTES:
            raise InputError(f"{path} is over {LARGEST_BYTES >> 20} MB, which no rig file is.")
        table = tomllib.loads(content.decode("utf-8-sig"))
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}.") from error
    except (tomllib.TOMLDecodeError, UnicodeError, RecursionError) as error:
        raise InputError(f"{path} is not a TOML file: {error}.") from error
    keys: dict[str, Any] = {}
    for spelling, value in table.items():
        key = spelling.strip().lower().replace("-", "_")
        if key in keys:
            raise InputError(f'{path} sets "{key}" twice.')
        beside_the_file = isinstance(value, str) and (key in _FILES or (key in _CODE and ".py" in value))
        keys[key] = str(path.parent / Path(value).expanduser()) if beside_the_file else value
    if keys.get("version", VERSION) != VERSION:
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
            converted[key] = msgspec.convert(_as_list(key, value), kinds[key], strict=False)
        except msgspec.ValidationError as error:
            cause = re.sub(r"`| \| null| - at .*", "", str(error)).lower()
            raise InputError(f"{where}{key} = {value!r:.60} is wrong: {cause}.") from error
    return converted


def _as_list(key: str, value: Any) -> Any:
    if key in _NAMES and isinstance(value, dict):
        value = [f"{name}={':'.join(map(str, v)) if isinstance(v, list) else v}" for name, v in value.items()]
    if key in _NAMES + _LINES and isinstance(value, str):
        value = [value]
    if key in _NAMES and isinstance(value, list | tuple) and all(isinstance(item, str) for item in value):
        value = [part.strip() for item in value for part in item.split(",") if part.strip()]
    return value

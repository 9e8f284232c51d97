"""Loading `file.py:name`, the way users point at their own plant, controller or adapter."""

import importlib.util
import sys
import traceback
from pathlib import Path
from typing import Any

from rtsid.errors import InputError


def load_object(reference: str) -> Any:
    file, _, name = reference.rpartition(":")
    path = Path(file)
    if not name or path.suffix != ".py":
        raise InputError(f'"{reference}" should look like file.py:name.')
    if not path.is_file():
        raise InputError(f"{file}: no such file.")
    spec = importlib.util.spec_from_file_location(f"rtsid_user_{path.stem}", path)
    assert spec and spec.loader
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    sys.path.append(str(path.resolve().parent))  # the file may import its neighbours
    try:
        spec.loader.exec_module(module)
    except Exception as error:
        raise InputError(f"{file} cannot be loaded: {describe(error)}") from error
    if not hasattr(module, name):
        raise InputError(f'{file} defines no "{name}".')
    return getattr(module, name)


def describe(error: BaseException) -> str:
    """One line for an exception from a user's code: what it is, and the last place outside any library."""
    libraries = (str(Path(__file__).parent), sys.prefix, sys.base_prefix, "<", "cython_ext")
    frames = [frame for frame in traceback.extract_tb(error.__traceback__) if not frame.filename.startswith(libraries)]
    where = f" ({Path(frames[-1].filename).name}, line {frames[-1].lineno})" if frames else ""
    return f"{type(error).__name__}: {error}{where}"

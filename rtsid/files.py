"""Writing a file so that a power cut leaves the old one or the new one, never half."""

import os
import secrets
from pathlib import Path

from rtsid.errors import InputError

StrPath = str | os.PathLike[str]


def write_atomically(path: StrPath, content: bytes) -> None:
    target = Path(path).resolve()
    if target.exists() and not target.is_file():
        raise InputError(f"cannot write {path}: it is not a regular file.")
    draft = target.with_name(f".rtsid-{secrets.token_hex(6)}")
    try:
        with draft.open("xb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(target)
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror}.") from error
    finally:
        if draft.exists():
            draft.unlink()


def check_writable(path: StrPath, overwrite: bool) -> None:
    """Refuse before the work starts, so that no result is lost for want of a place to put it."""
    target = Path(path)
    if target.is_dir():
        raise InputError(f"{path} is a folder. Name a file.")
    if target.is_file() and not overwrite:
        raise InputError(f"{path} exists. Choose another name, or pass --overwrite.")
    if not target.parent.is_dir():
        raise InputError(f"cannot write {path}: there is no folder {target.parent}.")
    if not os.access(target.parent, os.W_OK):
        raise InputError(f"cannot write {path}: {target.parent} is read-only.")

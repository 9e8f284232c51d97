"""Writing a file so that a power cut leaves the old one or the new one, never half."""

import os
import secrets
import tempfile
from collections.abc import Iterable
from pathlib import Path

from rtsid.errors import InputError

StrPath = str | os.PathLike[str]


def write_atomically(path: StrPath, content: bytes | Iterable[bytes], overwrite: bool = True) -> None:
    """Writes a draft beside the file, and renames it. Without `overwrite`, even a file that has just appeared stays."""
    target = Path(path).resolve()
    if target.exists() and not target.is_file():
        raise InputError(f"cannot write {path}: it is not a regular file.")
    draft = target.with_name(f".rtsid-{secrets.token_hex(6)}")
    try:
        with draft.open("xb") as file:
            file.writelines([content] if isinstance(content, bytes) else content)
            file.flush()
            os.fsync(file.fileno())
        if overwrite:
            draft.replace(target)
        else:
            _add_name(draft, target)
    except FileExistsError as error:
        raise InputError(f"{path} has appeared meanwhile, and only --overwrite replaces it.") from error
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror}.") from error
    finally:
        if draft.exists():
            draft.unlink()


def _add_name(draft: Path, target: Path) -> None:
    """Gives the draft the target's name, or raises FileExistsError if that is taken."""
    try:
        target.hardlink_to(draft)
    except OSError:  # FAT, as on a memory stick, has no links
        target.touch(exist_ok=False)
        draft.replace(target)


def write_or_rescue(path: StrPath, content: bytes, overwrite: bool) -> None:
    """Writes a result that took long to make. If it cannot go to `path`, the error says where it went instead."""
    try:
        write_atomically(path, content, overwrite)
    except InputError as error:
        if rescued := rescue(path, content):
            raise InputError(f"{error} The result is in {rescued} instead.") from error
        raise


def rescue(path: StrPath, content: bytes) -> Path | None:
    """Write it under the same name in the temporary folder, if that can be done."""
    try:
        rescued = Path(tempfile.mkdtemp(prefix="rtsid-"), Path(path).name)
        write_atomically(rescued, content)
    except (OSError, InputError):
        return None
    return rescued


def same_file(first: object, second: object) -> bool:
    """Whether both are paths, and lead to the same place."""
    if isinstance(first, str | os.PathLike) and isinstance(second, str | os.PathLike):
        return Path(first).resolve() == Path(second).resolve()
    return False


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

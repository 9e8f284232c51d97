"""Saves a run's model, from time to time and at the end, but never over one that knows more."""

from __future__ import annotations

import contextlib
import zlib
from collections.abc import Callable
from pathlib import Path

from rtsid.errors import InputError
from rtsid.files import StrPath, check_writable, rescue, write_or_rescue
from rtsid.identify.replacement import knows_less
from rtsid.model.model import Model, load

_FIRST_S, _LONGEST_S = 20.0, 300.0  # a save may be a megabyte, and SD cards wear


class Keeper:
    def __init__(self, path: StrPath, overwrite: bool) -> None:
        check_writable(path, overwrite)
        self.path, self._overwrite = Path(path), overwrite
        self._own: set[int] = set()
        self._due_s = _FIRST_S
        self.saved = False
        """Whether the file holds the run's last model."""

    def take_turn(self, time_s: float) -> bool:
        """Whether a save is due. A power cut then costs at most half of the run, or five minutes."""
        if due := time_s >= self._due_s:
            self._due_s = time_s + min(time_s, _LONGEST_S)
        return due

    def save_last(self, model: Model, say: Callable[[str], None]) -> None:
        """Raises InputError if it cannot be written."""
        if objection := self.objection(model):
            rescued = rescue(self.path, model.to_bytes())
            say(
                f"{self.path} is kept, since this run's model knows less: {objection}"
                + f" It is in {rescued}." * bool(rescued)
            )
        else:
            write_or_rescue(self.path, model.to_bytes(), self.may_replace())
            self.saved = True

    def objection(self, model: Model) -> str | None:
        """Why the file is to stay as it is."""
        try:
            return knows_less(model, load(self.path)) if self.path.is_file() else None
        except InputError:  # it is no model
            return None

    def claim(self, checksum: int) -> None:
        """A file with this checksum is the run's own, which it may replace without `overwrite`."""
        self._own.add(checksum)

    def may_replace(self) -> bool:
        with contextlib.suppress(OSError):
            return self._overwrite or (self.path.is_file() and zlib.crc32(self.path.read_bytes()) in self._own)
        return False

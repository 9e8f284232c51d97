"""A log file as blocks of whole lines, in bounded memory."""

from __future__ import annotations

import gzip
import io
import re
import zlib
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from rtsid.errors import InputError
from rtsid.files import StrPath
from rtsid.logs.text.layout import LONGEST_LINE

# With more to choose from, the one `°` in a file of digits is taken for Chinese or Cyrillic.
_ENCODINGS = ["utf_8", "utf_16", "cp1252", "latin_1"]
GZIP_MAGIC = b"\x1f\x8b\x08"
_NULS = re.compile("\0{2,}")
_QUOTED = re.compile(r'(?<![^,;\t\n])"(?:[^"]|""){0,2000}+"(?![^,;\t\n])')
_BREAK_IN_QUOTES = re.compile(r'^[^"\n]*+(?:"[^"\n]*+"[^"\n]*+)*+"[^"\n]*+\n', re.M)


class TextFile:
    """Iterate for blocks of lines. Then `unfinished` is what follows the last line end."""

    def __init__(self, path: StrPath, encoding: str | None, progress: Callable[[float], None]) -> None:
        self._path, self._encoding, self._progress = Path(path), encoding, progress
        self.unfinished = ""
        self.cut_off = False
        """A compressed file ends early."""
        self.rereadable = self._path.is_file()

    def __iter__(self) -> Iterator[str]:
        self.unfinished, self.cut_off = "", False
        try:
            with ExitStack() as stack:
                raw = stack.enter_context(io.BufferedReader(io.FileIO(self._path), LONGEST_LINE))
                packed = raw.peek().startswith(GZIP_MAGIC)
                binary = io.BufferedReader(_Inflated(raw, self), LONGEST_LINE) if packed else raw
                size = self._path.stat().st_size
                for block in self._blocks(stack.enter_context(self._decoded(binary))):
                    self._progress(raw.tell() / size if size and raw.seekable() else 0.0)
                    yield block
        except OSError as error:
            raise InputError(f"cannot read it: {error.strerror}.") from error
        except (LookupError, UnicodeError) as error:
            raise InputError(f"cannot decode it: {error}. Check --encoding.") from error

    def whole(self, most_characters: int) -> str:
        """For a small file that another parser reads."""
        text = ""
        for lines in self:
            if len(text := f"{text}{lines}\n") > most_characters:
                raise InputError(f"it has over {most_characters:,} characters, which is the limit.")
        # Lines copied from a web page hold no-break spaces.
        return (text + self.unfinished).removeprefix("\ufeff").replace("\xa0", " ")

    def _decoded(self, binary: io.BufferedReader[Any]) -> io.TextIOWrapper:
        """The bytes as text. Without a given encoding, the first block tells it."""
        head, encoding = binary.peek(), self._encoding
        if not encoding and not head.isascii():
            from charset_normalizer import from_bytes  # takes as long to import as a million rows to read

            whole = head[: len(head.rstrip(bytes(range(128, 256)))) // 2 * 2]  # no character is cut in two
            # Tables look like noise to its statistics, so it gets too little for those and goes by what decodes.
            encoding = from_bytes(whole, steps=1, chunk_size=1, threshold=10, cp_isolation=_ENCODINGS)[0].encoding
        return io.TextIOWrapper(binary, encoding or "utf-8", errors="replace")

    def _blocks(self, text: io.TextIOWrapper) -> Iterator[str]:
        """Blocks of whole lines. A line break inside a quoted cell becomes a space."""
        while block := text.read(LONGEST_LINE):
            block = self.unfinished + block
            if "\0" in block:  # a power cut leaves runs of them on an SD card
                block = _NULS.sub("\0", block)
            if len(block) > LONGEST_LINE and not 0 <= block.find("\n") <= LONGEST_LINE:
                raise InputError(f"a line is longer than {LONGEST_LINE:,} characters, which is the limit.")
            if '"' in block and _BREAK_IN_QUOTES.search(block):
                block = _QUOTED.sub(lambda cell: cell[0].replace("\n", " "), block)
            lines, end, self.unfinished = block.rpartition("\n")
            if end:
                yield lines


class _Inflated(io.RawIOBase):
    """A gzip stream that may be cut off, so that the rows before are kept."""

    def __init__(self, raw: io.BufferedReader[Any], owner: TextFile) -> None:
        self._stream, self._owner = gzip.GzipFile(fileobj=raw), owner

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: memoryview) -> int:  # type: ignore[override]
        try:
            return 0 if self._owner.cut_off else self._stream.readinto1(buffer)
        except EOFError:
            self._owner.cut_off = True
            return 0
        except (gzip.BadGzipFile, zlib.error) as error:
            raise InputError("the compressed data is damaged.") from error

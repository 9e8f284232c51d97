"""Which format a file has, by its first bytes, and the module that reads it."""

from __future__ import annotations

import contextlib
import gzip
import importlib
import re
import zlib
from pathlib import Path
from typing import NamedTuple

from rtsid.errors import InputError
from rtsid.logs.formats.limits import brief_cause, check_bytes
from rtsid.logs.table import ReaderOptions, Table
from rtsid.logs.text.file import GZIP_MAGIC

_HEAD_BYTES = 16_384


class Format(NamedTuple):
    """A kind of file, the module in this package that reads it, and the pip extra that the module needs."""

    name: str
    signature: bytes
    """A pattern for the start of the file."""
    module: str
    extra: str = ""
    streams: bool = False
    """It is read piece by piece, so the file's size does not matter."""
    text: bool = False
    """Its reader unpacks gzip."""


ROS = Format("a ROS bag", rb"#ROSBAG V2|\x89MCAP0|SQLite format 3\0.*CREATE TABLE topics", "ros", "ros", streams=True)
_CAN_LOGS = (
    rb"LOGG.\0\0\0|\(\d+\.\d+\) \S+ [0-9A-Fa-f]+#|date [^\r\n]*[\r\n]+base (?:hex|dec)"
    rb"|;\$FILEVERSION|timestamp,arbitration_id,"
)
_KLIPPER = rb"(?:.*\n)?(?:Starting Klippy|===== Config file =====|Stats \d+\.\d+: [^\n]*temp=)"
# A file with a whole record on each line is read as lines.
_JSON = (
    rb'(?:\xef\xbb\xbf)?(?=\s*(?:\{\s*"|\[\s*[{\[]))'
    rb"(?!(?:.*\n)?[ \t]*(?:\{[^\n]*\},?|\[[^\n]*\])[ \r]*\n\s*[{\[])"
)
_FORMATS = (
    Format("a MATLAB 7.3 or HDF5 file", rb"MATLAB 7\.3 MAT|\x89HDF\r\n", "hdf5", "hdf5", streams=True),
    Format("a MATLAB file", rb"MATLAB 5\.0 MAT|.{124}\0\x01IM|\0{4}.{8}\0{4}[\x02-\x40]\0{3}[A-Za-z]\w*\0", "matlab"),
    Format("a NumPy file", rb"\x93NUMPY|PK\x03\x04.{26}[^\0]{1,255}?\.npy", "numpy_files"),
    Format(
        "a spreadsheet",
        rb"PK\x03\x04.*?(?:\[Content_Types\]\.xml|_rels/|docProps/|xl/|opendocument\.spreadsheet)|\xd0\xcf\x11\xe0",
        "spreadsheets",
        "excel",
    ),
    Format("a Parquet or Arrow file", rb"PAR1[\x00-\x1f]|ARROW1\0", "arrow", "parquet", streams=True),
    ROS,
    Format("a PX4 ULog", rb"ULog\x01\x12\x35", "ulog", "ulog"),
    Format("a WPILib data log", rb"WPILOG", "wpilib", "wpilib"),
    Format("a CAN log", _CAN_LOGS, "can_bus", "can", streams=True),
    Format("a klippy.log", _KLIPPER, "klipper", streams=True, text=True),
    Format("a Rigol oscilloscope's table", rb"X,[^\n]*Start,Increment", "rigol", streams=True, text=True),
    Format("a JSON document", _JSON, "json_documents"),
)
_EXPORT = "Export the signals as CSV."
_UNPACK = "Unpack it first."
_NOT_READ = (
    (rb"MDF  |UnFinMF ", "an ASAM MDF file", "Export the signals as CSV or Parquet, as asammdf does."),
    (rb"TDSm", "a LabVIEW TDMS file", _EXPORT),
    (rb"\xa3\x95\x80|FMT, ?128, ?89, ?FMT", "an ArduPilot log", "Export each message as CSV, as mavlogdump.py does."),
    (rb"H Product:Blackbox", "a Betaflight Blackbox log", "Turn it into CSV with blackbox_decode."),
    (rb"<SALEAE>", "a Saleae capture", _EXPORT),
    (rb"(?:\x0f\x0f|\xf0\xf0):WFM#|:WFMP|\xa5\xa5\0\0|(?:#9\d{9})?WAVEDESC", "an oscilloscope's waveform", _EXPORT),
    (rb"#ROSBAG V1|#ROSRECORD", "a ROS bag of version 1", "Convert it with `rosbag fix`."),
    (rb"SQLite format 3\0", "an SQLite database", _EXPORT),
    (rb"\x80[\x02\x03][\]}(cX]|\x80[\x04\x05]\x95", "a Python pickle", "Loading one can run code. " + _EXPORT),
    (rb"RIFF....WAVE", "a WAV file", _EXPORT),
    (rb"\xd4\xc3\xb2\xa1|\x0a\x0d\x0d\x0a....\x4d\x3c", "a packet capture", _EXPORT),
    (rb"%PDF-|\x89PNG|\xff\xd8\xff[\xe0\xe1\xdb]", "a picture or a PDF", "Name the file that holds the numbers."),
    (rb"(?:\xef\xbb\xbf)?\s*<(?:\?xml|(?i:!doctype html|html))", "an XML or HTML page", _EXPORT),
    (rb"VERSION \"[^\n]*\s+NS_ ?:", "a DBC file", "Name the CAN log, and give this file with --dbc."),
    (rb"PK\x03\x04", "a zip archive", _UNPACK),
    (rb"7z\xbc\xaf|Rar!\x1a|\xfd7zXZ|BZh\d1AY|\x28\xb5\x2f\xfd|.{257}ustar", "an archive", _UNPACK),
)
# These have no signature to go by.
_NOT_READ_BY_SUFFIX = {
    ".hoot": ("a CTRE signal log", "Convert it to a .wpilog with Tuner X or owlet."),
    ".tlog": ("a MAVLink telemetry log", "Export each message as CSV, as mavlogdump.py does."),
    ".dslog": ("a Driver Station log", _EXPORT),
}


def format_of(path: Path) -> Format | None:
    """None for lines of text, and for a pipe, whose start can be read only once."""
    if path.is_dir():
        return ROS if (path / "metadata.yaml").exists() else None
    head, packed = _head(path)
    for known in _FORMATS:
        if re.match(known.signature, head, re.S):
            if packed and not known.text:
                raise InputError(f"it is {known.name} in gzip. {_UNPACK}")
            return known
    refused = (each[1:] for each in _NOT_READ if re.match(each[0], head, re.S))
    if head and (what := next(refused, _NOT_READ_BY_SUFFIX.get(path.suffix))):
        raise InputError(f"it is {what[0]}, which rtsid does not read. {what[1]}")
    return None


def read_format(known: Format, path: Path, reading: ReaderOptions) -> list[Table]:
    """Import the format's module and read the file. Whatever goes wrong is an `InputError`."""
    if not known.streams:
        check_bytes(path.stat().st_size)
    try:
        module = importlib.import_module(f"rtsid.logs.formats.{known.module}")
    except ImportError as error:
        raise InputError(f'it is {known.name}. To read it: pip install "rtsid[{known.extra}]"') from error
    try:
        tables: list[Table] = module.read(path, reading)
    except (InputError, MemoryError):
        raise
    except Exception as error:  # the libraries raise errors of every kind for a damaged file
        cause = brief_cause(error).rstrip(".") or type(error).__name__
        raise InputError(f"it is {known.name}, but cannot be read: {cause}.") from error
    return tables


def _head(path: Path) -> tuple[bytes, bool]:
    """The file's first bytes, and whether they came out of gzip. None are read from a pipe or an unreadable file."""
    with contextlib.suppress(OSError, EOFError, zlib.error):
        if path.is_file():
            with path.open("rb") as file:
                head = file.read(_HEAD_BYTES)
            if not head.startswith(GZIP_MAGIC):
                return head, False
            with gzip.open(path) as unpacked:
                return unpacked.read(_HEAD_BYTES), True
    return b"", False

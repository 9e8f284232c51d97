"""Bags of ROS 1 and ROS 2, and MCAP, through rosbags. A signal is `/topic.field`, at the times it was recorded."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from operator import attrgetter
from pathlib import Path
from typing import Any

from rosbags.highlevel import AnyReader, AnyReaderError
from rosbags.interfaces import Nodetype
from rosbags.rosbag1.reader import Header
from rosbags.typesys import Stores, get_typestore

from rtsid.errors import InputError
from rtsid.logs.formats.limits import LONGEST_ARRAY, check_bytes, check_nesting, check_signals, check_values
from rtsid.logs.formats.messages import Messages, is_wanted
from rtsid.logs.names import distinct, listed
from rtsid.logs.table import OmissionNote, ReaderOptions, Table

_NO_SIGNALS = ("header", "layout", "covariance")
# These have a few numbers beside their bulk, which is slow to unpack.
_BULKY = ("Image", "CompressedImage", "PointCloud", "PointCloud2", "LaserScan", "OccupancyGrid", "CameraInfo", "Log")
_PROGRESS_EVERY = 4096


def read(path: Path, reading: ReaderOptions) -> list[Table]:
    """A table for each wanted topic that has numbers."""
    messages = Messages()
    with contextlib.closing(_opened(path)) as reader:
        check_bytes(max(_chunk_sizes(reader.readers[0]), default=0))
        described = reader.typestore.fielddefs
        wanted = [each for each in reader.connections if is_wanted(each.topic, reading.wanted)]
        fields = {(c.topic, c.msgtype): _Fields(c.topic, c.msgtype, described) for c in wanted}
        connections = [each for each in wanted if fields[each.topic, each.msgtype].width]
        total = sum(each.msgcount for each in connections)
        check_values(sum(each.msgcount * (1 + fields[each.topic, each.msgtype].width) for each in connections))
        for count, (connection, time_ns, raw) in enumerate(reader.messages(connections) if connections else ()):
            names, values = fields[connection.topic, connection.msgtype].of(reader.deserialize(raw, connection.msgtype))
            messages.add(connection.topic, names, time_ns / 1e9, values)
            if not count % _PROGRESS_EVERY:
                reading.progress(count / max(total, 1))
    tables = messages.tables(str(path), {})
    if tables and (skipped := sorted({topic for (topic, _), each in fields.items() if not each.width})):
        tables[0].notes.append(
            OmissionNote(f"Skipped {listed(skipped)}: no signals, or a type that the bag does not describe.", skipped)
        )
    return tables


def _opened(path: Path) -> AnyReader:
    # Bags from before ROS 2 Iron do not describe their messages, so those are taken for the standard ones.
    try:
        reader = AnyReader([path], default_typestore=get_typestore(Stores.LATEST))
        reader.open()
    except AnyReaderError as error:
        raise InputError(
            f"it is a ROS bag or MCAP, but cannot be opened: {str(error).rstrip('.')}. It must hold ROS messages and "
            "keep its suffix. If its recorder was cut off, mend it with `rosbag reindex` or `mcap recover`."
        ) from error
    return reader


def _chunk_sizes(bag: Any) -> Iterator[int]:
    """The bytes that each chunk declares. A chunk is unpacked whole."""
    for place in getattr(bag, "chunks", ()):  # ROS 1
        bag.bio.seek(place)
        yield Header.read(bag.bio).get_uint32("size")
    storage = getattr(bag, "storage", None)
    for each in getattr(storage, "storages", [storage]):  # a folder, or one MCAP file
        yield from (chunk.uncompressed_size for chunk in getattr(each, "chunks", ()))


class _Fields:
    """The numbers in a type of message. Arrays are numbered, or named by the message's `name`, as for joints."""

    def __init__(self, topic: str, kind: str, described: dict[str, Any]) -> None:
        leaves = []
        if kind in described and kind.rpartition("/")[2] not in _BULKY:
            for leaf in _leaves(kind, "", described):
                leaves.append(leaf)
                check_signals(len(leaves))
        numbers = [path for path, many in leaves if not many]
        self.width, self._topic = len(leaves), topic
        self._names = tuple(f"{topic}.{path}" for path in numbers)
        self._numbers = attrgetter(*numbers) if numbers else lambda message: ()
        self._arrays = {path: attrgetter(path) for path, many in leaves if many}
        self._named: dict[tuple[Any, ...], tuple[str, ...]] = {}

    def of(self, message: Any) -> tuple[tuple[str, ...], Any]:
        """The names and the values of a message's numbers."""
        values: Any = (self._numbers(message),) if len(self._names) == 1 else self._numbers(message)
        if not self._arrays:
            return self._names, values
        values, lengths = list(values), []
        for get in self._arrays.values():
            array = get(message)
            lengths.append(len(array) if len(array) <= LONGEST_ARRAY else 0)
            values += array[: lengths[-1]].tolist()
        labels = getattr(message, "name", None)
        shape = tuple(labels) if isinstance(labels, list) else (), tuple(lengths)
        if shape not in self._named:
            self._named[shape] = distinct((*self._names, *self._element_names(*shape)))
        return self._named[shape], values

    def _element_names(self, labels: tuple[Any, ...], lengths: tuple[int, ...]) -> Iterator[str]:
        for path, length in zip(self._arrays, lengths, strict=True):
            for place in range(length):
                yield f"{self._topic}.{path}" + (f".{labels[place]}" if len(labels) == length else f"[{place}]")


def _leaves(kind: str, prefix: str, described: dict[str, Any]) -> Iterator[tuple[str, bool]]:
    """The path of each number or array of numbers, and whether it is an array."""
    check_nesting(prefix.count("."))
    if kind not in described:
        raise InputError(f'it does not describe the messages of type "{kind}".')
    for name, (node, details) in described[kind][1]:
        many = node in (Nodetype.ARRAY, Nodetype.SEQUENCE)
        node, details = details[0] if many else (node, details)
        if name.endswith(_NO_SIGNALS):
            continue
        if node == Nodetype.BASE and "string" not in details[0]:
            yield prefix + name, many
        elif node == Nodetype.NAME and not many:
            yield from _leaves(details, f"{prefix}{name}.", described)

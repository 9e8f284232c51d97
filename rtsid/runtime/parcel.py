"""A pickle that is loaded a few objects at a time: a whole model or design would take a tick a millisecond.

A pickler remembers what it has dumped, and later refers back to it. So a value's inner objects are dumped first, each
as a pickle of its own, and the last pickle only ties them together.
"""

from __future__ import annotations

import io
import pickle
from typing import Any

from rtsid.model.model import Model


class _Pickler(pickle.Pickler):
    def __init__(self, file: io.BytesIO) -> None:
        super().__init__(file, protocol=5)  # which keeps a model's arrays read-only

    def reducer_override(self, instance: Any) -> Any:
        """A model goes by its fields. Its own pickle is its file, which can only be read all at once."""
        return (object.__new__, (Model,), instance._field_values()) if isinstance(instance, Model) else NotImplemented


class _Census(_Pickler):
    """Lists the instances that pickling a value meets, outer ones first. Numbers, texts and containers are none."""

    def __init__(self, value: Any) -> None:
        super().__init__(io.BytesIO())
        self.instances: dict[int, Any] = {}
        self.dump(value)

    def reducer_override(self, instance: Any) -> Any:
        self.instances[id(instance)] = instance
        return super().reducer_override(instance)


def pack(value: Any) -> bytes:
    # What only one census meets was made by a `__reduce__`, and would be made anew for its owner.
    first, second = _Census(value).instances, _Census(value).instances
    pickler = _Pickler(content := io.BytesIO())
    for key in reversed(first):
        if key in second:
            pickler.dump(first[key])
    pickler.dump(value)
    return content.getvalue()


class Parcel:
    def __init__(self, content: bytes) -> None:
        self._stream, self._size = io.BytesIO(content), len(content)
        self._load = pickle.Unpickler(self._stream).load
        self.value: Any = None

    def unpack(self, count: int) -> bool:
        """Loads up to this many more objects. Returns whether `value` is the whole."""
        for _ in range(count):
            self.value = self._load()
            if self._stream.tell() == self._size:
                return True
        return False

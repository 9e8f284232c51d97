"""A trained network as it is stored: its weights, how it sees a sample, and what it was trained for."""

from __future__ import annotations

import zlib
from pathlib import Path
from typing import Annotated, Literal

import msgspec
import numpy as np

from rtsid.errors import InputError
from rtsid.files import StrPath, write_atomically
from rtsid.plants.plant import Plant

VERSION = 1
LARGEST_FILE = 1 << 20  # the largest plant's network takes under a tenth of this

Ranges = dict[str, tuple[float, float]]
Positive = Annotated[float, msgspec.Meta(gt=1e-300, lt=1e300)]


class Scaling(msgspec.Struct, frozen=True):
    watched: Ranges
    """The states that the network is shown, and the range that becomes -1 to 1."""
    inputs: Ranges
    compared: dict[str, Positive]
    """The states whose error of one step it is shown, and the size that counts as 1."""
    logarithmic: list[str]
    """The parameters that it moves on a log scale."""


class Signature(msgspec.Struct, frozen=True):
    """Tells one plant from another. The equations are known by their values at a few points."""

    name: str
    dt: float
    states: list[str]
    inputs: list[str]
    parameters: Ranges
    points: list[tuple[list[float], list[float], list[float]]]
    rates: list[list[float]]

    @classmethod
    def of(cls, plant: Plant) -> Signature:
        points = [(z.tolist(), u.tolist(), p.tolist()) for z, u, p in zip(*plant.trial_points(), strict=True)][1:9]
        rates = [plant.derivative(*point).tolist() for point in points]
        return cls(plant.name, plant.dt, list(plant.states), list(plant.inputs), plant.parameters, points, rates)

    def mismatch(self, plant: Plant) -> str | None:
        """How the plant that was trained for differs from this one."""
        for kind in ("states", "inputs", "parameters"):
            if list(getattr(self, kind)) != list(getattr(plant, kind)):
                return f"its {kind} were {', '.join(getattr(self, kind)) or 'none'}"
        for name, (low, high) in self.parameters.items():
            if (low, high) != plant.parameters[name]:
                return f'its "{name}" ranged from {low:g} to {high:g}'
        if not np.isclose(self.dt, plant.dt, rtol=0.02, atol=0):  # a measured rate is never exact
            return f"its dt was {self.dt:g} s, not {plant.dt:g} s"
        try:
            same = np.allclose([plant.derivative(*point) for point in self.points], self.rates, rtol=1e-6, atol=1e-12)
        except (RuntimeError, ValueError):
            same = False
        return None if same else "its equations differed"


class _Header(msgspec.Struct, frozen=True):
    format: Literal["rtsid-cdn"]
    version: int


class _Envelope(_Header, frozen=True):
    crc32: int
    body: bytes


class Network(msgspec.Struct, frozen=True):
    plant: Signature
    scaling: Scaling
    hidden: Annotated[int, msgspec.Meta(ge=1, le=96)]
    weights: list[Annotated[float, msgspec.Meta(ge=-1e6, le=1e6)]]
    training: dict[str, bool | int | float | str]
    """How it was made. Nothing depends on it."""

    def __post_init__(self) -> None:
        plant, scaling = self.plant, self.scaling
        features = len(scaling.watched) + len(scaling.inputs) + len(scaling.compared) + len(plant.parameters)
        if len(self.weights) != (features + 1) * self.hidden + len(plant.parameters) * (self.hidden + 1):
            raise ValueError("its weights do not fit its shape")
        positive = {name for name, (low, _) in plant.parameters.items() if low > 0}
        if not (
            {*scaling.watched, *scaling.compared} <= set(plant.states)
            and list(scaling.inputs) == plant.inputs
            and set(scaling.logarithmic) <= positive
            and all(1e-100 < high - low < 1e100 for low, high in (scaling.watched | scaling.inputs).values())
        ):
            raise ValueError("its scaling does not fit its plant")

    def to_bytes(self) -> bytes:
        body = msgspec.msgpack.encode(self)
        return msgspec.msgpack.encode(_Envelope("rtsid-cdn", VERSION, zlib.crc32(body), body))

    def save(self, path: StrPath) -> None:
        write_atomically(path, self.to_bytes())

    @classmethod
    def load(cls, path: StrPath) -> Network:
        try:
            with Path(path).open("rb") as file:
                content = file.read(LARGEST_FILE)
        except OSError as error:
            raise InputError(f"cannot read {path}: {error.strerror}.") from error
        try:
            version = msgspec.msgpack.decode(content, type=_Header).version
        except (ValueError, msgspec.DecodeError, RecursionError) as error:
            raise InputError(f"{path} is not a network from `rtsid train`, or is cut short.") from error
        if version != VERSION:
            raise InputError(f"{path} is in version {version} of the network format. Upgrade rtsid to read it.")
        try:
            envelope = msgspec.msgpack.decode(content, type=_Envelope)
            if zlib.crc32(envelope.body) != envelope.crc32:
                raise ValueError("its checksum is wrong")
            return msgspec.msgpack.decode(envelope.body, type=cls)
        except (ValueError, msgspec.DecodeError, RecursionError) as error:
            raise InputError(f"{path} is damaged: {error}.") from error

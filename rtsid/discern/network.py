"""A trained network as it is stored: its weights, how it sees a sample, and what it was trained for."""

from __future__ import annotations

import zlib
from pathlib import Path
from typing import Annotated, ClassVar, Literal

import msgspec
import numpy as np

from rtsid._physics import MOST_NAMES
from rtsid.discern.senses import Positive, Senses
from rtsid.errors import InputError
from rtsid.files import StrPath, write_atomically
from rtsid.plants.plant import LONGEST_DELAY, Plant

LARGEST_FILE = 1 << 20  # the largest plant's network takes under half of this

Ranges = dict[str, tuple[float, float]]
Record = dict[str, bool | int | float | str]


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
    measured: list[str] = []
    """From here on, version 1 may have nothing."""
    readings: list[list[float]] = []
    delay: Annotated[int, msgspec.Meta(ge=0, le=LONGEST_DELAY)] = 0
    commanded: list[str] = []

    @classmethod
    def of(cls, plant: Plant) -> Signature:
        points = [(z.tolist(), u.tolist(), p.tolist()) for z, u, p in zip(*plant.trial_points(), strict=True)][1:9]
        rates = [plant.derivative(*point).tolist() for point in points]
        equations = plant.name, plant.dt, list(plant.states), list(plant.inputs), plant.parameters, points, rates
        readings = [plant.measure(*point).tolist() for point in points]
        return cls(*equations, list(plant.measured), readings, plant.delay, list(plant.commanded))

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


class _Stored(msgspec.Struct, frozen=True):
    version: ClassVar[int]
    plant: Signature

    def mismatch(self, plant: Plant) -> str | None:
        return self.plant.mismatch(plant)

    def to_bytes(self) -> bytes:
        body = msgspec.msgpack.encode(self)
        return msgspec.msgpack.encode(_Envelope("rtsid-cdn", self.version, zlib.crc32(body), body))

    def save(self, path: StrPath) -> None:
        write_atomically(path, self.to_bytes())


class PublishedNetwork(_Stored, frozen=True):
    version: ClassVar[int] = 1
    scaling: Scaling
    hidden: Annotated[int, msgspec.Meta(ge=1, le=96)]
    weights: list[Annotated[float, msgspec.Meta(ge=-1e6, le=1e6)]]
    training: Record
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


class Network(_Stored, frozen=True):
    """The recurrent one."""

    version: ClassVar[int] = 2
    senses: Senses
    units: Annotated[int, msgspec.Meta(ge=1, le=64)]
    contexts: Annotated[int, msgspec.Meta(ge=1, le=MOST_NAMES + 2)]
    equations: Annotated[int, msgspec.Meta(ge=1, le=MOST_NAMES + 2)]
    weights: bytes
    """Little-endian floats, layer after layer."""
    training: Record

    def __post_init__(self) -> None:
        sensors, inputs, channels = len(self.plant.measured), len(self.plant.inputs), len(self.senses.steps)
        if channels not in (sensors, sensors + inputs) or len(self.senses.middles) != channels + inputs:
            raise ValueError("its senses do not fit its plant")
        if len(self.weights) != 4 * sum(rows * columns for rows, columns in self.shapes().values()):
            raise ValueError("its weights do not fit its shape")
        if not np.isfinite(np.frombuffer(self.weights, "<f4")).all():
            raise ValueError("its weights are not all numbers")

    def shapes(self) -> dict[str, tuple[int, int]]:
        return layer_shapes(self.senses.features, len(self.plant.parameters), self.units, self.contexts, self.equations)

    def mismatch(self, plant: Plant) -> str | None:
        """It knows the sensors too."""
        own = self.plant
        if (found := own.mismatch(plant)) or own.measured != list(plant.measured):
            return found or f"it measured {', '.join(own.measured)}"
        same = np.allclose([plant.measure(*point) for point in own.points], own.readings, rtol=1e-6, atol=1e-12)
        return None if same else "its output equation differed"


def layer_shapes(
    features: int, parameters: int, units: int, contexts: int, equations: int
) -> dict[str, tuple[int, int]]:
    """The rows and columns of each layer's weights, in their order."""
    known = 2 * contexts + units
    return {
        "first": (1 + features, 2 * units),
        "second": (1 + features + units, 2 * units),
        "equations": (1 + features + 2 * units, equations * (contexts + 1)),
        "recur": (1 + 4 * equations + units, 2 * units),
        "steer": (1 + units, 4 * equations + 1),
        "read": (1 + known, 2 * units),
        "answer": (1 + known + units, 2 * parameters),
    }


def is_network_file(path: Path) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return b"rtsid-cdn" in file.read(24)


def load_network(path: StrPath) -> Network | PublishedNetwork:
    try:
        with Path(path).open("rb") as file:
            content = file.read(LARGEST_FILE)
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}.") from error
    try:
        version = msgspec.msgpack.decode(content, type=_Header).version
    except (ValueError, msgspec.DecodeError, RecursionError) as error:
        raise InputError(f"{path} is not a network from `rtsid train`, or is cut short.") from error
    if version not in (PublishedNetwork.version, Network.version):
        raise InputError(f"{path} is in version {version} of the network format. Upgrade rtsid to read it.")
    try:
        envelope = msgspec.msgpack.decode(content, type=_Envelope)
        if zlib.crc32(envelope.body) != envelope.crc32:
            raise ValueError("its checksum is wrong")
        return msgspec.msgpack.decode(envelope.body, type=Network if version == Network.version else PublishedNetwork)
    except (ValueError, msgspec.DecodeError, RecursionError) as error:
        raise InputError(f"{path} is damaged: {error}.") from error

"""A trained network as it is stored: its weights, how it sees a sample, and what it was trained for."""

from __future__ import annotations

import zlib
from pathlib import Path
from typing import Annotated, ClassVar, Literal

import msgspec
import numpy as np
from numpy.typing import ArrayLike

from rtsid._physics import MOST_NAMES
from rtsid.discern.senses import Positive, Senses
from rtsid.errors import InputError
from rtsid.files import StrPath, write_atomically
from rtsid.plants.plant import LONGEST_DELAY, Plant

LARGEST_FILE = 1 << 20  # the largest plant's network takes under half of this
_SIGNATURE_POINTS = slice(1, 9)  # of a plant's trial points
_SAME_DT = 0.02  # a measured rate is never exact
_RELATIVE_ROUNDING = 1e-6
_ABSOLUTE_ROUNDING = 1e-12
_HEAD_BYTES = 24  # in which a file names its format

Ranges = dict[str, tuple[float, float]]
Record = dict[str, bool | int | float | str]


class PublishedScaling(msgspec.Struct, frozen=True):
    """What the paper's network sees of a plant, and at what scale."""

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
    """This field and those after it may be absent in version 1."""
    readings: list[list[float]] = []
    delay: Annotated[int, msgspec.Meta(ge=0, le=LONGEST_DELAY)] = 0
    commanded: list[str] = []

    @classmethod
    def of(cls, plant: Plant) -> Signature:
        trials = list(zip(*plant.trial_points(), strict=True))[_SIGNATURE_POINTS]
        points = [(z.tolist(), u.tolist(), p.tolist()) for z, u, p in trials]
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
        if not np.isclose(self.dt, plant.dt, rtol=_SAME_DT, atol=0):
            return f"its dt was {self.dt:g} s, not {plant.dt:g} s"
        try:
            same = _agree([plant.derivative(*point) for point in self.points], self.rates)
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
    """What both networks' files have. The fields of these structs are the format."""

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
    """The paper's network: an actor with one hidden layer."""

    version: ClassVar[int] = 1
    scaling: PublishedScaling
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
    """Our recurrent network. cython_ext/physics/recurrent.pxi describes it."""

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
        """How the plant that was trained for differs from this one, in its equations or in its sensors."""
        own = self.plant
        if (found := own.mismatch(plant)) or own.measured != list(plant.measured):
            return found or f"it measured {', '.join(own.measured)}"
        same = _agree([plant.measure(*point) for point in own.points], own.readings)
        return None if same else "its output equation differed"


def _agree(values: ArrayLike, stored: ArrayLike) -> bool:
    return np.allclose(values, stored, rtol=_RELATIVE_ROUNDING, atol=_ABSOLUTE_ROUNDING)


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
        return b"rtsid-cdn" in file.read(_HEAD_BYTES)


def load_network(path: StrPath) -> Network | PublishedNetwork:
    """A network of either version, or an InputError that says what is wrong with the file."""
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

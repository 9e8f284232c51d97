"""What a model file holds, version by version, and how that maps to the classes. docs/models.md describes it.

These structs are the format. They change only with a new version and a migration, whatever happens to the classes.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import msgspec
import numpy as np
from msgspec import Struct, field
from msgspec.structs import asdict

from rtsid._trees import FrozenForest
from rtsid.errors import InputError
from rtsid.estimate import NORMAL_95, Estimate
from rtsid.model.evidence import BANDS, Evidence, Trust
from rtsid.model.experience import Experience
from rtsid.model.latent import LatentModel, LatentShape
from rtsid.model.member import FAR, LearnedDynamics, Scaling, require
from rtsid.model.narx import NarxModel, NarxShape
from rtsid.model.simulation import UNFENCED, Blend

if TYPE_CHECKING:
    from rtsid.model.model import Model

VERSION = 2


class _Scaling(Struct):
    y_centre: np.ndarray
    y_scale: np.ndarray
    y_step: np.ndarray
    u_centre: np.ndarray
    u_scale: np.ndarray
    angles: tuple[int, ...]


class _NarxShape(Struct):
    lags: int
    taps: int
    delays: tuple[int, ...]
    hidden: int = 0
    input_knots: int = 0
    sensor_knots: int = 0


class _LatentShape(Struct):
    states: int
    delays: tuple[int, ...]
    hinges: tuple[bool, ...]
    input_knots: int
    sensor_knots: int


class _Member(Struct):
    scaling: _Scaling
    weights: np.ndarray
    noise: np.ndarray
    limits: np.ndarray


class _Narx(_Member, tag_field="kind", tag="narx"):
    shape: _NarxShape
    label: str
    stops: bool
    forest: FrozenForest | None


class _Latent(_Member, tag_field="kind", tag="latent"):
    shape: _LatentShape
    disturbances: np.ndarray
    rest: np.ndarray


class _Blend(Struct):
    others: tuple[_Narx, ...]
    shares: np.ndarray
    fences: np.ndarray


class _Trust(Struct):
    codes: tuple[str, ...]
    reasons: tuple[str, ...]


class _Evidence1(Struct):
    fitted: int
    horizon: int
    errors: np.ndarray
    ranges: np.ndarray
    noise: np.ndarray
    jackknife_weights: np.ndarray = field(name="replicas")


class _Evidence(_Evidence1, omit_defaults=True):
    margins: np.ndarray
    held_out: bool = True
    resolution: tuple[float, ...] = ()


class _Description(Struct):
    outputs: tuple[str, ...]
    inputs: tuple[str, ...]
    units: dict[str, str]
    dt: float
    samples: int
    changes: int
    notes: tuple[str, ...]
    parameters: dict[str, float]
    discerned: dict[str, Any] | None
    trust: _Trust


class _Version2(_Description, omit_defaults=True):
    member: _Narx | _Latent
    reference: _Narx | _Latent
    evidence: _Evidence
    blend: _Blend | None
    rivals: tuple[_Narx | _Latent, ...] = ()
    experience: Experience | None = None
    context: dict[str, Estimate] = {}


class _Member1(_Member):
    name: str
    shape: _NarxShape
    forest: FrozenForest | None = None


class _Version1(_Description):
    members: tuple[_Member1, ...]
    shares: np.ndarray
    fences: np.ndarray
    reference: _Member1
    evidence: _Evidence1


def encode(model: Model) -> bytes:
    """The body of a model file of the newest version."""
    blend = model.blend
    stored = _Version2(
        **_fields(_Description, model, trust=_Trust(model.trust.codes, model.trust.reasons)),
        member=_stored(model.member),
        reference=_stored(model.reference),
        evidence=_Evidence(**_fields(_Evidence, model.evidence)),
        blend=_Blend(tuple(map(_stored, blend.members[1:])), blend.shares, blend.fences) if blend else None,
        rivals=tuple(map(_stored, model.rivals)),
        experience=model.experience,
        context=dict(model.context),
    )
    return msgspec.msgpack.encode(stored, enc_hook=plain)


def decode(body: bytes | msgspec.Raw, version: int) -> dict[str, Any]:
    """The arguments of `Model`, from the body of a file of any version."""
    if version == 1:
        stored = _from_version_1(msgspec.msgpack.decode(body, type=_Version1, dec_hook=_decoded))
    else:
        stored = msgspec.msgpack.decode(body, type=_Version2, dec_hook=_decoded)
    member, blend = _loaded(stored.member), stored.blend
    return asdict(stored) | {
        "trust": Trust(**asdict(stored.trust)),
        "member": member,
        "reference": _loaded(stored.reference),
        "evidence": Evidence(**asdict(stored.evidence)),
        "blend": blend and Blend((member, *map(_loaded, blend.others)), blend.shares, blend.fences),
        "rivals": tuple(map(_loaded, stored.rivals)),
    }


def _from_version_1(old: _Version1) -> _Version2:
    """Migrates a file of version 1. It had no margins, so those of normal errors stand in."""
    errors, noise = old.evidence.errors, old.evidence.noise
    require(old.members, "it has no member")
    require(errors.shape == (3, len(old.outputs), 3) and noise.shape == (len(old.outputs),), "a table is cut short")
    margins = NORMAL_95 * np.array([[noise, *[rms] * (BANDS - 1)] for rms in errors[:2, :, 0]])
    reference, first, *others = (
        _Narx(
            **_fields(_Member, each),
            shape=each.shape,
            label=each.name,
            stops=bool((np.abs(each.limits) < FAR).any()),
            forest=each.forest,
        )
        for each in (old.reference, *old.members)
    )
    alone = not others and (np.abs(old.fences) >= UNFENCED).all()
    return _Version2(
        **_fields(_Description, old),
        member=first,
        reference=reference,
        evidence=_Evidence(**asdict(old.evidence), margins=margins),
        blend=None if alone else _Blend(tuple(others), old.shares, old.fences),
    )


def _fields(kind: type[Struct], source: object, **changed: Any) -> dict[str, Any]:
    """The attributes of `source` that this struct has too."""
    return {name: getattr(source, name) for name in kind.__struct_fields__} | changed


def _stored(member: LearnedDynamics) -> Any:
    kind, shape = (_Latent, _LatentShape) if isinstance(member, LatentModel) else (_Narx, _NarxShape)
    scaling = _Scaling(**_fields(_Scaling, member.scaling))
    return kind(**_fields(kind, member, shape=shape(**_fields(shape, member.shape)), scaling=scaling))


def _loaded(stored: _Narx | _Latent) -> LearnedDynamics:
    kind, shape = (LatentModel, LatentShape) if isinstance(stored, _Latent) else (NarxModel, NarxShape)
    scaling = Scaling(**asdict(stored.scaling))
    return kind(**_fields(type(stored), stored, shape=shape(**asdict(stored.shape)), scaling=scaling))


def plain(value: Any) -> Any:
    """Arrays as nested lists, and trees as their own stored form."""
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist()
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, FrozenForest):
        return value.to_dict()
    raise InputError(f"a model cannot hold a {type(value).__name__}.")


def _decoded(kind: type, value: Any) -> Any:
    """The inverse of `plain`. Arrays are finite and read-only."""
    if kind is FrozenForest:
        return FrozenForest(value)
    array = np.array(value, dtype=float, ndmin=1)
    if not np.isfinite(array).all():
        raise ValueError("a number is not finite")
    array.flags.writeable = False
    return array

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike, NDArray

from rtsid._trees import FrozenForest
from rtsid.model.latent import LatentShape
from rtsid.model.member import Scaling
from rtsid.model.narx import NarxShape

_Floats = NDArray[np.float64]
_Rows = NDArray[np.intp]

def fill_missing(y: _Floats, fallback: _Floats) -> _Floats: ...

class StateSpace:
    n_states: int
    n_inputs: int
    n_outputs: int
    n_weights: int
    order: int
    n_loads: int
    history: int
    depths: tuple[int, ...]
    latent: bool
    def step(self, x: ArrayLike, u: ArrayLike = ()) -> _Floats: ...
    def output(self, x: ArrayLike, u: ArrayLike = ()) -> _Floats: ...
    def move(self, x: _Floats, u: Sequence[float], stepping: bool) -> list[float]: ...
    def jacobians(self, x: ArrayLike, u: ArrayLike = ()) -> tuple[_Floats, _Floats, _Floats, _Floats]: ...
    def simulate(self, x: ArrayLike, u: ArrayLike) -> _Floats: ...
    def filter(self, y: ArrayLike, u: ArrayLike, skip: int = 0) -> tuple[_Floats, _Floats]: ...
    def variances(self, x: ArrayLike, covariance: ArrayLike, u: ArrayLike) -> _Floats: ...

class Narx(StateSpace):
    n_features: int
    def __init__(
        self,
        shape: NarxShape,
        scaling: Scaling,
        weights: _Floats,
        noise: _Floats,
        limits: _Floats,
        forest: FrozenForest | None = None,
    ) -> None: ...
    def regressors(self, y: _Floats, u: _Floats, rows: _Rows, firsts: _Rows) -> _Floats: ...

class DriftingNarx(Narx):
    def __init__(
        self, shape: NarxShape, scaling: Scaling, weights: _Floats, noise: _Floats, limits: _Floats
    ) -> None: ...

class Latent(StateSpace):
    def __init__(
        self,
        shape: LatentShape,
        scaling: Scaling,
        weights: _Floats,
        noise: _Floats,
        limits: _Floats,
        disturbances: _Floats,
        rest: _Floats,
    ) -> None: ...

import numpy as np
from numpy.typing import ArrayLike, NDArray

from rtsid._learner import RLS
from rtsid._trees import Forest, FrozenForest
from rtsid.identify.member import Scaling, Shape

_Floats = NDArray[np.float64]
_Rows = NDArray[np.intp]

class Feedback:
    def __init__(self, laws: _Floats, low: _Floats, high: _Floats, by_output: _Floats, by_input: _Floats) -> None: ...

class Dynamics:
    n_features: int
    n_weights: int
    def __init__(
        self,
        shape: Shape,
        scaling: Scaling,
        low: _Floats | None = None,
        high: _Floats | None = None,
        forest: FrozenForest | None = None,
    ) -> None: ...
    def regressors(self, weights: _Floats, y: _Floats, u: _Floats, rows: _Rows, firsts: _Rows) -> _Floats: ...
    def run(
        self,
        weights: _Floats,
        noise: _Floats,
        y: _Floats,
        u: _Floats,
        windows: _Rows,
        predicted: _Floats,
        slots: _Rows | None = None,
        jacobian: _Floats | None = None,
        emphasis: _Floats | None = None,
        feedback: Feedback | None = None,
    ) -> None: ...

class Store:
    def table(self) -> _Floats: ...

class Running(Dynamics):
    gain: list[float]
    step_error: list[float]
    run_error: list[float]

class Tracker:
    samples: int
    changes: int
    _changed_at: int
    _store: Store
    _linear: Running
    _trees: Running
    _rls: RLS
    _forest: Forest
    def __init__(
        self, linear_shape: Shape, trees_shape: Shape, scaling: Scaling, trees: int, tree_bytes: int
    ) -> None: ...
    def observe(self, y: ArrayLike, u: ArrayLike = ()) -> None: ...
    def _observe_rows(self, outputs: ArrayLike, inputs: ArrayLike) -> None: ...
    def gap(self) -> None: ...
    @property
    def prediction(self) -> _Floats: ...
    def errors(self) -> dict[str, float]: ...

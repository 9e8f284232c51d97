import numpy as np
from numpy.typing import ArrayLike, NDArray

from rtsid._learner import RLS
from rtsid._statespace import Narx, StateSpace
from rtsid._trees import Forest
from rtsid.model.narx import NarxModel

_Floats = NDArray[np.float64]
_Rows = NDArray[np.intp]

AFRESH: int
FROM_FILTER: int
ONWARD: int

class Feedback:
    def __init__(self, laws: _Floats, low: _Floats, high: _Floats, by_output: _Floats, by_input: _Floats) -> None: ...

class Forecasts:
    def __init__(
        self,
        system: StateSpace,
        y: _Floats,
        measured: NDArray[np.uint8],
        u: _Floats,
        windows: _Rows,
        slots: _Rows,
        feedback: Feedback | None,
    ) -> None: ...
    def differentiate(self, traced: _Rows, residual_weights: _Floats, jacobian: _Floats) -> None: ...
    def record(self, states: _Floats) -> None: ...
    def keep_gains(self, gains: _Floats, replays: bool) -> None: ...
    def run(self, weights: _Floats, noise: _Floats, predicted: _Floats) -> None: ...

class Store:
    def table(self) -> _Floats: ...

class OnlineNarx(Narx):
    gain: list[float]
    step_error: list[float]
    run_error: list[float]

class OnlineIdentifier:
    samples: int
    changes: int
    _changed_at: int
    _changed_before: int
    _steps: list[float]
    _heeds_changes: bool
    _store: Store
    _linear: OnlineNarx
    _trees: OnlineNarx
    _rls: RLS
    _forest: Forest
    def __init__(self, linear: NarxModel, curved: NarxModel, trees: int, tree_bytes: int) -> None: ...
    def observe(self, y: ArrayLike, u: ArrayLike = ()) -> None: ...
    def _observe_rows(self, outputs: ArrayLike, inputs: ArrayLike) -> None: ...
    def gap(self) -> None: ...
    def _skip_to(self, number: int) -> None: ...
    def _note_change(self, changes: int) -> None: ...
    @property
    def prediction(self) -> _Floats: ...
    def errors(self) -> dict[str, float]: ...

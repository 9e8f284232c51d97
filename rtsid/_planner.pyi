from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike, NDArray

from rtsid._learner import Learner
from rtsid._statespace import StateSpace

_Floats = NDArray[np.float64]

class AugmentedModel(StateSpace):
    n_dynamic: int
    n_driven: int
    last_lag: int
    delay: int
    process_noise: _Floats
    def __init__(
        self,
        inner: StateSpace,
        driven: list[int],
        safe: ArrayLike,
        spans: ArrayLike,
        noise: _Floats,
        process_scale: float = 1,
    ) -> None: ...
    def slopes_by_taps(self, x: _Floats, u: _Floats) -> _Floats: ...

class Observer:
    system: AugmentedModel
    correction: Correction | None
    alarm: float
    mean_nis: float
    history: _Floats
    error_sums: _Floats
    def __init__(
        self,
        system: AugmentedModel,
        drifts: _Floats,
        alarm_drifts: _Floats,
        max_variances: _Floats,
        initial_variances: _Floats,
        outlier_limits: _Floats,
        innovation_scale: float = 1,
    ) -> None: ...
    @property
    def state(self) -> _Floats: ...
    def observe(self, y: Sequence[float], u: Sequence[float]) -> float: ...
    def replay(self, rows: _Floats, states: _Floats | None = None) -> None: ...
    def restart(self) -> None: ...

class Correction:
    learners: tuple[Learner, Learner]
    blend: _Floats
    def __init__(
        self,
        fast_observer: Observer,
        lag: int,
        tolerances: _Floats,
        angles: Sequence[int],
        learners: Sequence[Learner],
        scores: _Floats,
    ) -> None: ...
    @staticmethod
    def new_scores(loads: int) -> _Floats: ...

class Objective:
    setpoints: _Floats
    tracking: _Floats
    tolerances: _Floats
    rate_limits: _Floats
    soft_limits: _Floats
    trust_region: _Floats
    margins: _Floats
    reference_decay: float
    def __init__(self, horizon: int, scales: _Floats, tracking: _Floats, angles: Sequence[int]) -> None: ...

class Ilqr:
    low: _Floats
    high: _Floats
    slews: _Floats
    move_penalties: _Floats

MOST_ITERATIONS: int
FEWEST_ITERATIONS: int

class Planner:
    observer: Observer
    objective: Objective
    optimizer: Ilqr
    def __init__(
        self,
        observer: Observer,
        objective: Objective,
        usual_slopes: _Floats,
        move_penalties: _Floats,
        iterations: int = ...,
    ) -> None: ...
    def rehearse(self) -> None: ...
    @property
    def delay(self) -> int: ...
    @property
    def swinging_up(self) -> bool: ...
    @property
    def outputs(self) -> _Floats: ...
    def plan(self, hurried: bool = False) -> list[float] | None: ...

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike, NDArray

from rtsid._learner import Learner
from rtsid._statespace import StateSpace

_Floats = NDArray[np.float64]

class Adapted(StateSpace):
    moving: int
    n_driven: int
    reach: int
    delay: int
    process: _Floats
    def __init__(
        self,
        inner: StateSpace,
        driven: list[int],
        safe: ArrayLike,
        spans: ArrayLike,
        noise: _Floats,
        process: float = 1,
    ) -> None: ...
    def slopes_by_taps(self, x: _Floats, u: _Floats) -> _Floats: ...

class Observer:
    system: Adapted
    correction: Correction | None
    alarm: float
    surprise: float
    trail: _Floats
    missed: _Floats
    def __init__(
        self,
        system: Adapted,
        drifts: _Floats,
        jumps: _Floats,
        ceilings: _Floats,
        doubts: _Floats,
        wild: _Floats,
        roughness: float = 1,
    ) -> None: ...
    @property
    def state(self) -> _Floats: ...
    def observe(self, y: Sequence[float], u: Sequence[float]) -> float: ...
    def follow(self, rows: _Floats, states: _Floats | None = None) -> None: ...
    def restart(self) -> None: ...

class Correction:
    learners: tuple[Learner, Learner]
    shares: _Floats
    def __init__(
        self,
        quick: Observer,
        lag: int,
        tolerances: _Floats,
        angles: Sequence[int],
        learners: Sequence[Learner],
        scores: _Floats,
    ) -> None: ...
    @staticmethod
    def new_scores(loads: int) -> _Floats: ...

class Objective:
    goals: _Floats
    shares: _Floats
    tolerances: _Floats
    speeds: _Floats
    fences: _Floats
    ground: _Floats
    margins: _Floats
    landing: float
    def __init__(self, horizon: int, sizes: _Floats, shares: _Floats, angles: Sequence[int]) -> None: ...

class Optimizer:
    low: _Floats
    high: _Floats
    slews: _Floats
    penalties: _Floats

class Planner:
    observer: Observer
    objective: Objective
    optimizer: Optimizer
    def __init__(self, observer: Observer, objective: Objective, usual: _Floats, penalties: _Floats) -> None: ...
    @property
    def delay(self) -> int: ...
    @property
    def swinging(self) -> bool: ...
    @property
    def outputs(self) -> _Floats: ...
    def plan(self, hurried: bool = False) -> list[float] | None: ...

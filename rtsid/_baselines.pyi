from collections.abc import Callable, Iterable

from rtsid._learner import Learner

_Bounds = list[tuple[float, float]]

class NeuralNetwork(Learner):
    def __init__(
        self,
        n_inputs: int,
        n_outputs: int,
        bounds: _Bounds,
        hidden: int,
        learning_rate: float,
        random: Callable[[int], Iterable[float]],
    ) -> None: ...

class NRBF(Learner):
    def __init__(self, n_inputs: int, n_outputs: int, bounds: _Bounds, grid: int, k_sigma: float) -> None: ...
    @property
    def n_models(self) -> int: ...

class LocalModels(Learner):
    @property
    def n_models(self) -> int: ...

class NLWL(LocalModels):
    def __init__(self, n_inputs: int, n_outputs: int, bounds: _Bounds, grid: int, k_sigma: float) -> None: ...

class LOLIMOT(LocalModels):
    def __init__(
        self, n_inputs: int, n_outputs: int, bounds: _Bounds, k_improve: float, max_models: int, k_sigma: float
    ) -> None: ...

class RFWR(LocalModels):
    def __init__(
        self,
        n_inputs: int,
        n_outputs: int,
        bounds: _Bounds,
        metric: float,
        penalty: float,
        learning_rate: float,
        max_models: int,
    ) -> None: ...

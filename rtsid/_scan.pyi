import numpy as np
from numpy.typing import NDArray

def scan(text: bytes, start: int, separator: bytes, marks: bytes, values: NDArray[np.float64]) -> tuple[int, int]: ...

"""The types of NumPy arrays in annotations."""

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Complexes = NDArray[np.complex128]
Flags = NDArray[np.bool_]
Rows = NDArray[np.intp]
"""Indices, most often of a table's rows."""

"""Everything that evaluates a plant's equations in a tick. One extension, so that it compiles once."""

cimport cython
cimport numpy as cnp
from libc.math cimport cos, fabs, isfinite, sin
from libc.string cimport memcpy, memset

import numpy as np

from rtsid.errors import InputError, RigError
from rtsid.usercode import describe

cnp.import_array()

cdef enum:
    MOST = 16  # states, inputs or parameters of a plant, so that scratch fits on the stack
    WIDEST = 2 * MOST

MOST_NAMES = MOST


cdef inline double* data(cnp.ndarray array) noexcept:
    return <double*>cnp.PyArray_DATA(array)


cdef inline double clip(double value, double low, double high) noexcept nogil:
    return low if value < low else high if value > high else value


cdef inline bint all_finite(const double* values, int count) noexcept nogil:
    cdef double total = 0
    cdef int i
    for i in range(count):
        total += values[i]
    return isfinite(total)


cdef cnp.ndarray doubles(values, tuple shape, str name):
    """A contiguous array of finite numbers. A None in `shape` stands for any length."""
    try:
        array = np.ascontiguousarray(values, dtype=np.float64)
    except (TypeError, ValueError) as error:
        raise InputError(f"{name} must be numbers: {error}.") from error
    if array.ndim != len(shape) or any([want not in (None, got) for want, got in zip(shape, array.shape)]):
        wanted = " x ".join(["n" if length is None else str(length) for length in shape])
        raise InputError(f"{name} must hold {wanted} numbers, not {' x '.join(map(str, array.shape))}.")
    if not all_finite(data(array), cnp.PyArray_SIZE(array)):
        raise InputError(f"{name} holds a value that is not a finite number.")
    return array


include "physics/equations.pxi"
include "physics/dynamics.pxi"

# cython: auto_pickle=False
"""Dynamics with a state: the interface, the two kinds that are learned, and the filter. The .pxd is the map."""

cimport cython
from libc.math cimport cos, exp, fabs, sin, sqrt
from libc.string cimport memcmp, memcpy, memmove, memset
from linalg cimport axpy, dot

import numpy as np

from rtsid.errors import InputError

cdef enum:
    NOISE_COLUMNS = PERSISTENCE + 1


cdef class Memory:
    def __cinit__(self):
        self.blocks = []

    cdef double* reserve(self, Py_ssize_t size) except NULL:
        """Zeros that live as long as this object. Filled, so that no sample pays for the first touch of a page."""
        block = np.empty(size + 1)
        cdef double[::1] values = block
        memset(&values[0], 0, (size + 1) * sizeof(double))
        self.blocks.append(block)
        return &values[0]


include "statespace/curves.pxi"
include "statespace/interface.pxi"
include "statespace/kalman.pxi"
include "statespace/narx.pxi"
include "statespace/drifting.pxi"
include "statespace/latent.pxi"

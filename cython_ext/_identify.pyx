"""The identifier's arithmetic: a member's equations, the stored samples, and the work of one tick."""

cimport cython
from cpython.exc cimport PyErr_CheckSignals
from libc.math cimport M_PI, cos, fabs, fmin, remainder, sin, sqrt
from libc.string cimport memcpy, memmove, memset
from linalg cimport axpy, dot
from rtsid._learner cimport RLS, Learner, read_rows, read_vector
from rtsid._trees cimport Forest, FrozenForest

import numpy as np

from rtsid.errors import InputError

cdef enum:
    MOST_SIGNALS = 16


cdef class Memory:
    cdef list blocks

    def __cinit__(self):
        self.blocks = []

    cdef double* reserve(self, Py_ssize_t size) except NULL:
        """Zeros that live as long as this object. Filled, so that no sample pays for the first touch of a page."""
        cdef double[::1] block = np.full(size + 1, 0.0)
        self.blocks.append(block.base)
        return &block[0]


include "identify/feedback.pxi"
include "identify/dynamics.pxi"
include "identify/store.pxi"
include "identify/running.pxi"
include "identify/tracker.pxi"

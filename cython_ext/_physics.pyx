"""Everything that evaluates a plant's equations in a tick. One extension, so that it compiles once."""

cimport cython
cimport numpy as cnp
from cpython.exc cimport PyErr_CheckSignals
from libc.math cimport M_PI, asinh, cos, exp, fabs, isfinite, log, remainder, sin, sqrt
from libc.string cimport memcpy, memset
from linalg cimport axpy, clamp, dot, eliminate, triangle_at

from rtsid._learner cimport read_rows, read_vector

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


cdef inline bint all_finite(const double* values, int count) noexcept nogil:
    cdef double total = 0
    cdef int i
    for i in range(count):
        total += values[i]
    return isfinite(total)


include "physics/equations.pxi"
include "physics/dynamics.pxi"
include "physics/riccati.pxi"
include "physics/estimator.pxi"
include "physics/hypothesis.pxi"
include "physics/noise.pxi"
include "physics/bank.pxi"
include "physics/context.pxi"
include "physics/actor_critic.pxi"

cdef double T[32]
def tune(values):
    for i, v in enumerate(values):
        T[i] = v


tune([-9, 6, 0.05, 0.2, 0.35, 0.02, 0.5, 0.1, 0.1, -13.8, 8, 0.8, 0.24, 0.001, 4, 1e-05, 0.03, 4, 0.1, 0.002, 0, 0.1, 0, 0, 1, 0.02, 1, 0])

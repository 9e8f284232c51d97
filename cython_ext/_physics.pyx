# cython: auto_pickle=False
"""Everything that evaluates a plant's equations in a tick. One extension, so that it compiles once."""

cimport cython
cimport numpy as cnp
from cpython.buffer cimport PyBUF_WRITE
from cpython.exc cimport PyErr_CheckSignals
from cpython.memoryview cimport PyMemoryView_FromMemory
from libc.math cimport (
    INFINITY, M_PI, NAN, asinh, copysign, cos, exp, expf, fabs, isfinite, isnan, log, logf, remainder, sin, sqrt, sqrtf
)
from libc.string cimport memcpy, memmove, memset
from linalg cimport axpy, clamp, dot, eliminate, outer, substitute, triangle_at, triangle_size

from rtsid._learner cimport read_readings, read_rows, read_vector
from rtsid._statespace cimport MEASUREMENT, NO_SLOPES, PROCESS, Slopes, StateSpace

import numpy as np

from rtsid.errors import InputError, RigError
from rtsid.estimate import NORMAL_95, ParameterEstimate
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


cdef inline object region(void* start, Py_ssize_t size):
    """A view of an object's own memory, to save or to restore."""
    return PyMemoryView_FromMemory(<char*>start, size, PyBUF_WRITE)


include "physics/equations.pxi"
include "physics/formula.pxi"
include "physics/stiff.pxi"
include "physics/dynamics.pxi"
include "physics/sampled.pxi"
include "physics/signals.pxi"
include "physics/riccati.pxi"
include "physics/regulator.pxi"
include "physics/coordinates.pxi"
include "physics/estimator.pxi"
include "physics/noise.pxi"
include "physics/mistiming.pxi"
include "physics/hypothesis.pxi"
include "physics/drift.pxi"
include "physics/landmarks.pxi"
include "physics/joint.pxi"
include "physics/bank.pxi"
include "physics/likelihood.pxi"
include "physics/context.pxi"
include "physics/actor_critic.pxi"
include "physics/recurrent.pxi"

"""The methods that Potts and Sammut compare with IMTI. Each sees its inputs scaled from their bounds to ±1."""

cimport cython
from blend cimport NEGLIGIBLE_DISTANCE, Blend, admit, box_distance, start_blend
from libc.math cimport INFINITY, exp, fabs, log, sqrt
from libc.string cimport memcpy, memset
from linalg cimport axpy, clamp, dot, factor_size, factor_solve, factor_update, triangle_at
from rtsid._learner cimport Learner

cdef double FAR = 1e6  # a scaled input, or an entry of a metric, is clamped here


cdef class Bounded(Learner):
    """A learner whose inputs have known bounds."""
    cdef int width
    cdef double* middle
    cdef double* scale
    cdef double* z  # [1, the scaled inputs]

    def __init__(self, int n_inputs, int n_outputs, bounds):
        Learner.__init__(self, n_inputs, n_outputs)
        self.width = n_inputs + 1
        self.middle, self.scale = <double*>self.reserve(n_inputs), <double*>self.reserve(n_inputs)
        self.z = <double*>self.reserve(self.width)
        self.z[0] = 1
        cdef int axis
        for axis, (low, high) in enumerate(bounds):
            self.middle[axis], self.scale[axis] = (low + high) / 2, 2 / (high - low)

    @cython.final
    cdef void see(self, const double* x) noexcept nogil:
        """Scale x into `z`."""
        cdef int axis
        for axis in range(self.n_inputs):
            self.z[1 + axis] = clamp((x[axis] - self.middle[axis]) * self.scale[axis], -FAR, FAR)


include "baselines/network.pxi"
include "baselines/grid.pxi"
include "baselines/lolimot.pxi"
include "baselines/rfwr.pxi"

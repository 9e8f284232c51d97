"""The identifier's arithmetic: the predictions that a fit scores, the stored samples, and the work of one tick."""

cimport cython
from cpython.exc cimport PyErr_CheckSignals
from libc.math cimport M_PI, NAN, copysign, fabs, fmin, isnan, remainder, sqrt
from libc.string cimport memcpy, memmove, memset
from linalg cimport axpy, dot
from rtsid._learner cimport RLS, Learner, read_readings, read_rows, read_vector
from rtsid._statespace cimport MOST_SIGNALS, NO_SLOPES, SMOOTH_SLOPES, KalmanFilter, Memory, Narx, Slopes, StateSpace
from rtsid._trees cimport Forest

import numpy as np

from rtsid.errors import InputError


cdef list copy_blocks(Memory owner):
    return [block.copy() for block in owner.blocks]


cdef int restore_blocks(Memory owner, list saved) except -1:
    if [len(block) for block in saved] != [len(block) for block in owner.blocks]:
        raise InputError("this state belongs to another kind or size of Identifier")
    for block, values in zip(owner.blocks, saved):
        np.copyto(block, values)
    return 0


include "identify/feedback.pxi"
include "identify/forecasts.pxi"
include "identify/store.pxi"
include "identify/gains.pxi"
include "identify/running.pxi"
include "identify/online_identifier.pxi"

"""The guard's work on each tick: what a reading does, how it answers the commands, and whether it still does."""

cimport cython
from libc.math cimport INFINITY, M_PI, copysign, fabs, fmax, fmin, remainder, sqrt
from libc.string cimport memmove, memset

from linalg cimport axpy, clamp, dot, eliminate, outer, substitute, triangle_at, triangle_size

import numpy as np

from rtsid.errors import InputError


cdef enum:
    MOST_SIGNALS = 16
    LEVELS = 16  # of time scale: blocks of 2, 4, ... 65,536 ticks
    TAPS = 3  # blocks of commands that act on one block of readings
    MOST_TERMS = 2 + TAPS * MOST_SIGNALS

include "guard/signals.pxi"
include "guard/ladder.pxi"
include "guard/response.pxi"
include "guard/baseline.pxi"
include "guard/stillness.pxi"
include "guard/doubt.pxi"
include "guard/growth.pxi"
include "guard/monitor.pxi"

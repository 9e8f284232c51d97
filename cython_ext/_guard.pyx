"""The guard's work on each tick: model-based fault detection, on small ARX models that it fits itself.

A reading passes through the included files in their order. It is cleaned of spikes, averaged into blocks and compared
with a model, and the residual may raise a suspicion. `rtsid/guard/` then settles that by an active test.
"""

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
    MOST_TERMS = 2 + TAPS * MOST_SIGNALS  # of an ARX model: two earlier readings, and the commands' taps

include "guard/signals.pxi"
include "guard/arx_bank.pxi"
include "guard/residual.pxi"
include "guard/baseline.pxi"
include "guard/stuck.pxi"
include "guard/detector.pxi"
include "guard/runaway.pxi"
include "guard/monitor.pxi"

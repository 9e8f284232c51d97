"""Incremental model trees: one kernel, under the published algorithm and under our forest."""

cimport cython
cimport numpy as cnp
from blend cimport Blend, admit, box_distance, start_blend
from libc.math cimport exp, fabs, ldexp, lgamma, log, log1p, sqrt
from libc.string cimport memcpy, memset
from linalg cimport axpy, clamp, dot, eliminate, outer, substitute, triangle_at, triangle_size
from rtsid._learner cimport read_rows

import numpy as np

from rtsid.errors import InputError

cnp.import_array()

include "trees/kernel.pxi"
include "trees/published.pxi"
include "trees/frozen.pxi"
include "trees/change.pxi"
include "trees/forest.pxi"

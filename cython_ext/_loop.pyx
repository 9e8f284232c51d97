# cython: boundscheck=True, wraparound=True, cdivision=False
"""The loop, and what it does in every tick.

A real tick starts with cold caches, where a call of a Python function costs some microseconds. So the common path is
compiled, and calls Python for the adapter, the controller and whatever is rare. It handles the objects that users'
adapters return, and so keeps Python's checks of an index.
"""

cimport cython
cimport numpy as cnp
from cpython.bytearray cimport PyByteArray_AS_STRING, PyByteArray_Resize
from cpython.exc cimport PyErr_CheckSignals
from libc.math cimport INFINITY, NAN, fabs, isfinite, rint
from libc.string cimport memcpy

from rtsid._tick cimport Limits, Stopwatch, all_finite

import contextlib
import time
from collections import deque

from rtsid.control.hook import Sample
from rtsid.errors import InputError, RigError
from rtsid.logs.recording import Block
from rtsid.rig import SAME_RATE
from rtsid.runtime import timing as stages
from rtsid.usercode import describe

cnp.import_array()

cdef int READ = stages.READ, CONTROL = stages.CONTROL, WRITE = stages.WRITE, IDENTIFY = stages.IDENTIFY
cdef int DISCERN = stages.DISCERN, RECORD = stages.RECORD, ADOPT = stages.ADOPT, COMPUTE = stages.COMPUTE
cdef int LATENESS = stages.LATENESS, LATENCY = stages.LATENCY, TOTAL = stages.TOTAL

include "loop/interrupts.pxi"
include "loop/deadlines.pxi"
include "loop/sensors.pxi"
include "loop/pairing.pxi"
include "loop/journal.pxi"
include "loop/feed.pxi"
include "loop/loop.pxi"

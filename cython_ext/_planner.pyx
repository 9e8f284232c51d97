# cython: auto_pickle=False
"""Nonlinear model-predictive control on any StateSpace: an extended Kalman filter, and iterative LQR."""

cimport cython
from libc.math cimport INFINITY, M_PI, NAN, cos, exp, fabs, isfinite, log, log1p, remainder, sin, sqrt
from libc.string cimport memcpy, memmove, memset
from linalg cimport axpy, clamp, dot

from rtsid._learner cimport Learner
from rtsid._statespace cimport (
    ALL_SLOPES,
    MEASUREMENT,
    MOST_SIGNALS,
    NO_SLOPES,
    SMOOTH_SLOPES,
    KalmanFilter,
    Memory,
    Narx,
    Slopes,
    StateSpace,
)

import numpy as np

include "planner/augmented.pxi"
include "planner/observer.pxi"
include "planner/correction.pxi"
include "planner/objective.pxi"
include "planner/ilqr.pxi"
include "planner/planner.pxi"

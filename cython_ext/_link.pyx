"""What a link to a board does between a sample's arrival and its command's departure, apart from its dialect."""

cimport cython
from cpython.bytes cimport PyBytes_FromStringAndSize
from cpython.exc cimport PyErr_CheckSignals
from libc.errno cimport EAGAIN, EINTR, EIO, EMFILE, errno
from libc.math cimport INFINITY, ceil
from posix.ioctl cimport ioctl
from posix.select cimport FD_SET, FD_ZERO, fd_set, select
from posix.time cimport timeval
from posix.unistd cimport read

import os
import time

include "link/descriptor.pxi"
include "link/outbox.pxi"
include "link/phase.pxi"

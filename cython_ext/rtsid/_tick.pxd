cpdef bint all_finite(values) except -1
cpdef list as_values(command, Py_ssize_t width)


cdef class Limits:
    cdef double[::1] low, high, safe

    cpdef list clamp(self, command)
    cdef Py_ssize_t first_outside(self, values) except -2


cdef class Stopwatch:
    cdef long long[:, ::1] counts  # (stages, buckets)
    cdef double[:, ::1] ring  # (ticks kept, 1 + stages)
    cdef double[::1] current, worst, sums
    cdef double started, lapped
    cdef readonly long long ticks

    cdef void start(self) noexcept
    cdef void lap(self, int stage) noexcept
    cdef void close_tick(self) noexcept

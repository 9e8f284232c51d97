# Durations of a tick's stages, as histograms in fixed memory. O(stages) a tick.

from libc.math cimport frexp, ldexp
from posix.time cimport CLOCK_MONOTONIC, clock_gettime, timespec

import numpy as np


cdef enum:
    PER_OCTAVE = 64  # a quantile is at most 1.6% too high
    BUCKETS = 42 * PER_OCTAVE  # from 1 ns to over an hour


cdef inline double now_us() noexcept nogil:
    cdef timespec now
    clock_gettime(CLOCK_MONOTONIC, &now)
    return now.tv_sec * 1e6 + now.tv_nsec * 1e-3


cdef inline int bucket_of(double duration_us) noexcept nogil:
    cdef int octave
    cdef double fraction = frexp(max(1e3 * duration_us, 1.0), &octave)
    return min((octave - 1) * PER_OCTAVE + <int>((2 * fraction - 1) * PER_OCTAVE), BUCKETS - 1)


cdef inline double top_of(int bucket) noexcept nogil:
    return 1e-3 * ldexp(1 + (bucket % PER_OCTAVE + 1.0) / PER_OCTAVE, bucket // PER_OCTAVE)


cdef class Stopwatch:
    """Keeps every duration's bucket, and the last `keep` ticks whole."""

    def __init__(self, int stages, int keep):
        # `full` touches every page now, where `zeros` would fault them in during a tick.
        self.counts = np.full((stages, BUCKETS), 0, dtype=np.longlong)
        self.ring = np.full((keep, 1 + stages), 0.0)
        self.current, self.worst, self.sums = np.zeros((3, stages))

    cdef void start(self) noexcept:
        self.started = self.lapped = now_us()

    cdef void lap(self, int stage) noexcept:
        """Charge the time since the last lap to a stage."""
        cdef double now = now_us()
        self.current[stage] += now - self.lapped
        self.lapped = now

    cdef void close_tick(self) noexcept:
        cdef Py_ssize_t stage, row = self.ticks % self.ring.shape[0]
        cdef double duration
        self.ring[row, 0] = self.started
        for stage in range(self.current.shape[0]):
            duration = self.ring[row, 1 + stage] = self.current[stage]
            self.counts[stage, bucket_of(duration)] += 1
            self.worst[stage] = max(self.worst[stage], duration)
            self.sums[stage] += duration
            self.current[stage] = 0
        self.ticks += 1

    def add_tick(self, durations_us):
        """One that was timed elsewhere, as a mapping from stages to durations."""
        for stage, duration_us in durations_us.items():
            np.asarray(self.current)[stage] = duration_us
        self.close_tick()

    def mean(self, int stage):
        return self.sums[stage] / max(self.ticks, 1)

    def quantile(self, int stage, double share):
        cdef long long seen = 0
        cdef int bucket
        for bucket in range(BUCKETS - 1):
            seen += self.counts[stage, bucket]
            if seen >= share * self.ticks:
                return min(top_of(bucket), self.worst[stage])
        return self.worst[stage]

    def histogram(self, int stage):
        """Each bucket's upper edge in microseconds, and its count."""
        return np.array([top_of(bucket) for bucket in range(BUCKETS)]), np.array(self.counts[stage])

    def recent(self):
        """A row a tick, oldest first: its start, then each stage's duration."""
        rows = np.asarray(self.ring)
        return rows[np.arange(max(0, self.ticks - len(rows)), self.ticks) % len(rows)]

# A phase-locked loop, which keeps the ticks just behind the board's samples.
#
# Two free clocks slide past each other, so a command's delay would wander through a whole period and back. Instead each
# tick waits for its sample, and the next deadline moves a little towards the time at which that came.

cdef double SLEW = 0.05  # of a period, each tick: ten times the error of a ceramic resonator
cdef double LATEST = 0.3  # of a period: at half a period late, the loop would count the tick as missed

cdef enum:
    SEARCH_TICKS = 30  # in which that slew passes through one and a half periods, and so through any phase
    LOST = 3  # a tick without a sample counts 2 and one with a sample -1, so one sample in a while may be lost


@cython.final
cdef class PhaseLock:
    cdef double period_s
    cdef long long early, missed

    def __init__(self, double period_s):
        self.period_s = period_s

    cpdef (double, double) window(self, double deadline) noexcept:
        """The earliest and the latest time for a tick."""
        # A rig at another rate than the loop's has no phase to follow: its samples are always there, or often absent.
        cdef double earliest = deadline - SLEW * self.period_s * (self.early < SEARCH_TICKS and self.missed < LOST)
        return earliest, deadline + self.period_s * (LATEST if self.missed < LOST else SLEW)

    def settle(self, double deadline, arrived):
        """When the tick was due, given when its sample came, or None if it did not."""
        cdef double earliest = self.window(deadline)[0]
        cdef bint following = self.missed < LOST
        if arrived is None:
            self.missed = min(self.missed + 2, 2 * LOST)
            return deadline
        self.early = self.early + 1 if <double>arrived <= earliest else 0
        self.missed = max(self.missed - 1, 0)
        return min(max(<double>arrived, earliest), deadline + SLEW * self.period_s) if following else deadline

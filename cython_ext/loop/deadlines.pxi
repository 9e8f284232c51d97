# The watchdog's timekeeping. runtime/watchdog.py has its thread.

# Missed ticks fill a leaky bucket. Each tick that is made drains half of one, so it fills only while over a third are
# missed. It holds two stalls, so that one long hiccup of a busy machine is no fault.
cdef double DRAINED_PER_TICK = 0.5, STALLS_HELD = 2


cdef class Deadlines:
    cdef object now
    cdef double period_s, stall_s, missed_s
    cdef readonly double deadline_s
    cdef bint ticking

    def __init__(self, now, double period_s, double stall_s):
        self.now, self.period_s, self.stall_s, self.deadline_s = now, period_s, stall_s, INFINITY

    @cython.final
    cdef int begin_tick(self) except -1:
        self.deadline_s, self.ticking = <double>self.now() + self.stall_s, True
        return 0

    @cython.final
    cdef int begin_wait(self) except -1:
        self.deadline_s, self.ticking = <double>self.now() + self.period_s + self.stall_s, False
        return 0

    def allow(self, double seconds):
        self.deadline_s = <double>self.now() + seconds

    @cython.final
    cdef void count_tick(self, long long missed) noexcept:
        self.missed_s = max(0.0, self.missed_s + (missed - DRAINED_PER_TICK) * self.period_s)

    @cython.final
    cdef str fault(self):
        if <double>self.now() > self.deadline_s:
            return self.overrun()
        if self.missed_s > STALLS_HELD * self.stall_s:
            return (
                "ticks keep being missed: the controller, adapter or computer is too slow for "
                f"{1 / self.period_s:g} Hz. `rtsid profile` shows where the time goes."
            )
        return None

    def overrun(self):
        if self.ticking:
            return (
                f"a tick took over {self.stall_s:g} s: "
                "the controller, adapter or plant does not return in time, or the computer was frozen."
            )
        return f"a tick came over {self.stall_s:g} s late: the computer or this program was frozen or suspended."

# Feeds one paired sample to the estimators. runtime/estimators.py builds them, and makes models of them.

cdef enum:
    FIRST_INTERVAL = 64  # samples between the estimates that are kept, for a model from before a sensor's fault
    MOST_KEPT = 256  # past this, every other one goes and the interval doubles


cdef class Feed:
    cdef readonly object identifier, physics
    cdef public object parameters
    cdef readonly long long samples, gaps, broken
    cdef Stopwatch timing
    cdef bint gap
    cdef tuple places  # of the plant's outputs and inputs among the rig's, or None if they are the same
    cdef list earlier  # what was discerned at each multiple of `interval` samples
    cdef long long interval

    def __init__(self, identifier, physics, tuple places, Stopwatch timing not None):
        self.identifier, self.physics, self.places, self.timing = identifier, physics, places, timing
        self.parameters = {} if physics is None else physics.parameters
        self.earlier, self.interval = [], FIRST_INTERVAL

    def observe(self, bint gap, y, u):
        self.take(gap, y, u)

    def discerned(self):
        """As `Model.replace` takes it."""
        if self.physics is None:
            return {}
        return {"parameters": dict(self.parameters), "discerned": self.physics.estimates()}

    def discerned_before(self, long long samples):
        return self.earlier[: 1 + samples // self.interval][-1] if self.earlier else {}

    def have_moved(self, since, double share):
        """Whether any parameter differs from its value in `since` by more than this share."""
        cdef double value
        for name, value in self.parameters.items():
            if fabs(value - <double>since[name]) > share * fabs(value):
                return True
        return False

    @cython.final
    cdef int take(self, bint gap, y, u) except -1:
        if not (all_finite(y) and all_finite(u)):
            self.broken += 1
            self.gap = True
            return 0
        if gap or self.gap:
            self.gap = False
            self.gaps += 1
            self.identifier.gap()
            if self.physics is not None:
                self.physics.gap()
        self.samples += 1
        self.identifier.observe(y, u)
        self.timing.lap(IDENTIFY)
        if self.physics is not None:
            self.discern(y, u)
            self.timing.lap(DISCERN)
        return 0

    @cython.final
    cdef int discern(self, y, u) except -1:
        if (self.samples - 1) % self.interval == 0:
            if len(self.earlier) == MOST_KEPT:
                self.earlier, self.interval = self.earlier[::2], 2 * self.interval
            self.earlier.append(self.discerned())
        if self.places is not None:
            y, u = [y[i] for i in self.places[0]], [u[i] for i in self.places[1]]
        self.physics.observe(y, u)
        self.parameters = self.physics.parameters
        return 0

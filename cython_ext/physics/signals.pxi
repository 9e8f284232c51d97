# A plant as the rig shows it: what is measured, which wrap, and the inputs on their way to act.

cdef class Signals:
    cdef Dynamics dynamics
    cdef readonly object plant
    cdef int states, inputs, count, outputs  # count: of the parameters
    cdef int measured[MOST]  # each output's state, or beyond the states if the output equation gives it
    cdef bint angle[WIDEST]  # by state, then by value of the output equation
    cdef bint commanded[MOST]  # by input
    cdef cnp.ndarray line  # the last delay + 1 inputs, as a ring
    cdef int slots, oldest

    def __init__(self, plant):
        self.plant, self.dynamics = plant, plant.dynamics
        self.states, self.inputs, self.count = self.dynamics.states, self.dynamics.inputs, self.dynamics.parameters
        self.outputs, self.slots = len(plant.measured), plant.delay + 1
        self.line = np.zeros((self.slots, self.inputs))
        self.measured = self.dynamics.source
        for i, name in enumerate([*plant.states, *plant.outputs]):
            self.angle[i] = name in plant.angles
        for i, name in enumerate(plant.inputs):
            self.commanded[i] = name in plant.commanded

    cdef inline double* slot(self, int later) noexcept:
        """Slot 0 has the input that acts after the last one was pushed."""
        return data(self.line) + (self.oldest + later) % self.slots * self.inputs

    cdef inline void push(self, const double* u) noexcept:
        memcpy(self.slot(0), u, self.inputs * sizeof(double))
        self.oldest = (self.oldest + 1) % self.slots

    cdef inline void seen_inputs(self, const double* before, const double* after, double* seen) noexcept:
        """Those of the output equation, at a sample between these two."""
        cdef int i
        for i in range(self.inputs):
            seen[i] = before[i] if self.commanded[i] else after[i]

    cdef inline double difference(self, int state, double a, double b) noexcept:
        return remainder(a - b, 2 * M_PI) if self.angle[state] and fabs(a - b) > M_PI else a - b

# A plant as the rig shows it: which states are measured, which wrap, and the inputs on their way to act.

cdef class Signals:
    cdef Dynamics dynamics
    cdef readonly object plant
    cdef int states, inputs, count, outputs  # count: of the parameters
    cdef int measured[MOST]  # each output's state
    cdef bint angle[MOST]  # by state
    cdef cnp.ndarray line  # the last delay + 1 inputs, as a ring
    cdef int slots, oldest

    def __init__(self, plant):
        self.plant, self.dynamics = plant, plant.dynamics
        self.states, self.inputs, self.count = self.dynamics.states, self.dynamics.inputs, self.dynamics.parameters
        self.outputs, self.slots = len(plant.measured), plant.delay + 1
        self.line = np.zeros((self.slots, self.inputs))
        for i, name in enumerate(plant.states):
            self.angle[i] = name in plant.angles
            if name in plant.measured:
                self.measured[plant.measured.index(name)] = i

    cdef inline double* slot(self, int later) noexcept:
        """Slot 0 has the input that acts after the last one was pushed."""
        return data(self.line) + (self.oldest + later) % self.slots * self.inputs

    cdef inline void push(self, const double* u) noexcept:
        memcpy(self.slot(0), u, self.inputs * sizeof(double))
        self.oldest = (self.oldest + 1) % self.slots

    cdef inline double difference(self, int state, double a, double b) noexcept:
        return remainder(a - b, 2 * M_PI) if self.angle[state] and fabs(a - b) > M_PI else a - b

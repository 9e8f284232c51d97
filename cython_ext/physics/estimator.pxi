# What the estimators of parameters share: checked samples, the input's delay, and gaps.

cdef class Estimator:
    cdef Dynamics dynamics
    cdef readonly object plant
    cdef tuple names
    cdef int states, inputs, count, outputs  # count: of the parameters
    cdef int measured[MOST]  # each output's state
    cdef bint angle[MOST]  # by state
    cdef double estimate[MOST]
    cdef cnp.ndarray line  # the last delay + 1 inputs, as a ring
    cdef int slots, oldest, filled

    def __init__(self, plant):
        if not plant.parameters:
            raise InputError(f'the plant "{plant.name}" has no parameters to discern.')
        self.plant, self.dynamics, self.names = plant, plant.dynamics, tuple(plant.parameters)
        self.states, self.inputs, self.count = self.dynamics.states, self.dynamics.inputs, self.dynamics.parameters
        self.outputs, self.slots = len(plant.measured), plant.delay + 1
        self.line = np.zeros((self.slots, self.inputs))
        for i, name in enumerate(plant.states):
            self.angle[i] = name in plant.angles
            if name in plant.measured:
                self.measured[plant.measured.index(name)] = i

    def observe(self, y, u=()):
        """One sample: `y` was measured, in the order of the plant's `measured`, and `u` was applied after it."""
        cdef double outputs[MOST]
        cdef double inputs[MOST]
        read_vector(y, outputs, self.outputs, "y")
        read_vector(u, inputs, self.inputs, "u")
        self.take(outputs, inputs)

    def observe_many(self, Y, U):
        """The same as `observe` on each row. Returns the parameters after each."""
        Y, U = read_rows(Y, self.outputs, "y"), read_rows(U, self.inputs, "u")
        cdef Py_ssize_t row, rows = same_length(Y, U, Y)
        cdef cnp.ndarray history = np.empty((rows, self.count))
        for row in range(rows):
            PyErr_CheckSignals()
            self.take(data(Y) + row * self.outputs, data(U) + row * self.inputs)
            memcpy(data(history) + row * self.count, self.estimate, self.count * sizeof(double))
        return history

    def gap(self):
        """Samples were lost, or a new run starts. The parameters are kept."""
        self.filled = 0

    @property
    def parameters(self):
        """The estimates by name, in the plant's order."""
        return self.named(self.estimate)

    cdef dict named(self, const double* values):
        return {self.names[i]: values[i] for i in range(self.count)}

    cdef int take(self, const double* y, const double* u) except -1:
        if self.line is None:
            raise InputError("the estimator was not given a plant.")
        cdef double* slot = data(self.line) + self.oldest * self.inputs
        cdef int filled = self.filled
        self.filled = 0  # a failure is a gap
        if filled < self.slots:  # the input that acted on this sample is unknown
            self.start(y)
        else:
            try:
                self.learn(y, slot)
            except Diverged:
                self.start(y)
        memcpy(slot, u, self.inputs * sizeof(double))
        self.oldest = self.oldest + 1 if self.oldest + 1 < self.slots else 0
        self.filled = min(filled + 1, self.slots)
        return 0

    cdef int start(self, const double* y) except -1:
        raise NotImplementedError

    cdef int learn(self, const double* y, const double* u) except -1:
        """`u` acted between the previous sample and `y`."""
        raise NotImplementedError

    cdef inline double difference(self, int state, double a, double b) noexcept:
        return remainder(a - b, 2 * M_PI) if self.angle[state] and fabs(a - b) > M_PI else a - b

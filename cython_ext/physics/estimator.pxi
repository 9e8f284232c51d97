# What the estimators of parameters share: checked samples, the input's delay, and gaps.

cdef class Estimator(Signals):
    cdef tuple names
    cdef double estimate[MOST]
    cdef double seen[MOST]  # the inputs of the output equation at this sample
    cdef int filled  # samples since the last gap, up to `slots`

    def __init__(self, plant):
        if not plant.parameters:
            raise InputError(f'the plant "{plant.name}" has no parameters to discern.')
        Signals.__init__(self, plant)
        self.names = tuple(plant.parameters)

    def observe(self, y, u=()):
        """One sample: `y` was measured, in the order of the plant's `measured`, and `u` was applied after it.

        NaN in y means that this sensor was not read in this sample.
        """
        cdef double outputs[MOST]
        cdef double inputs[MOST]
        read_readings(y, outputs, self.outputs, "y")
        read_vector(u, inputs, self.inputs, "u")
        self.take(outputs, inputs)

    def observe_many(self, Y, U=None):
        """`observe` each row, and return the parameters after each. One data frame may hold outputs and inputs."""
        from rtsid.model.arguments import as_samples

        Y, U = as_samples(Y, U, self.plant.measured, tuple(self.plant.inputs))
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
        return {self.names[i]: self.estimate[i] for i in range(self.count)}

    def __getstate__(self):
        return [bytes(part) for part in self.regions()]

    def __setstate__(self, saved):
        for part, content in zip(self.regions(), saved, strict=True):
            part[:] = content

    cdef list regions(self):
        """All the memory that samples change. A subclass adds its own."""
        return [
            region(data(self.line), self.line.nbytes),
            region(&self.oldest, sizeof(int)),
            region(&self.filled, sizeof(int)),
            region(self.estimate, sizeof(self.estimate)),
        ]

    cdef int take(self, const double* y, const double* u) except -1:
        """One checked sample: `learn` from it, or `start` afresh if the input that acted on it is not known."""
        cdef int filled = self.filled
        self.filled = 0  # a failure is a gap
        self.seen_inputs(self.slot(0), <const double*>self.slot(1) if self.slots > 1 else u, self.seen)
        if filled < self.slots:  # the input that acted on this sample is unknown
            self.start(y)
        else:
            try:
                self.learn(y, self.slot(0))
            except Diverged:
                self.start(y)
        self.push(u)
        self.filled = min(filled + 1, self.slots)
        return 0

    cdef int start(self, const double* y) except -1:
        """Begin a run at this reading."""
        raise NotImplementedError

    cdef int learn(self, const double* y, const double* u) except -1:
        """Learn from a reading. `u` acted between the previous sample and `y`."""
        raise NotImplementedError

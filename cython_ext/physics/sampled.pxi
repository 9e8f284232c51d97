# A plant's equations, at given parameters, behind the interface that learned models have.


@cython.final
cdef class SampledPlant(StateSpace):
    """Its weights are the parameters. Outputs are scaled by their ranges, and so is the noise table."""

    cdef Dynamics dynamics
    cdef const int[::1] measured

    def __init__(self, Dynamics dynamics, measured, int delay, parameters, noise):
        cdef int i, n = dynamics.states
        self.dynamics, self.measured = dynamics, np.array(measured, np.intc)
        spans = np.array([dynamics.span[state] for state in measured])
        taps = [(which, delay) for which in range(dynamics.inputs)]
        StateSpace.__init__(self, n, 0, dynamics.inputs, taps, np.zeros(len(spans)), spans, parameters, noise)
        self.latent = self.n_outputs < n
        for i in range(self.n_outputs):
            self.C[i * n + self.measured[i]] = 1 / self.y_scale[i]

    cdef bint start(
        self, const double* y, Py_ssize_t first, Py_ssize_t row, double* x, double* variances
    ) noexcept nogil:
        """A state that is not measured may be anywhere in its range."""
        cdef int i
        for i in range(self.order):
            x[i], variances[i] = (self.dynamics.low[i] + self.dynamics.high[i]) / 2, self.dynamics.span[i] ** 2 / 12
        for i in range(self.n_outputs):
            x[self.measured[i]] = y[row * self.n_outputs + i]
            variances[self.measured[i]] = self.noise[4 * i + MEASUREMENT] * self.y_scale[i] ** 2
        return False

    cdef int advance(self, double* x, Slopes slopes) except -1 nogil:
        cdef double point[WIDEST]
        memcpy(point, x, self.order * sizeof(double))
        memcpy(point + self.order, self.taps, self.n_inputs * sizeof(double))
        with gil:  # the derivative may be a Python function
            if slopes != NO_SLOPES:
                self.dynamics.linear_step(point, self.weights, self.A, self.B)
            return self.dynamics.step(point, point + self.order, self.weights, x, NULL)

    cdef void read(self, const double* x, double* y, Slopes slopes) noexcept nogil:
        cdef int i
        for i in range(self.n_outputs):
            y[i] = x[self.measured[i]] / self.y_scale[i]

    cdef void disturb(self, double* covariance) noexcept nogil:
        """Every state is disturbed by the same share of its range."""
        cdef int i
        for i in range(self.order):
            covariance[i * self.order + i] += self.noise[PROCESS] * self.dynamics.span[i] ** 2

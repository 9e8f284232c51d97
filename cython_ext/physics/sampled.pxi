# A plant's equations, at given parameters, behind the interface that learned models have.


@cython.final
cdef class SampledPlant(StateSpace):
    """Its weights are the parameters. Outputs are scaled by their ranges, and so is the noise table."""

    cdef Dynamics dynamics

    def __init__(self, Dynamics dynamics, int delay, commanded, parameters, noise):
        """An output equation has taps of its own: a `commanded` input reaches it a sample later than the derivative."""
        cdef int i
        self.dynamics = dynamics
        spans = np.array([dynamics.sensor_span[i] for i in range(dynamics.sensors)])
        taps = [(which, delay) for which in range(dynamics.inputs)]
        if dynamics.output is not None:
            taps += [(which, delay + late) for which, late in enumerate(commanded)]
        StateSpace.__init__(
            self, dynamics.states, 0, dynamics.inputs, taps, np.zeros(len(spans)), spans, parameters, noise
        )
        self.curved_sensor = dynamics.output is not None
        self.latent = self.curved_sensor or self.n_outputs < self.order
        for i in range(self.n_outputs):
            if dynamics.source[i] < self.order:
                self.C[i * self.order + dynamics.source[i]] = 1 / self.y_scale[i]

    cdef bint start(
        self, const double* y, Py_ssize_t first, Py_ssize_t row, double* x, double* variances
    ) noexcept nogil:
        """A state that is not measured may be anywhere in its range."""
        cdef int i
        for i in range(self.order):
            x[i], variances[i] = (self.dynamics.low[i] + self.dynamics.high[i]) / 2, self.dynamics.span[i] ** 2 / 12
        for i in range(self.n_outputs):
            if self.dynamics.source[i] < self.order:
                x[self.dynamics.source[i]] = y[row * self.n_outputs + i]
                variances[self.dynamics.source[i]] = self.noise[4 * i + MEASUREMENT] * self.y_scale[i] ** 2
        return self.curved_sensor

    cdef int advance(self, double* x, Slopes slopes) except -1 nogil:
        cdef double point[WIDEST]
        cdef double B[MOST * MOST]
        cdef int i
        memcpy(point, x, self.order * sizeof(double))
        memcpy(point + self.order, self.taps, self.n_inputs * sizeof(double))
        with gil:  # the derivative may be a Python function
            if slopes != NO_SLOPES:
                self.dynamics.linear_step(point, self.weights, self.A, B)
                for i in range(self.order):
                    memcpy(self.B + i * self.n_taps, B + i * self.n_inputs, self.n_inputs * sizeof(double))
            return self.dynamics.step(point, point + self.order, self.weights, x, NULL)

    cdef void read(self, const double* x, double* y, Slopes slopes) noexcept nogil:
        cdef int i
        if self.curved_sensor:
            with gil:
                self.read_outputs(x, y, slopes != NO_SLOPES)
        for i in range(self.n_outputs):
            y[i] = (y[i] if self.curved_sensor else x[self.dynamics.source[i]]) / self.y_scale[i]

    cdef void read_outputs(self, const double* x, double* y, bint with_slopes) noexcept:
        """The interface cannot raise here, so an output equation that fails gives NaN."""
        cdef double point[WIDEST]
        cdef double moved[MOST]
        cdef double kept, probe, slope
        cdef int i, j, n = self.order, m = self.n_inputs
        memcpy(point, x, n * sizeof(double))
        memcpy(point + n, self.taps + m, m * sizeof(double))
        try:
            self.dynamics.read(point, point + n, self.weights, y, NULL)
            for j in range(n + m if with_slopes else 0):
                kept, probe = point[j], PROBE * self.dynamics.span[j]
                point[j] = kept + probe
                self.dynamics.read(point, point + n, self.weights, moved, NULL)
                point[j] = kept
                for i in range(self.n_outputs):
                    slope = (moved[i] - y[i]) / probe / self.y_scale[i]
                    (self.C + i * n + j if j < n else self.D + i * self.n_taps + m + j - n)[0] = slope
        except RigError:
            for i in range(self.n_outputs):
                y[i] = NAN

    cdef void disturb(self, double* covariance) noexcept nogil:
        """Every state is disturbed by the same share of its range."""
        cdef int i
        for i in range(self.order):
            covariance[i * self.order + i] += self.noise[PROCESS] * self.dynamics.span[i] ** 2

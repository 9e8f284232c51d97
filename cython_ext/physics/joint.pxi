# What the joint extended Kalman filters over a plant's state and parameters share: their coordinates, and a step
# linearised in them. A parameter's coordinate is its value or its logarithm.

cdef class JointFilter(Estimator):
    cdef int width
    cdef bint logarithmic[MOST]  # by parameter
    cdef double floor[WIDEST]  # limits, prior mean and prior deviation, in the filters' coordinates
    cdef double ceiling[WIDEST]
    cdef double centre[WIDEST]
    cdef double prior_std[WIDEST]
    cdef double predicted[MOST]  # the state after the last step taken
    cdef double expected[MOST]  # and the readings
    cdef double slopes[MOST * WIDEST]  # of that state, by the previous one and the parameters
    cdef double sensed[MOST * WIDEST]  # of the readings, by the same
    cdef double shown[MOST * WIDEST]  # of the readings by the new state, if there is an output equation

    def __init__(self, plant, logarithmic):
        """`logarithmic` says of each parameter whether its coordinate is its logarithm."""
        Estimator.__init__(self, plant)
        cdef double low, high
        cdef int i
        self.width = self.states + self.count
        for i in range(self.count):
            self.logarithmic[i] = logarithmic[i]
        for i in range(self.width):
            low, high = self.dynamics.low[i], self.dynamics.high[i]
            if i >= self.states and self.logarithmic[i - self.states]:
                low, high = log(low), log(high)
            self.floor[i], self.ceiling[i] = low, high
            self.centre[i], self.prior_std[i] = (low + high) / 2, (high - low) / sqrt(12)  # of a uniform prior

    cdef void place(self, Hypothesis* h, const double* y, const double* noise) noexcept:
        """Start the state afresh: at the readings, which have these variances, or else anywhere in its range."""
        cdef int i
        for i in range(self.states):
            reset_component(h, i, self.centre[i], 4 * self.prior_std[i] ** 2, self.width)
        for i in range(self.outputs):
            if self.measured[i] < self.states and not isnan(y[i]):
                reset_component(h, self.measured[i], y[i], noise[i], self.width)
            h.surprise[i] = 0

    cdef int linearise(self, const double* about, const double* u) except -1:
        """Step and read from the coordinates `about`, and fill `predicted`, `expected`, `slopes` and `sensed`."""
        cdef double p[MOST]
        cdef double* row
        cdef int i, j, n = self.states, width = self.width
        self.to_values(about, p)
        self.dynamics.step(about, u, p, self.predicted, self.slopes)
        self.to_coordinates(self.slopes, n, p)
        if self.dynamics.output is not None:
            self.dynamics.read(self.predicted, self.seen, p, self.expected, self.shown)
            self.to_coordinates(self.shown, self.outputs, p)
        for i in range(self.outputs):
            row = self.sensed + i * width
            if self.measured[i] < n:
                self.expected[i] = self.predicted[self.measured[i]]
                memcpy(row, self.slopes + self.measured[i] * width, width * sizeof(double))
                continue
            for j in range(width):
                row[j] = 0 if j < n else self.shown[i * width + j]
            for j in range(n):
                axpy(self.shown[i * width + j], self.slopes + j * width, row, width)
        return 0

    cdef inline double miss(self, const Hypothesis* h, const double* about, int output, double reading) noexcept:
        """The innovation: the reading less what h expects, by the last linearisation."""
        cdef double error = self.difference(self.measured[output], reading, self.expected[output])
        cdef int j
        for j in range(self.width):
            error -= self.sensed[output * self.width + j] * (h.mean[j] - about[j])
        return error

    cdef inline void to_coordinates(self, double* slopes, int rows, const double* p) noexcept:
        cdef int i, j
        for j in range(self.count):
            if self.logarithmic[j]:
                for i in range(rows):
                    slopes[i * self.width + self.states + j] *= p[j]

    cdef inline void to_values(self, const double* mean, double* p) noexcept:
        cdef int j, n = self.states
        for j in range(self.count):
            p[j] = exp(mean[n + j]) if self.logarithmic[j] else mean[n + j]
            p[j] = clamp(p[j], self.dynamics.low[n + j], self.dynamics.high[n + j])

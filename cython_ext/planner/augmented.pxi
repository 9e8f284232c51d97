# A model whose state is augmented with a context: what may have changed about the rig since the model was made.
#
# The state is the model's own, and then a load and a log gain for each driven input. The input then acts as
#
#     safe + exp(gain) (command - safe) + span load
#
# The model's own loads and these are the context, and the other states are "dynamic". The context is a random walk in
# the filter, and is constant in a plan, which is what removes steady errors (Pannocchia and Rawlings, "Disturbance
# models for offset-free model-predictive control"). A "tap" is one input at one lag, as in StateSpace.


@cython.final
cdef class AugmentedModel(StateSpace):
    cdef readonly int n_dynamic, n_driven  # dynamic states, and driven inputs
    cdef readonly int delay, last_lag  # the least and the greatest lag at which a command acts
    cdef readonly double[::1] process_noise  # for one sample: the flat covariance of the model's own states
    cdef readonly double[::1] drifts  # for one sample: the variance that each state of the context gains
    cdef readonly int first_corrected, n_corrected  # the loads that a Correction adds to: a NARX model's own, or these
    cdef double[MOST_SIGNALS] corrections  # what it adds in the next step
    cdef StateSpace inner
    cdef int[MOST_SIGNALS] driven  # the input that each command drives
    cdef int[MOST_SIGNALS] commands  # for each input, its command, or -1
    cdef double[MOST_SIGNALS] safe, spans, gains
    cdef double* by_context  # the Jacobian of the model's own states by the loads and gains

    def __init__(self, StateSpace inner, driven, safe, spans, noise, double process_scale=1):
        """`noise` has the variance of each scaled reading. `process_scale` multiplies the model's process noise."""
        cdef int i, m = len(driven)
        self.inner, self.n_driven, self.n_dynamic = inner, m, inner.order - inner.n_loads
        for i in range(inner.n_inputs):
            self.commands[i] = driven.index(i) if i in driven else -1
        for i in range(m):
            self.driven[i], self.safe[i], self.spans[i] = driven[i], safe[i], spans[i]
        taps = [(inner.tap_inputs[i], inner.tap_lags[i]) for i in range(inner.n_taps)]
        lags = [lag for which, lag in taps if which in driven]
        self.delay, self.last_lag = min(lags), max(lags)
        own_loads = isinstance(inner, Narx)
        self.first_corrected, self.n_corrected = (self.n_dynamic, inner.n_outputs) if own_loads else (inner.order, m)
        table = np.zeros((inner.n_outputs, 4))
        table[:, MEASUREMENT] = noise
        StateSpace.__init__(
            self, inner.order + 2 * m, 0, inner.n_inputs, taps, inner.y_centre, inner.y_scale, np.zeros(1), table
        )
        self.curved_sensor, self.by_context = inner.curved_sensor, self.reserve(2 * m * inner.order)
        self.process_noise, self.drifts = np.zeros(inner.order**2), np.zeros(self.order - self.n_dynamic)
        inner.disturb(&self.process_noise[0])
        self.process_noise = process_scale * np.asarray(self.process_noise)

    def slopes_by_taps(self, x, const double[::1] u):
        """The Jacobian of the next dynamic states, (n_dynamic, taps), at state `x` under constant inputs `u`."""
        cdef double[::1] state = np.array(x[:self.order])
        self.take_taps(&u[0], 0, 0)
        self.advance(&state[0], ALL_SLOPES)
        return np.array(<double[:self.n_dynamic, :self.n_taps]>self.B)

    cdef inline void pass_taps(self, const double* x) noexcept nogil:
        """Gives the inner model its taps, with the loads and gains of state `x` applied to the commands."""
        cdef const double* loads = x + self.inner.order
        cdef double* taps = self.inner.taps
        cdef int i, j
        for j in range(self.n_driven):
            self.gains[j] = exp(loads[self.n_driven + j])
        for i in range(self.n_taps):
            taps[i], j = self.taps[i], self.commands[self.tap_inputs[i]]
            if j >= 0:
                taps[i] += (self.gains[j] - 1) * (self.taps[i] - self.safe[j]) + self.spans[j] * loads[j]

    cdef void chain(self, const double* by_tap, int rows, double* by_command, double* by_context,
                    int width) noexcept nogil:
        """The chain rule: from a Jacobian by the inner taps, those by the outer taps and by the loads and gains."""
        cdef int row, i, j, m = self.n_driven
        for row in range(rows):
            memset(by_context, 0, 2 * m * sizeof(double))
            for i in range(self.n_taps):
                by_command[i], j = by_tap[i], self.commands[self.tap_inputs[i]]
                if j >= 0:
                    by_command[i] *= self.gains[j]
                    by_context[j] += by_tap[i] * self.spans[j]
                    by_context[m + j] += by_command[i] * (self.taps[i] - self.safe[j])
            by_tap, by_command, by_context = by_tap + self.n_taps, by_command + self.n_taps, by_context + width

    cdef bint start(
        self, const double* y, Py_ssize_t first, Py_ssize_t row, double* x, double* variances
    ) noexcept nogil:
        memset(x, 0, self.order * sizeof(double))
        memset(variances, 0, self.order * sizeof(double))
        self.pass_taps(x)
        return self.inner.start(y, first, row, x, variances)

    cdef int advance(self, double* x, Slopes slopes) except -1 nogil:
        axpy(1, self.corrections, x + self.first_corrected, self.n_corrected)
        self.pass_taps(x)
        self.inner.advance(x, slopes)
        axpy(-1, self.corrections, x + self.first_corrected, self.n_corrected)
        if slopes != NO_SLOPES:
            self.inner.fill_B()
            self.chain(self.inner.B, self.inner.order, self.B, self.by_context, 2 * self.n_driven)
        return 0

    cdef void read(self, const double* x, double* y, Slopes slopes) noexcept nogil:
        cdef int i, n = self.inner.order
        self.pass_taps(x)
        self.inner.read(x, y, NO_SLOPES if slopes == NO_SLOPES else ALL_SLOPES)
        if slopes != NO_SLOPES:
            for i in range(self.n_outputs):
                memcpy(self.C + i * self.order, self.inner.C + i * n, n * sizeof(double))
            self.chain(self.inner.D, self.n_outputs, self.D, self.C + n, self.order)

    cdef inline void read_unscaled(self, const double* x, double* y, Slopes slopes) noexcept:
        """`read`, with `y` in the outputs' own units."""
        cdef int i
        self.read(x, y, slopes)
        for i in range(self.n_outputs):
            y[i] = self.y_centre[i] + self.y_scale[i] * y[i]

    cdef void disturb(self, double* covariance) noexcept nogil:
        cdef int i, n = self.inner.order
        for i in range(n):
            axpy(1, &self.process_noise[i * n], covariance + i * self.order, n)
        for i in range(self.n_dynamic, self.order):
            covariance[i * (self.order + 1)] += self.drifts[i - self.n_dynamic]

    cdef void carry(self, const double* table, double* following, int width) noexcept nogil:
        cdef int n = self.inner.order, count = 2 * self.n_driven
        self.inner.carry(table, following, width)
        self.multiply(1, self.by_context, table + n * width, True, following, n, count, width)
        memcpy(following + n * width, table + n * width, count * width * sizeof(double))

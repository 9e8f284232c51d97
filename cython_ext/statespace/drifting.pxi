# A NARX model with a context: the few numbers by which a payload or a battery changes a rig. They follow the loads in
# the state, as random walks, so one extended Kalman filter estimates them, in a fit and on the tick.
# For each input and output,
#
#     input = rest + exp(gain) (curve(input) - rest)
#     y[k + 1] = coast + exp(mobility) (plain model's y[k + 1] - coast) + DAMPING damping top
#
# `coast` is where the output would be with no force on it: the polynomial through its lags. `top` is its highest
# difference. Mobility is the inverse of an inertia, so with the gain it also stands for a weight.

cdef double DAMPING = 0.2  # scales the damping, so that one prior suits it, the gains and the mobilities
cdef double LARGEST_CONTEXT = 1.5  # either way. For a gain, that is a factor of 4.5
cdef double CONTEXT_PRIOR = 0.3  # the deviation with which the filter starts
cdef double MOST_UNDAMPING = 0.4  # more would make a model run away by itself
# The weights of an output's lags in `coast` and `top`, for models of one, two and three lags:
cdef double[3][3] COASTS = [[1, 0, 0], [2, -1, 0], [3, -3, 1]]
cdef double[3][3] TOPS = [[1, 0, 0], [1, -1, 0], [1, -2, 1]]


@cython.final
cdef class DriftingNarx(Narx):
    """The context is each input's log gain, then each output's log mobility, then each output's damping."""
    cdef int first_context, n_contexts
    cdef double drift

    def __init__(self, shape, scaling, weights, noise, limits):
        cdef int i, count = len(shape.delays) + 2 * len(scaling.y_scale)
        if shape.lags > 3:
            raise ValueError("a context needs a model of up to three lags")
        Narx.__init__(self, shape, scaling, weights, noise, limits, None, count)
        self.first_context, self.n_contexts, self.drift = self.order - count, count, shape.drift
        for i, rest in enumerate(shape.rests):
            self.rests[i] = (rest - scaling.u_centre[i]) / scaling.u_scale[i]

    cdef bint start(
        self, const double* y, Py_ssize_t first, Py_ssize_t row, double* x, double* variances
    ) noexcept nogil:
        cdef int i
        for i in range(self.first_context, self.order):
            x[i], variances[i] = 0, CONTEXT_PRIOR**2
        return Narx.start(self, y, first, row, x, variances)

    cdef int advance(self, double* x, Slopes slopes) except -1 nogil:
        cdef int i, lag, ny = self.n_outputs, nu = self.n_inputs
        cdef double* context = x + self.first_context
        cdef double[MOST_SIGNALS] coasts, tops
        cdef double force
        for i in range(self.n_contexts):
            context[i] = min(max(context[i], -LARGEST_CONTEXT), LARGEST_CONTEXT)
        for i in range(nu + ny, self.n_contexts):
            context[i] = min(context[i], MOST_UNDAMPING)
        for i in range(nu):
            self.gains[i] = exp(context[i])
        for i in range(ny):
            self.mobilities[i], coasts[i], tops[i] = exp(context[nu + i]), 0, 0
            for lag in range(self.lags):
                coasts[i] += COASTS[self.lags - 1][lag] * x[lag * ny + i]
                tops[i] += DAMPING * TOPS[self.lags - 1][lag] * x[lag * ny + i]
        Narx.advance(self, x, slopes)
        for i in range(ny):
            force = self.mobilities[i] * (x[i] - coasts[i])
            x[i] = coasts[i] + force + context[nu + ny + i] * tops[i]
            if slopes != NO_SLOPES:
                self.differentiate_context(i, force, tops[i], context[nu + ny + i])
        return 0

    cdef void differentiate_context(self, int output, double force, double top, double damping) noexcept nogil:
        """Turns the plain model's slopes of one output into this one's."""
        cdef int i, lag, ny = self.n_outputs, nu = self.n_inputs
        cdef double* row = self.A + output * self.order
        cdef double* slopes = self.slopes + output * self.n_features
        cdef double* by_context = row + self.first_context
        cdef double push, mobility = self.mobilities[output]
        for i in range(self.first_context):
            row[i] *= mobility
        for i in range(self.n_features):
            slopes[i] *= mobility
        for lag in range(self.lags):
            row[lag * ny + output] += (1 - mobility) * COASTS[self.lags - 1][lag]
            row[lag * ny + output] += damping * DAMPING * TOPS[self.lags - 1][lag]
        memset(by_context, 0, nu * sizeof(double))
        for i in range(self.n_taps):
            push = self.features[self.first_tap + i] - self.rests[self.tap_inputs[i]]
            by_context[self.tap_inputs[i]] += self.y_step[output] * slopes[self.first_tap + i] * push
        by_context[nu + output], by_context[nu + ny + output] = force, top

    cdef void disturb(self, double* covariance) noexcept nogil:
        cdef int i
        Narx.disturb(self, covariance)
        for i in range(self.first_context, self.order):
            covariance[i * (self.order + 1)] += self.drift

    cdef void carry(self, const double* table, double* following, int width) noexcept nogil:
        cdef int at = self.first_context * width
        Narx.carry(self, table, following, width)
        memcpy(following + at, table + at, self.n_contexts * width * sizeof(double))

# The extended Kalman filter, for any StateSpace. Its caller advances `x` and reads `expected`, so that a fit can use
# the same Jacobians for its own gradients.

# Of an innovation. Outside these, the reading is already known exactly or the model has diverged, and it is skipped.
cdef double LEAST_VARIANCE = 1e-100, MOST_VARIANCE = 1e100


@cython.final
cdef class KalmanFilter(Memory):
    def __init__(self, StateSpace system):
        cdef int i, n = system.order
        self.system = system
        self.x = self.reserve(n * (1 + 2 * n + system.n_outputs + 2) + system.n_outputs)
        self.covariance = self.x + n
        self.gain = self.covariance + n * n
        self.spare = self.gain + n * system.n_outputs
        # Without noise in the readings or a load behind them, the filter only copies them into the state.
        self.exact = system.shows_state
        for i in range(0, NOISE_COLUMNS * system.n_outputs, NOISE_COLUMNS):
            self.exact &= system.noise[i + MEASUREMENT] == 0 and system.noise[i + LOAD] == 0

    cdef void start(self, const double* y, const unsigned char* measured, const double* u, Py_ssize_t first,
                    Py_ssize_t row) noexcept nogil:
        """Start afresh from the readings up to `row`, and leave that row's taps taken."""
        cdef int i, n = self.system.order, ny = self.system.n_outputs
        self.system.take_taps(u, first, row)
        cdef bint rough = self.system.start(y, first, row, self.x, self.spare)
        memset(self.covariance, 0, n * n * sizeof(double))
        for i in range(n):
            self.covariance[i * n + i] = self.spare[i]
        if rough:
            self.system.read(self.x, self.expected, SMOOTH_SLOPES)
            self.correct(y + row * ny, measured + row * ny, False)

    cdef void predict_covariance(self) noexcept nogil:
        """The time update after an advance: P = A P A' + Q."""
        cdef int i, j, n = self.system.order, at = n - self.system.n_loads
        cdef const double* noise = self.system.noise
        cdef double* P = self.covariance
        if self.exact:
            return
        self.system.carry(P, self.spare, n)
        for i in range(n):
            for j in range(i):
                self.spare[i * n + j], self.spare[j * n + i] = self.spare[j * n + i], self.spare[i * n + j]
        self.system.carry(self.spare, P, n)
        for i in range(n):
            for j in range(i):
                P[j * n + i] = P[i * n + j]  # an unstable A would amplify any asymmetry left by rounding
        self.system.disturb(P)
        for i in range(at, min(n, at + self.system.n_outputs)):
            P[i * n + i] += noise[LOAD] * (1 - noise[PERSISTENCE] * noise[PERSISTENCE])
            noise += NOISE_COLUMNS

    cdef void correct(self, const double* y, const unsigned char* measured, bint keeps_gain) noexcept nogil:
        """The measurement update, sequentially by each output that was measured. O(outputs order^2).

        With `keeps_gain`, `gain` is left as the one Kalman gain that would have done the same.
        """
        cdef int i, j, n = self.system.order, ny = self.system.n_outputs
        cdef double innovation, variance, share
        cdef double[MOST_SIGNALS] weights
        cdef double* column = self.spare
        cdef double* moved = self.spare + n
        cdef const double* c
        memset(moved, 0, n * sizeof(double))
        if keeps_gain:
            memset(self.gain, 0, n * ny * sizeof(double))
        for i in range(ny):
            if not measured[i]:
                continue
            innovation = (y[i] - self.system.y_centre[i]) / self.system.y_scale[i]
            if self.exact:
                self.x[i], self.gain[i * ny + i] = innovation, 1
                continue
            if i and self.system.curved_sensor:
                self.system.read(self.x, self.expected, SMOOTH_SLOPES)
                memset(moved, 0, n * sizeof(double))
            c = self.system.C + i * n
            innovation -= self.expected[i] + (dot(c, moved, n) if i else 0)
            memset(column, 0, n * sizeof(double))
            for j in range(n):
                if c[j] != 0:
                    axpy(c[j], self.covariance + j * n, column, n)
            variance = dot(c, column, n) + self.system.noise[NOISE_COLUMNS * i + MEASUREMENT]
            if not LEAST_VARIANCE < variance < MOST_VARIANCE:
                continue
            if keeps_gain:
                # This innovation is the output's own, less what the earlier corrections have already explained.
                for j in range(ny):
                    weights[j] = j == i
                for j in range(n if i else 0):
                    axpy(-c[j], self.gain + j * ny, weights, i)
            variance = 1 / variance
            for j in range(n):
                share = column[j] * variance
                self.x[j] += share * innovation
                moved[j] += share * innovation
                axpy(-share, column, self.covariance + j * n, n)
                if keeps_gain:
                    axpy(share, weights, self.gain + j * ny, i + 1)

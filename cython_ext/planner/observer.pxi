# The extended Kalman filter of a controller. Its context drifts slowly, so that noise hardly moves it, and quickly
# while the innovations keep one sign, as they do after a new load. Wild readings are passed over.

cdef enum:
    TRAIL = 64
    LONGEST_BURST = 6  # samples of wild readings that are still taken for spikes

cdef double BIAS_MEMORY = 0.8  # of an exponentially weighted mean of the innovations, scaled to a variance of 1
cdef double CALM_BIAS = 3, FULL_ALARM = 6  # in deviations of that mean
cdef double WILD_SIGMAS = 6
cdef double ABRUPT = 4  # times the last innovation
cdef double ONWARD = 1.3  # a wild reading that goes this much further than the last is the rig's own motion
cdef double FREEDOM = 8  # of the Student distribution that innovations are scored by
cdef double SURPRISE_MEMORY = 0.9
# To believe in too high a gain only makes a loop slow. Too low a one, as friction suggests, makes it oscillate.
cdef double LEAST_LOG_GAIN = -0.25, MOST_LOG_GAIN = 2.5


@cython.final
cdef class Observer(Memory):
    cdef readonly Adapted system
    cdef public Correction correction
    cdef readonly long long count
    cdef readonly double alarm  # 0 to 1
    cdef readonly double surprise  # the recent mean of the largest squared innovation, over its variance
    cdef readonly double[:, ::1] trail  # the latest readings and contexts, in a ring. A spike is NaN
    cdef readonly double[::1] missed  # for each output, the sum of the sizes of its innovations
    cdef double roughness, largest_bias, cost
    cdef KalmanFilter kalman
    cdef const double[::1] drifts, jumps, ceilings, doubts, wild
    cdef int now  # the present row of `recent`
    cdef double* recent  # inputs, oldest first. The present row repeats the last commands
    cdef double[MOST_SIGNALS] bias, misses, spikes, latest
    cdef double[MOST_SIGNALS] filtered, filtered_before  # the outputs of the last two states, under a correction
    cdef int[MOST_SIGNALS] bursts

    def __init__(self, Adapted system, drifts, jumps, ceilings, doubts, wild, double roughness=1):
        """For each state of the context: the variance of its drift in a sample, what a full alarm adds to that, and
        the variance at which it drifts no more. `doubts` are the variances to start with, for all states. An
        innovation beyond `wild` is more than the rig could do. Innovations are usually `roughness` times as large as
        the variances say.
        """
        self.system, self.kalman = system, KalmanFilter(system)
        self.drifts, self.jumps, self.ceilings, self.doubts, self.wild = drifts, jumps, ceilings, doubts, wild
        self.roughness, self.trail = roughness, np.zeros((TRAIL, system.n_outputs + len(drifts)))
        self.missed = np.zeros(system.n_outputs)
        self.now = 1 + max(system.depths)
        self.recent = self.reserve((self.now + 1) * system.n_inputs)

    @property
    def state(self):
        return np.array(<double[:self.system.order]>self.kalman.x)

    def observe(self, y, u):
        """Takes readings, unwrapped or NaN; and the commands before them, with the other inputs as they were read.

        Returns -2 times the readings' log likelihood.
        """
        cdef double[2 * MOST_SIGNALS] row
        cdef int i, ny = self.system.n_outputs
        for i in range(ny):
            row[i] = y[i]
        for i in range(self.system.n_inputs):
            row[ny + i] = u[i]
        self.cost = 0
        self.update(row)
        return self.cost

    def follow(self, const double[:, ::1] rows, double[:, ::1] states=None):
        """`observe` each row of readings and inputs. A row of `states` gets the state, and then the largest bias."""
        cdef Py_ssize_t k
        for k in range(rows.shape[0]):
            self.update(&rows[k, 0])
            if states is not None:
                memcpy(&states[k, 0], self.kalman.x, self.system.order * sizeof(double))
                states[k, self.system.order] = self.largest_bias

    def restart(self):
        """After a gap."""
        self.count = 0

    cdef int update(self, const double* row) except -1:
        cdef Adapted system = self.system
        cdef int i, ny = system.n_outputs
        cdef unsigned char[MOST_SIGNALS] measured
        self.remember(row + ny)
        for i in range(ny):
            measured[i] = isfinite(row[i])
            if measured[i]:
                self.latest[i] = row[i]
        if self.count == 0 or not isfinite(dot(self.kalman.x, self.kalman.x, system.order)):
            self.begin(measured)
        else:
            self.loosen_context()
            if self.correction is not None:
                self.correction.predict(self.filtered, self.filtered_before, system.pushes)
            system.take_taps(self.recent, 0, self.now - 1)
            system.advance(self.kalman.x, SMOOTH_SLOPES)
            self.kalman.predict_covariance()
            system.take_taps(self.recent, 0, self.now)
            system.read(self.kalman.x, self.kalman.expected, SMOOTH_SLOPES)
            self.judge(row, measured)
            self.kalman.correct(row, measured, False)
        for i in range(system.order - system.n_driven, system.order):
            self.kalman.x[i] = clamp(self.kalman.x[i], LEAST_LOG_GAIN, MOST_LOG_GAIN)
        for i in range(ny):
            self.trail[self.count % TRAIL, i] = NAN if self.bursts[i] else self.latest[i]
        for i in range(system.order - system.moving):
            self.trail[self.count % TRAIL, ny + i] = self.kalman.x[system.moving + i]
        self.count += 1
        if self.correction is not None:
            self.teach_correction(row)
        return 0

    cdef int teach_correction(self, const double* row) except -1:
        memcpy(self.filtered_before, self.filtered, sizeof(self.filtered))
        self.system.read_unscaled(self.kalman.x, self.filtered, NO_SLOPES)
        if self.count == 1:
            memcpy(self.filtered_before, self.filtered, sizeof(self.filtered))
        return self.correction.learn(row, self)

    cdef void remember(self, const double* u) noexcept:
        cdef int i, nu = self.system.n_inputs
        memmove(self.recent, self.recent + nu, self.now * nu * sizeof(double))
        for i in range(0 if self.count == 0 else self.now, self.now + 1):
            memcpy(self.recent + i * nu, u, nu * sizeof(double))
        for i in range(self.system.n_driven):
            self.recent[(self.now - 1) * nu + self.system.driven[i]] = u[self.system.driven[i]]

    cdef void begin(self, const unsigned char* measured) noexcept:
        cdef int i, n = self.system.order
        self.kalman.start(self.latest, measured, self.recent, 0, 0)
        for i in range(n):
            self.kalman.covariance[i * (n + 1)] += self.doubts[i]
        memset(self.bias, 0, sizeof(self.bias))
        self.alarm = 0

    cdef void loosen_context(self) noexcept:
        cdef int i, n = self.system.order, first = self.system.moving
        cdef double room
        for i in range(n - first):
            room = self.ceilings[i] - self.kalman.covariance[(first + i) * (n + 1)]
            self.system.drifts[i] = clamp(room, 0, self.drifts[i] + self.alarm * self.jumps[i])

    cdef void judge(self, const double* y, unsigned char* measured) noexcept:
        """Scores the innovations, and unmarks the readings that are spikes."""
        cdef Adapted system = self.system
        cdef int i, n = system.order
        cdef double error, variance, largest = 0, bias = 0
        for i in range(system.n_outputs):
            if not measured[i]:
                continue
            system.multiply(1, system.C + i * n, self.kalman.covariance, False, self.kalman.spare, 1, n, n)
            variance = max(dot(system.C + i * n, self.kalman.spare, n), 0) + system.noise[4 * i + MEASUREMENT]
            variance *= (self.roughness * system.y_scale[i]) ** 2
            error = y[i] - system.y_centre[i] - system.y_scale[i] * self.kalman.expected[i]
            self.cost += log(variance) + (FREEDOM + 1) * log1p(error * error / variance / FREEDOM)
            if self.is_spike(i, error, self.wild[i] + WILD_SIGMAS * sqrt(variance)):
                measured[i] = False
                continue
            self.missed[i] += fabs(error)
            error /= sqrt(variance)
            self.bias[i] = BIAS_MEMORY * self.bias[i] + sqrt(1 - BIAS_MEMORY**2) * error
            largest, bias = max(largest, error * error), max(bias, fabs(self.bias[i]))
        self.surprise += (1 - SURPRISE_MEMORY) * (largest - self.surprise)
        self.largest_bias = bias
        self.alarm = clamp((bias**2 - CALM_BIAS**2) / (FULL_ALARM**2 - CALM_BIAS**2), 0, 1)

    cdef inline bint is_spike(self, int output, double error, double wild) noexcept:
        """A spike comes out of the blue and goes back. A rig leaves its model by degrees, and goes on."""
        if fabs(error) < wild + ABRUPT * fabs(self.misses[output]):
            self.bursts[output], self.misses[output] = 0, error
            return False
        if self.bursts[output] == 1 and error / self.spikes[output] > ONWARD:
            self.bursts[output] = LONGEST_BURST
        self.bursts[output] += 1
        self.spikes[output] = error
        if self.bursts[output] > LONGEST_BURST:
            self.misses[output] = error
        return self.bursts[output] <= LONGEST_BURST

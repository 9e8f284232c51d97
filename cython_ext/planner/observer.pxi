# The controller's extended Kalman filter, with adaptive process noise and a gate for outliers.
#
# The context drifts slowly, so that noise hardly moves it. An EWMA chart of the innovations raises an alarm while they
# keep one sign, as they do after a new load, and the context then drifts quickly.

cdef enum:
    HISTORY = 64  # samples
    LONGEST_BURST = 6  # samples of outliers that are still taken for a spike

cdef double BIAS_MEMORY = 0.8  # of the bias: the EWMA of an output's innovations, scaled to a variance of 1
cdef double CALM_BIAS = 3, FULL_ALARM = 6  # the biases at which the alarm starts, and is full
cdef double OUTLIER_SIGMAS = 6  # an outlier lies this far beyond what the rig could do,
cdef double ABRUPT = 4  # and this many times the last innovation further still
cdef double CONTINUED = 1.3  # an outlier that goes this much further than the last is the rig's own motion
cdef double STUDENT_FREEDOM = 8  # degrees of freedom of the Student distribution that innovations are scored by
cdef double NIS_MEMORY = 0.9
# To believe in too high a gain only makes a loop slow. Too low a one, as friction suggests, makes it oscillate.
cdef double LEAST_LOG_GAIN = -0.25, MOST_LOG_GAIN = 2.5


@cython.final
cdef class Observer(Memory):
    cdef readonly AugmentedModel system
    cdef public Correction correction
    cdef readonly long long count
    cdef readonly double alarm  # from 0 to 1
    cdef readonly double mean_nis  # the running mean of the largest normalised innovation squared
    cdef readonly double[:, ::1] history  # a ring of rows: the readings, then the context. A spike is NaN
    cdef readonly double[::1] error_sums  # for each output, the sum of the sizes of its innovations
    cdef double innovation_scale, largest_bias
    cdef double deviance  # -2 log likelihood of the last readings
    cdef KalmanFilter kalman
    cdef const double[::1] drifts, alarm_drifts, max_variances, initial_variances, outlier_limits
    cdef int now  # the present row of `recent`
    cdef double* recent  # inputs, oldest first. The present row repeats the last commands
    cdef double[MOST_SIGNALS] bias, latest  # by output: see BIAS_MEMORY; the last finite reading
    cdef double[MOST_SIGNALS] last_errors, spikes  # the last innovation that passed the gate, and that did not
    cdef double[MOST_SIGNALS] filtered, filtered_before  # the outputs of the last two states, under a correction
    cdef int[MOST_SIGNALS] bursts  # outliers in a row

    def __init__(
        self,
        AugmentedModel system,
        drifts,
        alarm_drifts,
        max_variances,
        initial_variances,
        outlier_limits,
        double innovation_scale=1,
    ):
        """The arguments are the fields of `FilterDesign`, in rtsid/control/mpc/design.py."""
        self.system, self.kalman = system, KalmanFilter(system)
        self.drifts, self.alarm_drifts, self.max_variances = drifts, alarm_drifts, max_variances
        self.initial_variances, self.outlier_limits = initial_variances, outlier_limits
        self.innovation_scale = innovation_scale
        self.history = np.zeros((HISTORY, system.n_outputs + len(drifts)))
        self.error_sums = np.zeros(system.n_outputs)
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
        self.deviance = 0
        self.update(row)
        return self.deviance

    def replay(self, const double[:, ::1] rows, double[:, ::1] states=None):
        """`observe` each row of readings and inputs. A row of `states` gets the state, and then the largest bias."""
        cdef Py_ssize_t k
        for k in range(rows.shape[0]):
            self.update(&rows[k, 0])
            if states is not None:
                memcpy(&states[k, 0], self.kalman.x, self.system.order * sizeof(double))
                states[k, self.system.order] = self.largest_bias

    def restart(self):
        """Has the next readings start the filter afresh, as they must after a gap."""
        self.count = 0

    cdef int update(self, const double* row) except -1:
        cdef AugmentedModel system = self.system
        cdef int i, ny = system.n_outputs
        cdef unsigned char[MOST_SIGNALS] measured
        self.push_inputs(row + ny)
        for i in range(ny):
            measured[i] = isfinite(row[i])
            if measured[i]:
                self.latest[i] = row[i]
        if self.count == 0 or not isfinite(dot(self.kalman.x, self.kalman.x, system.order)):
            self.begin(measured)
        else:
            self.set_drifts()
            if self.correction is not None:
                self.correction.predict(self.filtered, self.filtered_before, system.corrections)
            system.take_taps(self.recent, 0, self.now - 1)
            system.advance(self.kalman.x, SMOOTH_SLOPES)
            self.kalman.predict_covariance()
            system.take_taps(self.recent, 0, self.now)
            system.read(self.kalman.x, self.kalman.expected, SMOOTH_SLOPES)
            self.score_innovations(row, measured)
            self.kalman.correct(row, measured, False)
        for i in range(system.order - system.n_driven, system.order):
            self.kalman.x[i] = clamp(self.kalman.x[i], LEAST_LOG_GAIN, MOST_LOG_GAIN)
        for i in range(ny):
            self.history[self.count % HISTORY, i] = NAN if self.bursts[i] else self.latest[i]
        for i in range(system.order - system.n_dynamic):
            self.history[self.count % HISTORY, ny + i] = self.kalman.x[system.n_dynamic + i]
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

    cdef void push_inputs(self, const double* u) noexcept:
        """Adds a row to `recent`. The commands in `u` acted before the readings, so they go into the last row too."""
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
            self.kalman.covariance[i * (n + 1)] += self.initial_variances[i]
        memset(self.bias, 0, sizeof(self.bias))
        self.alarm = 0

    cdef void set_drifts(self) noexcept:
        """Sets the context's process noise by the alarm, without letting a variance pass its bound."""
        cdef int i, n = self.system.order, first = self.system.n_dynamic
        cdef double room
        for i in range(n - first):
            room = self.max_variances[i] - self.kalman.covariance[(first + i) * (n + 1)]
            self.system.drifts[i] = clamp(room, 0, self.drifts[i] + self.alarm * self.alarm_drifts[i])

    cdef void score_innovations(self, const double* y, unsigned char* measured) noexcept:
        """Updates the deviance, the NIS and the alarm, and unmarks the readings that are spikes."""
        cdef AugmentedModel system = self.system
        cdef int i, n = system.order
        cdef double error, variance, largest = 0, bias = 0
        for i in range(system.n_outputs):
            if not measured[i]:
                continue
            system.multiply(1, system.C + i * n, self.kalman.covariance, False, self.kalman.spare, 1, n, n)
            variance = max(dot(system.C + i * n, self.kalman.spare, n), 0) + system.noise[4 * i + MEASUREMENT]
            variance *= (self.innovation_scale * system.y_scale[i]) ** 2
            error = y[i] - system.y_centre[i] - system.y_scale[i] * self.kalman.expected[i]
            self.deviance += log(variance) + (STUDENT_FREEDOM + 1) * log1p(error * error / variance / STUDENT_FREEDOM)
            if self.is_spike(i, error, self.outlier_limits[i] + OUTLIER_SIGMAS * sqrt(variance)):
                measured[i] = False
                continue
            self.error_sums[i] += fabs(error)
            error /= sqrt(variance)
            self.bias[i] = BIAS_MEMORY * self.bias[i] + sqrt(1 - BIAS_MEMORY**2) * error
            largest, bias = max(largest, error * error), max(bias, fabs(self.bias[i]))
        self.mean_nis += (1 - NIS_MEMORY) * (largest - self.mean_nis)
        self.largest_bias = bias
        self.alarm = clamp((bias**2 - CALM_BIAS**2) / (FULL_ALARM**2 - CALM_BIAS**2), 0, 1)

    cdef inline bint is_spike(self, int output, double error, double limit) noexcept:
        """A spike comes at once and goes back. A rig leaves its model by degrees, and goes on."""
        if fabs(error) < limit + ABRUPT * fabs(self.last_errors[output]):
            self.bursts[output], self.last_errors[output] = 0, error
            return False
        if self.bursts[output] == 1 and error / self.spikes[output] > CONTINUED:
            self.bursts[output] = LONGEST_BURST
        self.bursts[output] += 1
        self.spikes[output] = error
        if self.bursts[output] > LONGEST_BURST:
            self.last_errors[output] = error
        return self.bursts[output] <= LONGEST_BURST

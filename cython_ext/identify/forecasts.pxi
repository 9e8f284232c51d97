# The predictions that a fit scores, for any StateSpace: a filter follows the samples, and free runs branch off it.
# Forward sensitivities give their gradients by the weights, with the filter's gains held fixed.

cdef enum:  # the columns of a window
    FIRST, BEGIN, SCORED, FREE, STOP, START

cpdef enum:  # where a window's state comes from
    AFRESH  # the rows before it
    FROM_FILTER  # the last window, as it was before that ran free
    ONWARD  # the end of the last window's free run


@cython.final
cdef class Forecasts(Memory):
    """One pass over windows of samples. `y` has no NaN: `measured` says which of its values are real."""

    cdef StateSpace system
    cdef KalmanFilter kalman
    cdef Feedback feedback
    cdef const double[:, ::1] y, u, residual_weights
    cdef const unsigned char[:, ::1] measured
    cdef const Py_ssize_t[:, ::1] windows
    cdef const Py_ssize_t[::1] slots
    cdef const int[::1] columns
    cdef double[:, ::1] predicted, jacobian, states
    cdef double[:, :, ::1] gains
    cdef bint replays
    cdef Py_ssize_t corrections
    cdef int width  # the number of weights that are differentiated by
    cdef double* sensitivity  # of the state
    cdef double* following
    cdef double* gradients  # of the scaled outputs
    cdef double* branch  # the state and its sensitivity where the latest free run left the filter

    def __init__(self, StateSpace system, y, measured, u, windows, slots, Feedback feedback):
        """A window is (first, begin, scored, free, stop, start), and predicts the rows from `scored` to `stop`.

        The filter is corrected by the rows from `begin` to `free`, and no row before `first` is read. The nth
        prediction goes to row slots[n]. With `feedback`, a free run's inputs answer its own outputs.
        """
        self.system, self.y, self.measured, self.u = system, y, measured, u
        self.windows, self.slots, self.feedback = windows, slots, feedback
        self.residual_weights = self.jacobian = self.states = self.gains = None

    def differentiate(self, traced, residual_weights, jacobian):
        """Have `run` fill `jacobian`: each scaled prediction's slopes by these weights, times its residual weight."""
        columns = np.full(self.system.n_weights, -1, np.intc)
        columns[traced] = np.arange(len(traced))
        self.columns, self.width = columns, len(traced)
        self.residual_weights, self.jacobian = residual_weights, jacobian

    def record(self, states):
        """Have `run` fill `states`, with a row for each prediction."""
        self.states = states

    def keep_gains(self, gains, bint replays):
        """Have `run` fill `gains`, by correction, state and output; or if it `replays`, correct by those instead."""
        self.gains, self.replays = gains, replays

    def run(self, const double[::1] weights, const double[:, ::1] noise, double[:, ::1] predicted):
        """With these weights and this noise table in place of the system's own. Other threads may run meanwhile."""
        cdef StateSpace system = self.system
        cdef int size = system.order * self.width
        self.sensitivity = self.reserve(3 * size + system.order + system.n_outputs * self.width)
        self.following = self.sensitivity + size
        self.branch = self.following + size
        self.gradients = self.branch + size + system.order
        self.predicted, self.corrections = predicted, 0
        if self.feedback is not None:
            self.feedback = self.feedback.fresh(self.width)
        system.weights, system.noise = &weights[0], &noise[0, 0]
        try:
            if self.width:
                system.trace(self.columns)
            self.kalman = KalmanFilter(system)
            with nogil:
                self.run_windows()
        finally:
            system.weights, system.noise = &system.own_weights[0], &system.own_noise[0, 0]

    cdef int run_windows(self) except -1 nogil:
        cdef Py_ssize_t w, row, first, begin, free, written = 0
        cdef int n = self.system.order, size = n * self.width
        cdef bint needs_covariance = not (self.kalman.exact or self.replays)
        cdef Slopes slopes
        for w in range(self.windows.shape[0]):
            first, begin = self.windows[w, FIRST], self.windows[w, BEGIN]
            if w == 0 or self.windows[w, START] == AFRESH:
                begin = min(max(begin, first + self.system.history), self.windows[w, SCORED])
                self.kalman.start(&self.y[0, 0], &self.measured[0, 0], &self.u[0, 0], first, begin - 1)
                memset(self.sensitivity, 0, size * sizeof(double))
            else:
                self.system.take_taps(&self.u[0, 0], first, begin - 1)
                if self.windows[w, START] == FROM_FILTER:
                    memcpy(self.kalman.x, self.branch, n * sizeof(double))
                    memcpy(self.sensitivity, self.branch + n, size * sizeof(double))
            free = self.windows[w, FREE]
            if self.feedback is not None:
                self.feedback.free = free
            for row in range(begin, self.windows[w, STOP]):
                if row == free:
                    memcpy(self.branch, self.kalman.x, n * sizeof(double))
                    memcpy(self.branch + n, self.sensitivity, size * sizeof(double))
                slopes = SMOOTH_SLOPES if self.width or (row < free and needs_covariance) else NO_SLOPES
                self.advance(first, row, slopes)
                if row >= self.windows[w, SCORED]:
                    self.emit(row, self.slots[written])
                    written += 1
                if row < free:
                    self.correct(row)
                elif self.feedback is not None:
                    self.feed_back(row)
        return 0

    cdef int advance(self, Py_ssize_t first, Py_ssize_t row, Slopes slopes) except -1 nogil:
        """From the row before, whose taps have been taken, to the outputs expected in this one."""
        cdef int n = self.system.order
        self.system.advance(self.kalman.x, slopes)
        if self.width:
            self.system.carry(self.sensitivity, self.following, self.width)
            self.sensitivity, self.following = self.following, self.sensitivity
            self.system.advance_by_weights(self.sensitivity, self.width)
            if self.feedback is not None and row > self.feedback.free:
                self.follow_shifted_taps(row - 1)
        self.system.take_taps(&self.u[0, 0], first, row)
        self.system.read(self.kalman.x, self.kalman.expected, slopes)
        if self.width:
            self.system.multiply(
                1, self.system.C, self.sensitivity, False, self.gradients, self.system.n_outputs, n, self.width
            )
            self.system.read_by_weights(self.gradients, self.width)
        return 0

    cdef void emit(self, Py_ssize_t row, Py_ssize_t slot) noexcept nogil:
        """Write this row's predictions, and any state and gradients that were asked for, to row `slot`."""
        cdef int i, j, ny = self.system.n_outputs
        cdef double* gradient = NULL
        cdef const double* scaled
        cdef double weight = 0
        if self.states is not None:
            memcpy(&self.states[slot, 0], self.kalman.x, self.system.order * sizeof(double))
        for i in range(ny):
            self.predicted[slot, i] = self.system.y_centre[i] + self.system.y_scale[i] * self.kalman.expected[i]
            if self.width:
                gradient, weight = &self.jacobian[slot * ny + i, 0], self.residual_weights[slot, i]
                scaled = self.gradients + i * self.width
                for j in range(self.width):
                    gradient[j] = weight * scaled[j]
            if self.feedback is not None and row >= self.feedback.free:
                self.feedback.discount(row, i, &self.predicted[slot, i], gradient, weight / self.system.y_scale[i])

    cdef void correct(self, Py_ssize_t row) noexcept nogil:
        """The filter's measurement update of the state and of its sensitivity."""
        cdef int i, n = self.system.order, ny = self.system.n_outputs
        cdef double[MOST_SIGNALS] innovations
        cdef double* x = self.kalman.x
        cdef double* gain = self.kalman.gain
        if self.replays:
            gain = &self.gains[self.corrections, 0, 0]
            for i in range(ny):
                innovations[i] = (self.y[row, i] - self.system.y_centre[i]) / self.system.y_scale[i]
                innovations[i] -= self.kalman.expected[i]
            for i in range(n):
                x[i] += dot(gain + i * ny, innovations, ny)
        else:
            self.kalman.predict_covariance()
            self.kalman.correct(&self.y[row, 0], &self.measured[row, 0], self.width > 0 or self.gains is not None)
            if self.gains is not None:
                memcpy(&self.gains[self.corrections, 0, 0], gain, n * ny * sizeof(double))
        self.corrections += 1
        if self.width:
            self.system.multiply(-1, gain, self.gradients, True, self.sensitivity, n, ny, self.width)

    cdef void feed_back(self, Py_ssize_t row) noexcept nogil:
        """Shift this row's inputs by the controller's answer to the run's outputs, and the taps with them."""
        cdef double* shift
        cdef double scale
        cdef double* taps = self.system.taps
        cdef int i, j
        for i in range(self.system.n_outputs):
            shift, scale = self.feedback.output(row, i), self.system.y_scale[i]
            shift[0] = self.system.y_centre[i] + scale * self.kalman.expected[i] - self.y[row, i]
            for j in range(self.width):
                shift[1 + j] = scale * self.gradients[i * self.width + j]
        self.feedback.answer(row, &self.u[row, 0])
        for i in range(self.system.n_taps):
            if row - self.system.tap_lags[i] >= self.feedback.free:
                taps[i] += self.feedback.input(row - self.system.tap_lags[i], self.system.tap_inputs[i])[0]

    cdef void follow_shifted_taps(self, Py_ssize_t row) noexcept nogil:
        """Add to the sensitivity what comes through the inputs' shifts, which depend on the weights too."""
        cdef int i, j, count = self.system.n_taps
        cdef const double* shift
        self.system.fill_B()
        for j in range(count):
            if row - self.system.tap_lags[j] >= self.feedback.free:
                shift = self.feedback.input(row - self.system.tap_lags[j], self.system.tap_inputs[j])
                for i in range(self.system.order):
                    if self.system.B[i * count + j] != 0:
                        axpy(self.system.B[i * count + j], shift + 1, self.sensitivity + i * self.width, self.width)

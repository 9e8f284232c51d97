# One member's equations: filter its state through measured rows, run free, and differentiate both.
# docs/models.md gives the equations. The state is in scaled units, and angles come and go unwrapped.

cdef enum:  # the columns of a window
    FIRST, BEGIN, SCORED, FREE, STOP

cdef enum:  # the columns of the noise table
    MEASUREMENT, PROCESS, LOAD, PERSISTENCE


cdef inline double bend(const double* curve, int knots, double x, double* slope) noexcept nogil:
    """A broken line through 0: curve is [slope, knot, kink, knot, kink, ...], and a kink acts below its knot."""
    cdef double value = curve[0] * x
    cdef int i
    slope[0] = curve[0]
    for i in range(1, 2 * knots, 2):
        value += curve[i + 1] * (max(curve[i] - x, 0) - max(curve[i], 0))
        if x < curve[i]:
            slope[0] -= curve[i + 1]
    return value


cdef inline void add_bend_gradient(const double* curve, int knots, double x, double scale, double* to) noexcept nogil:
    cdef int i
    to[0] += scale * x
    for i in range(1, 2 * knots, 2):
        to[i] += scale * curve[i + 1] * ((x < curve[i]) - (0 < curve[i]))
        to[i + 1] += scale * (max(curve[i] - x, 0) - max(curve[i], 0))


cdef double unbend(const double* curve, int knots, double y) noexcept nogil:
    """The x whose value is nearest y, and among several the one nearest y itself."""
    cdef double slope, probe, x, miss, best = y, least = 1e300
    cdef int i
    for i in range(2 * knots):
        probe = curve[1 + i // 2 * 2] + (0.001 if i % 2 else -0.001)
        miss = y - bend(curve, knots, probe, &slope)
        x = probe + miss / slope if fabs(slope) > 0.05 else probe
        miss = fabs(y - bend(curve, knots, x, &slope)) + 0.01 * fabs(x - y)
        if miss < least:
            best, least = x, miss
    return best


cdef class Dynamics(Memory):
    """The state is `lags` rows of outputs, newest first, and then a row of loads."""

    cdef readonly int n_features, n_weights
    cdef int ny, nu, lags, taps, hidden, input_knots, sensor_knots, history, n_states, first_step, first_tap
    cdef int mixing_at, hidden_at, inputs_at, sensors_at
    cdef int traced  # the weights that are differentiated by: all, or all before the hidden ones
    cdef const int[::1] delays, angles
    cdef const double[::1] y_centre, y_scale, step, u_centre, u_scale, low, high
    cdef FrozenForest forest
    cdef Feedback feedback  # only during a run
    cdef const double* weights
    cdef const double* noise
    cdef double* state
    cdef double* features
    cdef double* units
    cdef double* unit_slopes
    cdef double* slopes  # of one output's increment, by feature
    cdef double* transition  # of the new outputs, by state
    cdef double* covariance
    cdef double* product
    cdef double* sensitivity  # of the state, by weight
    cdef double* fresh

    def __init__(self, shape, scaling, low=None, high=None, FrozenForest forest=None):
        self.ny, self.nu = len(scaling.y_scale), len(shape.delays)
        self.lags, self.taps, self.hidden = shape.lags, shape.taps, shape.hidden
        self.input_knots, self.sensor_knots, self.history = shape.input_knots, shape.sensor_knots, shape.history
        self.delays, self.angles = np.array(shape.delays, np.intc), np.array(scaling.angles, np.intc)
        self.y_centre, self.y_scale, self.step = scaling.y_centre, scaling.y_scale, scaling.y_step
        self.u_centre, self.u_scale = scaling.u_centre, scaling.u_scale
        self.low, self.high, self.forest = low, high, forest
        self.n_states = (self.lags + 1) * self.ny
        self.first_step = 1 + self.ny + len(scaling.angles)
        self.first_tap = self.first_step + (self.lags - 1) * self.ny
        self.n_features = self.first_tap + self.taps * self.nu
        self.mixing_at = self.ny * self.n_features
        self.inputs_at = self.mixing_at + self.ny * self.hidden
        self.sensors_at = self.inputs_at + (self.nu * (1 + 2 * self.input_knots) if self.input_knots else 0)
        self.hidden_at = self.sensors_at + (self.ny * (1 + 2 * self.sensor_knots) if self.sensor_knots else 0)
        self.n_weights = self.hidden_at + self.hidden * self.n_features
        self.state = self.reserve(2 * self.n_states)
        self.features = self.reserve(self.n_features)
        self.slopes = self.reserve(self.n_features)
        self.units = self.reserve(self.hidden)
        self.unit_slopes = self.reserve(self.hidden)
        self.transition = self.reserve(self.ny * self.n_states)
        self.product = self.reserve(self.ny * self.n_states)
        self.covariance = self.reserve(self.n_states * self.n_states)

    def regressors(self, const double[::1] weights, const double[:, ::1] y, const double[:, ::1] u,
                   const Py_ssize_t[:] rows, const Py_ssize_t[:] firsts):
        """The features from which each of these rows is predicted, given measured outputs."""
        result = np.empty((len(rows), self.n_features))
        cdef double[:, ::1] table = result
        cdef Py_ssize_t i
        self.weights = &weights[0]
        for i in range(rows.shape[0]):
            self.load(&y[0, 0], firsts[i], rows[i])
            self.gather(&u[0, 0], firsts[i], rows[i])
            memcpy(&table[i, 0], self.features, self.n_features * sizeof(double))
        return result

    def run(self, const double[::1] weights, const double[:, ::1] noise, const double[:, ::1] y,
            const double[:, ::1] u, const Py_ssize_t[:, ::1] windows, double[:, ::1] predicted,
            const Py_ssize_t[::1] slots=None, double[:, ::1] jacobian=None, const double[:, ::1] emphasis=None,
            Feedback feedback=None):
        """For each window (first, begin, scored, free, stop), predict the rows from scored to stop.

        The state is loaded from the rows before `begin` and corrected by the rows before `free`; no row before
        `first` is read. A window that begins where the last ran free takes up its filter. The nth prediction goes to
        row n, or slots[n]. `jacobian` gets the scaled gradient of each number, times its `emphasis`, with the filter's
        gains held fixed. It may leave out the columns of the hidden weights. With `feedback`, which needs `y` for
        every row, a free run's inputs answer its own outputs.
        """
        cdef Py_ssize_t w, row, first, begin, free = -1, written = 0, slot
        cdef bint tracing = jacobian is not None, exact = self.sensor_knots == 0
        self.weights, self.noise = &weights[0], &noise[0, 0]
        for w in range(self.ny):
            exact &= noise[w, MEASUREMENT] == 0 and noise[w, LOAD] == 0
        cdef double[::1] gradients
        if tracing:
            self.traced = jacobian.shape[1]
            gradients = np.empty((2 * self.n_states + self.ny) * self.traced)
            self.fresh, self.sensitivity = &gradients[0], &gradients[self.ny * self.traced]
        self.feedback = feedback
        if feedback is not None:
            feedback.prepare(self.traced if tracing else 0)
        for w in range(windows.shape[0]):
            first, begin = windows[w, FIRST], windows[w, BEGIN]
            if begin == free:
                self.copy(self.n_states, 0, tracing)
            else:
                begin = min(max(begin, first + self.history), windows[w, SCORED])
                self.load(&y[0, 0], first, begin)
                self.doubt(tracing)
            free = windows[w, FREE]
            if feedback is not None:
                feedback.free = free
            for row in range(begin, windows[w, STOP]):
                if row == free:
                    self.copy(0, self.n_states, tracing)
                self.gather(&u[0, 0], first, row)
                self.advance(&u[0, 0], first, row, row < free and not exact, tracing)
                if row >= windows[w, SCORED]:
                    slot = written if slots is None else slots[written]
                    written += 1
                    if tracing:
                        self.emit(row, &predicted[slot, 0], &jacobian[slot * self.ny, 0], &emphasis[slot, 0])
                    else:
                        self.emit(row, &predicted[slot, 0], NULL, NULL)
                if row < free and exact:
                    self.believe(&y[row, 0], tracing)
                elif row < free:
                    self.spread()
                    self.correct(&y[row, 0], tracing)
                elif feedback is not None:
                    self.feed_back(&y[row, 0], &u[row, 0], row, tracing)
            if windows[w, STOP] == free:
                free = -1
        self.feedback = None

    @cython.final
    cdef void feed_back(self, const double* y, const double* u, Py_ssize_t row, bint tracing) noexcept nogil:
        cdef double slope, value
        cdef double* shift
        cdef int i
        for i in range(self.ny):
            shift = self.feedback.output(row, i)
            value = self.read(i, &slope, shift + 1 if tracing else NULL, self.y_scale[i])
            shift[0] = self.y_centre[i] + self.y_scale[i] * value - y[i]
        self.feedback.answer(row, u)

    @cython.final
    cdef void copy(self, int source, int target, bint tracing) noexcept nogil:
        """The state and its sensitivity have room for a second copy, kept while a window runs free."""
        cdef int n = self.n_states, p = self.traced
        memcpy(self.state + target, self.state + source, n * sizeof(double))
        if tracing:
            memcpy(self.sensitivity + target * p, self.sensitivity + source * p, n * p * sizeof(double))

    @cython.final
    cdef inline const double* sensor(self, int output) noexcept nogil:
        return self.weights + self.sensors_at + output * (1 + 2 * self.sensor_knots)

    @cython.final
    cdef inline double tap(self, const double* u, Py_ssize_t first, Py_ssize_t row, int i, int lag) noexcept nogil:
        cdef double value = u[max(row - 1 - self.delays[i] - lag, first) * self.nu + i]
        cdef const double* shift = self.tap_shift(row, i, lag)
        return (value + (0 if shift == NULL else shift[0]) - self.u_centre[i]) / self.u_scale[i]

    @cython.final
    cdef inline const double* tap_shift(self, Py_ssize_t row, int i, int lag) noexcept nogil:
        row -= 1 + self.delays[i] + lag
        return NULL if self.feedback is None or row < self.feedback.free else self.feedback.input(row, i)

    @cython.final
    cdef inline const double* input_curve(self, int i) noexcept nogil:
        return self.weights + self.inputs_at + i * (1 + 2 * self.input_knots)

    @cython.final
    cdef void load(self, const double* y, Py_ssize_t first, Py_ssize_t row) noexcept nogil:
        cdef int lag, i
        cdef double value
        for lag in range(self.lags):
            for i in range(self.ny):
                value = (y[max(row - 1 - lag, first) * self.ny + i] - self.y_centre[i]) / self.y_scale[i]
                self.state[lag * self.ny + i] = (
                    unbend(self.sensor(i), self.sensor_knots, value) if self.sensor_knots else value
                )
        memset(self.state + self.lags * self.ny, 0, self.ny * sizeof(double))

    @cython.final
    cdef void doubt(self, bint tracing) noexcept nogil:
        """The covariance of a state just loaded. Behind a bent sensor, a reading says little."""
        cdef int i, n = self.n_states
        cdef const double* noise
        if tracing:
            memset(self.sensitivity, 0, n * self.traced * sizeof(double))
        memset(self.covariance, 0, n * n * sizeof(double))
        for i in range(n):
            noise = self.noise + 4 * (i % self.ny)
            self.covariance[i * n + i] = (
                noise[LOAD] if i >= n - self.ny else noise[MEASUREMENT] + (self.sensor_knots > 0)
            )

    @cython.final
    cdef void gather(self, const double* u, Py_ssize_t first, Py_ssize_t row) noexcept nogil:
        cdef int i, j, ny = self.ny
        cdef double* x = self.features
        cdef double* z = self.state
        cdef double value, slope
        x[0] = 1
        for i in range(ny):
            x[1 + i] = z[i]
        for i in range(self.angles.shape[0]):
            j = self.angles[i]
            x[1 + j], x[1 + ny + i] = sin(z[j]), cos(z[j])
        x += self.first_step
        for j in range(self.lags - 1):
            for i in range(ny):
                x[i] = (z[i] - z[ny + i]) / self.step[i]
            x += ny
            z += ny
        for i in range(self.nu):
            for j in range(self.taps):
                value = self.tap(u, first, row, i, j)
                if self.input_knots:
                    value = bend(self.input_curve(i), self.input_knots, value, &slope)
                x[j] = value
            x += self.taps

    @cython.final
    cdef void advance(
        self, const double* u, Py_ssize_t first, Py_ssize_t row, bint filtering, bint tracing
    ) noexcept nogil:
        """One sample on. O(ny (features + hidden) + hidden features), and O(ny states weights) when tracing."""
        cdef int i, ny = self.ny, nx = self.n_features, p = self.traced, loads = self.lags * self.ny
        cdef double[MOST_SIGNALS] following
        cdef double drive, damping
        cdef bint stopped
        for i in range(self.hidden):
            drive = dot(self.weights + self.hidden_at + i * nx, self.features, nx)
            damping = 1 / sqrt(1 + drive * drive)
            self.units[i], self.unit_slopes[i] = drive * damping, damping * damping * damping
        if self.forest is not None:
            self.forest.predict(self.features + 1, following)
        for i in range(ny):
            drive = self.state[loads + i] + (0 if self.forest is None else following[i])
            drive += dot(self.weights + i * nx, self.features, nx)
            drive += dot(self.weights + self.mixing_at + i * self.hidden, self.units, self.hidden)
            following[i] = self.state[i] + self.step[i] * drive
            stopped = not self.low[i] <= following[i] <= self.high[i]
            if stopped:
                following[i] = self.high[i] if following[i] > self.high[i] else self.low[i]
                memset(self.transition + i * self.n_states, 0, self.n_states * sizeof(double))
                if tracing:
                    memset(self.fresh + i * p, 0, p * sizeof(double))
            elif filtering or tracing:
                self.differentiate(i)
                if tracing:
                    self.trace(i, u, first, row)
        for i in range(loads - 1, ny - 1, -1):
            self.state[i] = self.state[i - ny]
        for i in range(ny):
            self.state[i] = following[i]
            self.state[loads + i] *= self.noise[4 * i + PERSISTENCE]
        if tracing:
            self.shift_rows(self.sensitivity, self.fresh, p)

    @cython.final
    cdef void shift_rows(self, double* table, const double* newest, int width) noexcept nogil:
        """Do to a table with a row for each state what one sample does to the state."""
        cdef int i, j, block = self.ny * width
        cdef double* row = table + self.lags * block
        cdef double persistence
        memmove(table + block, table, (self.lags - 1) * block * sizeof(double))
        memcpy(table, newest, block * sizeof(double))
        for i in range(self.ny):
            persistence = self.noise[4 * i + PERSISTENCE]
            for j in range(width):
                row[j] *= persistence
            row += width

    @cython.final
    cdef void differentiate(self, int output) noexcept nogil:
        """Fill `slopes`, and this output's row of `transition`."""
        cdef int i, j, ny = self.ny, nx = self.n_features
        cdef double* row = self.transition + output * self.n_states
        cdef const double* mixing = self.weights + self.mixing_at + output * self.hidden
        cdef double slope, step = self.step[output]
        memcpy(self.slopes, self.weights + output * nx, nx * sizeof(double))
        for i in range(self.hidden):
            if mixing[i] != 0:
                axpy(mixing[i] * self.unit_slopes[i], self.weights + self.hidden_at + i * nx, self.slopes, nx)
        for i in range(ny):
            row[i] = step * self.slopes[1 + i]
            row[self.lags * ny + i] = 0
        for i in range(self.angles.shape[0]):
            j = self.angles[i]
            row[j] = row[j] * self.features[1 + ny + i] - step * self.slopes[1 + ny + i] * self.features[1 + j]
        for j in range(self.lags - 1):
            for i in range(ny):
                slope = step * self.slopes[self.first_step + j * ny + i] / self.step[i]
                row[j * ny + i] += slope
                row[j * ny + ny + i] = -slope
        row[output] += 1
        row[self.lags * ny + output] = step

    @cython.final
    cdef void trace(self, int output, const double* u, Py_ssize_t first, Py_ssize_t row) noexcept nogil:
        """The gradient of this output's next value, through the state and directly."""
        cdef int i, j, nx = self.n_features, p = self.traced
        cdef const double* curve
        cdef const double* shift
        cdef double pull, slope, value
        cdef double* gradient = self.fresh + output * p
        cdef const double* through = self.transition + output * self.n_states
        cdef const double* mixing = self.weights + self.mixing_at + output * self.hidden
        cdef double step = self.step[output]
        memset(gradient, 0, p * sizeof(double))
        for i in range(self.n_states):
            if through[i] != 0:
                axpy(through[i], self.sensitivity + i * p, gradient, p)
        axpy(step, self.features, gradient + output * nx, nx)
        axpy(step, self.units, gradient + self.mixing_at + output * self.hidden, self.hidden)
        for i in range(self.hidden if p > self.hidden_at else 0):
            axpy(step * mixing[i] * self.unit_slopes[i], self.features, gradient + self.hidden_at + i * nx, nx)
        for i in range(self.nu if self.input_knots or self.feedback is not None else 0):
            curve = self.input_curve(i)
            for j in range(self.taps):
                pull, slope = step * self.slopes[self.first_tap + i * self.taps + j], 1
                if self.input_knots:
                    value = self.tap(u, first, row, i, j)
                    add_bend_gradient(curve, self.input_knots, value, pull, gradient + (curve - self.weights))
                    bend(curve, self.input_knots, value, &slope)
                shift = self.tap_shift(row, i, j)
                if shift != NULL:
                    axpy(pull * slope / self.u_scale[i], shift + 1, gradient, p)

    @cython.final
    cdef inline double read(self, int output, double* slope, double* gradient, double emphasis) noexcept nogil:
        """What the sensor shows, its slope, and unless NULL its gradient."""
        cdef int j, p = self.traced
        cdef double value = self.state[output], scale = 1
        cdef const double* inner = self.sensitivity + output * p
        if self.sensor_knots:
            value = bend(self.sensor(output), self.sensor_knots, value, &scale)
        slope[0] = scale
        if gradient != NULL:
            scale *= emphasis
            for j in range(p):
                gradient[j] = scale * inner[j]
            if self.sensor_knots:
                add_bend_gradient(
                    self.sensor(output), self.sensor_knots, self.state[output], emphasis,
                    gradient + (self.sensor(output) - self.weights),
                )
        return value

    @cython.final
    cdef void emit(self, Py_ssize_t row, double* predicted, double* jacobian, const double* emphasis) noexcept nogil:
        cdef double slope, weight = 0
        cdef double* gradient = NULL
        cdef int i
        for i in range(self.ny):
            if jacobian != NULL:
                gradient, weight = jacobian + i * self.traced, emphasis[i]
            predicted[i] = self.y_centre[i] + self.y_scale[i] * self.read(i, &slope, gradient, weight)
            if self.feedback is not None and row >= self.feedback.free:
                self.feedback.discount(row, i, predicted + i, gradient, weight / self.y_scale[i])

    @cython.final
    cdef void believe(self, const double* measured, bint tracing) noexcept nogil:
        """What the filter comes to when readings are exact."""
        cdef int i
        for i in range(self.ny):
            self.state[i] = (measured[i] - self.y_centre[i]) / self.y_scale[i]
        if tracing:
            memset(self.sensitivity, 0, self.ny * self.traced * sizeof(double))

    @cython.final
    cdef void spread(self) noexcept nogil:
        """The Kalman filter's P = F P F' + Q, where most of F only shifts. O(ny states^2)."""
        cdef int i, j, n = self.n_states, ny = self.ny, loads = self.lags * self.ny
        cdef double[MOST_SIGNALS] newest
        cdef double* row
        cdef const double* noise
        memset(self.product, 0, ny * n * sizeof(double))
        for i in range(ny):
            for j in range(n):
                axpy(self.transition[i * n + j], self.covariance + j * n, self.product + i * n, n)
        self.shift_rows(self.covariance, self.product, n)
        for j in range(n):
            row = self.covariance + j * n
            for i in range(ny):
                # Below the first rows, symmetry gives the entry.
                newest[i] = dot(self.transition + i * n, row, n) if j < ny else self.covariance[i * n + j]
            for i in range(loads - 1, ny - 1, -1):
                row[i] = row[i - ny]
            for i in range(ny):
                row[i] = newest[i]
                row[loads + i] *= self.noise[4 * i + PERSISTENCE]
        for i in range(ny):
            noise = self.noise + 4 * i
            self.covariance[i * n + i] += noise[PROCESS]
            self.covariance[(loads + i) * (n + 1)] += noise[LOAD] * (1 - noise[PERSISTENCE] * noise[PERSISTENCE])

    @cython.final
    cdef void correct(self, const double* measured, bint tracing) noexcept nogil:
        """The Kalman update, one output at a time. O(ny states^2)."""
        cdef int i, j, n = self.n_states, p = self.traced
        cdef double slope, error, variance, gain
        cdef double* column = self.product
        for i in range(self.ny):
            error = (measured[i] - self.y_centre[i]) / self.y_scale[i]
            error -= self.read(i, &slope, self.fresh if tracing else NULL, 1)
            for j in range(n):
                column[j] = slope * self.covariance[i * n + j]
            variance = slope * column[i] + self.noise[4 * i + MEASUREMENT]
            if not 1e-100 < variance < 1e100:
                continue
            variance = 1 / variance
            for j in range(n):
                gain = column[j] * variance
                self.state[j] += gain * error
                axpy(-gain, column, self.covariance + j * n, n)
                if tracing:
                    axpy(-gain, self.fresh, self.sensitivity + j * p, p)

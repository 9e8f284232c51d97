# A NARX model: the next outputs from past outputs and inputs. docs/models.md gives the equations.
# The state is `lags` rows of scaled outputs, newest first, and then a row of loads on their increments.

cdef double TREE_PROBE = 1e-6  # of a feature's size: the step of a finite difference


cdef class Narx(StateSpace):
    """The compiled `NarxModel`. A subclass may ask for `contexts` more states, which follow the loads."""
    def __init__(self, shape, scaling, weights, noise, limits, FrozenForest forest=None, int contexts=0):
        cdef int i, ny = len(scaling.y_scale), nu = len(shape.delays)
        taps = [(which, delay + lag) for which, delay in enumerate(shape.delays) for lag in range(shape.taps)]
        order = (shape.lags + 1) * ny + contexts
        StateSpace.__init__(self, order, ny + contexts, nu, taps, scaling.y_centre, scaling.y_scale, weights, noise)
        self.lags, self.taps_each, self.hidden, self.history = shape.lags, shape.taps, shape.hidden, shape.history
        self.input_knots, self.sensor_knots = shape.input_knots, shape.sensor_knots
        self.curved_sensor, self.shows_state = self.sensor_knots > 0, self.sensor_knots == 0
        self.y_step, self.u_centre, self.u_scale = scaling.y_step, scaling.u_centre, scaling.u_scale
        self.angles, self.limits, self.forest = np.array(scaling.angles, np.intc), limits, forest
        self.first_step = 1 + ny + len(scaling.angles)
        self.first_tap = self.first_step + (self.lags - 1) * ny
        self.factors = np.array(shape.products, np.intc).reshape(-1, 2)
        self.n_features = self.first_tap + self.n_taps + len(shape.products)
        self.mixing_at = ny * self.n_features
        self.inputs_at = self.mixing_at + ny * self.hidden
        self.sensors_at = self.inputs_at + nu * curve_size(self.input_knots)
        self.hidden_at = self.sensors_at + ny * curve_size(self.sensor_knots)
        self.features = self.reserve((1 + ny) * self.n_features + 2 * (self.n_taps + self.hidden))
        self.slopes = self.features + self.n_features
        self.scaled_taps = self.slopes + ny * self.n_features
        self.tap_slopes = self.scaled_taps + self.n_taps
        self.units = self.tap_slopes + self.n_taps
        self.unit_slopes = self.units + self.hidden
        for i in range(ny):
            self.C[i * self.order + i] = self.mobilities[i] = 1
        for i in range(nu):
            self.gains[i] = 1

    def regressors(self, const double[:, ::1] y, const double[:, ::1] u, const Py_ssize_t[:] rows,
                   const Py_ssize_t[:] firsts):
        """The features from which each of these rows is predicted, given measured outputs."""
        result = np.empty((len(rows), self.n_features))
        cdef double[:, ::1] table = result
        cdef double[::1] x = np.empty(2 * self.order)
        cdef Py_ssize_t i
        for i in range(rows.shape[0]):
            self.start(&y[0, 0], firsts[i], rows[i] - 1, &x[0], &x[self.order])
            self.take_taps(&u[0, 0], firsts[i], rows[i] - 1)
            self.gather(&x[0])
            memcpy(&table[i, 0], self.features, self.n_features * sizeof(double))
        return result

    cdef bint start(
        self, const double* y, Py_ssize_t first, Py_ssize_t row, double* x, double* variances
    ) noexcept nogil:
        """The state straight from the readings. Behind a curved sensor they say little, so its variance is large."""
        cdef int lag, i, ny = self.n_outputs
        cdef const double* sensor
        for i in range(ny):
            sensor = self.weights + self.sensors_at + i * curve_size(self.sensor_knots)
            for lag in range(self.lags):
                x[lag * ny + i] = (y[max(row - lag, first) * ny + i] - self.y_centre[i]) / self.y_scale[i]
                if self.sensor_knots:
                    x[lag * ny + i] = invert_curve(sensor, self.sensor_knots, x[lag * ny + i])
                variances[lag * ny + i] = self.noise[NOISE_COLUMNS * i + MEASUREMENT] + self.curved_sensor
            x[self.lags * ny + i], variances[self.lags * ny + i] = 0, self.noise[NOISE_COLUMNS * i + LOAD]
        return False

    @cython.final
    cdef void gather(self, const double* z) noexcept nogil:
        """Fill `features` from a state and `taps`."""
        cdef int i, j, at = 0, ny = self.n_outputs
        cdef double* x = self.features
        cdef const double* curve
        x[0] = 1
        for i in range(ny):
            x[1 + i] = z[i]
        for i in range(self.angles.shape[0]):
            j = self.angles[i]
            x[1 + j], x[1 + ny + i] = sin(z[j]), cos(z[j])
        x += self.first_step
        for j in range(self.lags - 1):
            for i in range(ny):
                x[i] = (z[i] - z[ny + i]) / self.y_step[i]
            x += ny
            z += ny
        for i in range(self.n_inputs):
            curve = self.weights + self.inputs_at + i * curve_size(self.input_knots)
            for j in range(self.taps_each):
                x[at] = (self.taps[at] - self.u_centre[i]) / self.u_scale[i]
                if self.input_knots:
                    self.scaled_taps[at] = x[at]
                    x[at] = piecewise_linear(curve, self.input_knots, x[at], self.tap_slopes + at)
                if self.gains[i] != 1:
                    x[at] = self.rests[i] + self.gains[i] * (x[at] - self.rests[i])
                at += 1
        for i in range(self.factors.shape[0]):
            x[at + i] = self.features[self.factors[i, 0]] * self.features[self.factors[i, 1]]

    cdef int advance(self, double* x, Slopes slopes) except -1 nogil:
        """One sample on. O(outputs (features + hidden) + hidden features)."""
        cdef int i, ny = self.n_outputs, nx = self.n_features, loads = self.lags * ny
        cdef double[MOST_SIGNALS] following
        cdef double drive, inverse_root
        self.gather(x)
        for i in range(self.hidden):
            drive = dot(self.weights + self.hidden_at + i * nx, self.features, nx)
            inverse_root = 1 / sqrt(1 + drive * drive)  # a unit is the algebraic sigmoid, x / sqrt(1 + x^2)
            self.units[i], self.unit_slopes[i] = drive * inverse_root, inverse_root * inverse_root * inverse_root
        if self.forest is not None:
            self.forest.predict(self.features + 1, following)
        if slopes != NO_SLOPES:
            memcpy(self.slopes, self.weights, ny * nx * sizeof(double))
            if slopes == ALL_SLOPES and self.forest is not None:
                self.differentiate_trees()
        for i in range(ny):
            drive = x[loads + i] + (0 if self.forest is None else following[i])
            drive += dot(self.weights + i * nx, self.features, nx)
            drive += dot(self.weights + self.mixing_at + i * self.hidden, self.units, self.hidden)
            following[i] = x[i] + self.y_step[i] * drive
            self.stopped[i] = not self.limits[0, i] <= following[i] <= self.limits[1, i]
            if self.stopped[i]:
                following[i] = self.limits[1, i] if following[i] > self.limits[1, i] else self.limits[0, i]
                memset(self.A + i * self.order, 0, self.order * sizeof(double))
                memset(self.slopes + i * nx, 0, nx * sizeof(double))
            elif slopes != NO_SLOPES:
                self.differentiate(i)
        for i in range(loads - 1, ny - 1, -1):
            x[i] = x[i - ny]
        for i in range(ny):
            x[i] = following[i]
            x[loads + i] *= self.noise[NOISE_COLUMNS * i + PERSISTENCE]
        return 0

    @cython.final
    cdef void differentiate_trees(self) noexcept nogil:
        """Add the forest's slopes by each feature to `slopes`, by finite differences."""
        cdef double[MOST_SIGNALS] here, beside
        cdef double kept, probe
        cdef int i, j
        self.forest.predict(self.features + 1, here)
        for j in range(1, self.n_features):
            kept, probe = self.features[j], TREE_PROBE * (1 + fabs(self.features[j]))
            self.features[j] = kept + probe
            self.forest.predict(self.features + 1, beside)
            self.features[j] = kept
            for i in range(self.n_outputs):
                self.slopes[i * self.n_features + j] += (beside[i] - here[i]) / probe

    @cython.final
    cdef void differentiate(self, int output) noexcept nogil:
        """Finish this output's row of `slopes`, and fill its row of A."""
        cdef int i, j, ny = self.n_outputs, nx = self.n_features
        cdef double* row = self.A + output * self.order
        cdef double* slopes = self.slopes + output * nx
        cdef const double* mixing = self.weights + self.mixing_at + output * self.hidden
        cdef double slope, step = self.y_step[output]
        for i in range(self.hidden):
            if mixing[i] != 0:
                axpy(mixing[i] * self.unit_slopes[i], self.weights + self.hidden_at + i * nx, slopes, nx)
        for i in range(self.factors.shape[0] - 1, -1, -1):
            slope = slopes[self.first_tap + self.n_taps + i]
            for j in range(2):
                slopes[self.factors[i, j]] += slope * self.features[self.factors[i, 1 - j]]
        for i in range(ny):
            row[i] = step * slopes[1 + i]
        for i in range(self.angles.shape[0]):
            j = self.angles[i]
            row[j] = row[j] * self.features[1 + ny + i] - step * slopes[1 + ny + i] * self.features[1 + j]
        for j in range(self.lags - 1):
            for i in range(ny):
                slope = step * slopes[self.first_step + j * ny + i] / self.y_step[i]
                row[j * ny + i] += slope
                row[j * ny + ny + i] = -slope
        row[output] += 1
        row[self.lags * ny + output] = step

    cdef void read(self, const double* x, double* y, Slopes slopes) noexcept nogil:
        cdef int i
        for i in range(self.n_outputs):
            y[i] = self.levels[i] = x[i]
            if self.sensor_knots:
                y[i] = piecewise_linear(
                    self.weights + self.sensors_at + i * curve_size(self.sensor_knots), self.sensor_knots, x[i],
                    self.C + i * self.order + i,
                )

    cdef void disturb(self, double* covariance) noexcept nogil:
        cdef int i
        for i in range(self.n_outputs):
            covariance[i * self.order + i] += self.noise[NOISE_COLUMNS * i + PROCESS]

    cdef void carry(self, const double* table, double* following, int width) noexcept nogil:
        """Only the first rows of A are stored. The others shift the outputs and fade the loads."""
        cdef int i, j, ny = self.n_outputs, at = self.lags * ny * width
        cdef double persistence
        self.multiply(1, self.A, table, False, following, ny, self.order, width)
        memcpy(following + ny * width, table, (at - ny * width) * sizeof(double))
        for i in range(ny):
            persistence = self.noise[NOISE_COLUMNS * i + PERSISTENCE]
            for j in range(at, at + width):
                following[j] = persistence * table[j]
            at += width

    cdef void fill_B(self) noexcept nogil:
        cdef int i, j
        for i in range(self.n_outputs):
            for j in range(self.n_taps):
                self.B[i * self.n_taps + j] = (
                    self.y_step[i] * self.slopes[i * self.n_features + self.first_tap + j]
                    * (self.tap_slopes[j] if self.input_knots else 1)
                    * self.gains[self.tap_inputs[j]] / self.u_scale[self.tap_inputs[j]]
                )

    cdef void advance_by_weights(self, double* table, int width) noexcept nogil:
        cdef int output, i, at, ny = self.n_outputs, nx = self.n_features, size = curve_size(self.input_knots)
        cdef double[LONGEST_CURVE] gradient
        cdef const double* mixing
        cdef double* row
        cdef double step
        for output in range(ny):
            if self.stopped[output]:
                continue
            row, step = table + output * width, self.y_step[output] * self.mobilities[output]
            mixing = self.weights + self.mixing_at + output * self.hidden
            self.scatter(step, self.features, output * nx, nx, row)
            self.scatter(step, self.units, self.mixing_at + output * self.hidden, self.hidden, row)
            for i in range(self.hidden):
                if mixing[i] != 0:
                    at = self.hidden_at + i * nx
                    self.scatter(step * mixing[i] * self.unit_slopes[i], self.features, at, nx, row)
        for i in range(self.n_taps if size else 0):
            at = self.inputs_at + self.tap_inputs[i] * size
            curve_gradient(self.weights + at, self.input_knots, self.scaled_taps[i], gradient)
            for output in range(ny):
                step = self.y_step[output] * self.slopes[output * nx + self.first_tap + i]
                self.scatter(step * self.gains[self.tap_inputs[i]], gradient, at, size, table + output * width)

    cdef void read_by_weights(self, double* rows, int width) noexcept nogil:
        cdef double[LONGEST_CURVE] gradient
        cdef int i, size = curve_size(self.sensor_knots)
        for i in range(self.n_outputs if size else 0):
            curve_gradient(self.weights + self.sensors_at + i * size, self.sensor_knots, self.levels[i], gradient)
            self.scatter(1, gradient, self.sensors_at + i * size, size, rows + i * width)

# A state-space model whose states are not measured. docs/models.md gives the equations.
# The state is `n` latent states, and then a load on each output's reading.


@cython.final
cdef class Latent(StateSpace):
    """The compiled `LatentModel`. Its arguments are that class's fields."""
    cdef int n, hidden, input_knots, sensor_knots, n_features, mixing_at, inputs_at, sensors_at, hidden_at
    cdef bint evaluated
    cdef const unsigned char[::1] hinges
    cdef const double[::1] u_centre, u_scale
    cdef const double[:, ::1] limits, rest, disturbances
    cdef double* features  # 1, the states and the curved inputs
    cdef double* units
    cdef double* evaluated_taps
    cdef double* scaled_taps
    cdef double* tap_slopes
    cdef double* unit_slopes
    cdef double* slopes  # of each new state and then each output, by feature
    cdef double* scales  # for each of those rows: 0 for a state at its limit, or the slope of an output's sensor
    cdef double[MOST_SIGNALS] levels
    cdef const int[:, ::1] direct  # for each traced weight of an equation: its row, its feature or unit, its column
    cdef const int[:, ::1] inner  # for each traced weight of a unit: that unit, and its feature
    cdef const double[:, ::1] inner_mixing  # for each of those, its unit's weight in each equation
    cdef double[::1] inner_slopes
    cdef int first_output_slope, first_inner

    def __init__(self, shape, scaling, weights, noise, limits, disturbances, rest):
        cdef int i, n = shape.states, ny = len(scaling.y_scale), nu = len(shape.delays)
        taps = list(enumerate(shape.delays))
        StateSpace.__init__(self, n + ny, ny, nu, taps, scaling.y_centre, scaling.y_scale, weights, noise)
        self.n, self.hidden, self.hinges = n, len(shape.hinges), np.array(shape.hinges, np.uint8)
        self.history, self.latent = 1 + max(shape.delays, default=0), True
        self.input_knots, self.sensor_knots = shape.input_knots, shape.sensor_knots
        self.u_centre, self.u_scale = scaling.u_centre, scaling.u_scale
        self.limits, self.disturbances, self.rest = limits, disturbances, rest
        self.n_features = 1 + n + nu
        self.mixing_at = (n + ny) * self.n_features
        self.inputs_at = self.mixing_at + (n + ny) * self.hidden
        self.sensors_at = self.inputs_at + nu * curve_size(self.input_knots)
        self.hidden_at = self.sensors_at + ny * curve_size(self.sensor_knots)
        self.features = self.reserve(self.n_features + 3 * nu + 2 * self.hidden + (n + ny) * (self.n_features + 1))
        self.units = self.features + self.n_features
        self.evaluated_taps = self.units + self.hidden
        self.scaled_taps = self.evaluated_taps + nu
        self.tap_slopes = self.scaled_taps + nu
        self.unit_slopes = self.tap_slopes + nu
        self.scales = self.unit_slopes + self.hidden
        self.slopes = self.scales + n + ny
        self.features[0] = 1
        for i in range(ny):
            self.C[i * self.order + n + i] = 1

    cdef bint start(
        self, const double* y, Py_ssize_t first, Py_ssize_t row, double* x, double* variances
    ) noexcept nogil:
        """At rest where the reading is, with the variance of 1 that the states have over all the samples."""
        cdef double[MOST_SIGNALS + 1] levels
        cdef int i, ny = self.n_outputs, size = curve_size(self.sensor_knots)
        cdef const double* sensor
        self.evaluated, levels[0] = False, 1
        for i in range(ny):
            levels[1 + i] = (y[row * ny + i] - self.y_centre[i]) / self.y_scale[i]
            if size:
                sensor = self.weights + self.sensors_at + i * size
                levels[1 + i] = invert_curve(sensor, self.sensor_knots, levels[1 + i])
            x[self.n + i], variances[self.n + i] = 0, self.noise[NOISE_COLUMNS * i + LOAD]
        for i in range(self.n):
            x[i], variances[i] = dot(&self.rest[i, 0], levels, 1 + ny), 1
        return True

    cdef void evaluate(self, const double* x) noexcept nogil:
        """Fill `features`. In a free run, `advance` follows `read` at the same point, and finds them filled."""
        cdef int i, n = self.n, nu = self.n_inputs
        cdef double* v = self.features + 1 + n
        cdef double drive, root
        if self.evaluated and self.hidden and not (
            memcmp(x, self.features + 1, n * sizeof(double))
            or memcmp(self.taps, self.evaluated_taps, nu * sizeof(double))
        ):
            return
        self.evaluated = True
        for i in range(n):
            self.features[1 + i] = x[i]
        for i in range(nu):
            self.evaluated_taps[i], self.tap_slopes[i] = self.taps[i], 1
            v[i] = self.scaled_taps[i] = (self.taps[i] - self.u_centre[i]) / self.u_scale[i]
            if self.input_knots:
                v[i] = piecewise_linear(
                    self.weights + self.inputs_at + i * curve_size(self.input_knots), self.input_knots, v[i],
                    self.tap_slopes + i,
                )
        for i in range(self.hidden):
            drive = dot(self.weights + self.hidden_at + i * self.n_features, self.features, self.n_features)
            root = sqrt(1 + drive * drive)
            if self.hinges[i]:  # a soft hinge is sqrt(1 + x^2) - 1, and a sigmoid is its derivative
                self.units[i], self.unit_slopes[i] = root - 1, drive / root
            else:
                root = 1 / root
                self.units[i], self.unit_slopes[i] = drive * root, root * root * root

    cdef inline double equation(self, int row) noexcept nogil:
        cdef double linear = dot(self.weights + row * self.n_features, self.features, self.n_features)
        return linear + dot(self.weights + self.mixing_at + row * self.hidden, self.units, self.hidden)

    cdef double* differentiate(self, int row) noexcept nogil:
        """Fill and return one row of `slopes`, before its scale."""
        cdef const double* mixing = self.weights + self.mixing_at + row * self.hidden
        cdef double* slopes = self.slopes + row * self.n_features
        cdef int i
        memcpy(slopes, self.weights + row * self.n_features, self.n_features * sizeof(double))
        for i in range(self.hidden):
            if mixing[i] != 0:
                axpy(
                    mixing[i] * self.unit_slopes[i], self.weights + self.hidden_at + i * self.n_features,
                    slopes, self.n_features,
                )
        return slopes

    cdef void fill_by_taps(self, int first, int count, double* matrix) noexcept nogil:
        """The Jacobian by the taps of `count` equations from `first`: B for the states', D for the outputs'."""
        cdef int i, j, nu = self.n_inputs
        for i in range(first, first + count):
            for j in range(nu):
                matrix[j] = self.scales[i] * self.slopes[i * self.n_features + 1 + self.n + j]
                matrix[j] *= self.tap_slopes[j] / self.u_scale[j]
            matrix += nu

    cdef int advance(self, double* x, Slopes slopes) except -1 nogil:
        cdef int i, j, n = self.n
        cdef const double* by_feature
        self.evaluate(x)
        for i in range(n):
            x[i] = self.equation(i)
            self.scales[i] = self.limits[0, i] <= x[i] <= self.limits[1, i]
            if not self.scales[i]:
                x[i] = self.limits[1, i] if x[i] > self.limits[1, i] else self.limits[0, i]
            if slopes != NO_SLOPES:
                by_feature = self.differentiate(i)
                for j in range(n):
                    self.A[i * self.order + j] = self.scales[i] * by_feature[1 + j]
        for i in range(self.n_outputs):
            x[n + i] *= self.noise[NOISE_COLUMNS * i + PERSISTENCE]
            self.A[(n + i) * (self.order + 1)] = self.noise[NOISE_COLUMNS * i + PERSISTENCE]
        return 0

    cdef void read(self, const double* x, double* y, Slopes slopes) noexcept nogil:
        cdef int i, j, n = self.n, size = curve_size(self.sensor_knots)
        cdef const double* by_feature
        self.evaluate(x)
        for i in range(self.n_outputs):
            y[i] = self.levels[i] = self.equation(n + i)
            self.scales[n + i] = 1
            if size:
                y[i] = piecewise_linear(
                    self.weights + self.sensors_at + i * size, self.sensor_knots, y[i], self.scales + n + i
                )
            y[i] += x[n + i]
            if slopes != NO_SLOPES:
                by_feature = self.differentiate(n + i)
                for j in range(n):
                    self.C[i * self.order + j] = self.scales[n + i] * by_feature[1 + j]
        if slopes == ALL_SLOPES:
            self.fill_by_taps(n, self.n_outputs, self.D)

    cdef void disturb(self, double* covariance) noexcept nogil:
        """Each output's process noise pushes the states along its row of `disturbances`."""
        cdef int i, j
        cdef const double* push
        for i in range(self.n_outputs):
            push = &self.disturbances[i, 0]
            for j in range(self.n):
                axpy(self.noise[NOISE_COLUMNS * i + PROCESS] * push[j], push, covariance + j * self.order, self.n)

    cdef void fill_B(self) noexcept nogil:
        self.fill_by_taps(0, self.n, self.B)

    cdef int trace(self, const int[::1] columns) except -1:
        """Lay out where each slope goes, so that a sample's are added in a few long loops."""
        cdef int m = self.n_features, rows = self.n + self.n_outputs
        StateSpace.trace(self, columns)
        places = np.asarray(columns)
        direct = np.hstack([
            places[:self.mixing_at].reshape(rows, m), places[self.mixing_at:self.inputs_at].reshape(rows, self.hidden)
        ])
        row, source = np.nonzero(direct >= 0)
        self.direct = np.column_stack([row, source, direct[row, source]]).astype(np.intc)
        self.first_output_slope = np.searchsorted(row, self.n)
        unit, source = np.nonzero(places[self.hidden_at:].reshape(self.hidden, m) >= 0)
        self.inner = np.column_stack([unit, source]).astype(np.intc)
        self.first_inner = np.count_nonzero(places[:self.hidden_at] >= 0)
        mixing = np.asarray(<const double[:self.n_weights]>self.weights)[self.mixing_at:self.inputs_at]
        self.inner_mixing = np.ascontiguousarray(mixing.reshape(rows, self.hidden)[:, unit])
        self.inner_slopes = np.empty(len(unit) + 1)
        return 0

    cdef void add_by_weights(self, int first, int count, double* rows, int width) noexcept nogil:
        """Add the slopes of these equations by their own weights, the hidden units' and the input curves'."""
        cdef int i, j, at, size = curve_size(self.input_knots), inner = self.inner.shape[0]
        cdef double[LONGEST_CURVE] gradient
        cdef double* slopes = &self.inner_slopes[0]
        cdef const double* mixing
        cdef const int* entry
        cdef double* row
        cdef double scale
        cdef int split = self.first_output_slope
        for j in range(split if first else 0, self.direct.shape[0] if first else split):
            entry = &self.direct[j, 0]
            rows[(entry[0] - first) * width + entry[2]] += self.scales[entry[0]] * self.features[entry[1]]
        for j in range(inner):
            slopes[j] = self.unit_slopes[self.inner[j, 0]] * self.features[self.inner[j, 1]]
        for i in range(first, first + count):
            row, mixing, scale = rows + (i - first) * width + self.first_inner, &self.inner_mixing[i, 0], self.scales[i]
            for j in range(inner):
                row[j] += scale * mixing[j] * slopes[j]
        for j in range(self.n_inputs if size else 0):
            at = self.inputs_at + j * size
            curve_gradient(self.weights + at, self.input_knots, self.scaled_taps[j], gradient)
            for i in range(first, first + count):
                scale = self.scales[i] * self.slopes[i * self.n_features + 1 + self.n + j]
                self.scatter(scale, gradient, at, size, rows + (i - first) * width)

    cdef void advance_by_weights(self, double* table, int width) noexcept nogil:
        self.add_by_weights(0, self.n, table, width)

    cdef void read_by_weights(self, double* rows, int width) noexcept nogil:
        cdef double[LONGEST_CURVE] gradient
        cdef int i, size = curve_size(self.sensor_knots)
        self.add_by_weights(self.n, self.n_outputs, rows, width)
        for i in range(self.n_outputs if size else 0):
            curve_gradient(self.weights + self.sensors_at + i * size, self.sensor_knots, self.levels[i], gradient)
            self.scatter(1, gradient, self.sensors_at + i * size, size, rows + i * width)

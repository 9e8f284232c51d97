# What is written once for every kind of dynamics: the flat state, its Jacobians, filtering and simulation.


cdef object shaped(values, tuple shape, str name):
    """A contiguous array of doubles whose last axes have this shape."""
    try:
        array = np.ascontiguousarray(values, dtype=float)
    except (TypeError, ValueError):
        raise InputError(f"{name} must be an array of numbers.") from None
    tail = array.shape[max(array.ndim - len(shape), 0):]
    if len(tail) != len(shape) or any([wanted not in (None, found) for wanted, found in zip(shape, tail)]):
        raise InputError(f"{name} must end in the shape {str(shape).replace('None', 'n')}, not {array.shape}.")
    return array


cdef tuple batched(first, first_axes, second, second_axes):
    """The leading shape that two arrays broadcast to, and a copy of each with that as one axis."""
    cuts = first.ndim - first_axes, second.ndim - second_axes
    try:
        batch = np.broadcast_shapes(first.shape[:cuts[0]], second.shape[:cuts[1]])
    except ValueError:
        raise InputError(f"a state of shape {first.shape} does not go with inputs of shape {second.shape}.") from None
    copies, count = [], 1
    for length in batch:
        count *= length
    for array, cut in zip((first, second), cuts):
        copy = np.empty(batch + array.shape[cut:])
        copy[...] = array
        copies.append(copy.reshape((count,) + array.shape[cut:]))
    return batch, copies[0], copies[1]


cdef inline void combine(const double** terms, const double* factors, int count, bint adding, double* row,
                         int width) noexcept nogil:
    """Sum up to four scaled rows in one pass, since loading and storing the sum is most of the cost."""
    cdef double a = factors[0], b = factors[1], c = factors[2], d = factors[3]
    cdef const double* w = terms[0]
    cdef const double* x = terms[1]
    cdef const double* y = terms[2]
    cdef const double* z = terms[3]
    cdef Py_ssize_t k
    if count == 4 and not adding:
        for k in range(width):
            row[k] = (a * w[k] + b * x[k]) + (c * y[k] + d * z[k])
        return
    if count == 1 and not adding:
        for k in range(width):
            row[k] = a * w[k]
        return
    if not adding:
        memset(row, 0, width * sizeof(double))
    if count == 4:
        for k in range(width):
            row[k] += (a * w[k] + b * x[k]) + (c * y[k] + d * z[k])
    elif count == 3:
        for k in range(width):
            row[k] += (a * w[k] + b * x[k]) + c * y[k]
    elif count == 2:
        for k in range(width):
            row[k] += a * w[k] + b * x[k]
    elif count == 1:
        axpy(a, w, row, width)


def fill_missing(y, fallback):
    """A copy with each NaN interpolated from its column. A column with no value at all gets its `fallback`."""
    filled, rows = np.array(y, dtype=float, order="C"), np.arange(len(y))
    for i in np.flatnonzero(np.isnan(filled).any(axis=0)):
        known = ~np.isnan(filled[:, i])
        filled[:, i] = np.interp(rows, rows[known], filled[known, i]) if known.any() else fallback[i]
    return filled


cdef class StateSpace(Memory):
    """x[k + 1] = step(x[k], u[k]) and y[k] = output(x[k], u[k]), with their Jacobians.

    The state holds all that the future depends on: the rig's own states, then any slow loads, then each input's past
    values, newest first. `step`, `output` and `simulate` take batches along leading axes.
    """

    def __init__(self, int order, int n_loads, int n_inputs, taps, y_centre, y_scale, weights, noise):
        """`taps` are (input, lag) pairs. `noise` has the columns MEASUREMENT to PERSISTENCE."""
        self.order, self.n_loads, self.n_inputs, self.n_outputs = order, n_loads, n_inputs, len(y_scale)
        self.n_taps, self.n_weights, self.history = len(taps), len(weights), 1
        self.y_centre, self.y_scale, self.own_weights, self.own_noise = y_centre, y_scale, weights, noise
        self.weights, self.noise = &self.own_weights[0], &self.own_noise[0, 0]
        depths, starts = [0] * n_inputs, [order]
        for which, lag in taps:
            depths[which] = max(depths[which], lag)
        for depth in depths:
            starts.append(starts[len(starts) - 1] + depth)
        self.n_states, self.depths, self.past_starts = starts[n_inputs], tuple(depths), np.array(starts, np.intc)
        self.tap_inputs = np.array([which for which, _ in taps], np.intc)
        self.tap_lags = np.array([lag for _, lag in taps], np.intc)
        self.tap_places = np.array([starts[which] + lag - 1 if lag else -1 for which, lag in taps], np.intc)
        self.taps = self.reserve((1 + order + self.n_outputs) * self.n_taps + order * (3 * order + self.n_outputs))
        self.B = self.taps + self.n_taps
        self.D = self.B + order * self.n_taps
        self.C = self.D + self.n_outputs * self.n_taps
        self.A = self.C + self.n_outputs * order
        self.tables = self.A + order * order

    cdef bint start(
        self, const double* y, Py_ssize_t first, Py_ssize_t row, double* x, double* variances
    ) noexcept nogil:
        """A guess of the state at `row`, from it and the rows back to `first`. True if a filter should correct it."""
        return False

    cdef int advance(self, double* x, Slopes slopes) except -1 nogil:
        """One sample on, in place, under `taps`. With slopes, it prepares `carry` and `fill_B`."""
        return 0

    cdef void read(self, const double* x, double* y, Slopes slopes) noexcept nogil:
        """The scaled outputs. With slopes, it fills C and D."""

    cdef void disturb(self, double* covariance) noexcept nogil:
        """Add the process noise of one sample, but for that of the loads."""

    cdef void carry(self, const double* table, double* following, int width) noexcept nogil:
        """following = A table."""
        self.multiply(1, self.A, table, False, following, self.order, self.order, width)

    cdef void fill_B(self) noexcept nogil:
        """Fill B, the Jacobian of the latest `advance` by the taps."""
        pass

    cdef int trace(self, const int[::1] columns) except -1:
        """Prepare a pass that differentiates. `columns` has each weight's column in a table, or -1. They rise."""
        self.columns = &columns[0]
        return 0

    cdef void advance_by_weights(self, double* table, int width) noexcept nogil:
        """Add the slopes of the new state by each weight that has a column."""

    cdef void read_by_weights(self, double* rows, int width) noexcept nogil:
        """The same for the scaled outputs."""

    @cython.final
    cdef void multiply(self, double scale, const double* left, const double* right, bint adding, double* product,
                       int rows, int inner, int width) noexcept nogil:
        """product = scale left right, or with `adding` +=. Most of `left` is usually zero."""
        cdef const double* terms[4]
        cdef double[4] factors
        cdef double* row
        cdef int i, j, count
        cdef bint begun
        for i in range(rows):
            row, count, begun = product + i * width, 0, adding
            for j in range(inner):
                if left[i * inner + j] != 0:
                    terms[count], factors[count] = right + j * width, scale * left[i * inner + j]
                    count += 1
                    if count == 4:
                        combine(terms, factors, 4, begun, row, width)
                        count, begun = 0, True
            if count or not begun:
                combine(terms, factors, count, begun, row, width)

    @cython.final
    cdef void scatter(self, double scale, const double* values, int weight, int count, double* row) noexcept nogil:
        """Add the slopes by `count` successive weights to their columns of a row."""
        cdef const int* columns = self.columns + weight
        cdef int i
        if count and columns[0] >= 0 and columns[count - 1] - columns[0] == count - 1:
            axpy(scale, values, row + columns[0], count)
            return
        for i in range(count):
            if columns[i] >= 0:
                row[columns[i]] += scale * values[i]

    @cython.final
    cdef void take_taps(self, const double* u, Py_ssize_t first, Py_ssize_t row) noexcept nogil:
        """Fill `taps` for this row of a table of inputs. Before row `first`, they are taken to have equalled it."""
        cdef int i
        for i in range(self.n_taps):
            self.taps[i] = u[max(row - self.tap_lags[i], first) * self.n_inputs + self.tap_inputs[i]]

    @cython.final
    cdef void take_flat_taps(self, const double* state, const double* u) noexcept nogil:
        """Fill `taps` from a flat state's past inputs, and the present ones."""
        cdef int i
        for i in range(self.n_taps):
            self.taps[i] = state[self.tap_places[i]] if self.tap_lags[i] else u[self.tap_inputs[i]]

    @cython.final
    cdef void place_taps(self, const double* by_tap, int rows, double* by_state, double* by_input) noexcept nogil:
        """Put slopes by taps where they belong: under the past inputs of a flat state, or under the present ones."""
        cdef int i, j
        for i in range(rows):
            for j in range(self.n_taps):
                if self.tap_lags[j]:
                    by_state[i * self.n_states + self.tap_places[j]] = by_tap[i * self.n_taps + j]
                else:
                    by_input[i * self.n_inputs + self.tap_inputs[j]] = by_tap[i * self.n_taps + j]

    @cython.final
    cdef int step_into(self, double* state, const double* u, double* A, double* B) except -1 nogil:
        """A flat state one sample on, in place; and unless A is NULL, the Jacobians of that step."""
        cdef int i, j, at, count, order = self.order, n = self.n_states
        self.take_flat_taps(state, u)
        self.advance(state, NO_SLOPES if A == NULL else ALL_SLOPES)
        if A != NULL:
            memset(A, 0, n * n * sizeof(double))
            memset(B, 0, n * self.n_inputs * sizeof(double))
            for i in range(order):
                self.tables[i * order + i] = 1
            self.carry(self.tables, self.tables + order * order, order)
            for i in range(order):
                memcpy(A + i * n, self.tables + (order + i) * order, order * sizeof(double))
            self.fill_B()
            self.place_taps(self.B, order, A, B)
        for i in range(self.n_inputs):
            at, count = self.past_starts[i], self.past_starts[i + 1] - self.past_starts[i]
            if count:
                memmove(state + at + 1, state + at, (count - 1) * sizeof(double))
                state[at] = u[i]
            if count and A != NULL:
                B[at * self.n_inputs + i] = 1
                for j in range(at + 1, at + count):
                    A[j * n + j - 1] = 1
        return 0

    @cython.final
    cdef void output_into(self, const double* state, const double* u, double* y, double* C, double* D) noexcept nogil:
        """The outputs of a flat state, in their own units; and unless C is NULL, their Jacobians."""
        cdef int i, j, n = self.n_states, nu = self.n_inputs
        self.take_flat_taps(state, u)
        self.read(state, y, NO_SLOPES if C == NULL else ALL_SLOPES)
        for i in range(self.n_outputs):
            y[i] = self.y_centre[i] + self.y_scale[i] * y[i]
        if C != NULL:
            memset(C, 0, self.n_outputs * n * sizeof(double))
            memset(D, 0, self.n_outputs * nu * sizeof(double))
            self.place_taps(self.D, self.n_outputs, C, D)
            for i in range(self.n_outputs):
                memcpy(C + i * n, self.C + i * self.order, self.order * sizeof(double))
                for j in range(n):
                    C[i * n + j] *= self.y_scale[i]
                for j in range(nu):
                    D[i * nu + j] *= self.y_scale[i]

    def step(self, x, u=()):
        """The state one sample on."""
        batch, states, inputs = batched(shaped(x, (self.n_states,), "x"), 1, shaped(u, (self.n_inputs,), "u"), 1)
        cdef double[:, ::1] X = states, U = inputs
        cdef Py_ssize_t k
        for k in range(X.shape[0]):
            self.step_into(&X[k, 0], &U[k, 0], NULL, NULL)
        return states.reshape(batch + (self.n_states,))

    def output(self, x, u=()):
        """What the sensors show, without noise. Angles are not wrapped."""
        batch, states, inputs = batched(shaped(x, (self.n_states,), "x"), 1, shaped(u, (self.n_inputs,), "u"), 1)
        outputs = np.empty((len(states), self.n_outputs))
        cdef double[:, ::1] X = states, U = inputs, Y = outputs
        cdef Py_ssize_t k
        for k in range(X.shape[0]):
            self.output_into(&X[k, 0], &U[k, 0], &Y[k, 0], NULL, NULL)
        return outputs.reshape(batch + (self.n_outputs,))

    def move(self, double[::1] x, u, bint stepping):
        """For a twin, whose samples are too many for `step`: moves `x` on in place, and returns its outputs."""
        cdef double[MOST_SIGNALS] inputs, y
        cdef int i
        if x.shape[0] != self.n_states or len(u) != self.n_inputs:
            raise InputError(f"the model takes {self.n_inputs} inputs, not {len(u)}.")
        for i in range(self.n_inputs):
            inputs[i] = u[i]
        if stepping:
            self.step_into(&x[0], inputs, NULL, NULL)
        self.output_into(&x[0], inputs, y, NULL, NULL)
        return [y[i] for i in range(self.n_outputs)]

    def jacobians(self, x, u=()):
        """A and B of `step`, and C and D of `output`, at one point."""
        batch, states, inputs = batched(shaped(x, (self.n_states,), "x"), 1, shaped(u, (self.n_inputs,), "u"), 1)
        if batch:
            raise InputError("jacobians takes one state and one row of inputs.")
        heights, widths = (self.n_states, self.n_outputs), (self.n_states, self.n_inputs)
        matrices = tuple([np.empty((height, width)) for height in heights for width in widths])
        cdef double[:, ::1] X = states, U = inputs, A = matrices[0], B = matrices[1], C = matrices[2], D = matrices[3]
        cdef double[MOST_SIGNALS] y
        self.output_into(&X[0, 0], &U[0, 0], y, &C[0, 0], &D[0, 0])
        self.step_into(&X[0, 0], &U[0, 0], &A[0, 0], &B[0, 0])
        return matrices

    def simulate(self, x, u):
        """The outputs for each row of `u`, the first of which are those of the state `x`."""
        batch, states, inputs = batched(shaped(x, (self.n_states,), "x"), 1, shaped(u, (None, self.n_inputs), "u"), 2)
        outputs = np.empty(inputs.shape[:2] + (self.n_outputs,))
        cdef double[:, ::1] X = states
        cdef double[:, :, ::1] U = inputs, Y = outputs
        cdef Py_ssize_t run, k
        for run in range(U.shape[0]):
            for k in range(U.shape[1]):
                if k:
                    self.step_into(&X[run, 0], &U[run, k - 1, 0], NULL, NULL)
                self.output_into(&X[run, 0], &U[run, k, 0], &Y[run, k, 0], NULL, NULL)
        return outputs.reshape(batch + outputs.shape[1:])

    def filter(self, y, u, Py_ssize_t skip=0):
        """The state at the last row of `y`, and its covariance, by an extended Kalman filter.

        NaN is an output that was not measured. The first `skip` rows only give the state that the filter starts from.
        """
        readings, inputs = shaped(y, (None, self.n_outputs), "y"), shaped(u, (None, self.n_inputs), "u")
        if readings.ndim != 2 or inputs.ndim != 2 or not 0 < len(readings) <= len(inputs):
            raise InputError("filter needs a table of outputs with at least one row, and inputs for each row.")
        missing = np.isnan(readings)
        cdef const double[:, ::1] Y = fill_missing(readings, self.y_centre) if missing.any() else readings, U = inputs
        cdef const unsigned char[:, ::1] measured = (~missing).view(np.uint8)
        cdef Py_ssize_t row, last = Y.shape[0] - 1, begin = min(max(skip, self.history) - 1, last)
        cdef KalmanFilter kalman = KalmanFilter(self)
        cdef Slopes slopes = NO_SLOPES if kalman.exact else SMOOTH_SLOPES
        cdef int i, j
        kalman.start(&Y[0, 0], &measured[0, 0], &U[0, 0], 0, begin)
        for row in range(begin + 1, last + 1):
            self.advance(kalman.x, slopes)
            kalman.predict_covariance()
            self.take_taps(&U[0, 0], 0, row)
            self.read(kalman.x, kalman.expected, slopes)
            kalman.correct(&Y[row, 0], &measured[row, 0], False)
        state, covariance = np.empty(self.n_states), np.zeros((self.n_states, self.n_states))
        cdef double[::1] x = state
        cdef double[:, ::1] P = covariance
        for i in range(self.order):
            x[i] = kalman.x[i]
            memcpy(&P[i, 0], kalman.covariance + i * self.order, self.order * sizeof(double))
        for i in range(self.n_inputs):
            for j in range(self.past_starts[i], self.past_starts[i + 1]):
                x[j] = U[max(last - 1 - (j - self.past_starts[i]), 0), i]
        return state, covariance

    def variances(self, x, covariance, u):
        """The variances of the readings in each row of `simulate(x, u)`, by the filter's account of the noise."""
        cdef double[::1] state = shaped(x, (self.n_states,), "x").copy()
        cdef const double[:, ::1] P = shaped(covariance, (self.n_states, self.n_states), "covariance")
        cdef const double[:, ::1] U = shaped(u, (None, self.n_inputs), "u")
        cdef KalmanFilter kalman = KalmanFilter(self)
        result = np.empty((U.shape[0], self.n_outputs))
        cdef double[:, ::1] V = result
        cdef int i, n = self.order
        cdef Py_ssize_t k
        kalman.exact = False
        for i in range(n):
            memcpy(kalman.covariance + i * n, &P[i, 0], n * sizeof(double))
        for k in range(U.shape[0]):
            self.take_flat_taps(&state[0], &U[k, 0])
            self.read(&state[0], kalman.expected, SMOOTH_SLOPES)
            for i in range(self.n_outputs):
                self.multiply(1, self.C + i * n, kalman.covariance, False, kalman.spare, 1, n, n)
                V[k, i] = dot(self.C + i * n, kalman.spare, n) + self.noise[NOISE_COLUMNS * i + MEASUREMENT]
                V[k, i] *= self.y_scale[i] ** 2
            memcpy(kalman.x, &state[0], n * sizeof(double))
            self.advance(kalman.x, SMOOTH_SLOPES)
            kalman.predict_covariance()
            self.step_into(&state[0], &U[k, 0], NULL, NULL)
        return result

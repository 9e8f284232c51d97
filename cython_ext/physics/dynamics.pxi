# From a plant's differential equations to one sample's step, its readings, and their Jacobians ("slopes").

cdef double COARSE_PROBE = 1e-5  # of a range: for differences of a step that itself takes differences
cdef double CENTRAL_PROBES = 10  # a central difference's step, in those of a forward one


@cython.final
cdef class Dynamics:
    """A plant in discrete time. It takes `substeps` Runge-Kutta steps in a sample, or if `stiff`, exponential ones.

    `output` is None for a plant without an output equation.
    """

    cdef readonly Formula derivative, output
    cdef readonly int states, inputs, parameters, sensors, substeps
    cdef bint stiff
    cdef double h
    cdef double low[WIDEST]  # of the states, then the parameters
    cdef double high[WIDEST]
    cdef double span[WIDEST]  # of the states, then the inputs
    cdef double sensor_span[MOST]
    cdef int source[MOST]  # what each sensor reads: its place among the states, then the outputs

    def __init__(self, plant, Formula derivative, Formula output, int substeps, bint stiff):
        self.derivative, self.output, self.sensors = derivative, output, len(plant.measured)
        self.states, self.inputs, self.parameters = derivative.states, derivative.inputs, derivative.parameters
        self.substeps, self.h, self.stiff = substeps, plant.dt / substeps, stiff
        self.low, self.high = derivative.low, derivative.high
        for i, (low, high) in enumerate([*plant.states.values(), *plant.inputs.values()]):
            self.span[i] = high - low
        for i, (name, (low, high)) in enumerate(plant.sensors.items()):
            self.source[i], self.sensor_span[i] = [*plant.states, *plant.outputs].index(name), high - low

    cdef int step(self, const double* start, const double* u, const double* p, double* z, double* slopes) except -1:
        """One sample on. `slopes`, unless NULL, gets d z / d (start, p), a row for each state."""
        if self.stiff:
            return self.stiff_step(start, u, p, z, slopes)
        return self.runge_kutta_step(start, u, p, z, slopes)

    cdef int stiff_step(self, const double* start, const double* u, const double* p, double* z,
                        double* slopes) except -1:
        """`step` by exponential substeps, with slopes by forward differences of the whole step."""
        cdef double first[WIDEST]
        cdef double point[WIDEST]
        cdef double probe = 0
        cdef int i, j, n = self.states, width = n + self.parameters
        memcpy(first, start, n * sizeof(double))
        memcpy(first + n, p, self.parameters * sizeof(double))
        for j in range(-1, 0 if slopes == NULL else width):
            memcpy(point, first, width * sizeof(double))
            if j >= 0:
                probe = COARSE_PROBE * (first[j] if j >= n and self.low[j] > 0 else self.high[j] - self.low[j])
                probe = -probe if first[j] + probe > self.high[j] else probe
                point[j] += probe
            for _ in range(self.substeps):
                exponential_step(self.derivative, point, u, self.h)
            for i in range(n):
                if j < 0:
                    z[i] = point[i]
                else:
                    slopes[i * width + j] = (point[i] - z[i]) / probe
        return 0

    cdef inline int runge_kutta_step(self, const double* start, const double* u, const double* p, double* z,
                                     double* slopes) except -1:
        """`step` by the classical Runge-Kutta method of fourth order."""
        cdef int i, n = self.states, substep
        cdef double h = self.h
        cdef double first[MOST]
        cdef double second[MOST]
        cdef double third[MOST]
        cdef double fourth[MOST]
        cdef double point[WIDEST]
        for i in range(n):
            z[i] = start[i]
        for substep in range(self.substeps):
            self.derivative.at(z, u, p, first)
            for i in range(n):
                point[i] = z[i] + h / 2 * first[i]
            self.derivative.at(point, u, p, second)
            for i in range(n):
                point[i] = z[i] + h / 2 * second[i]
            self.derivative.at(point, u, p, third)
            if slopes != NULL:
                memcpy(point + n, p, self.parameters * sizeof(double))
                self.carry_slopes(point, u, third, slopes, substep == 0)
            for i in range(n):
                point[i] = z[i] + h * third[i]
            self.derivative.at(point, u, p, fourth)
            for i in range(n):
                z[i] += h / 6 * (first[i] + 2 * second[i] + 2 * third[i] + fourth[i])
        return 0

    cdef int carry_slopes(self, double* point, const double* u, const double* rate, double* slopes,
                          bint fresh) except -1:
        """The sensitivity equation over one substep, with the Jacobian frozen at its middle.

        That takes one evaluation for each state and parameter, where differences of whole steps take four.
        """
        cdef int i, j, k, order, n = self.states, width = n + self.parameters
        cdef double column[MOST]
        cdef double jacobian[MOST * WIDEST]
        cdef double buffers[2][MOST * WIDEST]
        cdef double* term = buffers[0]
        cdef double* following = buffers[1]
        for j in range(width):
            self.derivative.slope(point, u, rate, j, column)
            for i in range(n):
                jacobian[i * width + j] = self.h * column[i]
        if fresh:
            memcpy(term, jacobian, n * width * sizeof(double))
            memcpy(slopes, jacobian, n * width * sizeof(double))
            for i in range(n):
                slopes[i * width + i] += 1
        else:
            state_product(jacobian, slopes, 1, term, n, width)
            for i in range(n):
                for j in range(n, width):
                    term[i * width + j] += jacobian[i * width + j]
            for k in range(n * width):
                slopes[k] += term[k]
        for order in range(2, 4):
            state_product(jacobian, term, 1.0 / order, following, n, width)
            term, following = following, term
            for k in range(n * width):
                slopes[k] += term[k]
        return 0

    cdef int read(self, const double* z, const double* u, const double* p, double* y, double* slopes) except -1:
        """What the sensors show. `slopes`, unless NULL, gets d y / d (z, p), a row for each sensor."""
        cdef double point[WIDEST]
        cdef double outputs[MOST]
        cdef double column[MOST]
        cdef int i, j, n = self.states, width = n + self.parameters
        if self.output is not None:
            self.output.at(z, u, p, outputs)
        for i in range(self.sensors):
            y[i] = z[self.source[i]] if self.source[i] < n else outputs[self.source[i] - n]
        if slopes == NULL:
            return 0
        memcpy(point, z, n * sizeof(double))
        memcpy(point + n, p, self.parameters * sizeof(double))
        for j in range(width):
            if self.output is not None:
                self.output.slope(point, u, outputs, j, column)
            for i in range(self.sensors):
                slopes[i * width + j] = self.source[i] == j if self.source[i] < n else column[self.source[i] - n]
        return 0

    def read_many(self, Z, U, P):
        """The readings at each row of Z, under its own row of U and of P."""
        Z, U, P = read_rows(Z, self.states, "z"), read_rows(U, self.inputs, "u"), read_rows(P, self.parameters, "p")
        cdef Py_ssize_t row, rows = same_length(Z, U, P)
        cdef cnp.ndarray out = np.empty((rows, self.sensors))
        for row in range(rows):
            self.read(data(Z) + row * self.states, data(U) + row * self.inputs, data(P) + row * self.parameters,
                      data(out) + row * self.sensors, NULL)
        return out

    def measure(self, z, u, p):
        cdef double point[3 * MOST]
        cdef cnp.ndarray out = np.empty(self.sensors)
        self.derivative.read_point(z, u, p, point)
        self.read(point, point + self.states, point + self.states + self.inputs, data(out), NULL)
        return out

    def advance(self, z, u, p):
        cdef double point[3 * MOST]
        cdef cnp.ndarray out = np.empty(self.states)
        self.derivative.read_point(z, u, p, point)
        self.step(point, point + self.states, point + self.states + self.inputs, data(out), NULL)
        return out

    def advance_many(self, Z, U, P):
        """Each row of Z one sample on, under its own row of U and of P."""
        Z, U, P = read_rows(Z, self.states, "z"), read_rows(U, self.inputs, "u"), read_rows(P, self.parameters, "p")
        cdef Py_ssize_t row, rows = same_length(Z, U, P)
        cdef cnp.ndarray out = np.empty_like(Z)
        for row in range(rows):
            self.step(data(Z) + row * self.states, data(U) + row * self.inputs, data(P) + row * self.parameters,
                      data(out) + row * self.states, NULL)
        return out

    def simulate(self, z, U, p):
        """The state at each row of U, starting with z."""
        cdef double values[MOST]
        U = read_rows(U, self.inputs, "u")
        cdef Py_ssize_t row, rows = len(U)
        cdef cnp.ndarray out = np.empty((max(rows, 1), self.states))
        read_vector(z, data(out), self.states, "z")
        read_vector(p, values, self.parameters, "p")
        for row in range(rows - 1):
            self.step(data(out) + row * self.states, data(U) + row * self.inputs, values,
                      data(out) + (row + 1) * self.states, NULL)
        return out[:rows]

    def linearize(self, z, u, p):
        cdef double point[3 * MOST]
        cdef cnp.ndarray A = np.empty((self.states, self.states)), B = np.empty((self.states, self.inputs))
        self.derivative.read_point(z, u, p, point)
        self.linear_step(point, point + self.states + self.inputs, data(A), data(B))
        return A, B

    cdef int linear_step(self, double* point, const double* p, double* A, double* B) except -1:
        """The Jacobians A and B of a step about point = (z, u), by central differences."""
        cdef double above[MOST]
        cdef double below[MOST]
        cdef double kept, probe
        cdef int i, j, n = self.states, m = self.inputs
        for j in range(n + m):
            kept, probe = point[j], (COARSE_PROBE if self.stiff else CENTRAL_PROBES * PROBE) * self.span[j]
            point[j] = kept + probe
            self.step(point, point + n, p, above, NULL)
            point[j] = kept - probe
            self.step(point, point + n, p, below, NULL)
            point[j] = kept
            for i in range(n):
                (A + i * n + j if j < n else B + i * m + j - n)[0] = (above[i] - below[i]) / (2 * probe)
        return 0


cdef Py_ssize_t same_length(first, second, third) except -1:
    if not len(first) == len(second) == len(third):
        raise InputError(f"the arrays have {len(first)}, {len(second)} and {len(third)} rows, and should agree.")
    return len(first)


cdef inline void state_product(const double* left, const double* right, double scale, double* out, int n,
                               int width) noexcept nogil:
    """out = scale * left[:, :n] @ right. Most of a plant's Jacobian is zero."""
    cdef int i, j, k
    cdef double factor
    memset(out, 0, n * width * sizeof(double))
    for i in range(n):
        for k in range(n):
            if left[i * width + k] != 0:
                factor = scale * left[i * width + k]
                for j in range(width):
                    out[i * width + j] += factor * right[k * width + j]

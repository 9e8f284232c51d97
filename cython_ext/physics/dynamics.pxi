# From a plant's derivative, compiled or in Python, to one sample's step and its slopes.

cdef double PROBE = 1e-7  # of a range: the step of a finite difference
cdef double MARGIN = 0.1  # of a range: how far noise may carry a state outside the equations' domain
cdef double ABSURD = 1e3  # ranges: beyond this the state is at fault, not the equations


class Diverged(RigError):
    """The equations were asked about a state that no rig could be in."""


@cython.final
cdef class Dynamics:
    """`address` is that of compiled Equations, or 0. `function` runs in their absence, and explains their failures."""

    cdef Equations compiled
    cdef object function, plant
    cdef cnp.ndarray z_argument, u_argument, p_argument
    cdef readonly int states, inputs, parameters, substeps
    cdef double h
    cdef double low[WIDEST]  # of the states, then the parameters
    cdef double high[WIDEST]
    cdef double span[WIDEST]  # of the states, then the inputs

    def __init__(self, plant, function, size_t address, int substeps):
        self.plant, self.function, self.compiled = plant, function, <Equations>address
        self.states, self.inputs, self.parameters = len(plant.states), len(plant.inputs), len(plant.parameters)
        if max(self.states, self.inputs, self.parameters) > MOST:
            raise InputError(f"a plant may have at most {MOST} states, {MOST} inputs and {MOST} parameters.")
        self.substeps, self.h = substeps, plant.dt / substeps
        self.z_argument, self.u_argument = np.zeros(self.states), np.zeros(self.inputs)
        self.p_argument = np.zeros(self.parameters)
        for i, (low, high) in enumerate([*plant.states.values(), *plant.parameters.values()]):
            self.low[i], self.high[i] = low, high
        for i, (low, high) in enumerate([*plant.states.values(), *plant.inputs.values()]):
            self.span[i] = high - low

    cdef inline int rate(self, const double* z, const double* u, const double* p, double* out) except -1:
        if self.compiled != NULL and self.compiled(z, u, p, out) == 0 and all_finite(out, self.states):
            return 0
        return self.careful_rate(z, u, p, out)

    cdef int careful_rate(self, const double* z, const double* u, const double* p, double* out) except -1:
        cdef double inside[MOST]
        cdef double outside = 0
        cdef int i
        fault = self.attempt(z, u, p, out)
        if fault is None:
            return 0
        for i in range(self.states):
            inside[i] = clamp(z[i], self.low[i], self.high[i])
            outside = max(outside, fabs(z[i] - inside[i]) / (self.high[i] - self.low[i]))
        # A level measured just below zero must not stop a plant that takes its square root.
        if 0 < outside < MARGIN and self.attempt(inside, u, p, out) is None:
            return 0
        names = [*self.plant.states, *self.plant.inputs, *self.plant.parameters]
        values = [z[i] for i in range(self.states)] + [u[i] for i in range(self.inputs)]
        values += [p[i] for i in range(self.parameters)]
        point = ", ".join([f"{name}={value:.4g}" for name, value in zip(names, values)])
        kind = RigError if outside < ABSURD and all_finite(z, self.states) else Diverged
        raise kind(f'the derivative of "{self.plant.name}" {fault} at {point}.')

    cdef str attempt(self, const double* z, const double* u, const double* p, double* out):
        """What went wrong, or None."""
        cdef int i
        if self.function is None:
            self.compiled(z, u, p, out)
        else:
            memcpy(data(self.z_argument), z, self.states * sizeof(double))
            memcpy(data(self.u_argument), u, self.inputs * sizeof(double))
            memcpy(data(self.p_argument), p, self.parameters * sizeof(double))
            try:
                result = self.function(self.z_argument, self.u_argument, self.p_argument)
            except (Exception, SystemExit) as error:
                return f"raised {describe(error)}"
            try:
                if isinstance(result, (float, int)):
                    result = (result,)
                if len(result) != self.states:
                    return f"returned {len(result)} values for {self.states} states"
                for i in range(self.states):
                    out[i] = result[i]
            except (TypeError, LookupError):
                return f"returned {result!r:.60}, not a sequence of {self.states} numbers,"
        for i, name in enumerate(self.plant.states) if not all_finite(out, self.states) else ():
            if not isfinite(out[i]):
                return f'returned {"NaN" if out[i] != out[i] else "infinity"} for "{name}"'
        return None

    cdef int step(self, const double* start, const double* u, const double* p, double* z, double* slopes) except -1:
        """One sample by Runge-Kutta. `slopes`, unless NULL, gets d z / d (start, p), a row for each state."""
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
            self.rate(z, u, p, first)
            for i in range(n):
                point[i] = z[i] + h / 2 * first[i]
            self.rate(point, u, p, second)
            for i in range(n):
                point[i] = z[i] + h / 2 * second[i]
            self.rate(point, u, p, third)
            if slopes != NULL:
                memcpy(point + n, p, self.parameters * sizeof(double))
                self.carry_slopes(point, u, third, slopes, substep == 0)
            for i in range(n):
                point[i] = z[i] + h * third[i]
            self.rate(point, u, p, fourth)
            for i in range(n):
                z[i] += h / 6 * (first[i] + 2 * second[i] + 2 * third[i] + fourth[i])
        return 0

    cdef inline int slope(self, double* point, const double* u, const double* rate, int j, double* column) except -1:
        """Of the derivative, which is `rate` at point = (z, p), along component j."""
        cdef double kept = point[j], probe = PROBE * (self.high[j] - self.low[j])
        cdef int i
        if kept + probe > self.high[j]:
            probe = -probe
        point[j] = kept + probe
        self.rate(point, u, point + self.states, column)
        point[j], probe = kept, 1 / probe
        for i in range(self.states):
            column[i] = (column[i] - rate[i]) * probe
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
            self.slope(point, u, rate, j, column)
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

    cdef int read_point(self, z, u, p, double* point) except -1:
        """point = (z, u, p)."""
        read_vector(z, point, self.states, "z")
        read_vector(u, point + self.states, self.inputs, "u")
        return read_vector(p, point + self.states + self.inputs, self.parameters, "p")

    def derivative(self, z, u, p):
        cdef double point[3 * MOST]
        cdef cnp.ndarray out = np.empty(self.states)
        self.read_point(z, u, p, point)
        self.rate(point, point + self.states, point + self.states + self.inputs, data(out))
        return out

    def advance(self, z, u, p):
        cdef double point[3 * MOST]
        cdef cnp.ndarray out = np.empty(self.states)
        self.read_point(z, u, p, point)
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
        self.read_point(z, u, p, point)
        self.linear_step(point, point + self.states + self.inputs, data(A), data(B))
        return A, B

    cdef int linear_step(self, double* point, const double* p, double* A, double* B) except -1:
        """The slopes of a step about point = (z, u), by central differences."""
        cdef double above[MOST]
        cdef double below[MOST]
        cdef double kept, probe
        cdef int i, j, n = self.states, m = self.inputs
        for j in range(n + m):
            kept, probe = point[j], 10 * PROBE * self.span[j]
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

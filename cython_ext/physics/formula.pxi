# A plant's derivative or its output equation, compiled or in Python, and what is said when it fails.

cdef double PROBE = 1e-7  # of a range: the step of a finite difference
cdef double MARGIN = 0.1  # of a range: how far noise may carry a state outside the equations' domain
cdef double ABSURD = 1e3  # ranges: beyond this the state is at fault, not the equations


class Diverged(RigError):
    """The equations were asked about a state that no rig could be in."""


@cython.final
cdef class Formula:
    """`address` is that of compiled Equations, or 0. `function` runs in their absence, and explains their failures."""

    cdef Equations compiled
    cdef object function, plant
    cdef str title, kind
    cdef cnp.ndarray z_argument, u_argument, p_argument
    cdef int states, inputs, parameters, size
    cdef double low[WIDEST]  # of the states, then the parameters
    cdef double high[WIDEST]

    def __init__(self, plant, str kind, function, size_t address):
        """It gives a value for each of the plant's "states" or "outputs", as `kind` says."""
        self.plant, self.function, self.compiled = plant, function, <Equations>address
        self.kind, self.title = kind, "derivative" if kind == "states" else "output"
        self.states, self.inputs, self.parameters = len(plant.states), len(plant.inputs), len(plant.parameters)
        self.size = len(getattr(plant, kind))
        if max(self.states, self.inputs, self.parameters, self.size, len(plant.measured)) > MOST:
            raise InputError(f"a plant may have at most {MOST} each of states, inputs, parameters and sensors.")
        self.z_argument, self.u_argument = np.zeros(self.states), np.zeros(self.inputs)
        self.p_argument = np.zeros(self.parameters)
        for i, (low, high) in enumerate([*plant.states.values(), *plant.parameters.values()]):
            self.low[i], self.high[i] = low, high

    cdef inline int at(self, const double* z, const double* u, const double* p, double* out) except -1:
        if self.compiled != NULL and self.compiled(z, u, p, out) == 0 and all_finite(out, self.size):
            return 0
        return self.carefully_at(z, u, p, out)

    cdef inline int slope(self, double* point, const double* u, const double* value, int j, double* column) except -1:
        """The derivative by component j of point = (z, p), where the formula has that `value`, by a forward difference.
        """
        cdef double kept = point[j], probe = PROBE * (self.high[j] - self.low[j])
        cdef int i
        if kept + probe > self.high[j]:
            probe = -probe
        point[j] = kept + probe
        self.at(point, u, point + self.states, column)
        point[j], probe = kept, 1 / probe
        for i in range(self.size):
            column[i] = (column[i] - value[i]) * probe
        return 0

    cdef int carefully_at(self, const double* z, const double* u, const double* p, double* out) except -1:
        """The slow path of `at`: it evaluates in Python if it can, and raises an error that names the point."""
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
        raise kind(f'the {self.title} of "{self.plant.name}" {fault} at {point}.')

    cdef str attempt(self, const double* z, const double* u, const double* p, double* out):
        """Evaluate once. Returns what went wrong, or None."""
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
                if len(result) != self.size:
                    return f"returned {len(result)} values for {self.size} {self.kind}"
                for i in range(self.size):
                    out[i] = result[i]
            except (TypeError, LookupError):
                return f"returned {result!r:.60}, not a sequence of {self.size} numbers,"
        for i, name in enumerate(getattr(self.plant, self.kind)) if not all_finite(out, self.size) else ():
            if not isfinite(out[i]):
                return f'returned {"NaN" if out[i] != out[i] else "infinity"} for "{name}"'
        return None

    def __call__(self, z, u, p):
        cdef double point[3 * MOST]
        cdef cnp.ndarray out = np.empty(self.size)
        self.read_point(z, u, p, point)
        self.at(point, point + self.states, point + self.states + self.inputs, data(out))
        return out

    cdef int read_point(self, z, u, p, double* point) except -1:
        """point = (z, u, p)."""
        read_vector(z, point, self.states, "z")
        read_vector(u, point + self.states, self.inputs, "u")
        return read_vector(p, point + self.states + self.inputs, self.parameters, "p")

# A linear-quadratic regulator that holds a plant at rest: its equilibrium, its gains, and the command for a sample.

cdef int MOST_NEWTON_STEPS = 8
cdef double LONGEST_NEWTON_STEP = 10  # half ranges
cdef double NEWTON_RIDGE = 1e-14
# The squared move of the state in a sample, in half ranges:
cdef double STILL = 1e-18  # at which the search ends
cdef double STILL_ENOUGH = 1e-10  # and at which its last point still counts as an equilibrium


cdef struct Law:  # u = trim - gains @ (z - rest)
    double point[WIDEST]  # rest, then trim
    double gains[MOST * MOST]
    double correction[MOST * MOST]  # of the next state, a row for each output's surprise
    double p[MOST]


cdef class Regulator(Signals):
    cdef Law law
    cdef double start[WIDEST]  # over the states, then the inputs
    cdef double half[WIDEST]
    cdef double cost[WIDEST]
    cdef bint free[WIDEST]
    cdef double lowest[MOST]
    cdef double highest[MOST]
    cdef double expected[MOST]  # the state at the next sample
    cdef bint running

    def __init__(self, plant, goal=None, costs=None):
        """`goal` has the states to hold, by name; by default each measured one at the middle of its range.

        A state or an input costs 1 at the end of its range, times its entry in `costs`.
        """
        if not plant.inputs:
            raise InputError(f'the plant "{plant.name}" has no input to control it with.')
        if not set(plant.measured) <= set(plant.states):
            raise InputError(f'a regulator needs sensors that read states, and "{plant.name}" has an output equation.')
        Signals.__init__(self, plant)
        goal, costs, ranges = goal or {}, costs or {}, plant.states | plant.inputs
        for kind, given, known in (("goal", goal, plant.states), ("costs", costs, ranges)):
            for name, value in given.items():
                if name not in known:
                    raise InputError(f'{kind}: the plant has {", ".join(known)}, but no "{name}".')
                if not (isfinite(value) and (given is not costs or value > 0)):
                    raise InputError(f'{kind}: {value} will not do for "{name}".')
        for i, (name, (low, high)) in enumerate(ranges.items()):
            self.start[i], self.half[i] = goal.get(name, (low + high) / 2), (high - low) / 2
            self.cost[i], self.free[i] = costs.get(name, 1) / self.half[i] ** 2, name not in (goal or plant.measured)
        for i in range(self.inputs):
            self.lowest[i], self.highest[i] = -1e300, 1e300

    def restart(self, lowest, highest):
        """Begin a run whose inputs are clamped to these limits."""
        read_vector(lowest, self.lowest, self.inputs, "the lower limits")
        read_vector(highest, self.highest, self.inputs, "the upper limits")
        self.running = False

    def design(self, p):
        """Design the law for these parameters. If nothing can hold the plant, keep the old law and return False."""
        cdef Law law
        cdef double A[MOST * MOST]
        cdef double B[MOST * MOST]
        cdef double variance[MOST]
        cdef double sensor[MOST]
        cdef int i, j, n = self.states
        read_vector(p, law.p, self.count, "p")
        if not (self.find_rest(&law, A, B) and lqr_gains(A, B, self.cost, self.cost + n, law.gains, n, self.inputs)):
            return False
        if self.outputs < n:  # a Kalman predictor, for sensors and equations that are as good as each other
            for i in range(n):
                variance[i] = self.half[i] ** 2
                for j in range(i):
                    A[i * n + j], A[j * n + i] = A[j * n + i], A[i * n + j]
                for j in range(self.outputs):
                    B[i * self.outputs + j], sensor[j] = self.measured[j] == i, self.half[self.measured[j]] ** 2
            if not lqr_gains(A, B, variance, sensor, law.correction, n, self.outputs):
                return False
        self.law = law
        return True

    cdef bint find_rest(self, Law* law, double* A, double* B) except -1:
        """Find an equilibrium by Newton's method, in units of the ranges. Leaves the Jacobians there in A and B."""
        cdef double triangle[(WIDEST + 1) * (WIDEST + 1)]
        cdef double square[(WIDEST + 1) * (WIDEST + 1)]
        cdef double row[WIDEST + 1]
        cdef double after[MOST]
        cdef double drift = 0
        cdef int i, j, n = self.states, m = self.inputs, width = n + m, size = triangle_size(width + 1)
        memcpy(law.point, self.start, width * sizeof(double))
        for _ in range(MOST_NEWTON_STEPS):
            self.dynamics.linear_step(law.point, law.p, A, B)
            self.dynamics.step(law.point, law.point + n, law.p, after, NULL)
            memset(triangle, 0, size * sizeof(double))
            for i in range(n):
                for j in range(width):
                    row[j] = A[i * n + j] - (i == j) if j < n else B[i * m + j - n]
                    row[j] *= self.free[j] * self.half[j] / self.half[i]
                row[width] = (law.point[i] - after[i]) / self.half[i]
                outer(row, width + 1, square)
                axpy(1, square, triangle, size)
            drift = triangle[size - 1]
            if drift < STILL:
                break
            for j in range(width):
                triangle[triangle_at(width + 1, j, j)] += NEWTON_RIDGE
            eliminate(triangle, width + 1)
            substitute(triangle, width + 1, width, row)
            for j in range(width):
                law.point[j] += clamp(row[j], -LONGEST_NEWTON_STEP, LONGEST_NEWTON_STEP) * self.half[j]
        return drift < STILL_ENOUGH

    def command(self, y, bint fresh, dither):
        """The inputs for one sample. It looks past the input's delay by simulating the commands that are under way."""
        cdef double state[MOST]
        cdef double ahead[MOST]
        cdef double surprise[MOST]
        cdef double u[MOST]
        cdef int i, j, n = self.states, m = self.inputs
        read_vector(y, surprise, self.outputs, "y")
        read_vector(dither, u, m, "the dither")
        if not self.running:
            memcpy(self.expected, self.law.point, n * sizeof(double))
            for i in range(self.outputs):
                self.expected[self.measured[i]] = surprise[i]
            for i in range(self.slots * m):
                data(self.line)[i] = clamp(0, self.lowest[i % m], self.highest[i % m])
            self.running = True
        memcpy(state, self.expected, n * sizeof(double))
        for i in range(self.outputs):
            j = self.measured[i]
            state[j] = surprise[i] if fresh or self.outputs == n else state[j]
            surprise[i] = self.difference(j, state[j], self.expected[j])
        memcpy(ahead, state, n * sizeof(double))
        for i in range(1, self.slots):
            self.dynamics.step(ahead, self.slot(i), self.law.p, ahead, NULL)
        for j in range(n):
            ahead[j] = self.difference(j, ahead[j], self.law.point[j])
        for i in range(m):
            u[i] += self.law.point[n + i] - dot(self.law.gains + i * n, ahead, n)
            u[i] = clamp(u[i], self.lowest[i], self.highest[i])
        self.push(u)
        if self.outputs < n:
            self.dynamics.step(self.expected, self.slot(0), self.law.p, self.expected, NULL)
            for i in range(self.outputs):
                axpy(surprise[i], self.law.correction + i * n, self.expected, n)
        return [u[i] for i in range(m)]

    @property
    def rest(self):
        """The state that is held, then the input that holds it."""
        return np.array([self.law.point[i] for i in range(self.states + self.inputs)])

    @property
    def gains(self):
        """A row for each input."""
        return np.reshape([self.law.gains[i] for i in range(self.inputs * self.states)], (self.inputs, self.states))

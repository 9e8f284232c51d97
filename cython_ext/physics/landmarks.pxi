# A few well-spread operating points that the rig has visited, to judge what its data can tell.

cdef enum:
    LANDMARKS = 24


@cython.final
cdef class Landmarks:
    cdef Dynamics dynamics
    cdef int size, width
    cdef double now  # in samples
    cdef double points[LANDMARKS][WIDEST]  # states, then inputs
    cdef double room[LANDMARKS]  # the squared distance to the nearest other, when it was kept
    cdef double seen[LANDMARKS]
    cdef double scale[WIDEST]

    def __init__(self, Dynamics dynamics):
        self.dynamics, self.width = dynamics, dynamics.states + dynamics.inputs
        for i, (low, high) in enumerate([*dynamics.plant.states.values(), *dynamics.plant.inputs.values()]):
            self.scale[i] = 1 / (high - low)

    cdef void visit(self, const double* z, const double* u, double age) noexcept:
        """Keep the point in place of one from before the last change, `age` samples ago, or of a more crowded one."""
        cdef double point[WIDEST]
        cdef double nearest = 1e300, least = 1e300, distance
        cdef int i, k, victim = 0
        self.now += 1
        memcpy(point, z, self.dynamics.states * sizeof(double))
        memcpy(point + self.dynamics.states, u, self.dynamics.inputs * sizeof(double))
        for k in range(self.size):
            if self.seen[k] < self.now - age:
                least, victim = -1, k
                continue
            distance = 0
            for i in range(self.width):
                distance += ((point[i] - self.points[k][i]) * self.scale[i]) ** 2
            nearest = min(nearest, distance)
            if self.room[k] < least:
                least, victim = self.room[k], k
        if self.size < LANDMARKS:
            least, victim = -1, self.size
            self.size += 1
        if nearest > least:
            memcpy(self.points[victim], point, self.width * sizeof(double))
            self.room[victim], self.seen[victim] = nearest, self.now

    cdef cnp.ndarray effects(self, const double* p, const double* noise, double age):
        """d derivative / d p, by (as visited, with `noise` on the states), landmark, state and parameter."""
        cdef int i, j, k, noisy, n = self.dynamics.states, count = self.dynamics.parameters
        cdef cnp.ndarray out = np.zeros((2, self.size, n, count))
        cdef double point[WIDEST]
        cdef double rate[MOST]
        cdef double column[MOST]
        for k in range(self.size):
            for noisy in range(2 if self.seen[k] >= self.now - age else 0):
                for i in range(n):
                    point[i] = self.points[k][i] + noisy * noise[i] * (-1 if (k + 1) >> (i % 4) & 1 else 1)
                memcpy(point + n, p, count * sizeof(double))
                try:
                    self.dynamics.rate(point, self.points[k] + n, p, rate)
                    for j in range(count):
                        self.dynamics.slope(point, self.points[k] + n, rate, n + j, column)
                        for i in range(n):
                            data(out)[((noisy * self.size + k) * n + i) * count + j] = column[i]
                except RigError:  # a report must still come after the derivative has failed
                    out[:, k] = 0
                    break
        return out

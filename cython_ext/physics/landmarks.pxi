# Local identifiability: which parameters the data can tell, judged at a few well-spread operating points that the rig
# has visited.

cdef enum:
    LANDMARKS = 24

cdef double LEAST_CONTRAST = 0.003  # between the effects of parameters, below which they count as the same
cdef double LEAST_PIVOT = 1e-24


cdef struct Visits:
    int size
    double now  # in samples
    double points[LANDMARKS][WIDEST]  # states, then inputs
    double room[LANDMARKS]  # the squared distance to the nearest other, when it was kept
    double seen[LANDMARKS]


@cython.final
cdef class Landmarks:
    cdef Dynamics dynamics
    cdef int width
    cdef Visits kept
    cdef double scale[WIDEST]

    def __init__(self, Dynamics dynamics):
        self.dynamics, self.width = dynamics, dynamics.states + dynamics.inputs
        for i in range(self.width):
            self.scale[i] = 1 / dynamics.span[i]

    cdef void visit(self, const double* z, const double* u, double age) noexcept:
        """Keep the point in place of one from before the last change, `age` samples ago, or of a more crowded one."""
        cdef double point[WIDEST]
        cdef double nearest = 1e300, least = 1e300, distance
        cdef int i, k, victim = 0
        self.kept.now += 1
        memcpy(point, z, self.dynamics.states * sizeof(double))
        memcpy(point + self.dynamics.states, u, self.dynamics.inputs * sizeof(double))
        for k in range(self.kept.size):
            if self.kept.seen[k] < self.kept.now - age:
                least, victim = -1, k
                continue
            distance = 0
            for i in range(self.width):
                distance += ((point[i] - self.kept.points[k][i]) * self.scale[i]) ** 2
            nearest = min(nearest, distance)
            if self.kept.room[k] < least:
                least, victim = self.kept.room[k], k
        if self.kept.size < LANDMARKS:
            least, victim = -1, self.kept.size
            self.kept.size += 1
        if nearest > least:
            memcpy(self.kept.points[victim], point, self.width * sizeof(double))
            self.kept.room[victim], self.kept.seen[victim] = nearest, self.kept.now

    cdef int find_unidentifiable(self, const double* p, const double* scale, const double* noise, double age,
                                 double* share) except -1:
        """Each parameter's share in the directions along which the equations do not change at any landmark.

        A filter cannot see these by itself: it takes the wandering of its own linearisation for information. An
        effect that `noise` on the states could have made does not count. Parameters are in units of `scale`.
        """
        cdef double effects[LANDMARKS][2][WIDEST * MOST]
        cdef double weight[WIDEST]
        cdef double excess[MOST * MOST]  # the effects' Gram matrix, less that of the noise
        cdef double signal[MOST]
        cdef double blur[MOST]
        cdef int i, j, k, used = 0, n = self.dynamics.states + self.dynamics.sensors, count = self.dynamics.parameters
        for k in range(self.kept.size):
            if self.kept.seen[k] >= self.kept.now - age:
                try:
                    self.measure_effects(k, p, scale, NULL, effects[used][0])
                    self.measure_effects(k, p, scale, noise, effects[used][1])
                    used += 1
                except RigError:  # a report must still come after the derivative has failed
                    pass
        memset(excess, 0, count * count * sizeof(double))
        for i in range(n):
            weight[i] = 1e-300
            for k in range(used):
                weight[i] += dot(effects[k][1] + i * count, effects[k][1] + i * count, count)
                weight[i] += dot(effects[k][0] + i * count, effects[k][0] + i * count, count)
            for k in range(used):
                for j in range(count):
                    signal[j] = effects[k][0][i * count + j]
                    blur[j] = effects[k][1][i * count + j] - signal[j]
                for j in range(count):
                    axpy(signal[j] / weight[i], signal, excess + j * count, count)
                    axpy(-2 * blur[j] / weight[i], blur, excess + j * count, count)
                    excess[j * (count + 1)] -= (LEAST_CONTRAST * signal[j]) ** 2 / weight[i]
        share_in_flat_directions(excess, count, share)
        return 0

    cdef int measure_effects(self, int k, const double* p, const double* scale, const double* noise,
                             double* out) except -1:
        """The slopes by the parameters at a landmark: a row for each state's derivative, then for each sensor."""
        cdef int i, j, n = self.dynamics.states, count = self.dynamics.parameters
        cdef double point[WIDEST]
        cdef double rate[MOST]
        cdef double column[MOST]
        cdef double slopes[MOST * WIDEST]
        for i in range(n):
            point[i] = self.kept.points[k][i]
            if noise != NULL:
                point[i] += -noise[i] if (k + 1) >> (i % 4) & 1 else noise[i]
        memcpy(point + n, p, count * sizeof(double))
        self.dynamics.read(point, self.kept.points[k] + n, p, rate, slopes)
        self.dynamics.derivative.at(point, self.kept.points[k] + n, p, rate)
        for j in range(count):
            self.dynamics.derivative.slope(point, self.kept.points[k] + n, rate, n + j, column)
            for i in range(n):
                out[i * count + j] = column[i] * scale[j]
            for i in range(self.dynamics.sensors):
                out[(n + i) * count + j] = slopes[i * (n + count) + n + j] * scale[j]
        return 0


cdef void share_in_flat_directions(double* matrix, int n, double* share) noexcept nogil:
    """Each coordinate's share in the subspace on which a symmetric matrix is not positive.

    It eliminates on the positive pivots, and the rows that are left over span that subspace.
    """
    cdef double directions[MOST * MOST]
    cdef bint left[MOST]
    cdef double* direction
    cdef double length, factor
    cdef int i, j, pivot
    for i in range(n * n):
        directions[i], left[i % n], share[i % n] = i % (n + 1) == 0, True, 0
    for _ in range(n):
        pivot = -1
        for i in range(n):
            if left[i] and matrix[i * (n + 1)] > (LEAST_PIVOT if pivot < 0 else matrix[pivot * (n + 1)]):
                pivot = i
        if pivot < 0:
            break
        left[pivot] = False
        for i in range(n):
            if left[i]:
                factor = -matrix[i * n + pivot] / matrix[pivot * (n + 1)]
                axpy(factor, matrix + pivot * n, matrix + i * n, n)
                axpy(factor, directions + pivot * n, directions + i * n, n)
    for i in range(n):
        if left[i]:
            direction = directions + i * n
            length = dot(direction, direction, n)
            for j in range(n):
                share[j] += direction[j] ** 2 / length
                if j > i:
                    axpy(-dot(directions + j * n, direction, n) / length, direction, directions + j * n, n)

# One pass of a batch fit: a Kalman filter follows the state at fixed parameters, and sums the likelihood of its
# innovations under Student's t. Their slopes, with the filter's gains held, give the normal equations.

cdef double FREEDOM = 5  # Student's degrees of freedom
cdef double BELIEVED = 3  # deviations: a reading further off than this moves the state less


@cython.final
cdef class Sweep(JointFilter):
    cdef Hypothesis filtered
    cdef double noise[MOST]
    cdef double widening[WIDEST]
    cdef double sensitivity[WIDEST * MOST]  # of the filter's mean, by the parameters that are fixed
    cdef int strays[MOST]
    cdef readonly double cost
    cdef readonly cnp.ndarray hessian, gradient
    cdef readonly cnp.ndarray power, readings  # by output: the weighted squares of the innovations, and their number

    def __init__(self, plant, logarithmic, coordinates, noise, widening):
        """`noise` has each sensor's variance, and `widening` what each state and parameter gains of it in a sample.

        A parameter that gains some is followed like a state. The others stay at their `coordinates`.
        """
        JointFilter.__init__(self, plant, logarithmic)
        cdef int j, n = self.states
        read_vector(noise, self.noise, self.outputs, "noise")
        read_vector(widening, self.widening, self.width, "widening")
        for j in range(self.count):
            drifts = self.widening[n + j] > 0
            isolate(&self.filtered, n + j, coordinates[j], drifts * self.spread[n + j] ** 2, self.width)
            self.sensitivity[(n + j) * self.count + j] = not drifts
        self.to_values(self.filtered.mean, self.estimate)
        self.hessian, self.gradient = np.zeros((self.count, self.count)), np.zeros(self.count)
        self.power, self.readings = np.zeros(self.outputs), np.zeros(self.outputs)

    def ending(self):
        """The parameters' coordinates now, their covariance, and their slopes by those that are fixed."""
        cdef int n = self.states, width = self.width, count = self.count
        covariance = np.asarray(<double[:width, :width]>&self.filtered.covariance[0])
        slopes = np.asarray(<double[:width, :count]>&self.sensitivity[0])
        return np.array(<double[:width]>self.filtered.mean)[n:], covariance[n:, n:].copy(), slopes[n:].copy()

    cdef int start(self, const double* y) except -1:
        self.place(&self.filtered, y, self.noise)
        memset(self.sensitivity, 0, self.states * self.count * sizeof(double))
        memset(self.strays, 0, sizeof(self.strays))
        return 0

    cdef int learn(self, const double* y, const double* u) except -1:
        cdef Hypothesis* h = &self.filtered
        cdef double about[WIDEST]
        cdef double carried[MOST * MOST]
        cdef int i, j, n = self.states, width = self.width, count = self.count
        cdef bint lost = False
        for j in range(width):
            h.covariance[j * (width + 1)] += self.widening[j]
        memcpy(about, h.mean, width * sizeof(double))
        self.linearise(about, u)
        for i in range(self.outputs):
            if not isnan(y[i]):
                self.correct(i, self.miss(h, about, i, y[i]))
                lost |= self.strays[i] >= MOST_STRAYS
        confine(h, self.floor, self.ceiling, n, width)
        propagate(h, about, self.predicted, self.slopes, n, width)
        memset(carried, 0, n * count * sizeof(double))
        for i in range(n):
            for j in range(width):
                axpy(self.slopes[i * width + j], self.sensitivity + j * count, carried + i * count, count)
        memcpy(self.sensitivity, carried, n * count * sizeof(double))
        self.to_values(h.mean, self.estimate)
        return self.start(y) if lost else 0

    cdef int correct(self, int output, double error) except -1:
        cdef Hypothesis* h = &self.filtered
        cdef const double* slope = self.sensed + output * self.width
        cdef double cross[WIDEST]
        cdef double effect[MOST]  # of each fixed parameter on the expected reading
        cdef int j, width = self.width, count = self.count
        memset(effect, 0, count * sizeof(double))
        for j in range(width):
            cross[j] = dot(h.covariance + j * width, slope, width)
            axpy(slope[j], self.sensitivity + j * count, effect, count)
        cdef double variance = max(dot(slope, cross, width), 0) + self.noise[output]
        cdef double square = error * error / variance, weight = (FREEDOM + 1) / (FREEDOM + square)
        if not isfinite(square + variance + dot(effect, effect, count)):
            raise Diverged
        self.cost += (log(variance) + (FREEDOM + 1) * log(1 + square / FREEDOM)) / 2
        data(self.power)[output] += weight * square
        data(self.readings)[output] += 1
        axpy(weight * error / variance, effect, data(self.gradient), count)
        for j in range(count):
            axpy(weight * effect[j] / variance, effect, data(self.hessian) + j * count, count)
        self.strays[output] = self.strays[output] + 1 if square > STRAY * STRAY else 0
        variance *= max(square / (BELIEVED * BELIEVED), 1)
        for j in range(width):
            h.mean[j] += cross[j] * error / variance
            axpy(-cross[j] / variance, cross, h.covariance + j * width, width)
            axpy(-cross[j] / variance, effect, self.sensitivity + j * count, count)
        return 0

# One pass of a batch fit: an extended Kalman filter follows the state at fixed parameters, and sums the negative log
# likelihood of its innovations under Student's t. Their slopes, with the filter's gains held, give the Gauss-Newton
# Hessian and the gradient.

cdef double STUDENT_FREEDOM = 5  # degrees of freedom
cdef double HUBER_KNEE = 3  # deviations: a reading further off than this moves the state less


@cython.final
cdef class LikelihoodPass(JointFilter):
    cdef Hypothesis filtered
    cdef double noise[MOST]
    cdef double process_noise[WIDEST]
    cdef double sensitivity[WIDEST * MOST]  # of the filter's mean, by the parameters that are fixed
    cdef int strays[MOST]
    cdef readonly double cost
    cdef readonly cnp.ndarray hessian, gradient
    cdef readonly cnp.ndarray power, readings  # by output: the weighted squares of the innovations, and their number

    def __init__(self, plant, logarithmic, coordinates, noise, process_noise):
        """`noise` has each sensor's variance, and `process_noise` what each state and parameter gains in a sample.

        A parameter that gains some is followed like a state. The others stay at their `coordinates`.
        """
        JointFilter.__init__(self, plant, logarithmic)
        cdef int j, n = self.states
        read_vector(noise, self.noise, self.outputs, "noise")
        read_vector(process_noise, self.process_noise, self.width, "process_noise")
        for j in range(self.count):
            drifts = self.process_noise[n + j] > 0
            reset_component(&self.filtered, n + j, coordinates[j], drifts * self.prior_std[n + j] ** 2, self.width)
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
            h.covariance[j * (width + 1)] += self.process_noise[j]
        memcpy(about, h.mean, width * sizeof(double))
        self.linearise(about, u)
        for i in range(self.outputs):
            if not isnan(y[i]):
                self.correct(i, self.miss(h, about, i, y[i]))
                lost |= self.strays[i] >= MOST_STRAYS
        project_into_ranges(h, self.floor, self.ceiling, n, width)
        time_update(h, about, self.predicted, self.slopes, n, width)
        memset(carried, 0, n * count * sizeof(double))
        for i in range(n):
            for j in range(width):
                axpy(self.slopes[i * width + j], self.sensitivity + j * count, carried + i * count, count)
        memcpy(self.sensitivity, carried, n * count * sizeof(double))
        self.to_values(h.mean, self.estimate)
        return self.start(y) if lost else 0

    cdef int correct(self, int output, double error) except -1:
        """The measurement update by one innovation, which also adds to the cost, the gradient and the Hessian."""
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
        cdef double square = error * error / variance
        cdef double weight = (STUDENT_FREEDOM + 1) / (STUDENT_FREEDOM + square)
        if not isfinite(square + variance + dot(effect, effect, count)):
            raise Diverged
        self.cost += (log(variance) + (STUDENT_FREEDOM + 1) * log(1 + square / STUDENT_FREEDOM)) / 2
        data(self.power)[output] += weight * square
        data(self.readings)[output] += 1
        axpy(weight * error / variance, effect, data(self.gradient), count)
        for j in range(count):
            axpy(weight * effect[j] / variance, effect, data(self.hessian) + j * count, count)
        self.strays[output] = self.strays[output] + 1 if square > STRAY_DEVIATIONS * STRAY_DEVIATIONS else 0
        variance *= max(square / (HUBER_KNEE * HUBER_KNEE), 1)
        for j in range(width):
            h.mean[j] += cross[j] * error / variance
            axpy(-cross[j] / variance, cross, h.covariance + j * width, width)
            axpy(-cross[j] / variance, effect, self.sensitivity + j * count, count)
        return 0

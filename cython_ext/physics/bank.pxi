# The Discerner's arithmetic: a few iterated extended Kalman filters, which differ in when the rig last changed.

cdef enum:
    KEPT = 4
    ROOM = KEPT + 2
    MOST_ITERATIONS = 8

cdef double OUTLIERS = 0.02  # their share of the readings


cdef class Bank(Estimator):
    cdef Hypothesis storage[ROOM]
    cdef Hypothesis* bank[ROOM]  # the oldest first; those past `size` are spare
    cdef Hypothesis leader
    cdef Channel channels[MOST]
    cdef int size, width, ticks
    cdef bint logarithmic[MOST]
    cdef bint hidden[MOST]
    cdef double floor[WIDEST]  # limits, prior mean and prior deviation, in the filters' coordinates
    cdef double ceiling[WIDEST]
    cdef double centre[WIDEST]
    cdef double spread[WIDEST]
    cdef double slopes[MOST * WIDEST]  # of the last step taken
    cdef double recent_changes, recent_samples

    def __init__(self, plant, noise):
        """`noise` has each output's deviation, or NaN where it is not known."""
        Estimator.__init__(self, plant)
        cdef int i, j
        cdef double low, high
        self.size, self.width = 1, self.states + self.count
        for i in range(ROOM):
            self.bank[i] = &self.storage[i]
        for i in range(self.width):
            low, high = self.dynamics.low[i], self.dynamics.high[i]
            self.centre[i] = (low + high) / 2
            if i >= self.states and low > 0:
                self.logarithmic[i - self.states] = True
                low, high = log(low), log(high)
                self.centre[i] = T[11] * log(self.centre[i]) + (1 - T[11]) * (low + high) / 2
            self.floor[i], self.ceiling[i], self.spread[i] = low, high, (high - low) * T[12]
            isolate(self.bank[0], i, self.centre[i], self.spread[i] ** 2, self.width)
        for i in range(self.states):
            self.hidden[i] = True
        for i, deviation in enumerate(noise):
            j = self.measured[i]
            self.hidden[j], span = False, self.ceiling[j] - self.floor[j]
            open_channel(&self.channels[i], deviation if deviation == deviation else GUESSED_NOISE * span, span)
        self.bank[0].weight = 1
        self.recent_changes, self.recent_samples = 1, 50
        self.report(self.bank[0])

    cdef int start(self, const double* y) except -1:
        cdef int i, k
        cdef Hypothesis* h
        for k in range(self.size):
            h = self.bank[k]
            for i in range(self.states):
                isolate(h, i, self.centre[i], 4 * self.spread[i] ** 2, self.width)
            for i in range(self.outputs):
                isolate(h, self.measured[i], y[i], self.channels[i].variance, self.width)
        for i in range(self.outputs):
            self.channels[i].surprise, self.channels[i].reading = 0, y[i]
        memcpy(self.leader.mean, self.bank[0].mean, self.states * sizeof(double))
        return 0

    cdef int learn(self, const double* y, const double* u) except -1:
        cdef double evidence[ROOM]
        cdef double disturbance[WIDEST]
        cdef double best = -1e300, total = 0, changes = 0
        cdef int i, k, lead = 0
        self.merge()
        self.suppose_change()
        self.disturb(disturbance)
        for k in range(self.size):
            for i in range(self.width):
                self.bank[k].covariance[i * self.width + i] += disturbance[i]
            evidence[k] = self.update(self.bank[k], y, u)
            best = max(best, evidence[k])
        for k in range(self.size):
            self.bank[k].weight *= exp(evidence[k] - best)
            total += self.bank[k].weight
        for k in range(self.size):
            self.bank[k].weight = max(self.bank[k].weight / total, 1e-30)
            changes += self.bank[k].weight * self.bank[k].changes
            if self.bank[k].weight > self.bank[lead].weight:
                lead = k
        for k in range(self.size):
            self.bank[k].changes -= changes
        self.recent_changes = (1 - T[13]) * self.recent_changes + changes
        self.recent_samples = (1 - T[13]) * self.recent_samples + 1
        self.report(self.bank[lead])
        for i in range(self.outputs):
            listen(&self.channels[i], y[i], self.leader.surprise[i])
            if self.channels[i].strays >= T[14]:  # not outliers, then: the rig was knocked, or hit a stop
                self.channels[i].strays = 0
                self.start(y)
        return 0

    cdef void report(self, const Hypothesis* h) noexcept:
        duplicate(&self.leader, h, self.width)
        self.to_values(h.mean, self.estimate)

    cdef inline void to_values(self, const double* mean, double* p) noexcept:
        cdef int j, n = self.states
        for j in range(self.count):
            p[j] = exp(mean[n + j]) if self.logarithmic[j] else mean[n + j]
            p[j] = clamp(p[j], self.dynamics.low[n + j], self.dynamics.high[n + j])

    cdef void suppose_change(self) noexcept:
        """Add the hypothesis that the parameters have just jumped, as often as they lately have."""
        cdef double hazard = clamp(self.recent_changes / self.recent_samples, T[15], T[16])
        cdef Hypothesis* born = self.bank[self.size]
        cdef Hypothesis* nudged = self.bank[self.size + 1]
        cdef int i, k
        duplicate(born, self.bank[0], self.width)
        for k in range(1, self.size):
            absorb(born, self.bank[k], self.width)
        self.ticks += 1
        if T[17] > 0 and self.ticks % <int>T[17] == 0:
            born, nudged = nudged, born
            duplicate(born, nudged, self.width)
            if T[23]:
                duplicate(nudged, &self.leader, self.width)
            for i in range(self.states, self.width):
                nudged.covariance[i * self.width + i] += (T[18] * self.spread[i]) ** 2
            nudged.weight = T[19] * T[17]
            self.size += 1
        for i in range(self.states, self.width):
            isolate(born, i, self.centre[i] + T[20] * (self.leader.mean[i] - self.centre[i]), self.spread[i] ** 2, self.width)
        born.weight, born.changes = hazard, born.changes + 1
        self.size += 1

    cdef void disturb(self, double* variance) noexcept:
        """What each component may have moved by in a sample, beyond the equations."""
        cdef int i, j
        cdef double visibility, level
        for i in range(self.outputs):
            variance[self.measured[i]] = self.channels[i].variance * exp(self.channels[i].disturbance)
        for j in range(self.states):
            if self.hidden[j]:  # as much as would show in the outputs as their own disturbance does
                visibility = 1 / (T[21] * self.spread[j]) ** 2
                for i in range(self.outputs):
                    visibility += self.slopes[self.measured[i] * self.width + j] ** 2 / variance[self.measured[i]]
                variance[j] = T[24] / visibility
        for j in range(self.states, self.width):
            variance[j] = (T[22] * self.spread[j]) ** 2

    cdef double update(self, Hypothesis* h, const double* y, const double* u) except? -1:
        """Condition the previous state and the parameters on y, then step. Returns the log likelihood of y."""
        cdef Hypothesis after
        cdef double about[WIDEST]
        cdef double predicted[MOST]
        cdef double p[MOST]
        cdef double evidence = 0, moved
        cdef int i, j, iteration, n = self.states, width = self.width
        memcpy(about, h.mean, width * sizeof(double))
        for iteration in range(MOST_ITERATIONS):
            if iteration:
                memcpy(about, after.mean, width * sizeof(double))
            self.to_values(about, p)
            self.dynamics.step(about, u, p, predicted, self.slopes)
            for j in range(self.count):
                if self.logarithmic[j]:
                    for i in range(n):
                        self.slopes[i * width + n + j] *= p[j]
            duplicate(&after, h, width)
            evidence = self.condition(&after, about, predicted, y)
            self.confine(&after)
            if not (isfinite(evidence) and all_finite(after.mean, width)):
                raise Diverged
            moved = 0
            for i in range(width):
                moved = max(moved, fabs(after.mean[i] - about[i]) / self.spread[i])
            if moved < T[25]:
                break
        duplicate(h, &after, width)
        self.propagate(h, about, predicted)
        return evidence

    cdef double condition(self, Hypothesis* h, const double* about, const double* predicted, const double* y) noexcept:
        """One output at a time, each either ordinary or an outlier. O(outputs width^2)."""
        cdef double cross[WIDEST]
        cdef const double* slope
        cdef double error, variance, noise, narrow, wide, odds, outlier, gain, exponent = 0, density = 1
        cdef int i, a, b, width = self.width
        for i in range(self.outputs):
            slope, noise = self.slopes + self.measured[i] * width, self.channels[i].variance
            error, variance = self.difference(self.measured[i], y[i], predicted[self.measured[i]]), 0
            for a in range(width):
                cross[a] = 0
                for b in range(width):
                    cross[a] += h.covariance[a * width + b] * slope[b]
                variance += slope[a] * cross[a]
                error -= slope[a] * (h.mean[a] - about[a])
            variance = max(variance, 0)
            narrow = 1 / (variance + noise)
            wide = 1 / (variance + max(100 * noise, T[26] * (error * error - T[27] * variance)))  # a tail as heavy as Cauchy's
            odds = (1 - OUTLIERS) / OUTLIERS * sqrt(narrow / wide) * exp(max(error * error * (wide - narrow) / 2, -100))
            outlier = 1 / (1 + odds)
            gain = narrow + outlier * (wide - narrow)
            exponent -= error * error * wide / 2
            density *= (1 + odds) * sqrt(wide * noise)
            h.surprise[i] = error * sqrt(narrow)
            for a in range(width):
                h.mean[a] += cross[a] * gain * error
                for b in range(width):
                    h.covariance[a * width + b] -= cross[a] * cross[b] * gain
        return exponent + log(max(density, 1e-300))

    cdef void confine(self, Hypothesis* h) noexcept:
        """Bring the parameters inside their ranges, and with them whatever they are correlated with."""
        cdef int j, width = self.width
        cdef double beyond
        for j in range(self.states, width):
            beyond = h.mean[j] - clamp(h.mean[j], self.floor[j], self.ceiling[j])
            if beyond != 0 and h.covariance[j * width + j] > 0:
                axpy(-beyond / h.covariance[j * width + j], h.covariance + j * width, h.mean, width)
        for j in range(self.states, width):
            h.mean[j] = clamp(h.mean[j], self.floor[j], self.ceiling[j])

    cdef void propagate(self, Hypothesis* h, const double* about, const double* predicted) noexcept:
        cdef double carried[MOST * WIDEST]  # slopes @ covariance
        cdef double state[MOST]
        cdef double total
        cdef int i, j, a, n = self.states, width = self.width
        for i in range(n):
            state[i] = predicted[i]
            for a in range(width):
                state[i] += self.slopes[i * width + a] * (h.mean[a] - about[a])
                total = 0
                for j in range(width):
                    total += self.slopes[i * width + j] * h.covariance[a * width + j]
                carried[i * width + a] = total
        for i in range(n):
            h.mean[i] = state[i]
            for j in range(i + 1):
                total = 0
                for a in range(width):
                    total += carried[i * width + a] * self.slopes[j * width + a]
                h.covariance[i * width + j] = h.covariance[j * width + i] = total
            for j in range(n, width):
                h.covariance[i * width + j] = h.covariance[j * width + i] = carried[i * width + j]

    cdef void merge(self) noexcept:
        """Join the neighbours in age that lose least by it (Runnalls's bound, over the parameters)."""
        cdef double own[ROOM]
        cdef double cost, least
        cdef int k, cheapest
        cdef Hypothesis* a
        cdef Hypothesis* b
        while self.size > KEPT:
            least, cheapest = 1e300, 0
            for k in range(self.size):
                own[k] = self.bank[k].weight * log_volume(self.bank[k], self.bank[k], self.states, self.width)
            for k in range(self.size - 1):
                a, b = self.bank[k], self.bank[k + 1]
                cost = (a.weight + b.weight) * log_volume(a, b, self.states, self.width) - own[k] - own[k + 1]
                if cost < least:
                    least, cheapest = cost, k
            absorb(self.bank[cheapest], self.bank[cheapest + 1], self.width)
            for k in range(cheapest + 1, self.size - 1):
                self.bank[k], self.bank[k + 1] = self.bank[k + 1], self.bank[k]
            self.size -= 1

    @property
    def state(self):
        """The estimate of every state, measured or not, at the last sample."""
        return np.array([self.leader.mean[i] for i in range(self.states)])

    @property
    def noise(self):
        """Each sensor's standard deviation, as learned so far."""
        return {name: sqrt(self.channels[i].variance) for i, name in enumerate(self.plant.measured)}

    def _beliefs(self):
        """For each parameter: whether its coordinate is a logarithm, its deviation there, and the prior's."""
        return [
            (self.logarithmic[i - self.states], sqrt(max(self.leader.covariance[i * self.width + i], 0)), self.spread[i])
            for i in range(self.states, self.width)
        ]

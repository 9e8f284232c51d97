# The context discerning network with memory. It never evaluates the plant's equations. For each sample:
#
# 1. Two gated layers turn the latest signals into a few equations, slopes . context = target. The context is a latent
#    vector in which the plant is linear, as in Harrison, Sharma and Pavone's ALPaCA.
# 2. Two low-pass filters smooth the equations, which stay true, and whiten their noise.
# 3. A recurrent layer sees how the context misses them. It sets each equation's trust, how fast its noise is learned,
#    the filters' poles, and how much of the context to forget.
# 4. Recursive least squares updates the context.
# 5. A gated layer reads off each parameter's coordinate, from -1 to 1, and the log of its deviation.
#
# rtsid/discern/backprop.py is the same for training, and rtsid/export/discerner.h for a board. A layer's weights are a
# row of biases, then a row for each input. They are floats, of which twice as many fit a vector register.

cdef enum:
    MOST_UNITS = 64  # of a layer
    MOST_LAGS = 4
    MOST_CONTEXTS = MOST + 2
    MOST_EQUATIONS = MOST + 2
    MOST_TERMS = MOST_EQUATIONS * (MOST_CONTEXTS + 1)
    MOST_CDN_FEATURES = 2 * WIDEST + MOST_LAGS * (WIDEST + MOST)  # the features of a sample

cdef enum:
    FIRST, SECOND, EQUATIONS, RECUR, STEER, READ, ANSWER, LAYERS

cdef double LARGEST_FEATURE = 50
cdef double FAMILIAR = 7.5  # the largest level that training shows: 2.5 half ranges
cdef double UNFAMILIAR_RATE = 0.1

# A trained network depends on these, as on the scales of its cues.
cdef double FIRST_NOISE = 0.01
cdef double LEAST_VARIANCE = 1e-8
cdef double LEAST_TRUST = 1e-6
cdef double MOST_POWER = 9  # a squared surprise, as the noise is learned from it
cdef double ROUNDING_MARGIN = 1.001  # it keeps the covariance positive in single precision


cdef struct CdnState:
    int known  # samples since a gap, up to one more than the lags
    double unfamiliar  # the recent share of samples that lay beyond those of the training
    double readings[WIDEST]  # the previous ones, then the inputs that the output equation saw
    float activations[MOST_CDN_FEATURES + 2 * MOST_UNITS]  # the features, then the two gated layers
    double context[MOST_CONTEXTS]
    double covariance[MOST_CONTEXTS * MOST_CONTEXTS]
    double once[MOST_TERMS]  # the equations, filtered once
    double twice[MOST_TERMS]
    double poles[2 * MOST_EQUATIONS]
    double noise[MOST_EQUATIONS]
    double surprise[MOST_EQUATIONS]
    float hidden[MOST_UNITS]
    float answer[2 * MOST]


cdef inline float soft_sign(float x) noexcept nogil:
    return x / sqrtf(1 + x * x)


cdef void dense(const float* weights, const float* x, int inputs, float* out, int outputs) noexcept nogil:
    """A dense layer. It takes four rows at a time, since loading and storing the sums is most of the cost."""
    cdef float a, b, c, d
    cdef const float* row
    cdef Py_ssize_t i, j, n = outputs, whole = inputs & ~3
    memcpy(out, weights, n * sizeof(float))
    for i in range(0, whole, 4):
        a, b, c, d, row = x[i], x[i + 1], x[i + 2], x[i + 3], weights + (i + 1) * n
        for j in range(n):
            out[j] += (a * row[j] + b * row[n + j]) + (c * row[2 * n + j] + d * row[3 * n + j])
    for i in range(whole, inputs):
        a, row = x[i], weights + (i + 1) * n
        for j in range(n):
            out[j] += a * row[j]


cdef void gated(const float* weights, float* x, int inputs, int units) noexcept nogil:
    """A layer of gated linear units, which it appends to x."""
    cdef float both[2 * MOST_UNITS]
    cdef Py_ssize_t j
    dense(weights, x, inputs, both, 2 * units)
    for j in range(units):
        x[inputs + j] = soft_sign(both[j]) * both[units + j]


@cython.final
cdef class RecurrentCdn(Estimator):
    cdef CdnState memory
    cdef FilterBank observer
    cdef cnp.ndarray weights
    cdef const float* layers[LAYERS]
    cdef int channels, lags, levels, features, units, contexts, equations
    cdef bint wraps[WIDEST]
    cdef double middle[WIDEST + MOST]  # of each channel, then of each input
    cdef double level_scale[WIDEST + MOST]
    cdef double step_scale[WIDEST]
    cdef bint logarithmic[MOST]
    cdef double centre[MOST]  # of each parameter's range or its logarithm
    cdef double half[MOST]

    def __init__(self, plant, network, FilterBank observer):
        """`observer` is fed each sample too, and is offered the estimates."""
        Estimator.__init__(self, plant)
        cdef int i, at = 0
        senses = network.senses
        self.observer, self.weights = observer, np.frombuffer(network.weights, "<f4").astype(np.float32)
        self.units, self.contexts, self.equations = network.units, network.contexts, network.equations
        self.channels, self.lags, self.features = len(senses.steps), senses.lags, senses.features
        self.levels = self.channels + sum(senses.wraps)
        for i, (rows, columns) in enumerate(network.shapes().values()):
            self.layers[i] = <float*>cnp.PyArray_DATA(self.weights) + at
            at += rows * columns
        for i, (middle, scale) in enumerate(zip(senses.middles, senses.scales)):
            self.middle[i], self.level_scale[i] = middle, scale
        for i in range(self.channels):
            self.step_scale[i], self.wraps[i] = 1 / senses.steps[i], senses.wraps[i]
        for i, (name, (low, high)) in enumerate(plant.parameters.items()):
            self.estimate[i], self.logarithmic[i] = clamp(plant.nominal[name], low, high), low > 0
            if low > 0:
                low, high = log(low), log(high)
            self.centre[i], self.half[i] = (low + high) / 2, (high - low) / 2
        self.forget()

    cdef void forget(self) noexcept:
        cdef int i
        memset(&self.memory, 0, sizeof(CdnState))
        for i in range(self.contexts):
            self.memory.covariance[i * (self.contexts + 1)] = 1
        for i in range(self.equations):
            self.memory.noise[i] = FIRST_NOISE

    cdef list regions(self):
        return Estimator.regions(self) + [region(&self.memory, sizeof(CdnState))]

    def gap(self):
        """Samples were lost, or a new run starts. The parameters are kept."""
        self.filled = 0
        if self.observer is not None:
            self.observer.filled = 0

    def _posterior(self):
        """The parameters' coordinates and their deviations: infinite for signals unlike those of the training."""
        cdef bint unfamiliar = self.memory.unfamiliar > 0.5
        centres = [log(self.estimate[i]) if self.logarithmic[i] else self.estimate[i] for i in range(self.count)]
        return centres, [INFINITY if unfamiliar else self.deviation(i) for i in range(self.count)]

    cdef double deviation(self, int i) noexcept:
        return self.half[i] * exp(min(self.memory.answer[self.count + i], 0))

    cdef int take(self, const double* y, const double* u) except -1:
        cdef double deviation
        cdef int i
        Estimator.take(self, y, u)
        if self.observer is None:
            return 0
        for i in range(self.count):
            deviation = self.deviation(i) * (self.estimate[i] if self.logarithmic[i] else 1)
            self.observer.propose(i, self.estimate[i], deviation)
        return self.observer.take(y, u)

    cdef int start(self, const double* y) except -1:
        memcpy(self.memory.readings, y, self.outputs * sizeof(double))
        memcpy(self.memory.readings + self.outputs, self.seen, (self.channels - self.outputs) * sizeof(double))
        memset(self.memory.once, 0, self.equations * (self.contexts + 1) * sizeof(double))
        memset(self.memory.twice, 0, self.equations * (self.contexts + 1) * sizeof(double))
        self.memory.known = all_finite(y, self.outputs)
        return 0

    cdef int learn(self, const double* y, const double* u) except -1:
        """A sample that lacks a reading is a gap."""
        if not (self.memory.known and all_finite(y, self.outputs)):
            return self.start(y)
        self.look(y, u)
        self.memory.known = min(self.memory.known + 1, self.lags + 1)
        if self.memory.known > self.lags:
            self.pose_equations()
            self.solve()
            self.answer()
        return 0

    cdef void look(self, const double* y, const double* u) noexcept:
        """The features: each channel's level halfway through the sample, then its step and the inputs at each lag."""
        cdef float* level = self.memory.activations
        cdef float* newest = level + self.levels
        cdef double reading, step, offset, furthest = 0
        cdef int i, row = self.channels + self.inputs
        memmove(newest + row, newest, (self.lags - 1) * row * sizeof(float))
        for i in range(self.channels):
            reading = y[i] if i < self.outputs else self.seen[i - self.outputs]
            step = reading - self.memory.readings[i]
            step = remainder(step, 2 * M_PI) if self.wraps[i] and fabs(step) > M_PI else step
            offset, self.memory.readings[i] = reading - step / 2 - self.middle[i], reading
            if self.wraps[i]:
                level[0] = self.level_scale[i] * (1 - cos(offset))
                level, offset = level + 1, sin(offset)
            furthest = max(furthest, fabs(self.level_scale[i] * offset))
            level[0] = clamp(self.level_scale[i] * offset, -LARGEST_FEATURE, LARGEST_FEATURE)
            level, newest[i] = level + 1, clamp(step * self.step_scale[i], -LARGEST_FEATURE, LARGEST_FEATURE)
        for i in range(self.channels, row):
            offset = self.level_scale[i] * (u[i - self.channels] - self.middle[i])
            furthest, newest[i] = max(furthest, fabs(offset)), clamp(offset, -LARGEST_FEATURE, LARGEST_FEATURE)
        self.memory.unfamiliar += UNFAMILIAR_RATE * ((furthest > FAMILIAR) + 1e-30 - self.memory.unfamiliar)

    cdef void pose_equations(self) noexcept:
        """Steps 1 and 2."""
        cdef CdnState* memory = &self.memory
        cdef float terms[MOST_TERMS]
        cdef int i, j, width = self.contexts + 1
        gated(self.layers[<int>FIRST], memory.activations, self.features, self.units)
        gated(self.layers[<int>SECOND], memory.activations, self.features + self.units, self.units)
        dense(self.layers[<int>EQUATIONS], memory.activations, self.features + 2 * self.units, terms,
              self.equations * width)
        for i in range(self.equations):
            for j in range(i * width, (i + 1) * width):
                memory.once[j] = terms[j] + memory.poles[i] * memory.once[j]
                memory.twice[j] = memory.once[j] + memory.poles[self.equations + i] * memory.twice[j]

    cdef void solve(self) noexcept:
        """Steps 3 and 4."""
        cdef CdnState* memory = &self.memory
        cdef float cues[4 * MOST_EQUATIONS + MOST_UNITS]
        cdef float both[2 * MOST_UNITS]
        cdef float steering[4 * MOST_EQUATIONS + 1]
        cdef double power[MOST_EQUATIONS]
        cdef double cross[MOST_CONTEXTS]
        cdef double variance, surprise, change, gain, error
        cdef const double* slope
        cdef int i, j, m = self.equations, k = self.contexts, units = self.units
        for i in range(m):
            slope = memory.twice + i * (k + 1)
            variance = self.variance_along(slope, cross)
            surprise = (slope[k] - dot(slope, memory.context, k)) / sqrt(variance + memory.noise[i])
            power[i], surprise = surprise * surprise, soft_sign(surprise / 2)
            cues[i], cues[m + i] = logf(1 + power[i]) / 2, 2 * surprise * memory.surprise[i]
            cues[2 * m + i] = logf(1 + variance / memory.noise[i]) / 2
            cues[3 * m + i] = logf(memory.noise[i]) / 8 + 1
            memory.surprise[i] = surprise
        memcpy(cues + 4 * m, memory.hidden, units * sizeof(float))
        dense(self.layers[<int>RECUR], cues, 4 * m + units, both, 2 * units)
        for j in range(units):
            memory.hidden[j] += (1 + soft_sign(both[j])) / 2 * (soft_sign(both[units + j]) - memory.hidden[j])
        dense(self.layers[<int>STEER], memory.hidden, units, steering, 4 * m + 1)
        for j in range(4 * m + 1):
            steering[j] = 1 / (1 + expf(-steering[j]))
        change = steering[4 * m] * steering[4 * m]
        for i in range(k):
            for j in range(k):
                memory.covariance[i * k + j] += change * ((i == j) - memory.covariance[i * k + j])
        for i in range(m):
            slope = memory.twice + i * (k + 1)
            variance = ROUNDING_MARGIN * self.variance_along(slope, cross)
            gain = 1 / (variance + memory.noise[i] / (4 * steering[i] ** 2 + LEAST_TRUST))
            error = slope[k] - dot(slope, memory.context, k)
            for j in range(k):
                memory.context[j] += gain * cross[j] * error
                axpy(-gain * cross[j], cross, memory.covariance + j * k, k)
            memory.noise[i] *= 1 + steering[m + i] / 2 * (min(power[i], MOST_POWER) - 1)
            memory.noise[i] = max(memory.noise[i], LEAST_VARIANCE)
            memory.poles[i], memory.poles[m + i] = steering[2 * m + i], steering[3 * m + i]

    cdef inline double variance_along(self, const double* slope, double* cross) noexcept:
        """slope' P slope, with P slope left in `cross`."""
        cdef int j, k = self.contexts
        for j in range(k):
            cross[j] = dot(self.memory.covariance + j * k, slope, k)
        return max(dot(cross, slope, k), 0)

    cdef void answer(self) noexcept:
        """Step 5. If the answer is not finite, the memory starts afresh."""
        cdef float known[2 * MOST_CONTEXTS + 2 * MOST_UNITS]
        cdef double value, total = 0
        cdef int j, k = self.contexts, size = 2 * k + self.units, n = self.states
        for j in range(k):
            known[j] = self.memory.context[j]
            known[k + j] = logf(max(self.memory.covariance[j * (k + 1)], LEAST_VARIANCE)) / 4 + 1
        memcpy(known + 2 * k, self.memory.hidden, self.units * sizeof(float))
        gated(self.layers[<int>READ], known, size, self.units)
        dense(self.layers[<int>ANSWER], known, size + self.units, self.memory.answer, 2 * self.count)
        for j in range(2 * self.count):
            total += self.memory.answer[j]
        if not isfinite(total):
            self.forget()
            return
        for j in range(self.count):
            value = self.centre[j] + self.half[j] * clamp(self.memory.answer[j], -1, 1)
            value = exp(value) if self.logarithmic[j] else value
            self.estimate[j] = clamp(value, self.dynamics.low[n + j], self.dynamics.high[n + j])

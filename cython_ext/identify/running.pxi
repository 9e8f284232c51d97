# The members that learn on the tick, and the detector of a changed rig. All work in the rig's own units.

cdef enum:
    SHADOW_ROWS = 16  # the length of the free runs by which they are scored

# A member that learns from filtered outputs adapts its filter's gain until successive innovations are uncorrelated.
cdef double INNOVATION_RATE = 0.02  # of the running mean of their squares
cdef double GAIN_RATE = 0.002
cdef double LARGEST_PRODUCT = 3  # of two innovations, over that mean, so that an outlier counts little
cdef double LEAST_GAIN = 0.1


cdef inline void push(double* rows, const double* newest, int count, int width) noexcept nogil:
    memmove(rows + width, rows, (count - 1) * width * sizeof(double))
    memcpy(rows, newest, width * sizeof(double))


@cython.final
cdef class OnlineNarx(Narx):
    """A NARX model whose increments come from an online learner. Its `shadow` is a free run, by which it is scored."""

    cdef Learner learner
    cdef bint filters
    cdef double* estimate  # `lags` rows of outputs, newest first
    cdef double* shadow
    cdef double[MOST_SIGNALS] before, expected, shadow_expected, innovation, innovation_power
    cdef readonly double[MOST_SIGNALS] gain, step_error, run_error

    def __init__(self, member, Learner learner, bint filters):
        """With `filters`, it learns from filtered outputs: regression on noisy ones stays biased for ever."""
        Narx.__init__(self, member.shape, member.scaling, member.weights, member.noise, member.limits)
        self.learner, self.filters = learner, filters
        self.estimate, self.shadow = self.reserve(self.order), self.reserve(self.order)
        self.forget()

    def __getstate__(self):
        return copy_blocks(self), (
            self.before, self.expected, self.shadow_expected, self.innovation, self.innovation_power, self.gain,
            self.step_error, self.run_error,
        )

    def __setstate__(self, state):
        restore_blocks(self, state[0])
        (
            self.before[:], self.expected[:], self.shadow_expected[:], self.innovation[:], self.innovation_power[:],
            self.gain[:], self.step_error[:], self.run_error[:],
        ) = state[1]

    cdef void forget(self) noexcept nogil:
        cdef int i
        for i in range(self.n_outputs):
            self.gain[i], self.innovation_power[i] = 1, 0

    cdef void restart(self, const double* y) noexcept nogil:
        cdef int lag
        for lag in range(self.lags):
            memcpy(self.estimate + lag * self.n_outputs, y, self.n_outputs * sizeof(double))

    cdef void look_ahead(self, const double* inputs, int rows, bint forks) noexcept nogil:
        """Predict the next outputs. The estimate goes last, which leaves its features for `learn`."""
        if forks:
            memcpy(self.shadow, self.estimate, self.order * sizeof(double))
        self.guess(self.shadow, inputs, rows, self.shadow_expected)
        push(self.shadow, self.shadow_expected, self.lags, self.n_outputs)
        self.guess(self.estimate, inputs, rows, self.expected)

    cdef void guess(self, double* state, const double* inputs, int rows, double* y) noexcept nogil:
        self.take_taps(inputs, 0, rows - 1)
        self.gather(state)
        self.learner.predict(self.features + 1, y)
        axpy(1, state, y, self.n_outputs)

    cdef void learn(self, const double* y, bint whole) noexcept nogil:
        """Learn the increment to `y`, and take `y` in. `whole` says that every lag of the features was measured."""
        cdef double[MOST_SIGNALS] values
        cdef double error, product
        cdef int i
        for i in range(self.n_outputs):
            self.before[i], values[i] = self.estimate[i], y[i] - self.estimate[i]
        if whole:
            self.learner.learn(self.features + 1, values)
        for i in range(self.n_outputs):
            error = y[i] - self.expected[i]
            if self.filters and whole:
                self.innovation_power[i] += INNOVATION_RATE * (error * error - self.innovation_power[i])
                if self.innovation_power[i] > 0:
                    product = error * self.innovation[i] / self.innovation_power[i]
                    self.gain[i] += GAIN_RATE * min(max(product, -LARGEST_PRODUCT), LARGEST_PRODUCT)
                    self.gain[i] = min(max(self.gain[i], LEAST_GAIN), 1)
                self.innovation[i] = error
            values[i] = y[i] if self.gain[i] == 1 else y[i] - (1 - self.gain[i]) * error
        push(self.estimate, values, self.lags, self.n_outputs)


# A free run is surprising if its error is large, and it adds to the suspicion if RLS cannot fit it either.
cdef double SURPRISE = 8  # times the usual squared error of a free run
cdef double UNEXPLAINED = 0.08  # and this share of the squared motion
cdef double MISFIT = 2.5  # times the usual rise in the sum of squares of RLS
cdef double FIT_TO_JUDGE = 0.35  # only a model that leaves less than this of the squared motion can see a change
cdef double ALARM = 4.5  # surprising runs; a load step spoils two or three
cdef double LIVELY_RELIEF = 0.35  # taken off the suspicion by a run that goes well while the rig moves
cdef double QUIET_RELIEF = 0.05  # and while it rests

# What is usual is a running mean over the runs in which the rig moves.
cdef double SLOWEST_RATE = 0.02
cdef double MOST_USUAL_ERROR = 10  # times the squared motion, that one run may bring in
cdef int RUNS_TO_SETTLE = 4  # before the copy's errors mean anything
cdef int RUNS_TO_JUDGE = 8
cdef int MOST_COUNTED_RUNS = 1000


@cython.final
cdef class ChangeDetector(Narx):
    """Runs a copy of the linear member free, again and again, and counts the runs that go wrong.

    Each run adds the mean error of the one before to the equations, so a constant load soon stops surprising. The copy
    is not renewed while there is suspicion, or it would learn the change before it is counted.

    This finds a large change of any kind in bounded time. gains.pxi looks for a small step of a gain in the same runs,
    and a fit looks again, with hindsight (rtsid/identify/changes.py).
    """

    cdef double* frozen
    cdef double* shadow
    cdef double[MOST_SIGNALS] expected, shadow_expected, load_step, drift, error, motion
    cdef double[MOST_SIGNALS] misfit, usual_misfit, usual_error, usual_motion, suspicion
    cdef int lively_runs
    cdef GainCusum* gains
    cdef int watched  # inputs
    cdef int stepped  # the input whose gain `judge_gains` found changed

    def __init__(self, member):
        Narx.__init__(self, member.shape, member.scaling, member.weights, member.noise, member.limits)
        self.frozen = self.reserve(self.n_weights)
        self.shadow = self.reserve(self.order)
        self.watched = self.n_inputs if self.n_outputs + self.n_inputs <= MOST_WATCHED else 0
        self.gains = <GainCusum*>self.reserve(1 + self.watched * sizeof(GainCusum) // sizeof(double))

    def __getstate__(self):
        return copy_blocks(self), (
            self.expected, self.shadow_expected, self.load_step, self.drift, self.error, self.motion, self.misfit,
            self.usual_misfit, self.usual_error, self.usual_motion, self.suspicion, self.lively_runs,
        )

    def __setstate__(self, state):
        restore_blocks(self, state[0])
        (
            self.expected[:], self.shadow_expected[:], self.load_step[:], self.drift[:], self.error[:], self.motion[:],
            self.misfit[:], self.usual_misfit[:], self.usual_error[:], self.usual_motion[:], self.suspicion[:],
            self.lively_runs,
        ) = state[1]

    cdef void fork(self, const double* measured) noexcept nogil:
        """Begin a run from the measured state."""
        cdef int i
        memcpy(self.shadow, measured, self.order * sizeof(double))
        for i in range(self.n_outputs):
            self.drift[i] = self.misfit[i] = self.error[i] = self.motion[i] = 0
        for i in range(self.watched):
            memset(self.gains[i].sums, 0, sizeof(self.gains[i].sums))
            memset(self.gains[i].products, 0, sizeof(self.gains[i].products))

    cdef void look_ahead(self, double* measured, const double* inputs, int rows) noexcept nogil:
        self.guess(measured, inputs, rows, self.expected)
        self.guess(self.shadow, inputs, rows, self.shadow_expected)
        axpy(1, self.load_step, self.shadow_expected, self.n_outputs)
        push(self.shadow, self.shadow_expected, self.lags, self.n_outputs)

    cdef void guess(self, double* state, const double* inputs, int rows, double* y) noexcept nogil:
        cdef int i
        self.take_taps(inputs, 0, rows - 1)
        self.gather(state)
        for i in range(self.n_outputs):
            y[i] = state[i] + dot(self.frozen + i * self.n_features, self.features, self.n_features)

    cdef void compare(self, const double* y, const double* held, OnlineNarx linear) noexcept nogil:
        """Add up this sample's errors, after `linear` has learned y.

        The product of that learner's errors before and after learning is the rise in its sum of squares. It is small on
        mere new ground, and large where the old samples disagree.
        """
        cdef double[MOST_SIGNALS] refitted
        cdef double increment, share
        cdef int i, j, at
        linear.learner.predict(linear.features + 1, refitted)
        for i in range(self.n_outputs):
            increment = y[i] - linear.before[i]
            self.misfit[i] += (y[i] - linear.expected[i]) * (increment - refitted[i])
            self.drift[i] += (y[i] - self.expected[i]) / SHADOW_ROWS
            self.error[i] += (y[i] - self.shadow_expected[i]) * (y[i] - self.shadow_expected[i])
            self.motion[i] += (y[i] - held[i]) * (y[i] - held[i])
            for j in range(self.watched):
                at = self.first_tap + j * self.taps_each
                share = dot(self.frozen + i * self.n_features + at, self.features + at, self.taps_each)
                note_sample(self.gains + j, i, share, y[i] - self.expected[i])

    cdef double judge_gains(self) noexcept nogil:
        """At the end of a run: by what share the gain of input `stepped` has changed, or 0."""
        cdef double step, largest = 0
        cdef int j
        for j in range(self.watched if self.lively_runs >= RUNS_TO_SETTLE else 0):
            step = judge_gain(self.gains + j, self.n_outputs)
            if fabs(step) > fabs(largest):
                self.stepped, largest = j, step
        return largest

    cdef bint suspects(self) noexcept nogil:
        return dot(self.suspicion, self.suspicion, self.n_outputs) > 0

    cdef void start_over(self) noexcept nogil:
        self.lively_runs = 0
        memset(self.suspicion, 0, sizeof(self.suspicion))
        memset(self.gains, 0, self.watched * sizeof(GainCusum))

    cdef bint judge(self, bint lively, const double* weights) noexcept nogil:
        """At the end of a run: has the rig changed?"""
        cdef int i
        cdef double capped, worst = 0, rate = max(3.0 / (self.lively_runs + 3), SLOWEST_RATE)
        cdef bint able, surprised
        for i in range(self.n_outputs):
            able = self.lively_runs >= RUNS_TO_JUDGE and self.usual_error[i] < FIT_TO_JUDGE * self.usual_motion[i]
            surprised = able and not self.error[i] <= max(SURPRISE * self.usual_error[i], UNEXPLAINED * self.motion[i])
            if surprised:
                self.suspicion[i] += self.misfit[i] > MISFIT * self.usual_misfit[i]
                surprised = self.suspicion[i] > 0
            else:
                self.suspicion[i] = max(self.suspicion[i] - (LIVELY_RELIEF if lively else QUIET_RELIEF), 0)
            if lively and not surprised:
                capped = fmin(self.error[i], MOST_USUAL_ERROR * self.motion[i])
                self.usual_error[i] += rate * (capped - self.usual_error[i])
                self.usual_misfit[i] += rate * (self.misfit[i] - self.usual_misfit[i])
                self.usual_motion[i] += rate * (self.motion[i] - self.usual_motion[i])
            self.load_step[i] = self.drift[i]
            worst = max(worst, self.suspicion[i])
        self.lively_runs += lively and self.lively_runs < MOST_COUNTED_RUNS
        if worst == 0 and lively:
            self.renew(weights)
        if worst < ALARM:
            return False
        self.start_over()
        return True

    cdef void renew(self, const double* weights) noexcept nogil:
        memcpy(self.frozen, weights, self.n_weights * sizeof(double))
        if self.lively_runs < RUNS_TO_SETTLE:  # the last copy's errors say nothing of this one's
            memset(self.load_step, 0, sizeof(self.load_step))

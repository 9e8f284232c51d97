# The members that learn on the tick, and the watch for a changed rig. All work in the rig's own units.

cdef enum:
    SHADOW_ROWS = 16  # the length of the free runs by which they are scored


cdef inline void push(double* rows, const double* newest, int count, int width) noexcept nogil:
    memmove(rows + width, rows, (count - 1) * width * sizeof(double))
    memcpy(rows, newest, width * sizeof(double))


@cython.final
cdef class OnlineNarx(Narx):
    """A learner of increments from a member's features, with a shadow that runs free beside it."""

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
        """`whole` says that every lag of the features was measured."""
        cdef double[MOST_SIGNALS] values
        cdef double error
        cdef int i
        for i in range(self.n_outputs):
            self.before[i], values[i] = self.estimate[i], y[i] - self.estimate[i]
        if whole:
            self.learner.learn(self.features + 1, values)
        for i in range(self.n_outputs):
            error = y[i] - self.expected[i]
            if self.filters and whole:
                # The right gain leaves successive innovations uncorrelated.
                self.innovation_power[i] += 0.02 * (error * error - self.innovation_power[i])
                if self.innovation_power[i] > 0:
                    self.gain[i] += 0.002 * min(max(error * self.innovation[i] / self.innovation_power[i], -3), 3)
                    self.gain[i] = min(max(self.gain[i], 0.1), 1)
                self.innovation[i] = error
            values[i] = y[i] if self.gain[i] == 1 else y[i] - (1 - self.gain[i]) * error
        push(self.estimate, values, self.lags, self.n_outputs)


cdef double SURPRISE = 8  # times the usual squared error of a free run
cdef double UNEXPLAINED = 0.08  # and this share of the squared motion
cdef double MISFIT = 2.5  # times the usual rise in the sum of squares of RLS
cdef double FIT_TO_JUDGE = 0.35  # only a model that leaves less than this of the squared motion can see a change
cdef double ALARM = 4.5  # surprising runs; a load step spoils two or three


@cython.final
cdef class ChangeDetector(Narx):
    """Runs a copy of the linear member free, again and again, and counts the runs that go wrong.

    Each run adds the mean error of the one before to the equations, so a constant load soon stops surprising.
    The copy is not renewed while there is suspicion, or it would learn the change before it is counted.
    """

    cdef double* frozen
    cdef double* shadow
    cdef double[MOST_SIGNALS] expected, shadow_expected, load_step, drift, error, motion
    cdef double[MOST_SIGNALS] misfit, usual_misfit, usual_error, usual_motion, suspicion
    cdef int lively_runs
    cdef GainWatch* gains
    cdef int watched  # inputs
    cdef int stepped  # the input whose gain `judge_gains` found changed

    def __init__(self, member):
        Narx.__init__(self, member.shape, member.scaling, member.weights, member.noise, member.limits)
        self.frozen = self.reserve(self.n_weights)
        self.shadow = self.reserve(self.order)
        self.watched = self.n_inputs if self.n_outputs + self.n_inputs <= MOST_WATCHED else 0
        self.gains = <GainWatch*>self.reserve(1 + self.watched * sizeof(GainWatch) // sizeof(double))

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
        """After `linear` has learned y. The product of its errors before and after is small for a mere novelty."""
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
        for j in range(self.watched if self.lively_runs >= 4 else 0):
            step = judge_gain(self.gains + j, self.n_outputs)
            if fabs(step) > fabs(largest):
                self.stepped, largest = j, step
        return largest

    cdef bint suspects(self) noexcept nogil:
        return dot(self.suspicion, self.suspicion, self.n_outputs) > 0

    cdef void start_over(self) noexcept nogil:
        self.lively_runs = 0
        memset(self.suspicion, 0, sizeof(self.suspicion))
        memset(self.gains, 0, self.watched * sizeof(GainWatch))

    cdef bint judge(self, bint lively, const double* weights) noexcept nogil:
        """At the end of a run: has the rig changed?"""
        cdef int i
        cdef double worst = 0, rate = max(3.0 / (self.lively_runs + 3), 0.02)
        cdef bint able, surprised
        for i in range(self.n_outputs):
            able = self.lively_runs >= 8 and self.usual_error[i] < FIT_TO_JUDGE * self.usual_motion[i]
            surprised = able and not self.error[i] <= max(SURPRISE * self.usual_error[i], UNEXPLAINED * self.motion[i])
            if surprised:
                self.suspicion[i] += self.misfit[i] > MISFIT * self.usual_misfit[i]
                surprised = self.suspicion[i] > 0
            else:
                self.suspicion[i] = max(self.suspicion[i] - (0.35 if lively else 0.05), 0)
            if lively and not surprised:
                self.usual_error[i] += rate * (fmin(self.error[i], 10 * self.motion[i]) - self.usual_error[i])
                self.usual_misfit[i] += rate * (self.misfit[i] - self.usual_misfit[i])
                self.usual_motion[i] += rate * (self.motion[i] - self.usual_motion[i])
            self.load_step[i] = self.drift[i]
            worst = max(worst, self.suspicion[i])
        self.lively_runs += lively and self.lively_runs < 1000
        if worst == 0 and lively:
            self.renew(weights)
        if worst < ALARM:
            return False
        self.start_over()
        return True

    cdef void renew(self, const double* weights) noexcept nogil:
        memcpy(self.frozen, weights, self.n_weights * sizeof(double))
        if self.lively_runs < 4:  # the last copy's errors say nothing of this one's
            memset(self.load_step, 0, sizeof(self.load_step))

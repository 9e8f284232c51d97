# The work of one tick.

cdef double STIRRED = 0.02  # of a signal's range, within one shadow run


cdef class OnlineIdentifier(Memory):
    """Stores each sample, lets RLS and IMTI learn from it, scores them, and watches for a change."""

    cdef readonly long long samples, changes, _changed_at, _changed_before
    cdef readonly double[MOST_SIGNALS] _steps  # the share by which each input's gain moved in the last change
    cdef public bint _heeds_changes
    cdef readonly Store _store
    cdef readonly OnlineNarx _linear, _trees
    cdef readonly RLS _rls
    cdef readonly Forest _forest
    cdef double[MOST_SIGNALS] step_motion, run_motion
    cdef ChangeDetector detector
    cdef int ny, nu, history, phase
    cdef long long age, scored  # samples since a gap, and scored ones since a change
    cdef bint lively
    cdef bint[MOST_SIGNALS] seen  # whether an output has been measured since the gap
    cdef double* inputs  # `history` rows, oldest first
    cdef double[2 * MOST_SIGNALS] incoming, sample, smooth_at_fork
    cdef double[MOST_SIGNALS] held

    def __init__(self, linear, curved, trees, tree_bytes):
        """`linear` and `curved` are blank NARX models, which give RLS and IMTI their features."""
        self.detector = ChangeDetector(linear)
        self.ny, self.nu = self.detector.n_outputs, self.detector.n_inputs
        self._rls = RLS(self.detector.n_features - 1, self.ny)
        self._forest = Forest(curved.state_space.n_features - 1, self.ny, trees=trees, max_bytes=tree_bytes)
        self._linear = OnlineNarx(linear, self._rls, False)
        self._trees = OnlineNarx(curved, self._forest, True)
        self._store = Store(self.ny + self.nu)
        self.history = max(self._linear.history, self._trees.history)
        self.inputs = self.reserve(self.history * self.nu)
        self.lively = self._heeds_changes = True

    def observe(self, y, u=()):
        """Learn from one sample: y was measured, and u acts from then until the next. A bad one changes nothing.

        NaN in y means that this output was not measured in this sample.
        """
        read_readings(y, self.incoming, self.ny, "y")
        read_vector(u, self.incoming + self.ny, self.nu, "u")
        self.take()

    def _observe_rows(self, outputs, inputs):
        cdef const double[:, ::1] y = outputs, u = read_rows(inputs, self.nu, "U")
        cdef Py_ssize_t k
        if len(y) != len(u):
            raise InputError(f"Y has {len(y)} rows, but U has {len(u)}.")
        for k in range(y.shape[0]):
            memcpy(self.incoming, &y[k, 0], self.ny * sizeof(double))
            memcpy(self.incoming + self.ny, &u[k, 0], self.nu * sizeof(double))
            self.take()
            if k % 1024 == 0:
                PyErr_CheckSignals()

    def gap(self):
        """Samples were lost, or a new run starts. Nothing is learned across a gap."""
        self.age = 0

    def _skip_to(self, long long number):
        """A gap, after which the samples are numbered from this one."""
        self.age, self.samples = 0, number

    def __getstate__(self):
        parts = self._store, self._linear, self._trees, self._rls, self._forest, self.detector
        return [part.__getstate__() for part in parts], copy_blocks(self), (
            self.samples, self.changes, self._changed_at, self.step_motion, self.run_motion, self.phase, self.age,
            self.scored, self.lively, self.seen, self.sample, self.smooth_at_fork, self.held, self._changed_before,
            self._steps,
        )

    def __setstate__(self, state):
        parts = self._store, self._linear, self._trees, self._rls, self._forest, self.detector
        for part, saved in zip(parts, state[0]):
            part.__setstate__(saved)
        restore_blocks(self, state[1])
        (
            self.samples, self.changes, self._changed_at, self.step_motion[:], self.run_motion[:], self.phase, self.age,
            self.scored, self.lively, self.seen[:], self.sample[:], self.smooth_at_fork[:], self.held[:],
            self._changed_before, self._steps[:],
        ) = state[2]

    @property
    def prediction(self):
        """The guess of the next outputs, each by the member that has lately guessed it better."""
        result = np.empty(self.ny)
        cdef double[::1] y = result
        cdef int i
        for i in range(self.ny):
            y[i] = self._linear.expected[i]
            if self._trees.step_error[i] < self._linear.step_error[i]:
                y[i] = self._trees.expected[i]
        for i in range(self.detector.angles.shape[0]):
            y[self.detector.angles[i]] = remainder(y[self.detector.angles[i]], 2 * M_PI)
        return result

    def errors(self):
        """Each learner's recent RMS error one step ahead, over that of repeating the last value."""
        return {"RLS": self.relative(self._linear), "IMTI": self.relative(self._trees)}

    cdef double relative(self, OnlineNarx member) noexcept:
        cdef double total = 0
        cdef int i
        for i in range(self.ny):
            total += sqrt(member.step_error[i] / self.step_motion[i]) if self.step_motion[i] > 0 else 1
        return total / self.ny

    @cython.final
    cdef void take(self) noexcept:
        cdef int i, j
        cdef double* y = self.incoming
        cdef bint[MOST_SIGNALS] missing
        cdef bint afresh = self.age == 0
        # The learners on the tick hold an output between its readings, and start again at its first. The store
        # keeps the NaN, for the fit.
        for i in range(self.ny):
            missing[i], self.seen[i] = isnan(y[i]), self.seen[i] and self.age > 0
            if missing[i]:
                y[i] = self.sample[i]
            else:
                afresh |= not self.seen[i]
                self.seen[i] = True
        for i in range(self.detector.angles.shape[0] if self.age else 0):
            j = self.detector.angles[i]
            y[j] -= (y[j] - self.sample[j]) - remainder(y[j] - self.sample[j], 2 * M_PI)
        if afresh:
            self._linear.restart(y)
            self._trees.restart(y)
            for i in range(self.history):
                memcpy(self.inputs + i * self.nu, y + self.ny, self.nu * sizeof(double))
            self.phase = -self._linear.lags
        else:
            self._linear.learn(y, self.age >= self._linear.lags)
            self._trees.learn(y, self.age >= self._trees.lags)
            if self.phase > 0:
                self.score(y)
                self.detector.compare(y, self.held, self._linear)
            memmove(self.inputs, self.inputs + self.nu, (self.history - 1) * self.nu * sizeof(double))
            memcpy(self.inputs + (self.history - 1) * self.nu, y + self.ny, self.nu * sizeof(double))
        memcpy(self.sample, y, (self.ny + self.nu) * sizeof(double))
        for i in range(self.ny):
            if missing[i]:
                y[i] = NAN
        self._store.append(y, self.samples, self.age == 0)
        self.samples += 1
        self.age += 1
        if self.phase == SHADOW_ROWS:
            self.conclude()
        self.look_ahead()

    @cython.final
    cdef void look_ahead(self) noexcept:
        if self.phase <= 0:
            memcpy(self.held, self.sample, self.ny * sizeof(double))
            memcpy(self.smooth_at_fork, self._store.smooth, (self.ny + self.nu) * sizeof(double))
            self.detector.fork(self._linear.estimate)
        self.detector.look_ahead(self._linear.estimate, self.inputs, self.history)
        self._linear.look_ahead(self.inputs, self.history, self.phase <= 0)
        self._trees.look_ahead(self.inputs, self.history, self.phase <= 0)
        self.phase += 1

    @cython.final
    cdef void score(self, const double* y) noexcept:
        """Running means that weight recent samples more. The free runs count only while something happens."""
        cdef double rate = 4.0 / (self.scored + 4), quick = max(rate, 0.005), slow = max(rate, 0.0002) * self.lively
        cdef int i
        self.scored += self.lively
        for i in range(self.ny):
            blend(self.step_motion + i, y[i] - self.sample[i], 1e300, quick)
            blend(self.run_motion + i, y[i] - self.held[i], 1e300, slow)
            self.score_member(self._linear, i, y[i], quick, slow)
            self.score_member(self._trees, i, y[i], quick, slow)

    @cython.final
    cdef void score_member(self, OnlineNarx member, int i, double y, double quick, double slow) noexcept:
        blend(member.step_error + i, y - member.expected[i], 100 * self.step_motion[i], quick)
        blend(member.run_error + i, y - member.shadow_expected[i], 100 * self.run_motion[i], slow)

    @cython.final
    cdef void conclude(self) noexcept:
        cdef int i
        self.phase, self.lively = 0, False
        for i in range(self.ny + self.nu):
            self.lively |= fabs(self._store.smooth[i] - self.smooth_at_fork[i]) > STIRRED * self._store.span(i)
        cdef double step = self.detector.judge_gains()
        if step != 0:
            self.note_gain(step)
        elif self.detector.judge(self.lively, self._rls.solution()) and self._heeds_changes:
            self._note_change(self.changes + 1)

    @cython.final
    cdef void note_gain(self, double step) noexcept:
        """The stored samples stay, for a fit to convert. If it cannot, it leaves out those before a large step."""
        if self._heeds_changes:
            if self.detector.suspects():
                self._changed_before, self._changed_at, self.scored = self._changed_at, self.samples, 0
                self._forest.clear()
                self._trees.forget()
            memset(self._steps, 0, sizeof(self._steps))
            self.changes, self._steps[self.detector.stepped] = self.changes + 1, step
        self._rls.clear()
        self.detector.start_over()

    cpdef void _note_change(self, long long changes) noexcept:
        self._changed_before = self._changed_at
        self.changes, self._changed_at, self.scored = changes, self.samples, 0
        memset(self._steps, 0, sizeof(self._steps))
        self._store.outdate()
        self._rls.clear()
        self._forest.clear()
        self._trees.forget()


cdef inline void blend(double* mean_square, double value, double most, double rate) noexcept nogil:
    mean_square[0] += rate * (fmin(value * value, most) - mean_square[0])

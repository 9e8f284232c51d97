# One plan a sample, warm-started from the last: the real-time iteration of Diehl, Bock and Schlöder. A plan that is
# caught in a local minimum, as in a deadband or under a hanging pendulum, competes with one restart a sample.

cpdef enum:  # in one call of `plan`
    MOST_ITERATIONS = 14
    FEWEST_ITERATIONS = 3

cdef enum:
    CANDIDATES = 3  # the last plan, holding still, and a restart
    WARM_ITERATIONS = 2  # the most for each of the first two. The restart gets the rest
    HOLDING_RESTART = 4  # one restart in this many is from holding still, and the others from sine waves

cdef double STALLED = 0.7  # a plan that leaves this share of an error may be caught in a local minimum
cdef double CLEARLY_BETTER = 0.95  # of the best plan's cost: what a restart must get under
cdef double HIGHEST_FREQUENCY = 0.4  # radians a sample, of a restart's sine wave
cdef double GOLDEN = 0.6180339887, PLASTIC = 0.7548776662  # their multiples spread frequencies and phases evenly


@cython.final
cdef class Planner:
    cdef readonly Observer observer
    cdef readonly Objective objective
    cdef readonly Ilqr optimizer
    cdef Plan best, candidate
    cdef long long planned_at, restarts
    cdef int warm_iterations, restart_iterations

    def __init__(self, Observer observer, Objective objective, usual_slopes, move_penalties,
                 int iterations=MOST_ITERATIONS):
        """`usual_slopes` are the model's `slopes_by_taps` away from any deadband. `move_penalties` are by command."""
        self.observer, self.objective = observer, objective
        self.optimizer = Ilqr(observer, objective, usual_slopes, move_penalties)
        self.best, self.candidate = self.optimizer.new_plan(), self.optimizer.new_plan()
        self.warm_iterations = min(iterations // CANDIDATES, WARM_ITERATIONS)
        self.restart_iterations = iterations - 2 * self.warm_iterations

    @property
    def delay(self):
        """The samples from now to a plan's first step."""
        return self.optimizer.delay

    @property
    def swinging_up(self):
        """Whether an angle is far from its set-point."""
        return self.objective.swinging_up

    @property
    def outputs(self):
        """Those that the latest plan expects: (horizon, outputs)."""
        return np.array(<double[:self.objective.horizon, :self.objective.outputs]>self.best.outputs)

    def plan(self, bint hurried=False):
        """The commands to send now, or None if the model gives no finite plan.

        In a hurry, they come from the last plan's linear feedback policy alone.
        """
        cdef Ilqr optimizer = self.optimizer
        cdef long long age = self.observer.count - self.planned_at
        cdef int j
        self.planned_at = self.observer.count
        optimizer.prepare(self.observer)
        if isfinite(self.best.cost) and 0 <= age < optimizer.horizon // 4:
            for _ in range(age):
                optimizer.shift(self.best)
            optimizer.improve(self.best, 0 if hurried else self.warm_iterations)
        else:
            self.best.cost = INFINITY
        if not isfinite(self.best.cost) or (not hurried and self.is_stalled()):
            self.restart()
        self.compare_with_holding()
        if not isfinite(self.best.cost):
            return None
        return [optimizer.command(self.best, 0, j)[0] for j in range(optimizer.system.n_driven)]

    def rehearse(self):
        """The work of a usual iteration, to time it: a backward pass, and a line search of two forward passes."""
        self.optimizer.prepare(self.observer)
        self.optimizer.hold(self.candidate)
        self.optimizer.backward_pass(self.candidate)
        for _ in range(2):
            self.candidate.cost = INFINITY
            self.optimizer.forward_pass(self.candidate, 0)

    cdef int compare_with_holding(self) except -1:
        """A plan's far end can run away from one sample to the next. None may be worse than to change nothing."""
        self.optimizer.hold(self.candidate)
        self.candidate.cost = self.best.cost
        if self.optimizer.forward_pass(self.candidate, 0):
            self.optimizer.improve(self.candidate, self.warm_iterations)
            self.best, self.candidate = self.candidate, self.best
        return 0

    cdef bint is_stalled(self) noexcept:
        """Whether the best plan leaves most of a tracked output's error, or a swing-up is under way."""
        cdef Objective objective = self.objective
        cdef int i, last = objective.horizon - 1
        cdef double left, way
        for i in range(objective.outputs):
            left = fabs(objective.reference[last, i] - self.best.outputs[last * objective.outputs + i])
            way = fabs(objective.reference[last, i] - self.best.outputs[i])
            if objective.tracking[i] >= 1 and left > STALLED * way + objective.tolerances[i]:
                return True
        return objective.swinging_up

    cdef int restart(self) except -1:
        """Plans afresh: from the LQR policy that would hold the rig where it is, or from sine waves of the commands."""
        cdef Ilqr optimizer = self.optimizer
        cdef int j, k
        cdef double frequency, phase, share, command
        optimizer.hold(self.candidate)
        self.restarts += 1
        if not isfinite(self.best.cost) or self.restarts % HOLDING_RESTART == 0:
            optimizer.backward_pass(self.candidate)
        else:
            for j in range(optimizer.system.n_driven):
                frequency = HIGHEST_FREQUENCY * ((self.restarts + j) * GOLDEN % 1)
                phase = 2 * M_PI * (self.restarts * (j + 1) * PLASTIC % 1)
                for k in range(optimizer.horizon):
                    share = (1 + sin(frequency * k + phase)) / 2
                    command = (1 - share) * optimizer.low[j] + share * optimizer.high[j]
                    optimizer.command(self.candidate, k, j)[0] = command
        optimizer.improve(self.candidate, self.restart_iterations)
        if self.candidate.cost < CLEARLY_BETTER * self.best.cost:
            self.best, self.candidate = self.candidate, self.best
        return 0

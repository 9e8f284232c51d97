# One plan a sample, from the last one: the real-time iteration of Diehl, Bock and Schlöder.

cdef enum:
    ITERATIONS = 2
    SCOUT_ITERATIONS = 10

cdef double STALLED = 0.7  # a plan that leaves this share of an error may be caught in a local minimum
cdef double CLEARLY_BETTER = 0.95
cdef double QUICKEST_SWING = 0.4  # radians a sample, of the commands that a scout starts from
cdef double GOLDEN = 0.6180339887, PLASTIC = 0.7548776662  # their multiples spread evenly over a square


@cython.final
cdef class Planner:
    cdef readonly Observer observer
    cdef readonly Objective objective
    cdef readonly Optimizer optimizer
    cdef Plan best, scout
    cdef long long planned_at, scouted

    def __init__(self, Observer observer, Objective objective, usual, penalties):
        """`usual` has the slopes of the moving states by the taps, away from any deadband."""
        self.observer, self.objective = observer, objective
        self.optimizer = Optimizer(observer, objective, usual, penalties)
        self.best, self.scout = self.optimizer.new_plan(), self.optimizer.new_plan()

    @property
    def delay(self):
        """The samples from now to a plan's first step."""
        return self.optimizer.delay

    @property
    def swinging(self):
        return self.objective.swinging

    @property
    def outputs(self):
        """Those that the latest plan expects, by step."""
        return np.array(<double[:self.objective.horizon, :self.objective.outputs]>self.best.outputs)

    def plan(self, bint hurried=False):
        """The commands to send now, or None if the model gives no finite plan.

        In a hurry, they come from the last plan's linear feedback law alone.
        """
        cdef Optimizer optimizer = self.optimizer
        cdef long long age = self.observer.count - self.planned_at
        cdef int j
        self.planned_at = self.observer.count
        optimizer.set_out(self.observer)
        if isfinite(self.best.cost) and 0 <= age < optimizer.horizon // 4:
            for _ in range(age):
                optimizer.shift(self.best)
            optimizer.improve(self.best, 0 if hurried else ITERATIONS)
        else:
            self.best.cost = INFINITY
        if not isfinite(self.best.cost) or (not hurried and self.is_stalled()):
            self.send_scout()
        self.compare_with_holding()
        if not isfinite(self.best.cost):
            return None
        return [optimizer.command(self.best, 0, j)[0] for j in range(optimizer.system.n_driven)]

    cdef int compare_with_holding(self) except -1:
        """A plan's far end can run away from one sample to the next. None may be worse than to change nothing."""
        self.optimizer.hold(self.scout)
        self.scout.cost = self.best.cost
        if self.optimizer.roll_out(self.scout, 0):
            self.optimizer.improve(self.scout, ITERATIONS)
            self.best, self.scout = self.scout, self.best
        return 0

    cdef bint is_stalled(self) noexcept:
        cdef Objective objective = self.objective
        cdef int i, last = objective.horizon - 1
        cdef double left, way
        for i in range(objective.outputs):
            left = fabs(objective.wanted[last, i] - self.best.outputs[last * objective.outputs + i])
            way = fabs(objective.wanted[last, i] - self.best.outputs[i])
            if objective.shares[i] >= 1 and left > STALLED * way + objective.tolerances[i]:
                return True
        return objective.swinging

    cdef int send_scout(self) except -1:
        """Plans afresh: from the law that would hold the rig where it is, or else from commands that swing."""
        cdef Optimizer optimizer = self.optimizer
        cdef int j, k
        cdef double pace, phase, share
        optimizer.hold(self.scout)
        self.scouted += 1
        if not isfinite(self.best.cost) or self.scouted % 4 == 0:
            optimizer.find_laws(self.scout)
        else:
            for j in range(optimizer.system.n_driven):
                pace = QUICKEST_SWING * ((self.scouted + j) * GOLDEN % 1)
                phase = 2 * M_PI * (self.scouted * (j + 1) * PLASTIC % 1)
                for k in range(optimizer.horizon):
                    share = (1 + sin(pace * k + phase)) / 2
                    optimizer.command(self.scout, k, j)[0] = (1 - share) * optimizer.low[j] + share * optimizer.high[j]
        optimizer.improve(self.scout, SCOUT_ITERATIONS)
        if self.scout.cost < CLEARLY_BETTER * self.best.cost:
            self.best, self.scout = self.scout, self.best
        return 0

# What a model leaves out, learned on the tick as a load that depends on the outputs and their speeds: cogging, a cam,
# or friction. A quick filter serves as a disturbance observer. RLS and IMTI both learn its load from the states of the
# controller's own filter, and the one that has lately foreseen it better corrects the model, as far as it has.
#
# A sample is learned only after a wait. Otherwise a learner would score by repeating the latest load, and so close a
# fast loop that has no margins.

cdef enum:
    WAIT = 32
    LEARNERS = 2

cdef double SCORE_MEMORY = 0.995
cdef double LEVEL_MEMORY = 0.95  # of the mean that scores leave out, since the controller's filter follows that anyway
cdef double LEAST_SKILL = 0.25, FULL_SKILL = 0.45  # shares of the load's variance that a learner has foreseen
cdef double LEAST_WEIGHT = 0.4  # of a score: 100 samples


cdef struct Score:  # running means, for one load and learner
    double level, foreseen_level
    double variance, foreseen_variance, covariance
    double weight  # of all that the means hold, which rises from 0 to 1


@cython.final
cdef class Correction(Memory):
    cdef readonly tuple learners
    cdef readonly double[:, ::1] shares  # by learner and load
    cdef bint active
    cdef Observer quick
    cdef int lag, outputs, loads, width
    cdef const double[::1] tolerances
    cdef const int[::1] angles
    cdef double* ring  # the latest samples: outputs, their increments, and the loads
    cdef double[MOST_SIGNALS] anchor
    cdef bint[WAIT] moved
    cdef double[:, :, ::1] scores  # by learner and load, a Score

    def __init__(self, Observer quick, int lag, tolerances, angles, learners, scores):
        """`quick` finds a load `lag` samples late. An output that stays within its tolerance teaches nothing."""
        self.quick, self.tolerances, self.learners = quick, tolerances, tuple(learners)
        self.lag = min(max(lag, 0), WAIT // 2)
        self.outputs, self.loads, self.angles = quick.system.n_outputs, quick.system.n_pushed, np.array(angles, np.intc)
        self.width, self.shares = 2 * self.outputs + self.loads, np.zeros((LEARNERS, self.loads))
        self.ring, self.scores = self.reserve(WAIT * self.width), scores
        self.share_out()

    @staticmethod
    def new_scores(int loads):
        return np.zeros((LEARNERS, loads, sizeof(Score) // sizeof(double)))

    cdef inline Score* score_of(self, int learner, int load) noexcept:
        return <Score*>&self.scores[learner, load, 0]

    cdef inline double* sample(self, long long count) noexcept:
        return self.ring + count % WAIT * self.width

    cdef inline void describe(self, const double* y, const double* before, double* features) noexcept:
        cdef int i
        for i in range(self.outputs):
            features[i], features[self.outputs + i] = y[i], y[i] - before[i]
        for i in range(self.angles.shape[0]):
            features[self.angles[i]] = remainder(y[self.angles[i]], 2 * M_PI)

    cdef void predict(self, const double* y, const double* before, double* pushes) noexcept:
        """The loads where the outputs have just moved from `before` to `y`."""
        cdef double[2 * MOST_SIGNALS] features
        cdef double[MOST_SIGNALS] loads
        cdef int i, j
        memset(pushes, 0, self.loads * sizeof(double))
        if not self.active:
            return
        self.describe(y, before, features)
        for j in range(LEARNERS):
            if dot(&self.shares[j, 0], &self.shares[j, 0], self.loads) > 0:
                (<Learner>self.learners[j]).predict(features, loads)
                for i in range(self.loads):
                    pushes[i] += self.shares[j, i] * loads[i]

    cdef int learn(self, const double* row, Observer observer) except -1:
        """After `observer` has taken this row."""
        cdef Adapted system = observer.system
        cdef long long count = observer.count - 1
        cdef int i, at = count % WAIT, gains = system.first_pushed + self.loads
        self.quick.count = count
        memcpy(self.quick.kalman.x + gains, observer.kalman.x + gains, (system.order - gains) * sizeof(double))
        self.quick.update(row)
        if count >= 2 * WAIT and self.moved[at]:
            for learner in self.learners:
                (<Learner>learner).learn(self.sample(count), self.sample(count) + 2 * self.outputs)
        self.describe(observer.filtered, observer.filtered_before, self.sample(count))
        self.moved[at] = False
        for i in range(self.outputs):
            self.moved[at] |= fabs(observer.filtered[i] - self.anchor[i]) > self.tolerances[i]
        if self.moved[at]:
            memcpy(self.anchor, observer.filtered, sizeof(self.anchor))
        if count >= WAIT:
            self.score(count - self.lag, self.quick.kalman.x + system.first_pushed)
        return 0

    cdef void score(self, long long count, const double* loads) noexcept:
        cdef double* sample = self.sample(count)
        cdef double[MOST_SIGNALS] foreseen
        cdef int i, j
        memcpy(sample + 2 * self.outputs, loads, self.loads * sizeof(double))
        self.moved[count % WAIT] &= isfinite(dot(sample, sample, self.width))
        if not self.moved[count % WAIT]:
            return
        for j in range(LEARNERS):
            (<Learner>self.learners[j]).predict(sample, foreseen)
            for i in range(self.loads):
                add_to_score(self.score_of(j, i), loads[i], foreseen[i])
        self.share_out()

    cdef void share_out(self) noexcept:
        cdef int i, best
        cdef double slope, trust
        cdef Score* score
        self.active = False
        for i in range(self.loads):
            best = skill(self.score_of(1, i)) > skill(self.score_of(0, i))
            score = self.score_of(best, i)
            slope = clamp(score.covariance / (score.foreseen_variance + 1e-300), 0, 1)
            trust = clamp((skill(score) - LEAST_SKILL) / (FULL_SKILL - LEAST_SKILL), 0, 1)
            self.shares[best, i], self.shares[1 - best, i] = slope * trust, 0
            self.active |= slope * trust > 0


cdef inline void add_to_score(Score* score, double load, double foreseen) noexcept:
    score.level += (1 - LEVEL_MEMORY) * (load - score.level)
    score.foreseen_level += (1 - LEVEL_MEMORY) * (foreseen - score.foreseen_level)
    load, foreseen = load - score.level, foreseen - score.foreseen_level
    score.variance += (1 - SCORE_MEMORY) * (load * load - score.variance)
    score.foreseen_variance += (1 - SCORE_MEMORY) * (foreseen * foreseen - score.foreseen_variance)
    score.covariance += (1 - SCORE_MEMORY) * (load * foreseen - score.covariance)
    score.weight += (1 - SCORE_MEMORY) * (1 - score.weight)


cdef inline double skill(const Score* score) noexcept:
    if score.weight < LEAST_WEIGHT:
        return 0
    return max(score.covariance, 0) ** 2 / (score.variance * score.foreseen_variance + 1e-300)

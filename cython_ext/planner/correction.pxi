# What a model leaves out, learned on the tick as a load that depends on the outputs and their speeds: cogging, a cam,
# or friction. A fast filter serves as a disturbance observer. RLS and IMTI both learn its load from the states of the
# controller's own filter, and the one that has lately predicted it better corrects the model, as far as it has.
#
# A sample is scored at once, and learned only after a wait. Otherwise a learner would score by repeating the latest
# load, and so close a fast loop that has no margins.

cdef enum:
    HOLD_OUT = 32  # samples in that wait
    LEARNERS = 2

cdef double SCORE_MEMORY = 0.995  # of the running means in a Score
cdef double LEVEL_MEMORY = 0.95  # of the mean that scores leave out, since the controller's filter follows that anyway
cdef double LEAST_R2 = 0.25, FULL_R2 = 0.45  # the R² at which a learner starts to correct, and does so in full
cdef double LEAST_WEIGHT = 0.4  # before a Score counts: 100 samples


cdef struct Score:  # running means, for one load and learner
    double level, predicted_level  # the slow part of the load, and of its prediction
    double variance, predicted_variance, covariance
    double weight  # of all that the means hold, which rises from 0 to 1


@cython.final
cdef class Correction(Memory):
    cdef readonly tuple learners
    cdef readonly double[:, ::1] blend  # by learner and load: the share of its prediction that is applied
    cdef bint active  # any of those is above 0
    cdef Observer fast_observer
    cdef int lag, outputs, loads, width
    cdef const double[::1] tolerances
    cdef const int[::1] angles
    cdef double* ring  # the latest samples: outputs, their increments, and the loads
    cdef double[MOST_SIGNALS] last_moved_to
    cdef bint[HOLD_OUT] moved  # for each sample in the ring: whether it is worth learning
    cdef double[:, :, ::1] scores  # by learner and load, a Score

    def __init__(self, Observer fast_observer, int lag, tolerances, angles, learners, scores):
        """`fast_observer` finds a load `lag` samples late. An output that stays in its tolerance teaches nothing."""
        self.fast_observer, self.tolerances, self.learners = fast_observer, tolerances, tuple(learners)
        self.lag = min(max(lag, 0), HOLD_OUT // 2)
        self.outputs, self.loads = fast_observer.system.n_outputs, fast_observer.system.n_corrected
        self.angles = np.array(angles, np.intc)
        self.width, self.blend = 2 * self.outputs + self.loads, np.zeros((LEARNERS, self.loads))
        self.ring, self.scores = self.reserve(HOLD_OUT * self.width), scores
        self.set_blend()

    @staticmethod
    def new_scores(int loads):
        """Blank `scores`. They are an array, so that they can be pickled with the learners."""
        return np.zeros((LEARNERS, loads, sizeof(Score) // sizeof(double)))

    cdef inline Score* score_of(self, int learner, int load) noexcept:
        return <Score*>&self.scores[learner, load, 0]

    cdef inline double* sample(self, long long count) noexcept:
        return self.ring + count % HOLD_OUT * self.width

    cdef inline void fill_features(self, const double* y, const double* before, double* features) noexcept:
        cdef int i
        for i in range(self.outputs):
            features[i], features[self.outputs + i] = y[i], y[i] - before[i]
        for i in range(self.angles.shape[0]):
            features[self.angles[i]] = remainder(y[self.angles[i]], 2 * M_PI)

    cdef void predict(self, const double* y, const double* before, double* corrections) noexcept:
        """Sets what to add to each load where the outputs have just moved from `before` to `y`."""
        cdef double[2 * MOST_SIGNALS] features
        cdef double[MOST_SIGNALS] loads
        cdef int i, j
        memset(corrections, 0, self.loads * sizeof(double))
        if not self.active:
            return
        self.fill_features(y, before, features)
        for j in range(LEARNERS):
            if dot(&self.blend[j, 0], &self.blend[j, 0], self.loads) > 0:
                (<Learner>self.learners[j]).predict(features, loads)
                for i in range(self.loads):
                    corrections[i] += self.blend[j, i] * loads[i]

    cdef int learn(self, const double* row, Observer observer) except -1:
        """Called after `observer` has taken this row. The fast observer borrows its gains, and finds only loads."""
        cdef AugmentedModel system = observer.system
        cdef long long count = observer.count - 1
        cdef int i, at = count % HOLD_OUT, gains = system.first_corrected + self.loads
        self.fast_observer.count = count
        memcpy(self.fast_observer.kalman.x + gains, observer.kalman.x + gains, (system.order - gains) * sizeof(double))
        self.fast_observer.update(row)
        if count >= 2 * HOLD_OUT and self.moved[at]:
            for learner in self.learners:
                (<Learner>learner).learn(self.sample(count), self.sample(count) + 2 * self.outputs)
        self.fill_features(observer.filtered, observer.filtered_before, self.sample(count))
        self.moved[at] = False
        for i in range(self.outputs):
            self.moved[at] |= fabs(observer.filtered[i] - self.last_moved_to[i]) > self.tolerances[i]
        if self.moved[at]:
            memcpy(self.last_moved_to, observer.filtered, sizeof(self.last_moved_to))
        if count >= HOLD_OUT:
            self.score(count - self.lag, self.fast_observer.kalman.x + system.first_corrected)
        return 0

    cdef void score(self, long long count, const double* loads) noexcept:
        """Stores the loads that were found for sample `count`, and scores each learner's prediction of them."""
        cdef double* sample = self.sample(count)
        cdef double[MOST_SIGNALS] predicted
        cdef int i, j
        memcpy(sample + 2 * self.outputs, loads, self.loads * sizeof(double))
        self.moved[count % HOLD_OUT] &= isfinite(dot(sample, sample, self.width))
        if not self.moved[count % HOLD_OUT]:
            return
        for j in range(LEARNERS):
            (<Learner>self.learners[j]).predict(sample, predicted)
            for i in range(self.loads):
                add_to_score(self.score_of(j, i), loads[i], predicted[i])
        self.set_blend()

    cdef void set_blend(self) noexcept:
        """Gives each load to the better learner, scaled by the regression slope of the load on its prediction."""
        cdef int i, best
        cdef double slope, trust
        cdef Score* score
        self.active = False
        for i in range(self.loads):
            best = r_squared(self.score_of(1, i)) > r_squared(self.score_of(0, i))
            score = self.score_of(best, i)
            slope = clamp(score.covariance / (score.predicted_variance + 1e-300), 0, 1)
            trust = clamp((r_squared(score) - LEAST_R2) / (FULL_R2 - LEAST_R2), 0, 1)
            self.blend[best, i], self.blend[1 - best, i] = slope * trust, 0
            self.active |= slope * trust > 0


cdef inline void add_to_score(Score* score, double load, double predicted) noexcept:
    score.level += (1 - LEVEL_MEMORY) * (load - score.level)
    score.predicted_level += (1 - LEVEL_MEMORY) * (predicted - score.predicted_level)
    load, predicted = load - score.level, predicted - score.predicted_level
    score.variance += (1 - SCORE_MEMORY) * (load * load - score.variance)
    score.predicted_variance += (1 - SCORE_MEMORY) * (predicted * predicted - score.predicted_variance)
    score.covariance += (1 - SCORE_MEMORY) * (load * predicted - score.covariance)
    score.weight += (1 - SCORE_MEMORY) * (1 - score.weight)


cdef inline double r_squared(const Score* score) noexcept:
    if score.weight < LEAST_WEIGHT:
        return 0
    return max(score.covariance, 0) ** 2 / (score.variance * score.predicted_variance + 1e-300)

# The Discerner's arithmetic: multiple-model estimation with a bank of iterated extended Kalman filters over a plant's
# state and parameters. Each is a hypothesis of when the rig last changed, as in Adams and MacKay's Bayesian online
# changepoint detection. Each sample adds a hypothesis, weighs them all by Bayes's rule, and merges those most alike.
#
# A "surprise" is an innovation in units of its own deviation.

cdef enum:
    KEPT = 4  # hypotheses, from one sample to the next
    ROOM = KEPT + 2
    MOST_ITERATIONS = 8
    SETTLED = 10  # samples after a change
    MOST_STRAYS = 4  # outliers in a row, after which the state starts afresh
    DRIFT_EVERY = 4  # samples

# Shares of a prior deviation:
cdef double CONVERGED = 0.025  # a move of the estimate that needs no further iteration
cdef double DRIFT_STEP = 0.085  # how far the parameters move under a hypothesis of drift

cdef double DRIFT_CHANCE = 0.002  # the weight with which a hypothesis of drift begins
cdef double PROPOSAL_WIDENING = 3  # of a network's deviation, since it has seen the same samples
cdef double DISPUTE = 9  # in chi-squared: a proposal this far from the leader disputes it

# The hazard is the chance of a change in a sample. It is the rate of the changes so far.
cdef double CHANGE_MEMORY = 1000  # samples
cdef double FIRST_SAMPLES_A_CHANGE = 300
cdef double LEAST_HAZARD = 1e-5
cdef double MOST_HAZARD = 0.03
cdef double FREQUENT_CHANGES = 0.008  # above this hazard, a surprise is no longer put down to a knock
cdef double PULL_TO_CENTRE = 100  # at a hazard of 1 over this, a new hypothesis starts halfway to the prior's mean

cdef double RESTING_BONUS = 0.1  # in log likelihood, for the leader while nothing happens
cdef double KNOCK = 7  # a squared surprise: what it has beyond this widens the state
cdef double LARGEST_KNOCK = 1e4
cdef double LEAST_VISIBILITY = 100  # a hidden state gains at most its prior variance over this in a sample


cdef class FilterBank(JointFilter):
    """The hypotheses, and what they share: the sensors' noise and the input's timing. The likeliest is `leader`."""
    cdef Hypothesis storage[ROOM]
    cdef Hypothesis* bank[ROOM]  # the oldest first; those past `size` are spare
    cdef Hypothesis leader
    cdef SensorNoise sensors[MOST]
    cdef int size, until_drift
    cdef bint constant[MOST]  # by parameter
    cdef bint hidden[MOST]  # by state
    cdef double proposed[MOST]  # by a network, for this sample
    cdef double proposed_deviation[MOST]
    cdef bint disputed  # some proposal is far from the leader's estimate
    cdef Mistiming mistiming
    cdef Landmarks landmarks
    cdef double recent_changes, recent_samples

    def __init__(self, plant, noise, logarithmic):
        """`noise` has each output's deviation, or NaN where it is not known. `logarithmic` is by parameter."""
        JointFilter.__init__(self, plant, logarithmic)
        cdef int i, n = self.states
        cdef double first
        self.size = 1
        for i in range(ROOM):
            self.bank[i] = &self.storage[i]
        for i in range(n):
            self.hidden[i] = True
            reset_component(self.bank[0], i, self.centre[i], self.prior_std[i] ** 2, self.width)
        for i, name in enumerate(self.names):
            first = clamp(plant.nominal[name], self.dynamics.low[n + i], self.dynamics.high[n + i])
            first = log(first) if logarithmic[i] else first
            reset_component(self.bank[0], n + i, first, self.prior_std[n + i] ** 2, self.width)
            self.constant[i] = name in plant.constant
        for i in range(self.outputs):
            if self.measured[i] < self.states:
                self.hidden[self.measured[i]] = False
            start_noise(&self.sensors[i], noise[i], self.dynamics.sensor_span[i])
        self.bank[0].weight = 1
        self.mistiming.log_variance = FIRST_LOG_MISTIMING
        self.landmarks = Landmarks(self.dynamics)
        self.recent_changes, self.recent_samples = 1, FIRST_SAMPLES_A_CHANGE
        self.report(self.bank[0])

    def __getstate__(self):
        return Estimator.__getstate__(self), [self.bank[k] - &self.storage[0] for k in range(ROOM)]

    def __setstate__(self, saved):
        Estimator.__setstate__(self, saved[0])
        for k in range(ROOM):
            self.bank[k] = &self.storage[<int>saved[1][k]]

    cdef list regions(self):
        return Estimator.regions(self) + [
            region(self.storage, sizeof(self.storage)),
            region(&self.leader, sizeof(Hypothesis)),
            region(self.sensors, sizeof(self.sensors)),
            region(&self.size, sizeof(int)),
            region(&self.until_drift, sizeof(int)),
            region(self.sensed, sizeof(self.sensed)),
            region(&self.mistiming, sizeof(Mistiming)),
            region(&self.landmarks.kept, sizeof(Visits)),
            region(&self.recent_changes, sizeof(double)),
            region(&self.recent_samples, sizeof(double)),
        ]

    cdef int start(self, const double* y) except -1:
        cdef double noise[MOST]
        cdef int i, k
        self.mistiming.has_usual = False
        for i in range(self.outputs):
            self.sensors[i].recent, self.sensors[i].strays, self.sensors[i].reading = 0, 0, y[i]
            noise[i] = self.sensors[i].variance
        for k in range(self.size):
            self.place(self.bank[k], y, noise)
        memcpy(self.leader.mean, self.bank[0].mean, self.states * sizeof(double))
        return 0

    cdef int learn(self, const double* y, const double* u) except -1:
        """One sample: merge, add hypotheses, update each, weigh them, and learn the noise from the leader."""
        cdef double evidence[ROOM]
        cdef double missed[MOST]
        cdef double hazard = clamp(self.recent_changes / self.recent_samples, LEAST_HAZARD, MOST_HAZARD)
        cdef int i, k
        cdef bint settled, lost = False
        self.merge()
        cdef int old = self.size, lead = self.heaviest()
        find_push(&self.mistiming, self.dynamics, self.leader.mean, u, self.estimate)
        self.landmarks.visit(self.leader.mean, u, self.leader.age + 1)
        self.add_hypotheses(hazard)
        for i in range(self.outputs):
            missed[i] = self.sensors[i].variance * exp(self.sensors[i].disturbance)
        for k in range(self.size):
            self.disturb(self.bank[k], missed, max(1 - hazard / FREQUENT_CHANGES, 0))
            evidence[k] = self.update(self.bank[k], y, u)
        if uneventful(self.bank[lead], self.outputs):  # hold on to the model while there is only noise to learn from
            self.size = old
            evidence[lead] += RESTING_BONUS
        self.reweight(evidence)
        for i in range(self.outputs):
            if isnan(y[i]):
                continue
            learn_timing(&self.mistiming, self.push_on(i), self.sensors[i].variance, self.bank[lead].surprise[i])
            settled = self.leader.calm > SETTLED
            learn_noise(&self.sensors[i], y[i], self.leader.surprise[i], settled, self.leader.resting)
            lost |= self.sensors[i].strays >= MOST_STRAYS
        if lost:  # these are no outliers: the rig was knocked, or hit a stop
            self.start(y)
        return 0

    cdef inline double push_on(self, int output) noexcept:
        """What the input's latest change does to this output in a sample."""
        if self.measured[output] < self.states:
            return self.mistiming.push[self.measured[output]]
        return dot(self.shown + output * self.width, self.mistiming.push, self.states)

    cdef void propose(self, int j, double value, double deviation) noexcept:
        """A network's estimate of parameter j. If it disputes the leader, the next new hypothesis starts there."""
        cdef int i = self.states + j
        if self.logarithmic[j]:
            value, deviation = log(value), deviation / value
        self.proposed[j] = value
        self.proposed_deviation[j] = min(PROPOSAL_WIDENING * deviation, self.prior_std[i])
        self.disputed = j > 0 and self.disputed
        if (value - self.leader.mean[i]) ** 2 > DISPUTE * (deviation**2 + self.leader.covariance[i * (self.width + 1)]):
            self.disputed = True

    cdef void add_hypotheses(self, double hazard) noexcept:
        """Add the hypothesis that the parameters have just jumped and, now and then, that they have drifted."""
        cdef Hypothesis* born = self.bank[self.size]
        cdef Hypothesis* drifted = born
        cdef int i, k, width = self.width
        cdef double mean
        copy_hypothesis(born, self.bank[0], width)
        for k in range(1, self.size):
            merge_into(born, self.bank[k], self.count, width)
        born.calm = 0
        self.until_drift = (self.until_drift + DRIFT_EVERY - 1) % DRIFT_EVERY
        if self.until_drift == 0:
            self.size += 1
            born = self.bank[self.size]
            copy_hypothesis(born, drifted, width)
            for i in range(self.states, width):
                if not self.constant[i - self.states]:
                    drifted.covariance[i * width + i] += (DRIFT_STEP * self.prior_std[i]) ** 2
            drifted.weight = DRIFT_CHANCE
        for i in range(self.states, width):  # where changes are rare, a parameter is likely to stay near its value
            if self.constant[i - self.states]:
                continue
            born.drift[i - self.states] = Drift(0, 0, 0)
            if self.disputed:
                k = i - self.states
                reset_component(born, i, self.proposed[k], self.proposed_deviation[k] ** 2, width)
                continue
            mean = self.centre[i] + (self.leader.mean[i] - self.centre[i]) / (1 + PULL_TO_CENTRE * hazard)
            reset_component(born, i, mean, self.prior_std[i] ** 2, width)
        born.weight, born.changes, born.age = hazard, born.changes + 1, 0
        self.size += 1

    cdef void disturb(self, Hypothesis* h, const double* missed, double knocks) noexcept:
        """Widen the state by what the equations miss in a sample, and the parameters by their drift.

        A large surprise may have been a knock, the more so the rarer changes are. That widens it further.
        """
        cdef double variance[MOST]
        cdef double visibility, knock, mistimed = exp(self.mistiming.log_variance)
        cdef int i, j, width = self.width
        for i in range(self.states):
            axpy(mistimed * self.mistiming.push[i], self.mistiming.push, h.covariance + i * width, self.states)
        for i in range(self.outputs):
            knock = clamp(h.surprise[i] ** 2 - KNOCK, 0, LARGEST_KNOCK)
            variance[i] = missed[i] + knocks * knock * self.sensors[i].variance
            if self.measured[i] < self.states:
                h.covariance[self.measured[i] * (width + 1)] += variance[i]
        for j in range(self.count):
            i = self.states + j
            if h.covariance[i * (width + 1)] < self.prior_std[i] ** 2:
                h.covariance[i * (width + 1)] += h.drift[j].rate
        for j in range(self.states):
            if self.hidden[j]:  # by as much as would show in the outputs as their own widening does
                visibility = LEAST_VISIBILITY / self.prior_std[j] ** 2
                for i in range(self.outputs):
                    visibility += self.sensed[i * width + j] ** 2 / variance[i]
                h.covariance[j * (width + 1)] += 1 / visibility

    cdef double update(self, Hypothesis* h, const double* y, const double* u) except? -1:
        """An iterated measurement update of the previous state and the parameters by y, then the time update.

        Returns the log likelihood of y.
        """
        cdef Hypothesis before
        cdef double about[WIDEST]
        cdef double evidence = 0, error, tolerance
        cdef bint moving
        cdef int i, j, iteration, n = self.states, width = self.width
        copy_hypothesis(&before, h, width)
        for iteration in range(MOST_ITERATIONS):
            memcpy(about, h.mean, width * sizeof(double))
            if iteration:
                copy_hypothesis(h, &before, width)
            self.linearise(about, u)
            evidence = 0
            for i in range(self.outputs):
                if isnan(y[i]):
                    h.surprise[i] = 0
                    continue
                error = self.miss(h, about, i, y[i])
                evidence += measurement_update(h, i, self.sensed + i * width, error, self.sensors[i].variance, width)
            project_into_ranges(h, self.floor, self.ceiling, n, width)
            if not (isfinite(evidence) and all_finite(h.mean, width) and all_finite(h.covariance, width * width)):
                copy_hypothesis(h, &before, width)
                raise Diverged
            moving = False
            for i in range(width):
                tolerance = (CONVERGED * self.prior_std[i]) ** 2 + h.covariance[i * (width + 1)] / 4
                moving |= (h.mean[i] - about[i]) ** 2 > tolerance
            if not moving:
                break
        for j in range(n, width):
            if h.age > SETTLED and not self.constant[j - n]:
                i = j * (width + 1)
                learn_drift(&h.drift[j - n], h.mean[j] - before.mean[j], before.covariance[i], h.covariance[i], h.age)
        time_update(h, about, self.predicted, self.slopes, n, width)
        return evidence

    cdef void reweight(self, const double* evidence) noexcept:
        """Bayes's rule on the weights, and a running count of the changes that they imply."""
        cdef double best = evidence[0], total = 0, changes = 0
        cdef int k
        for k in range(self.size):
            best = max(best, evidence[k])
        for k in range(self.size):
            self.bank[k].weight *= exp(evidence[k] - best)
            total += self.bank[k].weight
        for k in range(self.size):
            self.bank[k].weight = max(self.bank[k].weight / total, 1e-30)
            changes += self.bank[k].weight * self.bank[k].changes
        for k in range(self.size):
            self.bank[k].changes -= changes
        self.recent_changes += changes - self.recent_changes / CHANGE_MEMORY
        self.recent_samples += 1 - self.recent_samples / CHANGE_MEMORY
        self.report(self.bank[self.heaviest()])

    cdef int heaviest(self) noexcept:
        cdef int k, found = 0
        for k in range(self.size):
            if self.bank[k].weight > self.bank[found].weight:
                found = k
        return found

    cdef void merge(self) noexcept:
        """Gaussian mixture reduction: join the neighbours in age that lose least by it (Runnalls's bound)."""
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
            merge_into(self.bank[cheapest], self.bank[cheapest + 1], self.count, self.width)
            for k in range(cheapest + 1, self.size - 1):
                self.bank[k], self.bank[k + 1] = self.bank[k + 1], self.bank[k]
            self.size -= 1

    cdef void report(self, const Hypothesis* h) noexcept:
        copy_hypothesis(&self.leader, h, self.width)
        self.to_values(h.mean, self.estimate)

    @property
    def state(self):
        """The estimate of every state, measured or not, at the last sample."""
        return np.array([self.leader.mean[i] for i in range(self.states)])

    @property
    def noise(self):
        """Each sensor's standard deviation, as learned so far."""
        return {name: sqrt(self.sensors[i].variance) for i, name in enumerate(self.plant.measured)}

    def _posterior(self):
        """The parameters' coordinates, their deviations, and their shares in directions that are not identifiable."""
        cdef double noise[MOST]
        cdef double scale[MOST]
        cdef double unseen[MOST]
        cdef double variance
        cdef int i, n = self.states, diagonal = self.width + 1
        for i in range(n):
            noise[i] = sqrt(max(self.leader.covariance[i * diagonal], 0))
        for i in range(self.outputs):
            if self.measured[i] < n:
                noise[self.measured[i]] = sqrt(self.sensors[i].variance)
        for i in range(self.count):
            scale[i] = self.prior_std[n + i] * (self.estimate[i] if self.logarithmic[i] else 1)
        self.landmarks.find_unidentifiable(self.estimate, scale, noise, self.leader.age, unseen)
        centres, deviations = [], []
        for i in range(self.count):
            variance = max(self.leader.covariance[(n + i) * diagonal], 0) + unseen[i] * self.prior_std[n + i] ** 2
            centres.append(self.leader.mean[n + i])
            deviations.append(sqrt(variance + lag_variance(&self.leader.drift[i])))
        return centres, deviations, [unseen[i] for i in range(self.count)]

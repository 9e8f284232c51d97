# One extended Kalman filter's Gaussian over a plant's state and parameters, given one history of the rig's changes.

cdef double OUTLIERS = 0.05  # their share of the readings
cdef double OUTLIER_VARIANCE = 100  # over the noise's, at least
cdef double LEAST_EXPONENT = -100  # which keeps the odds of an ordinary reading above 0
cdef double RESTING = 36  # in chi-squared: a state that moves less, beside what its uncertainty explains, rests
cdef double EVENTFUL = 4  # a surprise, in deviations


cdef struct Drift:  # see drift.pxi
    double rate  # the variance that a parameter gains in a sample
    double trend  # its corrections, summed with the weights by which the filter forgets
    double chance  # the variance of that sum if the rate is right


cdef struct Hypothesis:
    double weight
    double changes  # how many more this history has had than the others, on average
    double age  # samples since the last of them, on average
    double calm  # samples since the last change or drift
    bint resting  # the state moves no more than its uncertainty explains
    Drift drift[MOST]  # by parameter
    double surprise[MOST]  # each output's last innovation, in deviations
    double mean[WIDEST]  # the states, then the parameters' coordinates
    double covariance[WIDEST * WIDEST]  # width by width, packed at the front


cdef inline void copy_hypothesis(Hypothesis* copy, const Hypothesis* original, int width) noexcept nogil:
    memcpy(copy, original, sizeof(Hypothesis) - (WIDEST * WIDEST - width * width) * sizeof(double))


cdef inline void reset_component(Hypothesis* h, int index, double mean, double variance, int width) noexcept nogil:
    """Give one component this mean and variance, and no correlation with the others."""
    cdef int i
    for i in range(width):
        h.covariance[index * width + i] = h.covariance[i * width + index] = 0
    h.mean[index], h.covariance[index * width + index] = mean, variance


cdef void merge_into(Hypothesis* a, const Hypothesis* b, int count, int width) noexcept nogil:
    """Moment matching: give a the weight, mean and covariance of the mixture of a and b."""
    cdef double share = b.weight / (a.weight + b.weight), lean
    cdef double apart[WIDEST]
    cdef int i, j
    for i in range(width):
        apart[i] = b.mean[i] - a.mean[i]
        a.mean[i] += share * apart[i]
    for i in range(width):
        lean = (1 - share) * apart[i]
        for j in range(width):
            a.covariance[i * width + j] += share * (
                b.covariance[i * width + j] - a.covariance[i * width + j] + lean * apart[j]
            )
    for i in range(count):
        a.drift[i].rate += share * (b.drift[i].rate - a.drift[i].rate)
        a.drift[i].trend += share * (b.drift[i].trend - a.drift[i].trend)
        a.drift[i].chance += share * (b.drift[i].chance - a.drift[i].chance)
    a.changes += share * (b.changes - a.changes)
    a.calm += share * (b.calm - a.calm)
    a.age += share * (b.age - a.age)
    a.weight += b.weight


cdef double log_volume(const Hypothesis* a, const Hypothesis* b, int states, int width) noexcept nogil:
    """Log determinant of the parameters' covariance in the mixture of a and b, which may be the same."""
    cdef double triangle[MOST * MOST]
    cdef double share = b.weight / (a.weight + b.weight), volume
    cdef double* entry = triangle
    cdef int i, j, count = width - states
    for i in range(states, width):
        for j in range(i, width):
            entry[0] = (1 - share) * a.covariance[i * width + j] + share * b.covariance[i * width + j]
            entry[0] += share * (1 - share) * (a.mean[i] - b.mean[i]) * (a.mean[j] - b.mean[j])
            entry += 1
    volume = eliminate(triangle, count)
    for i in range(count - 1):
        if triangle[triangle_at(count, i, i)] > 0:
            volume /= triangle[triangle_at(count, i, i)]
    return log(max(volume, 1e-300))


cdef double measurement_update(Hypothesis* h, int output, const double* slope, double error, double noise,
                               int width) noexcept nogil:
    """Correct by one reading, whose noise is a mixture of two Gaussians. Returns its log likelihood. O(width^2).

    An outlier's deviation is ten times the noise or half its own size, which makes the tail as heavy as Cauchy's.
    """
    cdef double cross[WIDEST]
    cdef double variance = 0, total
    cdef int a, b
    for a in range(width):
        total = 0
        for b in range(width):
            total += h.covariance[a * width + b] * slope[b]
        cross[a] = total
        variance += slope[a] * total
    variance = max(variance, 0)
    cdef double square = error * error
    cdef double narrow = 1 / (variance + noise), wide = 1 / (variance + max(OUTLIER_VARIANCE * noise, square / 4))
    cdef double exponent = max(square * (wide - narrow) / 2, LEAST_EXPONENT)
    cdef double odds = (1 - OUTLIERS) / OUTLIERS * sqrt(narrow / wide) * exp(exponent)
    cdef double gain = (odds * narrow + wide) / (1 + odds)
    h.surprise[output] = error * sqrt(narrow)
    for a in range(width):
        h.mean[a] += cross[a] * gain * error
        for b in range(width):
            h.covariance[a * width + b] -= cross[a] * cross[b] * gain
    return (log((1 + odds) * (1 + odds) * wide) - square * wide) / 2


cdef void project_into_ranges(Hypothesis* h, const double* floor, const double* ceiling, int states,
                              int width) noexcept nogil:
    """Bring the parameters inside their ranges, and with them whatever they are correlated with."""
    cdef int j
    cdef double beyond
    for j in range(states, width):
        beyond = h.mean[j] - clamp(h.mean[j], floor[j], ceiling[j])
        if beyond != 0 and h.covariance[j * width + j] > 0:
            axpy(-beyond / h.covariance[j * width + j], h.covariance + j * width, h.mean, width)
    for j in range(states, width):
        h.mean[j] = clamp(h.mean[j], floor[j], ceiling[j])


cdef void time_update(Hypothesis* h, const double* about, const double* predicted, const double* slopes, int states,
                      int width) noexcept nogil:
    """One sample on, through a step that takes `about` to `predicted` with these slopes. O(states width^2)."""
    cdef double carried[MOST * WIDEST]  # slopes @ covariance
    cdef double state[MOST]
    cdef double total
    cdef int i, j, a
    h.resting = True
    for i in range(states):
        total = 0
        for j in range(states):
            total += (slopes[i * width + j] - (i == j)) ** 2 * h.covariance[j * (width + 1)]
        h.resting &= (predicted[i] - about[i]) ** 2 <= RESTING * total
        state[i] = predicted[i]
        for a in range(width):
            state[i] += slopes[i * width + a] * (h.mean[a] - about[a])
            total = 0
            for j in range(width):
                total += slopes[i * width + j] * h.covariance[a * width + j]
            carried[i * width + a] = total
    for i in range(states):
        h.mean[i] = state[i]
        for j in range(i + 1):
            total = 0
            for a in range(width):
                total += carried[i * width + a] * slopes[j * width + a]
            h.covariance[i * width + j] = h.covariance[j * width + i] = total
        for j in range(states, width):
            h.covariance[i * width + j] = h.covariance[j * width + i] = carried[i * width + j]
    h.age += 1
    h.calm += 1


cdef bint uneventful(const Hypothesis* h, int outputs) noexcept nogil:
    """Whether the state rests, and no reading was a surprise."""
    cdef int i
    for i in range(outputs):
        if fabs(h.surprise[i]) > EVENTFUL:
            return False
    return h.resting

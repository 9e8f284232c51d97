# A Gaussian over a plant's state and parameters, given one story of when the rig last changed.

cdef struct Hypothesis:
    double weight
    double changes  # how many the story has had, on average
    double surprise[MOST]  # each output's last innovation, in deviations
    double mean[WIDEST]  # the states, then the parameters' coordinates
    double covariance[WIDEST * WIDEST]  # width by width, packed at the front


cdef inline void duplicate(Hypothesis* copy, const Hypothesis* original, int width) noexcept nogil:
    memcpy(copy, original, sizeof(Hypothesis) - (WIDEST * WIDEST - width * width) * sizeof(double))


cdef inline void isolate(Hypothesis* h, int index, double mean, double variance, int width) noexcept nogil:
    """Forget all about one component."""
    cdef int i
    for i in range(width):
        h.covariance[index * width + i] = h.covariance[i * width + index] = 0
    h.mean[index], h.covariance[index * width + index] = mean, variance


cdef void absorb(Hypothesis* a, const Hypothesis* b, int width) noexcept nogil:
    """Give a the weight, mean and covariance of the mixture of both."""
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
    a.changes += share * (b.changes - a.changes)
    a.weight += b.weight


cdef double log_volume(const Hypothesis* a, const Hypothesis* b, int states, int width) noexcept nogil:
    """Log determinant of the parameters' covariance in the mixture of a and b, which may be the same."""
    cdef double triangle[MOST * MOST]
    cdef double share = b.weight / (a.weight + b.weight), volume = 1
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

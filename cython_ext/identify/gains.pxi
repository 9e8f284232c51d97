# The watch for a step in an input's gain. In each shadow run, the frozen linear member's errors are regressed on that
# input's share of its predictions, beside a load. Page's cumulative sum adds up the runs that agree.

cdef enum:
    MOST_WATCHED = 6  # signals

cdef double LEAK = 0.9  # summing the errors takes most of a sensor's noise out of them
cdef double RUN_READINGS = 3  # that a run is worth, since its sums go together
cdef double VAGUE = 0.15  # a run whose estimate of a gain has a larger deviation says nothing
cdef double LEAST_WANDER = 0.008  # of those estimates, on a rig that is linear and does not change
cdef double STILL_FITS = 4  # times the squared error that a gain usually leaves
cdef double STANDS_OUT = 4  # wanders: the least step that is looked for
cdef double MOST_A_RUN = 5  # of evidence, which is a log likelihood ratio
cdef double PROOF = 14
cdef double SMALLEST_STEP = 0.05
cdef int KNOWN_AFTER = 20  # telling runs


cdef struct GainWatch:  # of one input
    double sums[MOST_WATCHED][3]  # by output: of 1, the share and the error
    double products[MOST_WATCHED][3][3]
    double usual[MOST_WATCHED]  # the squared error that a run leaves
    double wander  # the variance of the runs' estimates beyond what their errors explain
    double evidence
    double total, weight  # of the estimates behind that evidence
    int runs, telling


cdef inline void note_sample(GainWatch* watch, int output, double share, double error) noexcept nogil:
    cdef double* sums = watch.sums[output]
    cdef int a, b
    sums[0], sums[1], sums[2] = LEAK * sums[0] + 1, LEAK * sums[1] + share, LEAK * sums[2] + error
    for a in range(3):
        for b in range(a, 3):
            watch.products[output][a][b] += sums[a] * sums[b]


cdef double judge_gain(GainWatch* watch, int outputs) noexcept nogil:
    """At the end of a run: by what share the gain has stepped, or 0."""
    cdef double[MOST_WATCHED] left
    cdef double information = 0, pull = 0, power, cross
    cdef bint fits = True
    cdef int i
    cdef double (*p)[3]
    watch.runs = min(watch.runs + 1, 1000)
    for i in range(outputs):
        p = watch.products[i]
        power, cross = p[1][1] - p[0][1] ** 2 / p[0][0], p[1][2] - p[0][1] * p[0][2] / p[0][0]
        left[i] = p[2][2] - p[0][2] ** 2 / p[0][0] - (cross * cross / power if power > 1e-9 * p[1][1] else 0)
        if watch.usual[i] > 0 and power > 1e-9 * p[1][1]:
            information, pull = information + power / watch.usual[i], pull + cross / watch.usual[i]
        fits &= left[i] <= STILL_FITS * watch.usual[i]
        if left[i] > 0:
            left[i] = min(left[i], 10 * watch.usual[i]) if watch.usual[i] > 0 else left[i]
            watch.usual[i] += max(3.0 / (watch.runs + 2), 0.02) * (left[i] - watch.usual[i])
    if not information * RUN_READINGS * VAGUE * VAGUE > 1:
        return 0
    return weigh_estimate(watch, pull / information, 1 / (RUN_READINGS * information), fits)


cdef double weigh_estimate(GainWatch* watch, double estimate, double variance, bint fits) noexcept nogil:
    """A curved rig's gain differs from place to place. So an estimate counts against how much they have wandered."""
    cdef double usual = watch.wander + LEAST_WANDER**2, spread = variance + usual
    if watch.weight > 0 and fabs(estimate) > 2 * fabs(watch.total / watch.weight) + 3 * sqrt(spread):
        watch.evidence = watch.total = watch.weight = 0  # what came before was chance, or only the start of this
    cdef double size = copysign(max(1.5 * SMALLEST_STEP, STANDS_OUT * sqrt(usual)), watch.total or estimate)
    if watch.weight > 0 and fabs(watch.total / watch.weight) > fabs(size):
        size = watch.total / watch.weight
    cdef double gained = min(max(size * (estimate - size / 2) / spread, -MOST_A_RUN), MOST_A_RUN)
    cdef double excess = min(estimate * estimate, 9 * spread) - variance - watch.wander
    watch.telling = min(watch.telling + 1, 1000)
    if watch.telling <= KNOWN_AFTER or (gained > 0 and not fits):
        gained = -MOST_A_RUN / 4
    watch.evidence = max(watch.evidence + gained, 0)
    if watch.evidence == 0:
        watch.total = watch.weight = 0
        watch.wander = max(watch.wander + max(6.0 / (watch.telling + 6), 0.03) * usual / spread * excess, 0)
        return 0
    watch.total, watch.weight = watch.total + estimate / spread, watch.weight + 1 / spread
    size = watch.total / watch.weight
    return size if watch.evidence > PROOF and fabs(size) > SMALLEST_STEP and size > -1 else 0

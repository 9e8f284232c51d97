# Looks for a step in an input's gain. In each shadow run, the frozen linear member's errors are regressed on that
# input's share of its predictions, beside a load. A CUSUM adds up the runs that agree (Page,
# "Continuous inspection schemes").

cdef enum:
    MOST_WATCHED = 6  # signals

cdef double LEAK = 0.9  # summing the errors takes most of a sensor's noise out of them
cdef double RUN_READINGS = 3  # that a run is worth, since its sums go together
cdef double VAGUE = 0.15  # a run whose estimate of a gain has a larger deviation says nothing
cdef double LEAST_WANDER = 0.008  # of those estimates, on a rig that is linear and does not change
cdef double STILL_FITS = 4  # times the squared error that a gain usually leaves
cdef double STANDS_OUT = 4  # wanders: the least step that is looked for
cdef double MOST_A_RUN = 5  # of evidence, which is a log likelihood ratio
cdef double PROOF = 14  # the evidence at which a step is reported
cdef double SMALLEST_STEP = 0.05  # share of a gain that is reported
cdef int KNOWN_AFTER = 20  # telling runs, after which the wander is known


cdef struct GainCusum:  # of one input
    double sums[MOST_WATCHED][3]  # by output: of 1, the share and the error
    double products[MOST_WATCHED][3][3]
    double usual[MOST_WATCHED]  # the squared error that a run leaves
    double wander  # the variance of the runs' estimates beyond what their errors explain
    double evidence
    double total, weight  # of the estimates behind that evidence
    int runs, telling


cdef inline void note_sample(GainCusum* cusum, int output, double share, double error) noexcept nogil:
    cdef double* sums = cusum.sums[output]
    cdef int a, b
    sums[0], sums[1], sums[2] = LEAK * sums[0] + 1, LEAK * sums[1] + share, LEAK * sums[2] + error
    for a in range(3):
        for b in range(a, 3):
            cusum.products[output][a][b] += sums[a] * sums[b]


cdef double judge_gain(GainCusum* cusum, int outputs) noexcept nogil:
    """At the end of a run: by what share the gain has stepped, or 0."""
    cdef double[MOST_WATCHED] left
    cdef double information = 0, score = 0, power, cross
    cdef bint fits = True
    cdef int i
    cdef double (*p)[3]
    cusum.runs = min(cusum.runs + 1, 1000)
    for i in range(outputs):
        p = cusum.products[i]
        power, cross = p[1][1] - p[0][1] ** 2 / p[0][0], p[1][2] - p[0][1] * p[0][2] / p[0][0]
        left[i] = p[2][2] - p[0][2] ** 2 / p[0][0] - (cross * cross / power if power > 1e-9 * p[1][1] else 0)
        if cusum.usual[i] > 0 and power > 1e-9 * p[1][1]:
            information, score = information + power / cusum.usual[i], score + cross / cusum.usual[i]
        fits &= left[i] <= STILL_FITS * cusum.usual[i]
        if left[i] > 0:
            left[i] = min(left[i], 10 * cusum.usual[i]) if cusum.usual[i] > 0 else left[i]
            cusum.usual[i] += max(3.0 / (cusum.runs + 2), 0.02) * (left[i] - cusum.usual[i])
    if not information * RUN_READINGS * VAGUE * VAGUE > 1:
        return 0
    return weigh_estimate(cusum, score / information, 1 / (RUN_READINGS * information), fits)


cdef double weigh_estimate(GainCusum* cusum, double estimate, double variance, bint fits) noexcept nogil:
    """A curved rig's gain differs from place to place. So an estimate counts against how much they have wandered."""
    cdef double usual = cusum.wander + LEAST_WANDER**2, total_variance = variance + usual
    if cusum.weight > 0 and fabs(estimate) > 2 * fabs(cusum.total / cusum.weight) + 3 * sqrt(total_variance):
        cusum.evidence = cusum.total = cusum.weight = 0  # what came before was chance, or only the start of this
    cdef double size = copysign(max(1.5 * SMALLEST_STEP, STANDS_OUT * sqrt(usual)), cusum.total or estimate)
    if cusum.weight > 0 and fabs(cusum.total / cusum.weight) > fabs(size):
        size = cusum.total / cusum.weight
    cdef double gained = min(max(size * (estimate - size / 2) / total_variance, -MOST_A_RUN), MOST_A_RUN)
    cdef double excess = min(estimate * estimate, 9 * total_variance) - variance - cusum.wander
    cusum.telling = min(cusum.telling + 1, 1000)
    if cusum.telling <= KNOWN_AFTER or (gained > 0 and not fits):
        gained = -MOST_A_RUN / 4
    cusum.evidence = max(cusum.evidence + gained, 0)
    if cusum.evidence == 0:
        cusum.total = cusum.weight = 0
        cusum.wander = max(cusum.wander + max(6.0 / (cusum.telling + 6), 0.03) * usual / total_variance * excess, 0)
        return 0
    cusum.total, cusum.weight = cusum.total + estimate / total_variance, cusum.weight + 1 / total_variance
    size = cusum.total / cusum.weight
    return size if cusum.evidence > PROOF and fabs(size) > SMALLEST_STEP and size > -1 else 0

# How a forest tells a change of its function from new ground and from a glitch.
#
# Change is met by halves. An alarm restarts only the younger half of the trees. The elder half follows only if the
# younger then predicts better where the elder has been before, so a false alarm loses nothing that the elder knows.

cdef int TRIAL = 500  # samples before a trial without evidence ends
cdef unsigned int FIRST_SAMPLES = 30  # too few to tell a glitch as it comes
cdef double SLIGHT = 1e-3  # of an output's variance: a smaller error is never a sign of change


cdef void watch_for_change(Forest forest, int output, const double* x) noexcept nogil:
    """Raise an alarm when the elder half errs by more than it used to in the same place, and judge the trial."""
    cdef Watch* watch = forest.watches + output
    cdef int tree, leaf, each = forest.predictor.trees
    cdef const double* total = NULL
    cdef double[2] errors = [0, 0]
    cdef double usual = 0, overall, elder, younger, surprise, lead, news
    for tree in range(output * each, (output + 1) * each):
        if tree % 2 != watch.elder and not watch.trial:
            continue
        leaf = leaf_at(forest.nodes, forest.root(tree), x)
        errors[tree % 2] += forest.sample[forest.width] - dot(forest.weights_of(leaf), forest.sample, forest.width)
        if tree % 2 == watch.elder:
            usual += forest.growth[leaf].variance
            total = forest.sum_of(leaf)
    if total[0] < forest.least_side:
        return
    elder, younger = errors[watch.elder] ** 2, errors[1 - watch.elder] ** 2
    overall = variance_in(forest.sum_of(forest.root(output * each + watch.elder)), forest.order, forest.width)
    usual = (usual + SLIGHT * overall * (each // 2)) * (each // 2)  # like the errors, on the scale of a sum
    if elder > 2 * usual and not familiar(forest, total):
        return
    surprise = 16 if elder > 16 * usual else elder / usual if usual > 0 else 0
    watch.fast += (surprise - watch.fast) / 50
    watch.slow += (surprise - watch.slow) / 400
    if not watch.trial:
        if watch.fast > 3 or watch.slow > 1.6:
            forest.restart(output, 1 - watch.elder)
            watch.trial, watch.evidence = 1, 0
        return
    watch.trial += 1
    lead = (elder - younger) / (elder + younger) if elder + younger > 0 else 0
    # Along a smooth path an error repeats the last one, and is little news.
    news = clamp((errors[watch.elder] - watch.last_error) ** 2 / (elder + watch.last_error ** 2 + 1e-300), 0.25, 1)
    watch.last_error = errors[watch.elder]
    watch.evidence = max(0.0, watch.evidence + news * ((lead if watch.fast > 1.3 else 0) - 0.1))
    if watch.evidence > 40:
        forest.restart(output, watch.elder)
        watch.elder, watch.changes = 1 - watch.elder, watch.changes + 1
        watch.trial, watch.fast, watch.slow = 0, 0, 0
    elif watch.trial > TRIAL and watch.evidence == 0:
        watch.trial, watch.slow = 0, 1


cdef bint familiar(Forest forest, const double* total) noexcept nogil:
    """Whether the sample's leverage is ordinary among these: an error on new ground is no sign of change."""
    cdef double* rest = forest.work + forest.size
    cdef const double* row = forest.work
    cdef double leverage = 0
    cdef int i
    memcpy(forest.work, total, forest.size * sizeof(double))
    axpy(1, forest.products, forest.work, forest.size)
    eliminate(forest.work, forest.order)
    memcpy(rest, forest.sample, forest.width * sizeof(double))
    for i in range(forest.width):
        leverage += rest[i] * rest[i] * row[0]
        axpy(-rest[i] * row[0], row + 1, rest + i + 1, forest.width - 1 - i)
        row += forest.order - i
    return leverage * total[0] < 1.5 * forest.width


cdef bint is_glitch(Forest forest, const double* x, const double* y) noexcept nogil:
    """Whether a value lies several times the range beyond it. If such values keep coming, they are believed."""
    cdef int column, d = forest.n_inputs
    cdef double value, low, high, reach
    forest.tally.leeway *= 0.99
    if forest.tally.samples < FIRST_SAMPLES:
        return False
    for column in range(d + forest.n_outputs):
        value = (x[column] if column < d else y[column - d]) - forest.predictor.origin[column]
        low, high = forest.predictor.low[column], forest.predictor.high[column]
        reach = (2 + forest.tally.leeway) * (high - low)
        if reach > 0 and not low - reach <= value <= high + reach:
            forest.tally.leeway = 16 * (2 + forest.tally.leeway)
            return True
    return False


cdef bint began_with_glitch(Forest forest) noexcept nogil:
    """Whether one sample so far holds all but a hundredth of some column's variance."""
    cdef int column, at, d = forest.n_inputs
    cdef const double* total
    cdef double mean, farthest
    for column in range(d + forest.n_outputs):
        total = forest.sum_of(forest.root(max(column - d, 0) * forest.predictor.trees))
        at = 1 + column if column < d else forest.width
        mean = total[at] / total[0]
        farthest = max(forest.predictor.high[column] - mean, mean - forest.predictor.low[column])
        if farthest * farthest > 0.99 * (total[0] - 1) * variance_in(total, forest.order, at):
            return True
    return False


cdef void share_out(Forest forest, int output) noexcept nogil:
    """The younger half counts by how much it has seen: in samples, and in the spread of its narrowest input."""
    cdef int tree, axis, each = forest.predictor.trees, half = forest.watches[output].elder
    cdef const double* elder = forest.sum_of(forest.root(output * each + half))
    cdef const double* younger = forest.sum_of(forest.root(output * each + 1 - half))
    cdef double ratio = 1, wide, narrow
    if younger[0] < elder[0]:
        for axis in range(1, forest.n_inputs + 1):
            wide, narrow = variance_in(elder, forest.order, axis), 2 * variance_in(younger, forest.order, axis)
            if narrow < ratio * wide:
                ratio = narrow / wide
        ratio *= younger[0] / elder[0]
    for tree in range(output * each, (output + 1) * each):
        forest.predictor.shares[tree] = (1 if tree % 2 == half else ratio) / ((1 + ratio) * (each // 2))

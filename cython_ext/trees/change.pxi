# How a forest tells a change of its function (concept drift) from new ground and from a glitch. It sees only (x, y)
# pairs, and so knows nothing of the free runs by which the identifier tells a changed rig.
#
# Change is met by halves. An alarm restarts only the younger half of the trees. The elder half follows only if the
# younger then predicts better where the elder has been before, so a false alarm loses nothing that the elder knows.

# A surprise is the elder half's squared error, over what is usual in that place. Two running means of it raise alarms.
cdef double SLIGHT = 1e-3  # of an output's variance: a smaller error is never a sign of change
cdef double ORDINARY_LEVERAGE = 1.5  # times the mean: a sample with more is on new ground
cdef double LARGEST_SURPRISE = 16
cdef double FAST_SAMPLES = 50, FAST_ALARM = 3
cdef double SLOW_SAMPLES = 400, SLOW_ALARM = 1.6

# A trial is a cumulative sum (CUSUM) of the younger half's lead, while the elder is still surprised.
cdef double STILL_SURPRISED = 1.3
cdef double LEAST_NEWS = 0.25  # the weight of an error that only repeats the last
cdef double LEAD_ALLOWANCE = 0.1
cdef double TRIAL_WON = 40
cdef int TRIAL = 500  # samples before a trial without evidence ends

# Glitches:
cdef unsigned int FIRST_SAMPLES = 30  # too few to tell a glitch as it comes
cdef double GLITCH_RANGES = 2  # how far beyond the range seen one lies
cdef double LEEWAY_GROWTH = 16  # each widens that so many times
cdef double LEEWAY_FADING = 0.99  # in a sample
cdef double ONE_SAMPLES_SHARE = 0.99  # of a column's variance, which shows that a first sample was one


cdef void detect_change(Forest forest, int output, const double* x) noexcept nogil:
    """Raise an alarm when the elder half errs by more than it used to in the same place, and judge the trial."""
    cdef AlarmState* alarm = forest.alarms + output
    cdef int tree, leaf, each = forest.predictor.trees
    cdef const double* total = NULL
    cdef double[2] errors = [0, 0]
    cdef double usual = 0, overall, elder, younger, surprise, lead, news
    for tree in range(output * each, (output + 1) * each):
        if tree % 2 != alarm.elder and not alarm.trial:
            continue
        leaf = leaf_at(forest.nodes, forest.root(tree), x)
        errors[tree % 2] += forest.sample[forest.width] - dot(forest.weights_of(leaf), forest.sample, forest.width)
        if tree % 2 == alarm.elder:
            usual += forest.growth[leaf].variance
            total = forest.sum_of(leaf)
    if total[0] < forest.least_side:
        return
    elder, younger = errors[alarm.elder] ** 2, errors[1 - alarm.elder] ** 2
    overall = variance_in(forest.sum_of(forest.root(output * each + alarm.elder)), forest.order, forest.width)
    usual = (usual + SLIGHT * overall * (each // 2)) * (each // 2)  # like the errors, on the scale of a sum
    if elder > 2 * usual and not familiar(forest, total):
        return
    surprise = LARGEST_SURPRISE if elder > LARGEST_SURPRISE * usual else elder / usual if usual > 0 else 0
    alarm.fast += (surprise - alarm.fast) / FAST_SAMPLES
    alarm.slow += (surprise - alarm.slow) / SLOW_SAMPLES
    if not alarm.trial:
        if alarm.fast > FAST_ALARM or alarm.slow > SLOW_ALARM:
            forest.restart(output, 1 - alarm.elder)
            alarm.trial, alarm.evidence = 1, 0
        return
    alarm.trial += 1
    lead = (elder - younger) / (elder + younger) if elder + younger > 0 else 0
    # Along a smooth path an error repeats the last one, and is little news.
    news = (errors[alarm.elder] - alarm.last_error) ** 2 / (elder + alarm.last_error ** 2 + 1e-300)
    news = clamp(news, LEAST_NEWS, 1)
    alarm.last_error = errors[alarm.elder]
    alarm.evidence = max(0.0, alarm.evidence + news * ((lead if alarm.fast > STILL_SURPRISED else 0) - LEAD_ALLOWANCE))
    if alarm.evidence > TRIAL_WON:
        forest.restart(output, alarm.elder)
        alarm.elder, alarm.changes = 1 - alarm.elder, alarm.changes + 1
        alarm.trial, alarm.fast, alarm.slow = 0, 0, 0
    elif alarm.trial > TRIAL and alarm.evidence == 0:
        alarm.trial, alarm.slow = 0, 1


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
    return leverage * total[0] < ORDINARY_LEVERAGE * forest.width


cdef bint is_glitch(Forest forest, const double* x, const double* y) noexcept nogil:
    """Whether a value lies several times the range beyond it. If such values keep coming, they are accepted."""
    cdef int column, d = forest.n_inputs
    cdef double value, low, high, reach
    forest.tally.leeway *= LEEWAY_FADING
    if forest.tally.samples < FIRST_SAMPLES:
        return False
    for column in range(d + forest.n_outputs):
        value = (x[column] if column < d else y[column - d]) - forest.predictor.origin[column]
        low, high = forest.predictor.low[column], forest.predictor.high[column]
        reach = (GLITCH_RANGES + forest.tally.leeway) * (high - low)
        if reach > 0 and not low - reach <= value <= high + reach:
            forest.tally.leeway = LEEWAY_GROWTH * (GLITCH_RANGES + forest.tally.leeway)
            return True
    return False


cdef bint began_with_glitch(Forest forest) noexcept nogil:
    """Whether one sample so far holds nearly all of some column's variance."""
    cdef int column, at, d = forest.n_inputs
    cdef const double* total
    cdef double mean, farthest
    for column in range(d + forest.n_outputs):
        total = forest.sum_of(forest.root(max(column - d, 0) * forest.predictor.trees))
        at = 1 + column if column < d else forest.width
        mean = total[at] / total[0]
        farthest = max(forest.predictor.high[column] - mean, mean - forest.predictor.low[column])
        if farthest * farthest > ONE_SAMPLES_SHARE * (total[0] - 1) * variance_in(total, forest.order, at):
            return True
    return False


cdef void set_shares(Forest forest, int output) noexcept nogil:
    """Weigh the trees. The younger half counts by how much it has seen, in samples and in its narrowest input."""
    cdef int tree, axis, each = forest.predictor.trees, half = forest.alarms[output].elder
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

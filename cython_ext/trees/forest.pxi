# Our IMTI: for each output, an ensemble of model trees whose cuts are shifted at random. Their mean is smooth, and they
# need no ranges.

cdef double ELIMINATION_BUDGET = 2e5  # the trees take turns, so that width^3 summed over those at work stays below it
cdef int MOST_LEAVES = 512
cdef int BYTES_AN_OUTPUT = 8 << 20  # by default, for up to so many outputs:
cdef int FUNDED_OUTPUTS = 8

# Among many inputs, which mostly move together, a split needs more proof and a leaf more of its ancestors. So linear
# leaves, which are for many inputs, differ from quadratic ones.
cdef double QUADRATIC_ALPHA = 1e-3, LINEAR_ALPHA = 1e-5
cdef double QUADRATIC_PRIOR = 0.003, LINEAR_PRIOR = 0.5
cdef double QUADRATIC_SIDE = 1.5, LINEAR_SIDE = 2.5  # samples for each regressor, on either side of a split
cdef double DELTA0 = 1e-7  # the least gain of a split, over the output's variance. Only data without noise meets it

# Work is repeated once the samples have grown by these shares:
cdef double LINE_GROWTH = 1.08  # for a tree's one linear model, as a factor
cdef double SOLVE_GROWTH = 0.12
cdef double SEARCH_GROWTH = 0.3
cdef double LONGEST_PAUSE = 100  # samples in a leaf between two solutions, or two rounds of search
cdef double SOLVE_AT_ONCE = 7  # a squared residual, over the leaf's variance

cdef double APART = 1.3  # samples whose means differ by this times their summed deviations barely overlap
cdef double LEAST_SPREAD = 1e-6  # of a mean
cdef double NEAREST_CUT = 0.05, FURTHEST_CUT = 0.95  # of the way from one such mean to the other
cdef double MOVED = 1.5  # deviations by which an input's mean may move before its bins are laid again
cdef double SPENT = 0.2  # a slot that has seen this share of its leaf's samples may try another input
cdef double STILL_INPUT = 1e-12  # a variance, over the square of the mean


cdef int usual_trees(int n_inputs) noexcept:
    """For each output. The more inputs, the dearer each is."""
    return 8 if n_inputs <= 8 else 4 if n_inputs <= 24 else 2


cdef int usual_slots(int width) noexcept:
    """The inputs along which a leaf of so many regressors searches at a time."""
    return 6 if width <= 12 else 4 if width <= 25 else 2


cdef class Forest(Trees):
    """`trees` model trees for each output, within about `max_bytes` in all. By default both follow from the sizes.

    The number of trees is even, since change.pxi treats them as two halves.
    """

    def __init__(self, int n_inputs, int n_outputs=1, trees=None, max_bytes=None, quadratic=None):
        Learner.__init__(self, n_inputs, n_outputs)
        if trees is None:
            trees = usual_trees(n_inputs)
        if quadratic is None:
            quadratic = n_inputs <= 4
        if max_bytes is None:
            max_bytes = min(n_outputs, FUNDED_OUTPUTS) * BYTES_AN_OUTPUT
        most_inputs = MOST_QUADRATIC_INPUTS if quadratic else MOST_INPUTS
        if not 1 <= n_inputs <= most_inputs or trees not in range(2, MOST_TREES + 1, 2):
            raise InputError(f"a forest cannot have {n_inputs} inputs and {trees} trees")
        cdef int tree, total = trees * n_outputs, both = n_inputs + n_outputs
        cdef int width = triangle_size(n_inputs + 1) if quadratic else n_inputs + 1
        cdef int n_slots = min(n_inputs, usual_slots(width))
        cdef int max_leaves = min(max(max_bytes // (total * bytes_a_leaf(n_slots, width)), 2), MOST_LEAVES)
        self.lay_out(total, n_slots, width, max_leaves)
        self.alpha, self.prior = (QUADRATIC_ALPHA, QUADRATIC_PRIOR) if quadratic else (LINEAR_ALPHA, LINEAR_PRIOR)
        self.least_side = (QUADRATIC_SIDE if quadratic else LINEAR_SIDE) * width + 2
        self.stride = 1 + <int>(<double>total * width * width * width / ELIMINATION_BUDGET)
        self.alarms = <AlarmState*>self.reserve(n_outputs, sizeof(AlarmState))
        self.line_at = <double*>self.reserve(total)
        self.curvature = <double*>self.reserve(total * max_leaves * (1 + 2 * n_inputs))
        self.spare = <double*>self.reserve(2 * self.size)
        self.tally = <Tally*>self.reserve(1, sizeof(Tally))
        self.predictor.n_inputs, self.predictor.n_outputs = n_inputs, n_outputs
        self.predictor.trees, self.predictor.width = trees, width
        self.predictor.nodes, self.predictor.weights = self.nodes, self.weights
        self.predictor.roots = <int32_t*>self.reserve(total, sizeof(int32_t))
        self.predictor.shares = <double*>self.reserve(total)
        self.predictor.lines = <double*>self.reserve(total * (n_inputs + 1))
        self.predictor.origin = <double*>self.reserve(3 * both)
        self.predictor.low, self.predictor.high = self.predictor.origin + both, self.predictor.origin + 2 * both
        for tree in range(total):
            self.predictor.roots[tree] = self.root(tree)
        self.clear()

    @property
    def changes(self):
        """How often an output's function was found to have changed, and was learned anew."""
        return sum([self.alarms[output].changes for output in range(self.n_outputs)])

    @property
    def glitches(self):
        """The samples that were skipped as lying far beyond all others."""
        return self.tally.glitches

    def reset(self):
        """Forget everything."""
        self.clear()

    def freeze(self):
        """An immutable copy that only predicts."""
        return FrozenForest(compact(&self.predictor, self.count_leaves()))

    cdef void clear(self) noexcept nogil:
        cdef int output
        memset(self.tally, 0, sizeof(Tally))
        memset(self.predictor.origin, 0, 3 * (self.n_inputs + self.n_outputs) * sizeof(double))
        memset(self.predictor.shares, 0, self.n_trees * sizeof(double))
        memset(self.alarms, 0, self.n_outputs * sizeof(AlarmState))
        for output in range(self.n_outputs):
            self.restart(output, 0)
            self.restart(output, 1)

    @cython.final
    cdef void restart(self, int output, int half) noexcept nogil:
        """Start one half of an output's trees again from nothing."""
        cdef int tree, each = self.predictor.trees
        for tree in range(output * each + half, (output + 1) * each, 2):
            self.plant(tree)
            self.line_at[tree] = 0
            memset(self.predictor.lines + tree * (self.n_inputs + 1), 0, (self.n_inputs + 1) * sizeof(double))

    @cython.final
    cdef double uniform(self) noexcept nogil:
        """A random number from 0 to 1, by Knuth's MMIX linear congruential generator."""
        self.tally.random = self.tally.random * 6364136223846793005ULL + 1442695040888963407ULL
        return ldexp(self.tally.random >> 11, -53)

    cdef void predict(self, const double* x, double* y) noexcept nogil:
        evaluate(&self.predictor, x, y)

    cdef void learn(self, const double* x, const double* y) noexcept nogil:
        cdef int column, output, tree, d = self.n_inputs, each = self.predictor.trees
        cdef double value
        if self.tally.samples == FIRST_SAMPLES and not self.tally.glitches and began_with_glitch(self):
            self.clear()
            self.tally.glitches = 1
        if is_glitch(self, x, y):
            self.tally.glitches += 1
            return
        if self.tally.samples == 0:
            memcpy(self.predictor.origin, x, d * sizeof(double))
            memcpy(self.predictor.origin + d, y, self.n_outputs * sizeof(double))
        self.sample[0] = 1
        for column in range(d + self.n_outputs):
            value = (x[column] if column < d else y[column - d]) - self.predictor.origin[column]
            self.predictor.low[column] = min(self.predictor.low[column], value)
            self.predictor.high[column] = max(self.predictor.high[column], value)
            if column < d:
                self.sample[1 + column] = value
        expand(self.sample, d, self.width)
        for output in range(self.n_outputs):
            self.sample[self.width] = y[output] - self.predictor.origin[d + output]
            outer(self.sample, self.order, self.products)
            if (self.tally.samples + output) % self.stride == 0:
                detect_change(self, output, x)
            for tree in range(output * each, (output + 1) * each):
                self.grow(tree, x)
            set_shares(self, output)
        self.tally.samples += 1

    @cython.final
    cdef void grow(self, int tree, const double* x) noexcept nogil:
        """Add the sample to one tree. On this tree's turn, solve its leaf and go on with the search for a split."""
        cdef int slot, first, step, d = self.n_inputs, leaf = self.descend(tree, x)
        cdef Growth* growth = self.growth + leaf
        cdef const double* root = self.sum_of(self.root(tree))
        cdef double count = self.sum_of(leaf)[0]
        cdef double residual = self.sample[self.width] - dot(self.weights_of(leaf), self.sample, self.width)
        cdef SplitTest best
        if growth.searching:
            self.sort(leaf, x)
            if self.n_slots < d:
                self.screen(leaf, residual)
        if (self.tally.samples + tree) % self.stride:
            return
        if root[0] >= self.line_at[tree]:
            self.line_at[tree] = root[0] * LINE_GROWTH
            memcpy(self.work, root, self.size * sizeof(double))
            eliminate(self.work, self.order)
            substitute(self.work, self.order, d + 1 if root[0] > d + 2 else 1, self.predictor.lines + tree * (d + 1))
        if count >= growth.solve_at or residual * residual > SOLVE_AT_ONCE * growth.variance:
            self.solve(leaf)
        if not growth.searching:
            if count >= self.least_side and growth.depth < DEEPEST:
                growth.searching = True
                memset(self.curvature_of(leaf), 0, (1 + 2 * d) * sizeof(double))
                first = self.nodes[growth.parent].axis if growth.parent >= 0 else <int>(self.uniform() * d)
                step = 1 + <int>(self.uniform() * ((d - 1) // max(self.n_slots - 1, 1)))
                for slot in range(self.n_slots):
                    self.aim(leaf, slot, (first + slot * step) % d)
            return
        if count < growth.search_at or not self.search(leaf, &best):
            return
        self.prefer_split_in_time(leaf, &best)
        growth.worth = ldexp(best.gain, -growth.depth)
        if (
            best.gain > DELTA0 * variance_in(root, self.order, self.width)
            and f_tail(best.f, self.width, best.freedom) < self.alpha
            and self.make_room(tree, leaf, growth.worth)
        ):
            growth.contrast = (best.f - 1) * self.width / best.freedom
            first = self.split(tree, leaf, &best)
            self.solve(first)
            self.solve(first + 1)
        else:
            growth.search_at = count + min(SEARCH_GROWTH * count, LONGEST_PAUSE)
            self.review_slots(leaf)

    @cython.final
    cdef void prefer_split_in_time(self, int leaf, SplitTest* best) noexcept nogil:
        """If the samples have moved on since the bins were laid, split between then and now.

        Children inherit only what is in the bins, so any other split would forget where the samples were before.
        """
        cdef double* now = self.spare
        cdef double* then = self.spare + self.size
        cdef double apart, widest = APART, mean_now, mean_then, spread_now, spread_then, cut = 0
        cdef int k, axis = -1
        cdef bint rising = False
        for k in range(self.size):
            now[k] = self.sides[k] + self.sides[self.size + k]
            then[k] = self.sum_of(leaf)[k] - now[k]
        if min(now[0], then[0]) < 2 * self.least_side:
            return
        for k in range(1, self.n_inputs + 1):
            mean_now, spread_now = now[k] / now[0], sqrt(variance_in(now, self.order, k))
            mean_then, spread_then = then[k] / then[0], sqrt(variance_in(then, self.order, k))
            apart = fabs(mean_now - mean_then) / (spread_now + spread_then + LEAST_SPREAD * fabs(mean_now))
            if apart > widest:
                axis, widest, rising = k - 1, apart, mean_now > mean_then
                cut = clamp(spread_then / (spread_now + spread_then + 1e-300), NEAREST_CUT, FURTHEST_CUT)
                cut = mean_then + cut * (mean_now - mean_then)
        if axis < 0:
            return
        cdef SplitTest frontier = self.chow(self.spare)
        if frontier.gain > best.gain and f_tail(frontier.f, self.width, frontier.freedom) < self.alpha:
            memcpy(self.sides + rising * self.size, now, self.size * sizeof(double))
            memcpy(self.sides + (not rising) * self.size, then, self.size * sizeof(double))
            frontier.axis, frontier.cut = axis, self.predictor.origin[axis] + cut
            best[0] = frontier

    @cython.final
    cdef void solve(self, int leaf) noexcept nogil:
        """Solve a leaf by least squares, shrunk towards its ancestors by a fraction of a sample from each.

        That holds what the leaf's own samples leave loose. The clearer the splits that lie between them, the less an
        ancestor counts.
        """
        cdef double count = self.sum_of(leaf)[0], contrast = 0
        cdef int used = self.width, node = self.growth[leaf].parent
        if node < 0 and count < self.least_side:
            used = self.n_inputs + 1 if count > self.n_inputs + 2 else 1
        memcpy(self.work, self.sum_of(leaf), self.size * sizeof(double))
        while node >= 0:
            contrast = 3 * (contrast + self.growth[node].contrast)
            axpy(self.prior / contrast / self.sum_of(node)[0], self.sum_of(node), self.work, self.size)
            node = self.growth[node].parent
        self.growth[leaf].variance = eliminate(self.work, self.order) / max(count - self.width, 1.0)
        self.growth[leaf].solve_at = count + min(SOLVE_GROWTH * count, LONGEST_PAUSE)
        substitute(self.work, self.order, used, self.weights_of(leaf))

    @cython.final
    cdef void aim(self, int leaf, int slot, int axis) noexcept nogil:
        """Lay a slot's bins over the leaf's samples, shifted at random by up to half a bin."""
        cdef const double* total = self.sum_of(leaf)
        cdef Slot* placed = self.slot_of(leaf, slot)
        placed.centre, placed.spread = total[1 + axis] / total[0], sqrt(variance_in(total, self.order, 1 + axis))
        cdef double reach = sqrt(3) * placed.spread  # half the range of a uniform distribution
        cdef double middle = self.predictor.origin[axis] + placed.centre + reach * (2 * self.uniform() - 1) / <int>BINS
        self.place(leaf, slot, axis, middle - reach, middle + reach)

    @cython.final
    cdef void review_slots(self, int leaf) noexcept nogil:
        """After a round with no split: follow samples that have moved, and let one spent slot try another input."""
        cdef const double* total = self.sum_of(leaf)
        cdef Slot* placed
        cdef int slot, oldest = -1
        cdef double spread, most = max(3 * self.least_side, SPENT * total[0])
        for slot in range(self.n_slots):
            placed = self.slot_of(leaf, slot)
            spread = sqrt(variance_in(total, self.order, 1 + placed.axis))
            if (
                spread > 2 * placed.spread or 2 * spread < placed.spread
                or fabs(total[1 + placed.axis] / total[0] - placed.centre) > MOVED * spread > 0
            ):
                self.aim(leaf, slot, placed.axis)
            if placed.count > most and slot != self.growth[leaf].best // KAPPA:
                oldest, most = slot, placed.count
        if oldest < 0 or self.n_slots == self.n_inputs:
            return
        self.aim(leaf, oldest, self.most_curved_input(leaf))

    @cython.final
    cdef inline double* curvature_of(self, int leaf) noexcept nogil:
        """Sums since the leaf began to search: of the residual r, then of r x and r x x for each input."""
        return self.curvature + self.growth[leaf].bench * (1 + 2 * self.n_inputs)

    @cython.final
    cdef void screen(self, int leaf, double residual) noexcept nogil:
        """Add the sample to the sums by which `most_curved_input` screens the inputs."""
        cdef double* sums = self.curvature_of(leaf)
        cdef int k
        axpy(residual, self.sample, sums, 1 + self.n_inputs)
        for k in range(1, 1 + self.n_inputs):
            sums[self.n_inputs + k] += residual * self.sample[k] * self.sample[k]

    @cython.final
    cdef int most_curved_input(self, int leaf) noexcept nogil:
        """The input without a slot along which the residuals bend most, with some luck in the choice."""
        cdef const double* total = self.sum_of(leaf)
        cdef const double* sums = self.curvature_of(leaf)
        cdef double[MOST_INPUTS] curvatures
        cdef double mean, variance
        cdef int k, best = 0
        for k in range(1, 1 + self.n_inputs):
            mean, variance = total[k] / total[0], variance_in(total, self.order, k)
            curvatures[k - 1] = fabs(sums[self.n_inputs + k] - 2 * mean * sums[k] + (mean * mean - variance) * sums[0])
            curvatures[k - 1] *= self.uniform() / variance if variance > STILL_INPUT * mean * mean else 0
        for k in range(self.n_slots):
            curvatures[self.slot_of(leaf, k).axis] = -1
        for k in range(self.n_inputs):
            if curvatures[k] > curvatures[best]:
                best = k
        return best

    @cython.final
    cdef bint make_room(self, int tree, int leaf, double worth) noexcept nogil:
        """A full tree gives up its least useful last split for one worth much more. O(leaves)."""
        cdef int first, parent, weakest = -1
        if self.trees[tree].leaves < self.max_leaves:
            return True
        worth /= 4
        for first in range(self.root(tree) + 2, self.root(tree + 1), 2):
            parent = self.growth[first].parent
            if (
                self.growth[parent].worth < worth and parent != self.growth[leaf].parent
                and self.nodes[first].axis < 0 and self.nodes[first + 1].axis < 0
            ):
                weakest, worth = parent, self.growth[parent].worth
        if weakest >= 0:
            self.prune(tree, weakest)
            self.solve(weakest)
        return weakest >= 0

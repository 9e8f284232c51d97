# Our IMTI: for each output, the mean of several trees whose cuts are shifted at random.
#
# Change is met by halves. An alarm restarts only the younger half of the trees. The elder half follows only if the
# younger then predicts better where the elder has been before, so a false alarm loses nothing that the elder knows.

cdef double ELIMINATION_BUDGET = 2e5  # the trees take turns, so that width^3 summed over those at work stays below it
cdef int MOST_LEAVES = 512
cdef int TRIAL = 500
cdef double ALPHA = 1e-3  # laxer than the paper's, since the mean of several trees forgives a needless split
cdef double LONGEST_PAUSE = 100  # samples in a leaf between two solutions, or two rounds of search


cdef class Forest(Trees):
    """`trees` (even) for each output, within about `max_bytes` in all. By default both follow from the sizes."""

    def __init__(self, int n_inputs, int n_outputs=1, trees=None, max_bytes=None, quadratic=None):
        Learner.__init__(self, n_inputs, n_outputs)
        if trees is None:
            trees = 8 if n_inputs <= 8 else 4 if n_inputs <= 24 else 2
        if quadratic is None:
            quadratic = n_inputs <= 4
        if max_bytes is None:
            max_bytes = min(n_outputs, 8) << 23
        if not 1 <= n_inputs <= (MOST_QUADRATIC_INPUTS if quadratic else MOST_INPUTS) or trees not in range(2, 65, 2):
            raise InputError(f"a forest cannot have {n_inputs} inputs and {trees} trees")
        cdef int tree, total = trees * n_outputs, both = n_inputs + n_outputs
        cdef int width = triangle_size(n_inputs + 1) if quadratic else n_inputs + 1
        cdef int n_slots = min(n_inputs, 6 if width <= 12 else 4 if width <= 25 else 2)
        cdef int max_leaves = min(max(max_bytes // (total * bytes_a_leaf(n_slots, width)), 2), MOST_LEAVES)
        self.lay_out(total, n_slots, width, max_leaves)
        self.least_side = 1.5 * width + 2
        self.prior = 0.003 if quadratic else 0.15  # a quadratic is swayed far more by samples from outside its leaf
        self.stride = 1 + <int>(<double>total * width * width * width / ELIMINATION_BUDGET)
        self.watches = <Watch*>self.reserve(n_outputs, sizeof(Watch))
        self.line_at = <double*>self.reserve(total)
        self.clock = <uint64_t*>self.reserve(2)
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
        return sum([self.watches[output].changes for output in range(self.n_outputs)])

    def reset(self):
        """Forget everything."""
        self.clear()

    def freeze(self):
        """An immutable copy that only predicts."""
        return FrozenForest(compact(&self.predictor, self.count_leaves()))

    cdef void clear(self) noexcept nogil:
        cdef int output
        self.clock[0] = self.clock[1] = 0
        memset(self.predictor.origin, 0, 3 * (self.n_inputs + self.n_outputs) * sizeof(double))
        memset(self.predictor.shares, 0, self.n_trees * sizeof(double))
        memset(self.watches, 0, self.n_outputs * sizeof(Watch))
        for output in range(self.n_outputs):
            self.restart(output, 0)
            self.restart(output, 1)

    @cython.final
    cdef void restart(self, int output, int half) noexcept nogil:
        cdef int tree, each = self.predictor.trees
        for tree in range(output * each + half, (output + 1) * each, 2):
            self.plant(tree)
            self.line_at[tree] = 0
            memset(self.predictor.lines + tree * (self.n_inputs + 1), 0, (self.n_inputs + 1) * sizeof(double))

    @cython.final
    cdef double uniform(self) noexcept nogil:
        """Knuth's MMIX generator."""
        self.clock[1] = self.clock[1] * 6364136223846793005ULL + 1442695040888963407ULL
        return ldexp(self.clock[1] >> 11, -53)

    cdef void predict(self, const double* x, double* y) noexcept nogil:
        evaluate(&self.predictor, x, y)

    cdef void learn(self, const double* x, const double* y) noexcept nogil:
        cdef int column, output, tree, d = self.n_inputs, each = self.predictor.trees
        cdef double value
        if self.clock[0] == 0:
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
            self.watch(output, x)
            outer(self.sample, self.order, self.products)
            for tree in range(output * each, (output + 1) * each):
                self.grow(tree, x)
            self.share_out(output)
        self.clock[0] += 1

    @cython.final
    cdef void watch(self, int output, const double* x) noexcept nogil:
        """Raise an alarm when the elder half errs by more than it used to in the same place, and judge the trial."""
        cdef Watch* watch = self.watches + output
        cdef int tree, axis, leaf, each = self.predictor.trees
        cdef const double* total = NULL
        cdef double[2] errors = [0, 0]
        cdef double usual = 0, offset, elder, younger
        for tree in range(output * each, (output + 1) * each):
            if tree % 2 != watch.elder and not watch.trial:
                continue
            leaf = leaf_at(self.nodes, self.root(tree), x)
            errors[tree % 2] += self.sample[self.width] - dot(self.weights_of(leaf), self.sample, self.width)
            if tree % 2 == watch.elder:
                usual += self.growth[leaf].variance
                total = self.sum_of(leaf)
        if total[0] < self.least_side:
            return
        for axis in range(1, self.n_inputs + 1):
            offset = self.sample[axis] - total[axis] / total[0]
            if offset * offset > 9 * variance_in(total, self.order, axis) + 1e-12 * self.sample[axis] ** 2:
                return  # new ground is no change
        elder, younger = errors[watch.elder] ** 2, errors[1 - watch.elder] ** 2
        usual *= each // 2
        offset = 16 if elder > 16 * usual else elder / usual if usual > 0 else 0
        watch.fast += (offset - watch.fast) / 50
        watch.slow += (offset - watch.slow) / 400
        if not watch.trial:
            if watch.fast > 3 or watch.slow > 1.6:
                self.restart(output, 1 - watch.elder)
                watch.trial, watch.evidence = 1, 0
            return
        watch.trial += 1
        offset = (elder - younger) / (elder + younger) if elder + younger > 0 else 0
        watch.evidence = max(0.0, watch.evidence + (offset if watch.fast > 1.3 else 0) - 0.1)
        if watch.evidence > 40:
            self.restart(output, watch.elder)
            watch.elder, watch.changes = 1 - watch.elder, watch.changes + 1
            watch.trial, watch.fast, watch.slow = 0, 0, 0
        elif watch.trial > TRIAL and watch.evidence == 0:
            watch.trial, watch.slow = 0, 1

    @cython.final
    cdef void share_out(self, int output) noexcept nogil:
        """The younger half counts by how much it has seen: in samples, and in the spread of its narrowest input."""
        cdef int tree, axis, each = self.predictor.trees, half = self.watches[output].elder
        cdef const double* elder = self.sum_of(self.root(output * each + half))
        cdef const double* younger = self.sum_of(self.root(output * each + 1 - half))
        cdef double ratio = 1, wide, narrow
        if younger[0] < elder[0]:
            for axis in range(1, self.n_inputs + 1):
                wide, narrow = variance_in(elder, self.order, axis), 2 * variance_in(younger, self.order, axis)
                if narrow < ratio * wide:
                    ratio = narrow / wide
            ratio *= younger[0] / elder[0]
        for tree in range(output * each, (output + 1) * each):
            self.predictor.shares[tree] = (1 if tree % 2 == half else ratio) / ((1 + ratio) * (each // 2))

    @cython.final
    cdef void grow(self, int tree, const double* x) noexcept nogil:
        cdef int slot, first, d = self.n_inputs, leaf = self.descend(tree, x)
        cdef Growth* growth = self.growth + leaf
        cdef const double* root = self.sum_of(self.root(tree))
        cdef double count = self.sum_of(leaf)[0]
        cdef Verdict best
        if growth.searching:
            self.sort(leaf, x)
        if (self.clock[0] + tree) % self.stride:
            return
        if root[0] >= self.line_at[tree]:
            self.line_at[tree] = root[0] * 1.02
            memcpy(self.work, root, self.size * sizeof(double))
            eliminate(self.work, self.order)
            substitute(self.work, self.order, d + 1 if root[0] > d + 2 else 1, self.predictor.lines + tree * (d + 1))
        if count >= growth.solve_at:
            self.solve(leaf)
        if not growth.searching:
            if count >= self.least_side and growth.depth < DEEPEST:
                growth.searching = True
                first = <int>(self.uniform() * d)
                for slot in range(self.n_slots):
                    self.aim(leaf, slot, (first + slot * d // self.n_slots) % d)
            return
        if count < growth.search_at or not self.search(leaf, &best):
            return
        growth.worth = ldexp(best.gain, -growth.depth)
        if f_tail(best.f, self.width, best.freedom) < ALPHA and self.make_room(tree, leaf, growth.worth):
            growth.contrast = (best.f - 1) * self.width / best.freedom
            first = self.split(tree, leaf)
            self.solve(first)
            self.solve(first + 1)
        else:
            growth.search_at = count + min(0.1 * count, LONGEST_PAUSE)
            self.review_slots(leaf)

    @cython.final
    cdef void solve(self, int leaf) noexcept nogil:
        """Least squares, with a fraction of a sample from each ancestor to hold what the leaf's own leave loose.

        The clearer the splits that lie between them, the less an ancestor counts.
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
        self.growth[leaf].solve_at = count + min(0.02 * count, LONGEST_PAUSE)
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
        cdef int slot, axis, oldest = -1
        cdef double spread, most = max(4 * self.least_side, 0.25 * total[0])
        for slot in range(self.n_slots):
            placed = self.slot_of(leaf, slot)
            spread = sqrt(variance_in(total, self.order, 1 + placed.axis))
            if (
                spread > 2 * placed.spread or 2 * spread < placed.spread
                or fabs(total[1 + placed.axis] / total[0] - placed.centre) > 1.5 * spread > 0
            ):
                self.aim(leaf, slot, placed.axis)
            if placed.count > most and slot != self.growth[leaf].best // KAPPA:
                oldest, most = slot, placed.count
        if oldest < 0 or self.n_slots == self.n_inputs:
            return
        axis = <int>(self.uniform() * self.n_inputs)
        for slot in range(self.n_slots):
            if self.slot_of(leaf, slot).axis == axis:
                return
        self.aim(leaf, oldest, axis)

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

# Potts and Sammut (section 2.6) run RLS on both sides of every candidate split. Sums of products give the same
# residuals for less: a sample adds to one bin along each input, and a side is a sum of bins.
#
# A sample is [1, regressors, target], and a sum is the triangle of its products, so sum[0] is a count.
# Tree t owns nodes 2tL to 2(t + 1)L - 1 and benches tL to (t + 1)L - 1. Children come in pairs 2k, 2k + 1: the first
# takes over its parent's bench and the second gets bench k, so one free list serves nodes and benches.

cdef double LEAST_F = 1.5  # no test here would pass with less
cdef double FRACTION_TOLERANCE = 1e-7
cdef int MOST_FRACTION_TERMS = 100


cdef double f_tail(double f, double d1, double d2) noexcept nogil:
    """P(F > f) for d1 and d2 degrees of freedom, by the incomplete beta function's continued fraction."""
    if not f > LEAST_F:
        return 1
    cdef double a = d2 / 2, b = d1 / 2, x = d2 / (d2 + d1 * f)
    cdef double front = lgamma(a + b) - lgamma(a + 1) - lgamma(b) + a * log(x) + b * log1p(-x)
    cdef double upper = 1, lower = 0, fraction = 1, term
    cdef int step, m
    for step in range(1, MOST_FRACTION_TERMS):
        m = step // 2
        term = (-(a + m) * (a + b + m) if step % 2 else m * (b - m)) * x / ((a + step - 1) * (a + step))
        upper, lower = 1 + term / upper, 1 / (1 + term * lower)
        fraction *= upper * lower
        if step % 2 and fabs(upper * lower - 1) < FRACTION_TOLERANCE:
            break
    return exp(front) / fraction


def chow_probability(double f, double d1, double d2):
    return f_tail(f, d1, d2)


cdef inline int leaf_at(const Node* nodes, int node, const double* x) noexcept nogil:
    while nodes[node].axis >= 0:
        node = nodes[node].next + (x[nodes[node].axis] > nodes[node].cut)
    return node


cdef inline double variance_in(const double* total, int order, int column) noexcept nogil:
    cdef double mean = total[column] / total[0]
    return max(0.0, total[triangle_at(order, column, column)] / total[0] - mean * mean)


cdef Py_ssize_t bytes_a_leaf(int n_slots, int width) noexcept:
    cdef Py_ssize_t doubles = (2 + n_slots * BINS) * triangle_size(width + 1) + width
    return doubles * sizeof(double) + n_slots * sizeof(Slot) + 2 * (sizeof(Node) + sizeof(Growth))


cdef class Trees(Learner):
    """Storage for model trees, and the search for a split, which both algorithms share."""
    cdef void lay_out(self, int n_trees, int n_slots, int width, int max_leaves) except *:
        """Reserve all the memory. `width` counts a leaf's regressors, with the constant."""
        cdef Py_ssize_t benches = <Py_ssize_t>n_trees * max_leaves
        self.n_trees, self.n_slots, self.max_leaves = n_trees, n_slots, max_leaves
        self.width, self.order, self.size = width, width + 1, triangle_size(width + 1)
        self.bins = <double*>self.reserve(benches * n_slots * BINS * self.size)
        self.sums = <double*>self.reserve(2 * benches * self.size)
        self.trees = <Tree*>self.reserve(n_trees, sizeof(Tree))
        self.nodes = <Node*>self.reserve(2 * benches, sizeof(Node))
        self.growth = <Growth*>self.reserve(2 * benches, sizeof(Growth))
        self.slots = <Slot*>self.reserve(benches * n_slots, sizeof(Slot))
        self.weights = <double*>self.reserve(benches * width)
        self.sample = <double*>self.reserve(self.order)
        self.products = <double*>self.reserve(self.size)
        self.sides = <double*>self.reserve(2 * self.size)
        self.work = <double*>self.reserve(3 * self.size)

    @cython.final
    cdef int count_leaves(self) noexcept nogil:
        cdef int tree, count = 0
        for tree in range(self.n_trees):
            count += self.trees[tree].leaves
        return count

    @property
    def n_models(self):
        """The leaves in use, over all trees."""
        return self.count_leaves()

    @cython.final
    cdef inline int root(self, int tree) noexcept nogil:
        return 2 * tree * self.max_leaves

    @cython.final
    cdef inline double* sum_of(self, int node) noexcept nogil:
        return self.sums + <Py_ssize_t>node * self.size

    @cython.final
    cdef inline Slot* slot_of(self, int node, int slot) noexcept nogil:
        return self.slots + self.growth[node].bench * self.n_slots + slot

    @cython.final
    cdef inline double* bins_of(self, int node, int slot) noexcept nogil:
        return self.bins + (<Py_ssize_t>self.growth[node].bench * self.n_slots + slot) * BINS * self.size

    @cython.final
    cdef inline double* weights_of(self, int node) noexcept nogil:
        return self.weights + self.growth[node].bench * self.width

    @cython.final
    cdef void make_leaf(self, int node) noexcept nogil:
        cdef Growth* growth = self.growth + node
        self.nodes[node].axis, self.nodes[node].next, self.nodes[node].cut = -1, growth.bench, 0
        growth.searching = growth.turn = growth.best = 0
        growth.best_f = growth.solve_at = growth.search_at = growth.variance = 0

    @cython.final
    cdef void plant(self, int tree) noexcept nogil:
        """Start again from one empty leaf, in a time that does not depend on how large the tree was."""
        cdef int root = self.root(tree)
        self.trees[tree].leaves, self.trees[tree].fresh, self.trees[tree].freed = 1, root + 2, -1
        self.growth[root].parent, self.growth[root].depth, self.growth[root].bench = -1, 0, root // 2
        self.make_leaf(root)
        memset(self.sum_of(root), 0, self.size * sizeof(double))
        memset(self.weights_of(root), 0, self.width * sizeof(double))

    @cython.final
    cdef int descend(self, int tree, const double* x) noexcept nogil:
        """Add the sample's products to each node on the way to its leaf, and return the leaf."""
        cdef int node = self.root(tree)
        while True:
            axpy(1, self.products, self.sum_of(node), self.size)
            if self.nodes[node].axis < 0:
                return node
            node = self.nodes[node].next + (x[self.nodes[node].axis] > self.nodes[node].cut)

    @cython.final
    cdef void place(self, int leaf, int slot, int axis, double low, double high) noexcept nogil:
        """Lay empty bins of equal width from `low` to `high` along an input."""
        cdef Slot* placed = self.slot_of(leaf, slot)
        cdef int k
        placed.axis, placed.count = axis, 0
        for k in range(KAPPA):
            placed.cuts[k] = low + (high - low) * (k + 1) / <int>BINS
        memset(self.bins_of(leaf, slot), 0, BINS * self.size * sizeof(double))

    @cython.final
    cdef void sort(self, int leaf, const double* x) noexcept nogil:
        """Add the sample's products to one bin of each slot."""
        cdef Slot* placed
        cdef int slot, k, above
        for slot in range(self.n_slots):
            placed, above = self.slot_of(leaf, slot), 0
            for k in range(KAPPA):
                above += x[placed.axis] > placed.cuts[k]
            placed.count += 1
            axpy(1, self.products, self.bins_of(leaf, slot) + above * self.size, self.size)

    @cython.final
    cdef SplitTest chow(self, const double* sides) noexcept nogil:
        """Chow's test that one linear model explains two adjacent sums. Three eliminations."""
        cdef double count = sides[0] + sides[self.size], whole, parts
        cdef double* both = self.work + 2 * self.size
        cdef SplitTest test = SplitTest(axis=-1, cut=0, f=0, freedom=count - 2 * self.width, gain=0)
        if min(sides[0], sides[self.size]) < self.least_side:
            return test
        memcpy(self.work, sides, 2 * self.size * sizeof(double))
        memcpy(both, sides, self.size * sizeof(double))
        axpy(1, sides + self.size, both, self.size)
        whole = eliminate(both, self.order)
        parts = eliminate(self.work, self.order) + eliminate(self.work + self.size, self.order)
        if parts > 0:
            test.f = (whole - parts) * test.freedom / (parts * self.width)
            test.gain = whole / (count - self.width) - parts / test.freedom
        return test

    @cython.final
    cdef SplitTest score(self, int leaf, int candidate) noexcept nogil:
        """Test one candidate, and leave the sums of its two sides in `sides`."""
        cdef const Slot* placed = self.slot_of(leaf, candidate // KAPPA)
        cdef const double* bins = self.bins_of(leaf, candidate // KAPPA)
        cdef int k
        memset(self.sides, 0, 2 * self.size * sizeof(double))
        for k in range(BINS):
            axpy(1, bins + k * self.size, self.sides + (k > candidate % KAPPA) * self.size, self.size)
        cdef SplitTest test = self.chow(self.sides)
        test.axis, test.cut = placed.axis, placed.cuts[candidate % KAPPA]
        return test

    @cython.final
    cdef bint search(self, int leaf, SplitTest* best) noexcept nogil:
        """Score the next candidate. A round's last turn scores its best again, on today's sums, and returns True."""
        cdef Growth* growth = self.growth + leaf
        cdef double f
        if growth.turn == self.n_slots * KAPPA:
            best[0] = self.score(leaf, growth.best)
            growth.turn, growth.best_f = 0, 0
            return True
        f = self.score(leaf, growth.turn).f
        if f > growth.best_f:
            growth.best, growth.best_f = growth.turn, f
        growth.turn += 1
        return False

    @cython.final
    cdef int split(self, int tree, int leaf, SplitTest* chosen) noexcept nogil:
        """Make the split that was scored last; each child inherits its side. Returns the first child."""
        cdef Tree* pool = self.trees + tree
        cdef Growth* parent = self.growth + leaf
        cdef int child, first = pool.freed if pool.freed >= 0 else pool.fresh
        if pool.freed >= 0:
            pool.freed = self.nodes[first].next
        else:
            pool.fresh += 2
        pool.leaves += 1
        self.nodes[leaf].axis, self.nodes[leaf].cut, self.nodes[leaf].next = chosen.axis, chosen.cut, first
        memcpy(self.sum_of(first), self.sides, 2 * self.size * sizeof(double))
        for child in range(first, first + 2):
            self.growth[child].parent, self.growth[child].depth = leaf, parent.depth + 1
            self.growth[child].bench = parent.bench if child == first else first // 2
            self.make_leaf(child)
        return first

    @cython.final
    cdef void prune(self, int tree, int node) noexcept nogil:
        """Make a node a leaf again, and free all below it."""
        cdef int first = self.nodes[node].next
        if self.nodes[node].axis >= 0:
            self.prune(tree, first)
            self.prune(tree, first + 1)
            self.nodes[first].next, self.trees[tree].freed = self.trees[tree].freed, first
            self.trees[tree].leaves -= 1
            self.make_leaf(node)

# Incremental model tree induction (IMTI) as Potts and Sammut publish it (section 2.6): one tree for each output.

# The significance levels of Chow's test:
cdef double ALPHA_SPLIT = 1e-4
cdef double ALPHA_PRUNE = 1e-3
cdef double K_SIGMA = 0.25  # the deviation of a leaf's Gaussian, over the width of its box
cdef double SURE_F = 50  # a split with a larger F statistic holds, with no need for its probability
# By default a tree stops at:
cdef int PUBLISHED_LEAVES = 1024
cdef int PUBLISHED_BYTES = 64 << 20


cdef class PublishedTrees(Trees):
    cdef readonly double delta0
    cdef double* boxes  # of each node: the lows, then the highs
    cdef double* origin  # the middle of the bounds, then the first outputs
    cdef double* seen  # of each output: the least and the greatest, from the origin

    def __init__(self, int n_inputs, int n_outputs, double delta0, bounds, max_leaves):
        Learner.__init__(self, n_inputs, n_outputs)
        if max_leaves is None:
            max_leaves = PUBLISHED_BYTES // (n_outputs * bytes_a_leaf(n_inputs, n_inputs + 1))
            max_leaves = min(max(max_leaves, 2), PUBLISHED_LEAVES)
        self.lay_out(n_outputs, n_inputs, n_inputs + 1, max_leaves)
        self.delta0, self.least_side = delta0, 2 * self.width
        self.boxes = <double*>self.reserve(4 * n_outputs * max_leaves * n_inputs)
        self.origin = <double*>self.reserve(n_inputs + n_outputs)
        self.seen = <double*>self.reserve(2 * n_outputs)
        cdef int tree, axis
        for tree in range(n_outputs):
            self.plant(tree)
            for axis, (low, high) in enumerate(bounds):
                self.box(self.root(tree))[axis], self.box(self.root(tree))[n_inputs + axis] = low, high
                self.origin[axis] = (low + high) / 2

    @cython.final
    cdef inline double* box(self, int node) noexcept nogil:
        return self.boxes + 2 * node * self.n_inputs

    @cython.final
    cdef void centre(self, const double* x) noexcept nogil:
        cdef int axis
        self.sample[0] = 1
        for axis in range(self.n_inputs):
            self.sample[1 + axis] = x[axis] - self.origin[axis]

    cdef void learn(self, const double* x, const double* y) noexcept nogil:
        cdef int tree
        cdef double target
        if self.sums[0] == 0:
            memcpy(self.origin + self.n_inputs, y, self.n_outputs * sizeof(double))
        self.centre(x)
        for tree in range(self.n_outputs):
            target = self.sample[self.width] = y[tree] - self.origin[self.n_inputs + tree]
            self.seen[2 * tree] = min(self.seen[2 * tree], target)
            self.seen[2 * tree + 1] = max(self.seen[2 * tree + 1], target)
            outer(self.sample, self.order, self.products)
            self.grow(tree, self.retest(tree, self.descend(tree, x)), x)

    @cython.final
    cdef int retest(self, int tree, int leaf) noexcept nogil:
        """Test one split above the leaf, each in turn, and prune it if it no longer holds. Returns the leaf."""
        cdef int node = leaf, _
        cdef SplitTest test
        if self.growth[leaf].depth == 0:
            return leaf
        for _ in range(1 + <long long>self.sum_of(leaf)[0] % self.growth[leaf].depth):
            node = self.growth[node].parent
        test = self.chow(self.sum_of(self.nodes[node].next))
        if test.f > SURE_F or f_tail(test.f, self.width, test.freedom) <= ALPHA_PRUNE:
            return leaf
        self.prune(tree, node)
        return node

    @cython.final
    cdef void grow(self, int tree, int leaf, const double* x) noexcept nogil:
        """Add the sample to its leaf's bins, score one candidate, and split or solve again."""
        cdef int axis, first, child, d = self.n_inputs
        cdef SplitTest best
        if not self.growth[leaf].searching:
            self.growth[leaf].searching = True
            for axis in range(d):
                self.place(leaf, axis, axis, self.box(leaf)[axis], self.box(leaf)[d + axis])
        self.sort(leaf, x)
        if (
            self.trees[tree].leaves < self.max_leaves and self.growth[leaf].depth < DEEPEST
            and self.search(leaf, &best)
            and best.gain >= self.delta0 * variance_in(self.sum_of(self.root(tree)), self.order, self.width)
            and f_tail(best.f, self.width, best.freedom) < ALPHA_SPLIT
        ):
            first = self.split(tree, leaf, &best)
            for child in range(first, first + 2):
                memcpy(self.box(child), self.box(leaf), 2 * d * sizeof(double))
                self.box(child)[self.nodes[leaf].axis + (d if child == first else 0)] = self.nodes[leaf].cut
                self.solve(child)
        else:
            self.solve(leaf)

    @cython.final
    cdef void solve(self, int leaf) noexcept nogil:
        memcpy(self.work, self.sum_of(leaf), self.size * sizeof(double))
        eliminate(self.work, self.order)
        substitute(self.work, self.order, self.width, self.weights_of(leaf))

    cdef void predict(self, const double* x, double* y) noexcept nogil:
        cdef Blend blend
        cdef int tree
        self.centre(x)
        for tree in range(self.n_outputs):
            start_blend(&blend)
            self.smooth(tree, self.root(tree), x, &blend)
            y[tree] = self.origin[self.n_inputs + tree] + blend.total / blend.weight

    @cython.final
    cdef void smooth(self, int tree, int node, const double* x, Blend* blend) noexcept nogil:
        """Blend every leaf below the node by a Gaussian on its box."""
        cdef double low = self.seen[2 * tree], high = self.seen[2 * tree + 1], weight
        cdef int near
        if self.nodes[node].axis >= 0:
            near = x[self.nodes[node].axis] > self.nodes[node].cut
            self.smooth(tree, self.nodes[node].next + near, x, blend)
            self.smooth(tree, self.nodes[node].next + 1 - near, x, blend)
            return
        weight = admit(blend, box_distance(self.box(node), x, self.n_inputs) / (K_SIGMA * K_SIGMA))
        if weight > 0:
            # A leaf whose samples lie on a line can be arbitrarily steep across it.
            blend.total += weight * clamp(
                dot(self.weights_of(node), self.sample, self.width), 2 * low - high, 2 * high - low
            )

    def _leaves(self, int tree):
        """For each leaf: its box, and its constant and slopes."""
        cdef int node, d = self.n_inputs
        found, waiting = [], [self.root(tree)]
        while waiting:
            node = waiting.pop()
            if self.nodes[node].axis >= 0:
                waiting += [self.nodes[node].next + 1, self.nodes[node].next]
                continue
            box = [(self.box(node)[axis], self.box(node)[d + axis]) for axis in range(d)]
            constant = self.origin[d + tree] + self.weights_of(node)[0] - dot(self.weights_of(node) + 1, self.origin, d)
            found.append((box, constant, [self.weights_of(node)[1 + axis] for axis in range(d)]))
        return found

# Model trees: regression trees with a linear or quadratic model in each leaf. trees/kernel.pxi has the method.
#
# A "slot" is one input along which a leaf looks for a split. A "bench" is the room for a leaf's slots and weights.

cimport cython
from libc.stdint cimport int32_t, uint64_t
from rtsid._learner cimport Learner

cdef enum:
    KAPPA = 5  # candidate splits along an input
    BINS = KAPPA + 1
    DEEPEST = 32
    MOST_INPUTS = 128
    MOST_QUADRATIC_INPUTS = 8


cdef struct Node:
    int32_t axis  # the input that it splits, or -1 in a leaf
    int32_t next  # the child for values up to the cut, with the other after it; in a leaf, its row of weights
    double cut


cdef struct Growth:  # the rest of a node, which only learning needs
    int parent, depth
    int bench  # its slots and bins, while it is a leaf; also its row of weights
    bint searching  # its slots are placed
    int turn, best  # the next candidate to score, and the best of this round
    double best_f
    double solve_at, search_at  # sample counts
    double variance  # of a leaf's residuals
    double contrast  # of a split: the variance that it explains, over the variance that it leaves
    double worth  # of a split: the variance that it explains, times its share of the inputs' range


cdef struct Slot:  # one input of one leaf, cut into bins
    int axis
    double centre, spread  # the input's mean and deviation when the bins were laid
    double count
    double[KAPPA] cuts


cdef struct Tree:
    int leaves
    int fresh, freed  # pairs of nodes: the first never used, and the head of a list of those given back


cdef struct SplitTest:  # Chow's test of one split
    int axis
    double cut
    double f  # the F statistic
    double freedom  # the degrees of freedom of its denominator
    double gain  # the fall in residual variance


cdef class Trees(Learner):
    cdef readonly int max_leaves
    cdef int n_trees, n_slots, width, order, size
    cdef double least_side
    cdef Tree* trees
    cdef Node* nodes
    cdef Growth* growth
    cdef Slot* slots
    cdef double* sums
    cdef double* bins
    cdef double* weights
    cdef double* sample
    cdef double* products
    cdef double* sides
    cdef double* work

    cdef void lay_out(self, int n_trees, int n_slots, int width, int max_leaves) except *
    cdef int count_leaves(self) noexcept nogil
    cdef int root(self, int tree) noexcept nogil
    cdef double* sum_of(self, int node) noexcept nogil
    cdef Slot* slot_of(self, int node, int slot) noexcept nogil
    cdef double* bins_of(self, int node, int slot) noexcept nogil
    cdef double* weights_of(self, int node) noexcept nogil
    cdef void make_leaf(self, int node) noexcept nogil
    cdef void plant(self, int tree) noexcept nogil
    cdef int descend(self, int tree, const double* x) noexcept nogil
    cdef void place(self, int leaf, int slot, int axis, double low, double high) noexcept nogil
    cdef void sort(self, int leaf, const double* x) noexcept nogil
    cdef SplitTest chow(self, const double* sides) noexcept nogil
    cdef SplitTest score(self, int leaf, int candidate) noexcept nogil
    cdef bint search(self, int leaf, SplitTest* best) noexcept nogil
    cdef int split(self, int tree, int leaf, SplitTest* chosen) noexcept nogil
    cdef void prune(self, int tree, int node) noexcept nogil


cdef struct Predictor:  # all that a forest's prediction reads
    int n_inputs, n_outputs, trees, width  # trees: for each output
    Node* nodes
    int32_t* roots
    double* shares  # of each tree in its output
    double* weights
    double* origin  # inputs, then outputs; all else but the cuts is relative to it
    double* low  # the range seen, likewise
    double* high
    double* lines  # each tree's one linear model of all its samples


cdef struct AlarmState:  # one output's change detector
    int elder  # which half of the trees has learned for longer
    int trial  # samples since the other half was restarted by an alarm, or 0
    int changes
    double fast, slow  # running means of the elder half's squared error, over what is usual in each place
    double evidence  # in a trial: the cumulative sum of the younger half's lead
    double last_error


cdef struct Tally:
    uint64_t samples, glitches
    uint64_t random  # the generator's state
    double leeway  # how much further beyond the range seen a value is accepted, after glitches


cdef class Forest(Trees):
    cdef Predictor predictor
    cdef AlarmState* alarms
    cdef double* line_at  # for each tree, the count at which its one linear model is next solved
    cdef double* spare
    cdef double* curvature
    cdef Tally* tally
    cdef int stride  # a tree searches and solves on one sample in so many
    cdef double alpha  # the significance level of a split
    cdef double prior  # how many samples an ancestor lends to a leaf, before its contrast is allowed for

    cdef void clear(self) noexcept nogil
    cdef double uniform(self) noexcept nogil
    cdef void restart(self, int output, int half) noexcept nogil
    cdef void grow(self, int tree, const double* x) noexcept nogil
    cdef void prefer_split_in_time(self, int leaf, SplitTest* best) noexcept nogil
    cdef void solve(self, int leaf) noexcept nogil
    cdef void aim(self, int leaf, int slot, int axis) noexcept nogil
    cdef void review_slots(self, int leaf) noexcept nogil
    cdef double* curvature_of(self, int leaf) noexcept nogil
    cdef void screen(self, int leaf, double residual) noexcept nogil
    cdef int most_curved_input(self, int leaf) noexcept nogil
    cdef bint make_room(self, int tree, int leaf, double worth) noexcept nogil


@cython.final
cdef class FrozenForest:
    cdef readonly int n_inputs, n_outputs, n_models
    cdef dict _arrays
    cdef object _roots
    cdef Predictor predictor

    cdef load_nodes(self, data, int trees)
    cdef double* load(self, dict stored, str key, Py_ssize_t count) except NULL
    cdef void predict(self, const double* x, double* y) noexcept nogil

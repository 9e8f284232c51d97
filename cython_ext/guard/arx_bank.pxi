# A bank of small ARX models: how each reading answers the commands, learned at every time scale at once.
#
# Level n averages the signals over blocks of 2^(n + 1) ticks. On the blocks of one output Y and the commands U it fits
#
#     Y[k] - a1 Y[k - 1] - a2 Y[k - 2]  =  b0 U[k] + b1 U[k - 1] + b2 U[k - 2] + load
#                  "effect"                              "effort"
#
# by least squares with forgetting, on the changes from block to block, in which a steady load cancels. Effect and
# effort are both in the reading's unit. A model's "authority" is the effort of all commands at full range.
#
# Whatever the rig's order and delay, this model is valid at the level whose blocks are about as long as the rig takes
# to answer. The levels' blocks end on different ticks, so a tick fits one level: O(outputs x inputs^3).

cdef enum:
    HISTORY = TAPS + 1  # blocks kept of each signal
    LEARNING_BLOCKS = 24  # learned from after each move that the commands began
    LEAST_FREEDOM = 2  # a valid fit has more degrees of freedom than this

cdef double FORGETTING = 0.985  # for each block that is learned from
cdef double RIDGE = 0.01  # on the commands: after a soft start their taps are all but equal
cdef double LEAST_PARTIAL_R2 = 0.7  # the commands' share of what the earlier readings leave unexplained
cdef double LEAST_WALD = 100  # Wald's statistic: the sum of squares that the commands explain, over the variance
cdef double MOST_GROWTH = 1.2  # a1 + a2: no rig that can be held grows so fast, but a rising command can fake it
cdef double PRECISE = 0.05  # a residual's noise over the authority, below which a gentle test can tell a fault


cdef struct Level:
    double[2 * MOST_SIGNALS] sums  # of the open block: the outputs, then the commands
    double[2 * MOST_SIGNALS][HISTORY] blocks  # the means of the closed ones, newest first
    # The rest is by output.
    int[MOST_SIGNALS] blocks_to_learn
    double[MOST_SIGNALS] blocks_learned  # less what has been forgotten
    bint[MOST_SIGNALS] valid
    double[MOST_SIGNALS] deviation  # of the residual's change from block to block


@cython.final
cdef class ArxBank:
    cdef Level[LEVELS] levels
    cdef int outputs, inputs, terms
    cdef double[:, :, ::1] products  # level, output: a triangle of the sums of products of [terms, Y]
    cdef double[:, :, ::1] weights  # level, output: a1, a2, then b0, b1, b2 for each command
    cdef double[::1] scratch

    def __init__(self, int outputs, int inputs):
        self.outputs, self.inputs, self.terms = outputs, inputs, 2 + TAPS * inputs
        self.products = np.full((LEVELS, outputs, triangle_size(self.terms + 1)), 0.0)
        self.weights = np.full((LEVELS, outputs, self.terms), 0.0)
        self.scratch = np.full(triangle_size(self.terms + 1), 0.0)

    cdef void start_learning(self, int output) noexcept nogil:
        cdef int n
        for n in range(LEVELS):
            self.levels[n].blocks_to_learn[output] = LEARNING_BLOCKS

    cdef int add(self, const double* signals, long long tick) noexcept nogil:
        """Takes the outputs and then the commands. Returns the level whose block has ended, or -1.

        That level is the lowest set bit of the tick's number. Before the first tick, all signals rested at 0.
        """
        cdef int i, n, width = self.outputs + self.inputs
        for n in range(LEVELS):
            axpy(1, signals, self.levels[n].sums, width)
        n = 0
        while n < LEVELS and not tick >> n & 1:
            n += 1
        if n == LEVELS:
            return -1
        cdef Level* level = &self.levels[n]
        for i in range(width):
            memmove(&level.blocks[i][1], &level.blocks[i][0], (HISTORY - 1) * sizeof(double))
            level.blocks[i][0], level.sums[i] = level.sums[i] / (2 << n), 0
        return n

    cdef bint learn(self, int n, int output, double noise, bint answered) noexcept nogil:
        """Refits with the block that has just ended, if learning was started or the reading `answered` in it.

        `noise` is the sensor's deviation in one tick. Returns whether it has refitted.
        """
        cdef Level* level = &self.levels[n]
        if not (level.blocks_to_learn[output] or answered):
            return False
        level.blocks_to_learn[output] = max(level.blocks_to_learn[output] - 1, 0)
        cdef double[MOST_TERMS + 1] row
        cdef double* y = level.blocks[output]
        cdef double* products = &self.products[n, output, 0]
        cdef double* work = &self.scratch[0]
        cdef int i, tap, size = self.terms + 1
        row[0], row[1], row[self.terms] = y[1] - y[2], y[2] - y[3], y[0] - y[1]
        for i in range(self.inputs):
            for tap in range(TAPS):
                row[2 + TAPS * i + tap] = (
                    level.blocks[self.outputs + i][tap] - level.blocks[self.outputs + i][tap + 1]
                )
        outer(row, size, work)
        for i in range(triangle_size(size)):
            products[i] = work[i] = FORGETTING * products[i] + work[i]
        level.blocks_learned[output] = FORGETTING * level.blocks_learned[output] + 1
        for i in range(2, self.terms):
            work[triangle_at(size, i, i)] *= 1 + RIDGE

        cdef double residual = eliminate(work, size), explained = 0, freedom = level.blocks_learned[output] - 2 - TAPS
        substitute(work, size, self.terms, &self.weights[n, output, 0])
        for i in range(2, self.terms):
            explained += work[triangle_at(size, i, i)] * work[triangle_at(size, i, self.terms)] ** 2
        cdef double variance = fmax(residual / fmax(freedom, 1), noise * noise / (1 << n))
        level.deviation[output] = sqrt(variance)
        level.valid[output] = (
            freedom > LEAST_FREEDOM
            and self.weights[n, output, 0] + self.weights[n, output, 1] < MOST_GROWTH
            and explained > LEAST_PARTIAL_R2 * (explained + residual)
            and explained > LEAST_WALD * variance
        )
        return True

    cdef double gain(self, int n, int output, int command) noexcept nogil:
        """The largest effort, with its sign, that a step of the command to full range makes."""
        cdef double total = 0, largest = 0
        cdef int tap
        for tap in range(TAPS):
            total += self.weights[n, output, 2 + TAPS * command + tap]
            largest = total if fabs(total) > fabs(largest) else largest
        return largest

    cdef double settled_gain(self, int n, int output, int command) noexcept nogil:
        """The effort that is left once that step has passed all taps."""
        cdef const double* taps = &self.weights[n, output, 2 + TAPS * command]
        return taps[0] + taps[1] + taps[2]

    cdef double authority(self, int n, int output) noexcept nogil:
        cdef double total = 0
        cdef int i
        for i in range(self.inputs):
            total += fabs(self.gain(n, output, i))
        return total

    cdef void forget(self, int output) noexcept nogil:
        cdef int n
        for n in range(LEVELS):
            memset(&self.products[n, output, 0], 0, self.products.shape[2] * sizeof(double))
            self.levels[n].blocks_learned[output] = self.levels[n].valid[output] = 0

    cdef int best_level(self, int output) noexcept nogil:
        """The first valid level, or the second if that alone is precise; or -1."""
        cdef int n, first = -1
        for n in range(LEVELS):
            if self.levels[n].valid[output]:
                if self.levels[n].deviation[output] < PRECISE * self.authority(n, output):
                    return n
                if first >= 0:
                    break  # much longer blocks would let a fault do much more harm
                first = n
        return first

# How each reading answers the commands, learned at every time scale at once.
#
# Level n averages the signals over blocks of 2^(n + 1) ticks. On the blocks of one output Y and the commands U it fits
#
#     Y[k] - a1 Y[k - 1] - a2 Y[k - 2]  =  b0 U[k] + b1 U[k - 1] + b2 U[k - 2] + load
#                  "effect"                              "effort"
#
# by least squares on the changes from block to block, in which a steady load cancels. Whatever the rig's order and
# delay, this small ARX model holds at the level whose blocks are about as long as the rig takes to answer. The levels'
# blocks end on different ticks, so a tick fits one level: O(outputs x inputs^3).

cdef enum:
    HISTORY = TAPS + 1  # blocks kept of each signal
    LESSON_BLOCKS = 24  # learned from after each move that the commands began

cdef double FORGETTING = 0.985  # for each block that is learned from
cdef double RIDGE = 0.01  # on the commands: after a soft start their taps are all but equal
cdef double LEAST_EXPLAINED = 0.7  # the commands' share of what the earlier readings leave unexplained
cdef double LEAST_EVIDENCE = 100  # the sum of squares that the commands explain, over the residual variance
cdef double EXPLOSIVE = 1.2  # a1 + a2: no rig that can be held grows so fast, but a rising command can fake it
cdef double SHARP = 0.05  # a residual's noise over the authority, below which a gentle test can tell


cdef struct Level:
    double[2 * MOST_SIGNALS] sums  # of the open block: the outputs, then the commands
    double[2 * MOST_SIGNALS][HISTORY] blocks  # newest first
    int[MOST_SIGNALS] lesson  # for each output: blocks still to learn from
    double[MOST_SIGNALS] weight  # of the blocks learned from
    bint[MOST_SIGNALS] holds
    double[MOST_SIGNALS] deviation  # of the residual's change


@cython.final
cdef class Ladder:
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

    cdef void begin_lesson(self, int output) noexcept nogil:
        cdef int n
        for n in range(LEVELS):
            self.levels[n].lesson[output] = LESSON_BLOCKS

    cdef int add(self, const double* signals, long long tick) noexcept nogil:
        """Returns the level whose block has ended, or -1. Before the first tick, all signals rested at 0."""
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
        """From the block that has just ended, if it is part of a lesson or the reading answered in it."""
        cdef Level* level = &self.levels[n]
        if not (level.lesson[output] or answered):
            return False
        level.lesson[output] = max(level.lesson[output] - 1, 0)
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
        level.weight[output] = FORGETTING * level.weight[output] + 1
        for i in range(2, self.terms):
            work[triangle_at(size, i, i)] *= 1 + RIDGE

        cdef double residual = eliminate(work, size), explained = 0, spare = level.weight[output] - 2 - TAPS
        substitute(work, size, self.terms, &self.weights[n, output, 0])
        for i in range(2, self.terms):
            explained += work[triangle_at(size, i, i)] * work[triangle_at(size, i, self.terms)] ** 2
        cdef double variance = fmax(residual / fmax(spare, 1), noise * noise / (1 << n))
        level.deviation[output] = sqrt(variance)
        level.holds[output] = (
            spare > 2
            and self.weights[n, output, 0] + self.weights[n, output, 1] < EXPLOSIVE
            and explained > LEAST_EXPLAINED * (explained + residual)
            and explained > LEAST_EVIDENCE * variance
        )
        return True

    cdef double gain(self, int n, int output, int command) noexcept nogil:
        """The largest effort that a step of the command to full range makes."""
        cdef double total = 0, largest = 0
        cdef int tap
        for tap in range(TAPS):
            total += self.weights[n, output, 2 + TAPS * command + tap]
            largest = total if fabs(total) > fabs(largest) else largest
        return largest

    cdef double settled_gain(self, int n, int output, int command) noexcept nogil:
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
            self.levels[n].weight[output] = self.levels[n].holds[output] = 0

    cdef int best(self, int output) noexcept nogil:
        """The level with the shortest blocks at which the model holds and is sharp, or else just holds; or -1."""
        cdef int n, blunt = -1
        for n in range(LEVELS):
            if self.levels[n].holds[output]:
                if self.levels[n].deviation[output] < SHARP * self.authority(n, output):
                    return n
                if blunt >= 0:
                    break  # much longer blocks would let a fault do much more
                blunt = n
        return blunt

# The ladder's model of one reading, and the effort and effect that it finds in the last few blocks.
#
# The residual is effort minus effect. Under a steady load it is constant.

cdef enum:
    RECENT = 4

cdef double CLEAR_SIGMAS = 5
cdef double MISMATCH = 0.45  # of a change of effort: an effect that misses by less has followed it
cdef double LEAST_NOISE = 0.002  # of the authority, for a simulated sensor that has none
cdef double LEAST_EFFORT = 0.01  # of the authority: commands that make less are at rest


@cython.final
cdef class Response:
    cdef readonly int level  # of the ladder; -1 until there is a model
    cdef readonly long long block  # in ticks
    cdef readonly double authority  # the effort of all commands at full range
    cdef readonly double noise  # the usual change of the residual from block to block
    cdef bint two_way  # most of the authority lies with commands that drive both ways
    cdef double push  # the sign of the effort that one-way commands make
    cdef double[MOST_TERMS] weights
    cdef double[MOST_SIGNALS] gains, settled_gains
    cdef double[RECENT] efforts, effects  # newest first
    cdef double reading, moved  # the last block's mean, and its change
    cdef double usual_change
    cdef long long blocks
    cdef Ladder ladder
    cdef list drives
    cdef int output

    def __init__(self, Ladder ladder, int output, list drives):
        self.ladder, self.output, self.drives, self.level = ladder, output, drives, -1

    @property
    def effort(self):
        return self.efforts[0]

    @property
    def effect(self):
        return self.effects[0]

    def gain(self, int command):
        """The largest effort that a step of one command to full range makes."""
        return self.gains[command]

    cpdef double leak(self) noexcept:
        """The share of its distance from rest that the reading loses in a block."""
        return 1 - self.weights[0] - self.weights[1]

    cdef inline double residual(self, int age=0) noexcept:
        return self.efforts[age] - self.effects[age]

    cdef inline bint is_sharp(self) noexcept:
        return self.noise < SHARP * self.authority

    cdef bint keeps_sign(self, int level) noexcept:
        """Whether the ladder's fit at this level has the commands push the same way."""
        cdef double at_first = 0, settled = 0
        cdef int i
        for i in range(self.ladder.inputs):
            at_first += self.gains[i] * self.ladder.gain(level, self.output, i)
            settled += self.settled_gains[i] * self.ladder.settled_gain(level, self.output, i)
        return at_first > 0 and settled >= 0

    cdef void adopt(self, int level) noexcept:
        cdef double effort = self.efforts[0], effect = self.effects[0], two_way = 0, settled
        cdef bint anew = level != self.level
        cdef Drive drive
        cdef int i
        self.level, self.block, self.authority, self.push = level, 2 << level, 0, 0
        for i in range(self.ladder.terms):
            self.weights[i] = self.ladder.weights[level, self.output, i]
        for i in range(self.ladder.inputs):
            drive, self.gains[i] = <Drive>self.drives[i], self.ladder.gain(level, self.output, i)
            self.authority += fabs(self.gains[i])
            settled = self.ladder.settled_gain(level, self.output, i)
            if fabs(settled) > fabs(self.gains[i]) / 2:  # a motor's current, which falls back, has no settled sign
                self.settled_gains[i] = settled
            if drive.two_way:
                two_way += fabs(self.gains[i])
            else:
                self.push += self.gains[i] * (drive.low + drive.high)
        self.two_way, self.push = two_way > self.authority / 2, copysign(1, self.push)
        self.measure()
        for i in range(1, RECENT):  # restated, so that the change of model does not pass for an answer
            self.efforts[i] = self.efforts[0] + (0 if anew else self.efforts[i] - effort)
            self.effects[i] = self.effects[0] + (0 if anew else self.effects[i] - effect)
        if anew:
            self.noise = self.usual_change = self.ladder.levels[level].deviation[self.output]
            self.blocks = 1

    cdef void advance(self) noexcept:
        """At the end of each block of its level."""
        memmove(self.efforts + 1, self.efforts, (RECENT - 1) * sizeof(double))
        memmove(self.effects + 1, self.effects, (RECENT - 1) * sizeof(double))
        self.measure()

    cdef void measure(self) noexcept:
        cdef Level* level = &self.ladder.levels[self.level]
        cdef const double* y = level.blocks[self.output]
        cdef int i
        self.reading, self.moved = y[0], y[0] - y[1]
        self.efforts[0], self.effects[0] = 0, y[0] - dot(self.weights, y + 1, 2)
        for i in range(self.ladder.inputs):
            self.efforts[0] += dot(self.weights + 2 + TAPS * i, level.blocks[self.ladder.outputs + i], TAPS)

    cdef void follow_noise(self, double resolution) noexcept:
        cdef double floor = fmax(LEAST_NOISE * self.authority, NOISE_OF_COUNTS * resolution)
        self.blocks = min(self.blocks + 1, 30)  # a short memory, since gusts come and go
        self.usual_change = follow_size(self.usual_change, fabs(self.residual() - self.residual(1)), self.blocks, floor)
        self.noise = fmax(self.usual_change, floor)

    cdef bint followed(self, double effort, double effect) noexcept:
        """Whether the effect has followed the effort since they had these values, and all through the last blocks.

        A reading that jumps leaves a brief swing in the effect, which could match the controller's reaction by chance.
        """
        cdef double allowed = MISMATCH * fabs(self.efforts[0] - effort)
        cdef int age
        if fabs(self.effects[0] - effect) < CLEAR_SIGMAS * self.noise:
            return False
        for age in range(1, RECENT):
            if fabs(self.residual(age) - self.residual()) > allowed:
                return False
        return fabs(effort - effect - self.residual()) < allowed

    cdef double commanded_step(self) noexcept:
        """The effort of the commands' moves in this tick."""
        cdef double step = 0
        cdef int i
        for i in range(self.ladder.inputs):
            step += (<Drive>self.drives[i]).step * fabs(self.gains[i])
        return step

    cdef bint resting(self) noexcept:
        cdef int i
        for i in range(self.ladder.inputs):
            if fabs((<Drive>self.drives[i]).value * self.gains[i]) > LEAST_EFFORT * self.authority:
                return False
        return True

    cdef long long pinned(self) noexcept:
        """The ticks for which a command that matters to this reading has been at its limit."""
        cdef long long longest = 0
        cdef int i
        for i in range(self.ladder.inputs):
            if 2 * self.ladder.inputs * fabs(self.gains[i]) >= self.authority:
                longest = max(longest, (<Drive>self.drives[i]).pinned)
        return longest

# The residual generator of one reading: the ARX model that it has adopted, used as a parity equation.
#
# The residual is effort minus effect, as arx_bank.pxi defines them. Under a steady load it is constant.

cdef enum:
    RECENT = 4  # blocks of effort and effect that are kept
    NOISE_BLOCKS = 30  # the memory of the residual's noise, which is short since gusts come and go

cdef double CLEAR_SIGMAS = 5  # a change of the residual beyond this is not noise
cdef double MISMATCH = 0.45  # of a change of effort: an effect that misses by less has followed it
cdef double LEAST_NOISE = 0.002  # of the authority, for a simulated sensor that has none
cdef double LEAST_EFFORT = 0.01  # of the authority: commands that make less are at rest


@cython.final
cdef class ParityModel:
    cdef readonly int level  # of the bank; -1 until there is a model
    cdef readonly long long block  # its length in ticks
    cdef readonly double authority  # the effort of all commands at full range
    cdef readonly double noise  # the usual change of the residual from block to block, with a floor
    cdef bint two_way  # most of the authority lies with commands that drive both ways
    cdef double direction  # the sign of the effort that one-way commands make
    cdef double[MOST_TERMS] weights
    cdef double[MOST_SIGNALS] gains, settled_gains  # by command
    cdef double[RECENT] efforts, effects  # newest first
    cdef double reading, moved  # the last block's mean, and its change
    cdef double usual_change  # `noise` without its floor
    cdef long long blocks  # in that mean
    cdef ArxBank bank
    cdef list commands
    cdef int output

    def __init__(self, ArxBank bank, int output, list commands):
        self.bank, self.output, self.commands, self.level = bank, output, commands, -1

    @property
    def effort(self):
        return self.efforts[0]

    @property
    def effect(self):
        return self.effects[0]

    def gain(self, int command):
        """The largest effort, with its sign, that a step of one command to full range makes."""
        return self.gains[command]

    cpdef double leak(self) noexcept:
        """The share of its distance from rest that the reading loses in a block."""
        return 1 - self.weights[0] - self.weights[1]

    cdef inline double residual(self, int age=0) noexcept:
        return self.efforts[age] - self.effects[age]

    cdef inline bint is_precise(self) noexcept:
        return self.noise < PRECISE * self.authority

    cdef bint keeps_sign(self, int level) noexcept:
        """Whether the commands push the same way in the bank's fit at this level as they do here."""
        cdef double at_first = 0, settled = 0
        cdef int i
        for i in range(self.bank.inputs):
            at_first += self.gains[i] * self.bank.gain(level, self.output, i)
            settled += self.settled_gains[i] * self.bank.settled_gain(level, self.output, i)
        return at_first > 0 and settled >= 0

    cdef void adopt(self, int level) noexcept:
        """Copies the bank's fit at this level."""
        cdef double effort = self.efforts[0], effect = self.effects[0], two_way_authority = 0, settled
        cdef bint new_level = level != self.level
        cdef CommandSignal command
        cdef int i
        self.level, self.block, self.authority, self.direction = level, 2 << level, 0, 0
        for i in range(self.bank.terms):
            self.weights[i] = self.bank.weights[level, self.output, i]
        for i in range(self.bank.inputs):
            command, self.gains[i] = <CommandSignal>self.commands[i], self.bank.gain(level, self.output, i)
            self.authority += fabs(self.gains[i])
            settled = self.bank.settled_gain(level, self.output, i)
            if fabs(settled) > fabs(self.gains[i]) / 2:  # a motor's current, which falls back, has no settled sign
                self.settled_gains[i] = settled
            if command.two_way:
                two_way_authority += fabs(self.gains[i])
            else:
                self.direction += self.gains[i] * (command.low + command.high)
        self.two_way, self.direction = two_way_authority > self.authority / 2, copysign(1, self.direction)
        self.evaluate()
        for i in range(1, RECENT):  # shifted, so that the change of model does not pass for an answer
            self.efforts[i] = self.efforts[0] + (0 if new_level else self.efforts[i] - effort)
            self.effects[i] = self.effects[0] + (0 if new_level else self.effects[i] - effect)
        if new_level:
            self.noise = self.usual_change = self.bank.levels[level].deviation[self.output]
            self.blocks = 1

    cdef void advance(self) noexcept:
        """Called at the end of each block of its level."""
        memmove(self.efforts + 1, self.efforts, (RECENT - 1) * sizeof(double))
        memmove(self.effects + 1, self.effects, (RECENT - 1) * sizeof(double))
        self.evaluate()

    cdef void evaluate(self) noexcept:
        """Sets the effort and the effect of the newest block."""
        cdef Level* level = &self.bank.levels[self.level]
        cdef const double* y = level.blocks[self.output]
        cdef int i
        self.reading, self.moved = y[0], y[0] - y[1]
        self.efforts[0], self.effects[0] = 0, y[0] - dot(self.weights, y + 1, 2)
        for i in range(self.bank.inputs):
            self.efforts[0] += dot(self.weights + 2 + TAPS * i, level.blocks[self.bank.outputs + i], TAPS)

    cdef void update_noise(self, double resolution) noexcept:
        cdef double floor = fmax(LEAST_NOISE * self.authority, NOISE_OF_COUNTS * resolution)
        self.blocks = min(self.blocks + 1, NOISE_BLOCKS)
        self.usual_change = robust_mean(self.usual_change, fabs(self.residual() - self.residual(1)), self.blocks, floor)
        self.noise = fmax(self.usual_change, floor)

    cdef bint has_followed(self, double effort, double effect) noexcept:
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
        for i in range(self.bank.inputs):
            step += (<CommandSignal>self.commands[i]).step * fabs(self.gains[i])
        return step

    cdef bint commands_rest(self) noexcept:
        cdef int i
        for i in range(self.bank.inputs):
            if fabs((<CommandSignal>self.commands[i]).value * self.gains[i]) > LEAST_EFFORT * self.authority:
                return False
        return True

    cdef long long saturated_ticks(self) noexcept:
        """For how long a command has been at its limit, of those with at least half of the mean gain."""
        cdef long long longest = 0
        cdef int i
        for i in range(self.bank.inputs):
            if 2 * self.bank.inputs * fabs(self.gains[i]) >= self.authority:
                longest = max(longest, (<CommandSignal>self.commands[i]).saturated_ticks)
        return longest

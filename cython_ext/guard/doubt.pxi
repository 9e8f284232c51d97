# Whether one reading still answers the commands.
#
# A fault leaves a residual, and so does a load. But under a load the effect goes on following each change of effort,
# and whenever it does, the residual is written off. What is not written off raises a doubt, for a test to settle.

cdef enum:
    DOUBT_BLOCKS = 4  # a load is answered within this many
    DRIVEN_BLOCKS = 16  # a push by hand or a splash of hot water is over within this many
    CATCH_BLOCKS = 16  # a controller that is catching an unstable rig turns round within this many
    YOUNG_BLOCKS = 16  # a model that has learned from fewer takes every update

cpdef enum Doubt:
    NONE
    STILL  # the effort has moved, and the reading has not
    GROSS  # the reading leapt, or went far back against a hard push
    DRIVEN  # the commands are safe, and the reading goes where only they could take it

cdef double MODEL_ERROR = 0.3  # of the authority: a linear model may miss a curved rig by this much
cdef double STRONGER = 1.4  # times the authority: beyond this, the effect no longer seems to follow the effort
cdef double LEAST_LEAP = 0.15  # of the range seen, in one tick
# A gain that falls, even to 0, leaves only the holding effort unanswered, and a reversed sensor leaves twice that.
cdef double BEYOND_ANY_GAIN = 1.4
cdef double MIRRORED_SPANS = 1.8  # from its rest: a reversed sensor ends up at 2, and a load that helps seldom does


@cython.final
cdef class Answers:
    cdef readonly Sensor sensor
    cdef readonly Response response
    cdef readonly Baseline baseline
    cdef readonly Stillness still
    cdef readonly Doubt doubt
    cdef readonly bint leapt  # since it last answered: it moved faster than the commands could have moved it
    cdef readonly long long answered_at, sound_at  # the last ticks with an answer, and with a small residual
    cdef long long tested_at, unanswered_blocks, gross_blocks, driven_blocks
    cdef long long patience  # ticks for which a still reading may stand against a command at its limit
    cdef bint under_test, outdated

    def __init__(self, Sensor sensor, Response response, long long patience):
        self.sensor, self.response, self.patience = sensor, response, patience
        self.baseline, self.still = Baseline(response), Stillness(sensor, response)

    def begin_test(self):
        self.under_test, self.tested_at = True, self.sensor.count
        if self.still.lost_its_noise():
            self.still.longest_quiet = 8 * self.still.quiet_ticks  # if it passes, it is that quiet by nature

    def excuse(self):
        """A better model foresaw what this one did not, so this one is learned again, with whatever sign."""
        self.resume()
        self.write_off()
        self.baseline.tested_load, self.outdated, self.answered_at = self.response.residual(), True, 0

    def resume(self):
        """After a test that showed nothing."""
        self.under_test, self.doubt, self.gross_blocks, self.baseline.retreat = False, NONE, 0, 0
        self.leapt = self.sensor.leapt_at > self.tested_at
        self.still.restart()

    def acquit(self, bint another_gain):
        """After a test that the reading answered, so that its residual is a load."""
        cdef bint measured = self.doubt == GROSS or self.response.two_way
        if self.overdue():
            self.patience *= 4  # a rig that is meant to run flat out is asked ever less often
        self.resume()
        if self.leapt:
            return  # what moved the reading was not the test
        self.write_off()
        if measured:
            self.baseline.tested_load = self.response.residual()
        if another_gain:
            self.outdated = True
            self.response.ladder.forget(self.response.output)

    cpdef bint must_move(self) noexcept:
        """Whether the still reading is at odds with the commands, even if they have a dead zone."""
        cdef Stillness still = self.still
        cdef bint away = self.baseline.is_away(still.reading)
        if self.leapt and away:
            return True
        if still.most_effort - still.least_effort < 2 * self.response.noise:
            return False
        if self.response.two_way:
            return True  # a test pushes it beyond any friction
        # A small command is in no dead zone if it is what holds the reading up, and has had to grow or
        # has lost its noise.
        cdef double needed = self.response.leak() * (still.reading - self.baseline.rest)
        cdef bint holds = away and MODEL_ERROR < fabs(needed / still.effort) < 1 / MODEL_ERROR
        cdef bint beyond = still.pushed or (holds and (still.grew or still.quiet_ticks >= QUIET_TICKS))
        return beyond and self.baseline.would_hold(fmax(still.most_effort, -still.least_effort))

    cdef void consider(self, int level, double weight) noexcept:
        """Takes the ladder's fit at this level, unless a fault may have shaped it."""
        cdef Response response = self.response
        cdef bint young = response.level < 0 or (level == response.level and weight < YOUNG_BLOCKS)
        cdef bint answered = self.unanswered_blocks == 0 and (level <= response.level or not response.is_sharp())
        if self.under_test or self.sensor.leapt_at > self.sound_at:
            return
        if not young and (self.gross_blocks or not (answered or self.outdated or self.is_no_fault(level))):
            return
        if self.answered_at and not response.keeps_sign(level):
            return
        cdef double untested = response.residual() - self.baseline.tested_load if answered and not young else 0
        response.adopt(level)
        self.write_off()
        self.baseline.tested_load, self.outdated = response.residual() - untested, False

    cdef inline bint is_no_fault(self, int level) noexcept:
        """Whether a fit has changed as only a curved rig's does: it answers more strongly, or it is on new ground."""
        cdef Response response = self.response
        cdef bint outside = self.sensor.count - self.sensor.inside_at > response.block and not self.still.blocks
        cdef double longer = (2.0 * (1 << level)) / response.block
        cdef double before = response.authority * longer * fmax(longer, 1)  # an inertia's grows with time squared
        if longer <= 2 and response.ladder.authority(level, response.output) > STRONGER * before:
            return True
        return level == response.level and outside and response.moved * response.efforts[0] > 0

    cdef void write_off(self) noexcept:
        self.baseline.renew(self.sensor)
        self.still.restart()
        self.unanswered_blocks = self.gross_blocks = self.leapt = 0
        self.doubt, self.sound_at = NONE, self.sensor.count
        self.sensor.fastest = fmin(2 * self.response.authority / self.response.block, LEAST_LEAP * self.baseline.span())

    cdef bint update(self) noexcept:
        """At the end of each block of its model's level. Returns whether the reading answered."""
        cdef Response response = self.response
        cdef Baseline baseline = self.baseline
        response.advance()
        self.still.follow(self.under_test)
        self.leapt |= self.sensor.leapt_at > self.sensor.count - response.block
        if self.under_test:
            return False
        if self.still.blocks == SETTLING_BLOCKS and not self.gross_blocks and baseline.is_away(self.still.reading):
            baseline.note_hold(self.still.effort)
        baseline.follow_retreat()
        if response.two_way and baseline.pushing_blocks == 1 and self.gross_blocks > RECENT:
            self.leapt = False  # the controller has turned round, so the reading has come back
        cdef double size = fabs(baseline.unanswered()) - CLEAR_SIGMAS * response.noise
        self.gross_blocks = self.gross_blocks + 1 if self.overpowered(size) else 0
        if not self.gross_blocks:
            response.follow_noise(self.sensor.resolution)
            if self.follows():
                self.write_off()
                self.answered_at = self.sensor.count
                return True
            if size < DRIFT * fmin(fabs(baseline.effort), response.authority):
                self.sound_at = self.sensor.count
        self.unanswered_blocks += 1
        self.doubt = self.find_doubt()
        return False

    cdef bint follows(self) noexcept:
        cdef Response response = self.response
        cdef int age
        for age in range(1, RECENT):
            if response.followed(response.efforts[age], response.effects[age]):
                return True
        return response.followed(self.baseline.effort, self.baseline.effect)

    cdef bint overpowered(self, double unanswered) noexcept:
        """Whether the reading has gone back further than a load usually takes it, as a loose sensor's does."""
        cdef double authority = self.response.authority
        if self.leapt or not self.baseline.has_retreated():
            return self.leapt
        cdef double likely = BEYOND_ANY_GAIN * fabs(self.baseline.effort) + MODEL_ERROR / 2 * authority
        self.leapt = not self.response.two_way and unanswered > fmin(likely, authority)
        return self.leapt or self.baseline.missing() > (1 if self.response.pinned() else 2) * MODEL_ERROR * authority

    cdef Doubt find_doubt(self) noexcept:
        cdef Response response = self.response
        cdef Baseline baseline = self.baseline
        cdef bint resting = response.resting(), stopped = self.leapt and self.still.blocks > 1 and self.pushes_hard()
        if self.gross_blocks >= (1 if self.leapt else DOUBT_BLOCKS) and not resting:
            if not response.two_way or stopped or (baseline.pushing_blocks > CATCH_BLOCKS and self.may_disturb()):
                return GROSS
        if self.sensor.burst:
            return NONE  # it is not yet known whether that is a spike
        cdef Doubt doubt = self.doubt_stillness() if self.still.blocks >= DOUBT_BLOCKS else NONE
        cdef bint driven = (
            resting
            and not response.two_way
            and fabs(response.reading - baseline.rest) > MIRRORED_SPANS * baseline.span()
            and -response.push * baseline.unanswered() > BEYOND_ANY_GAIN * fabs(baseline.effort) + 2 * response.noise
        )
        self.driven_blocks = self.driven_blocks + 1 if driven else 0
        return DRIVEN if doubt == NONE and self.driven_blocks >= DRIVEN_BLOCKS else doubt

    cdef Doubt doubt_stillness(self) noexcept:
        cdef Response response = self.response
        cdef Stillness still = self.still
        cdef bint pushed = response.two_way or (still.pushed and self.baseline.would_hold(response.efforts[0]))
        if still.at_stop():
            return NONE
        if still.lost_its_noise() and self.baseline.is_away(still.reading) and not response.resting():
            return STILL
        if not (pushed or self.must_move()):
            return NONE
        # A test could topple a rig that is being balanced, and a push that is brief or light does no harm.
        if response.two_way and self.baseline.pushing_blocks <= CATCH_BLOCKS // 2:
            return NONE
        if still.owes_a_move(self.baseline.span()):
            return STILL
        if response.two_way and not self.pushes_hard():
            return NONE
        if response.pinned() and self.baseline.missing() > MODEL_ERROR * response.authority:
            return STILL if response.two_way else GROSS  # the one may be on a stop, and the other weak
        cdef double lost = fabs(response.residual() - still.residual) - CLEAR_SIGMAS * response.noise
        cdef bint stopped_dead = lost > (MODEL_ERROR + still.friction()) * response.authority
        return STILL if self.leapt or stopped_dead or self.overdue() else NONE

    cdef inline bint pushes_hard(self) noexcept:
        return fabs(self.response.efforts[0]) > DEAD_ZONE * self.response.authority

    cdef inline bint may_disturb(self) noexcept:
        """With more outputs than commands, the rig may be a balancer, whose model misses what the others do."""
        return self.response.ladder.outputs <= self.response.ladder.inputs or self.response.pinned() > 0

    cdef inline bint overdue(self) noexcept:
        """Whatever the model says, since it may have been learned from the fault."""
        return min(self.response.pinned(), self.still.blocks * self.response.block) > self.patience

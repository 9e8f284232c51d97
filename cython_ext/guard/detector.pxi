# Residual evaluation: whether one reading still answers the commands.
#
# A fault leaves a residual, and so does a load. But under a load the effect goes on following each change of effort:
# the reading "answers". Whenever it does, the residual is accepted as a load. One that is not accepted raises a
# suspicion, for an active test to settle.

cdef enum:
    SUSPECT_BLOCKS = 4  # under a load, the reading answers within this many
    UNCOMMANDED_BLOCKS = 16  # a push by hand or a splash of hot water is over within this many
    CATCH_BLOCKS = 16  # a controller that is catching an unstable rig turns round within this many
    YOUNG_BLOCKS = 16  # a model that has learned from fewer takes every update
    QUIET_BACKOFF = 8  # a quiet reading that passes its test is quiet by nature, and may stay so this much longer
    PATIENCE_BACKOFF = 4  # a rig that is meant to run flat out is tested ever less often, by this factor

cpdef enum Suspicion:
    NONE
    STUCK  # the effort has moved, and the reading has not
    LARGE_RESIDUAL  # the reading jumped, or went far back against a hard push
    UNCOMMANDED  # the commands are safe, and the reading goes where only they could take it

cdef double MODEL_ERROR = 0.3  # of the authority: a linear model may miss a curved rig by this much
cdef double STRONGER = 1.4  # times the authority: beyond this, the effect no longer seems to follow the effort
cdef double LEAST_JUMP = 0.15  # of the range seen: no load moves a reading further in one tick
# A gain that falls, even to 0, leaves only the holding effort unanswered, and a reversed sensor leaves twice that.
cdef double BEYOND_ANY_GAIN = 1.4
cdef double MIRRORED_SPANS = 1.8  # from its rest: a reversed sensor ends up at 2, and a load that helps seldom does


@cython.final
cdef class FaultDetector:
    cdef readonly SensorSignal sensor
    cdef readonly ParityModel model
    cdef readonly Baseline baseline
    cdef readonly StuckDetector stuck
    cdef readonly Suspicion suspicion
    cdef readonly bint jumped  # since it last answered, it has moved faster than the commands could have moved it
    cdef readonly long long answered_at, sound_at  # the last ticks with an answer, and with a small residual
    cdef long long tested_at
    cdef long long unanswered_blocks, large_blocks, uncommanded_blocks  # for which each has lasted
    cdef long long patience  # ticks for which a still reading may stand against a command at its limit
    cdef bint under_test
    cdef bint outdated  # the model is known to be wrong, so the bank's next fit is taken

    def __init__(self, SensorSignal sensor, ParityModel model, long long patience):
        self.sensor, self.model, self.patience = sensor, model, patience
        self.baseline, self.stuck = Baseline(model), StuckDetector(sensor, model)

    def begin_test(self):
        self.under_test, self.tested_at = True, self.sensor.count
        if self.stuck.lost_its_noise():
            self.stuck.longest_quiet = QUIET_BACKOFF * self.stuck.quiet_ticks

    def end_test(self):
        """Drops the suspicion, and keeps the baseline. By itself, this is for a test that showed nothing."""
        self.under_test, self.suspicion, self.large_blocks, self.baseline.retreat = False, NONE, 0, 0
        self.jumped = self.sensor.jumped_at > self.tested_at
        self.stuck.restart()

    def pass_test(self, bint gain_changed):
        """Ends a test that the reading answered, so that its residual is a load."""
        cdef bint measured = self.suspicion == LARGE_RESIDUAL or self.model.two_way
        if self.is_overdue():
            self.patience *= PATIENCE_BACKOFF
        self.end_test()
        if self.jumped:
            return  # what moved the reading was not the test
        self.accept_residual()
        if measured:
            self.baseline.tested_load = self.model.residual()
        if gain_changed:
            self.outdated = True
            self.model.bank.forget(self.model.output)

    def overrule(self):
        """The controller's model foresaw what this one did not, so this one is learned again, with whatever sign."""
        self.end_test()
        self.accept_residual()
        self.baseline.tested_load, self.outdated, self.answered_at = self.model.residual(), True, 0

    cpdef bint must_move(self) noexcept:
        """Whether the still reading is at odds with the commands, even if they have a dead zone."""
        cdef StuckDetector stuck = self.stuck
        cdef bint away = self.baseline.is_away_from_rest(stuck.reading)
        if self.jumped and away:
            return True
        if stuck.most_effort - stuck.least_effort < 2 * self.model.noise:
            return False
        if self.model.two_way:
            return True  # a test pushes it beyond any friction
        # A small command is in no dead zone if it is what holds the reading up, and it has had to grow or the reading
        # has lost its noise.
        cdef double needed = self.model.leak() * (stuck.reading - self.baseline.rest)
        cdef bint holds = away and MODEL_ERROR < fabs(needed / stuck.effort) < 1 / MODEL_ERROR
        cdef bint acts = stuck.left_dead_zone or (holds and (stuck.effort_grew or stuck.quiet_ticks >= QUIET_TICKS))
        return acts and self.baseline.would_hold(fmax(stuck.most_effort, -stuck.least_effort))

    cdef void offer_fit(self, int level, double blocks_learned) noexcept:
        """Adopts the bank's fit at this level, unless a fault may have shaped it."""
        cdef ParityModel model = self.model
        cdef bint young = model.level < 0 or (level == model.level and blocks_learned < YOUNG_BLOCKS)
        cdef bint answered = self.unanswered_blocks == 0 and (level <= model.level or not model.is_precise())
        if self.under_test or self.sensor.jumped_at > self.sound_at:
            return
        if not young and (self.large_blocks or not (answered or self.outdated or self.is_nonlinearity(level))):
            return
        if self.answered_at and not model.keeps_sign(level):
            return
        cdef double untested = model.residual() - self.baseline.tested_load if answered and not young else 0
        model.adopt(level)
        self.accept_residual()
        self.baseline.tested_load, self.outdated = model.residual() - untested, False

    cdef inline bint is_nonlinearity(self, int level) noexcept:
        """Whether a fit has changed as no fault makes it: it is stronger, or the rig is driven past the range seen."""
        cdef ParityModel model = self.model
        cdef bint outside = self.sensor.count - self.sensor.inside_at > model.block and not self.stuck.blocks
        cdef double longer = (2.0 * (1 << level)) / model.block
        cdef double before = model.authority * longer * fmax(longer, 1)  # an inertia's grows with time squared
        if longer <= 2 and model.bank.authority(level, model.output) > STRONGER * before:
            return True
        return level == model.level and outside and model.moved * model.efforts[0] > 0

    cdef void accept_residual(self) noexcept:
        """Takes the present residual for a load, and starts all evidence afresh."""
        self.baseline.renew(self.sensor)
        self.stuck.restart()
        self.unanswered_blocks = self.large_blocks = self.jumped = 0
        self.suspicion, self.sound_at = NONE, self.sensor.count
        self.sensor.load_step = fmin(2 * self.model.authority / self.model.block, LEAST_JUMP * self.baseline.span())

    cdef bint update(self) noexcept:
        """Called at the end of each block of its model's level. Returns whether the reading answered."""
        cdef ParityModel model = self.model
        cdef Baseline baseline = self.baseline
        cdef StuckDetector stuck = self.stuck
        model.advance()
        stuck.update(self.under_test)
        self.jumped |= self.sensor.jumped_at > self.sensor.count - model.block
        if self.under_test:
            return False
        if stuck.blocks == SETTLING_BLOCKS and not self.large_blocks and baseline.is_away_from_rest(stuck.reading):
            baseline.note_hold(stuck.effort)
        baseline.update_retreat()
        if model.two_way and baseline.pushing_blocks == 1 and self.large_blocks > RECENT:
            self.jumped = False  # the controller has turned round, so the reading has come back
        cdef double excess = fabs(baseline.residual_change()) - CLEAR_SIGMAS * model.noise
        self.large_blocks = self.large_blocks + 1 if self.exceeds_any_load(excess) else 0
        if not self.large_blocks:
            model.update_noise(self.sensor.resolution)
            if self.has_answered():
                self.accept_residual()
                self.answered_at = self.sensor.count
                return True
            if excess < LEAST_CHANGE * fmin(fabs(baseline.effort), model.authority):
                self.sound_at = self.sensor.count
        self.unanswered_blocks += 1
        self.suspicion = self.find_suspicion()
        return False

    cdef bint has_answered(self) noexcept:
        """Whether the effect has followed the effort since a recent block, or since the baseline."""
        cdef ParityModel model = self.model
        cdef int age
        for age in range(1, RECENT):
            if model.has_followed(model.efforts[age], model.effects[age]):
                return True
        return model.has_followed(self.baseline.effort, self.baseline.effect)

    cdef bint exceeds_any_load(self, double excess) noexcept:
        """Whether the reading has gone back further than a load usually takes it, as a loose sensor's does.

        `excess` is the residual's change beyond its noise. One that no change of gain explains counts as a jump.
        """
        cdef double authority = self.model.authority
        if self.jumped or not self.baseline.has_retreated():
            return self.jumped
        cdef double likely = BEYOND_ANY_GAIN * fabs(self.baseline.effort) + MODEL_ERROR / 2 * authority
        cdef double allowed = (1 if self.model.saturated_ticks() else 2) * MODEL_ERROR * authority
        self.jumped = not self.model.two_way and excess > fmin(likely, authority)
        return self.jumped or self.baseline.lost_effort() > allowed

    cdef Suspicion find_suspicion(self) noexcept:
        cdef ParityModel model = self.model
        cdef Baseline baseline = self.baseline
        cdef bint resting = model.commands_rest()
        cdef bint stopped = self.jumped and self.stuck.blocks > 1 and self.pushes_hard()
        if self.large_blocks >= (1 if self.jumped else SUSPECT_BLOCKS) and not resting:
            if not model.two_way or stopped or (baseline.pushing_blocks > CATCH_BLOCKS and self.may_disturb()):
                return LARGE_RESIDUAL
        if self.sensor.burst:
            return NONE  # it is not yet known whether that is a spike
        cdef Suspicion suspicion = self.judge_still_reading() if self.stuck.blocks >= SUSPECT_BLOCKS else NONE
        cdef bint uncommanded = (
            resting
            and not model.two_way
            and fabs(model.reading - baseline.rest) > MIRRORED_SPANS * baseline.span()
            and -model.direction * baseline.residual_change()
            > BEYOND_ANY_GAIN * fabs(baseline.effort) + 2 * model.noise
        )
        self.uncommanded_blocks = self.uncommanded_blocks + 1 if uncommanded else 0
        return UNCOMMANDED if suspicion == NONE and self.uncommanded_blocks >= UNCOMMANDED_BLOCKS else suspicion

    cdef Suspicion judge_still_reading(self) noexcept:
        cdef ParityModel model = self.model
        cdef StuckDetector stuck = self.stuck
        cdef bint pushed = model.two_way or (stuck.left_dead_zone and self.baseline.would_hold(model.efforts[0]))
        if stuck.at_end_stop():
            return NONE
        if stuck.lost_its_noise() and self.baseline.is_away_from_rest(stuck.reading) and not model.commands_rest():
            return STUCK
        if not (pushed or self.must_move()):
            return NONE
        # A test could topple a rig that is being balanced, and a push that is brief or light does no harm.
        if model.two_way and self.baseline.pushing_blocks <= CATCH_BLOCKS // 2:
            return NONE
        if stuck.cusum_alarms(self.baseline.span()):
            return STUCK
        if model.two_way and not self.pushes_hard():
            return NONE
        if model.saturated_ticks() and self.baseline.lost_effort() > MODEL_ERROR * model.authority:
            # A two-way rig may be on an end stop. A one-way rig may be weak, so its gain must be measured.
            return STUCK if model.two_way else LARGE_RESIDUAL
        cdef double lost = fabs(model.residual() - stuck.residual) - CLEAR_SIGMAS * model.noise
        cdef bint stopped_dead = lost > (MODEL_ERROR + stuck.friction()) * model.authority
        return STUCK if self.jumped or stopped_dead or self.is_overdue() else NONE

    cdef inline bint pushes_hard(self) noexcept:
        return fabs(self.model.efforts[0]) > DEAD_ZONE * self.model.authority

    cdef inline bint may_disturb(self) noexcept:
        """Whether a test is safe. A rig with more outputs than commands may be a balancer, which this model misses."""
        return self.model.bank.outputs <= self.model.bank.inputs or self.model.saturated_ticks() > 0

    cdef inline bint is_overdue(self) noexcept:
        """Whether it has stood too long against a command at its limit. The model may have learned the fault."""
        return min(self.model.saturated_ticks(), self.stuck.blocks * self.model.block) > self.patience

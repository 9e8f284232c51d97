# Evidence that a sensor is stuck: what the effort has done since the reading last moved, by Page's CUSUM, and whether
# the reading has lost its noise. This needs little of the model, since the effect is constant.

cdef enum:
    SETTLING_BLOCKS = 8  # over which the still reading, and the effort that holds it, are averaged
    QUIET_TICKS = 100  # a noisy sensor does not repeat itself for this long by chance

cdef double HARMLESS_FALL = 0.6  # of a one-way holding effort: taking less away does no harm, so a test can wait
cdef double LEAST_HARM = 0.02  # of the range seen: effort that adds up to less is not worth a test
cdef double CUSUM_LIMIT = 4  # times a clear change of the residual
cdef double FLICKER = 0.3  # the share of ticks on which a still reading must change, to be known as noisy
cdef double LEAST_BAND = 1.5  # times the resolution and the residual's noise: how far a still reading may stray
cdef double LEAST_FRICTION = 0.05  # of the authority of commands that drive both ways
# Times the effort that broke a reading free, so that hunting about a set-point is not tested again and again.
cdef double FRICTION_MARGIN = 1.3, TESTED_FRICTION_MARGIN = 2


@cython.final
cdef class StuckDetector:
    cdef readonly long long blocks  # for which the reading has been still
    cdef readonly double reading, least_effort, most_effort  # in that time
    cdef double effort, residual  # as it began, and just before
    cdef double cusum_rise, cusum_fall  # of the effort's size
    cdef bint left_dead_zone  # one of the commands has
    cdef bint effort_grew  # by more than the CUSUM's slack
    cdef bint strayed  # the last block lay a little off, as one may by chance
    cdef bint noisy  # it has flickered while still
    cdef long long changes, quiet_ticks  # the sensor's count at the last look, and the ticks since that rose
    cdef long long longest_quiet  # ticks without noise that a test has shown to be no fault
    cdef double breakaway  # the most that static friction has been seen to hold, as a share of the authority
    cdef double[2] end_stops  # the readings at which a negative and a positive effort are blocked
    cdef SensorSignal sensor
    cdef ParityModel model

    def __init__(self, SensorSignal sensor, ParityModel model):
        self.sensor, self.model, self.breakaway, self.end_stops = sensor, model, LEAST_FRICTION, [INFINITY] * 2

    def note_end_stop(self, double reading, double effort):
        self.end_stops[effort > 0] = reading

    cpdef bint at_end_stop(self) noexcept:
        """Whether it is pushed against a place where a test has found it blocked."""
        return self.blocks > 0 and fabs(self.reading - self.end_stops[self.model.efforts[0] > 0]) <= self.band()

    cpdef double friction(self) noexcept:
        """The share of the authority that may move nothing."""
        return self.breakaway * self.model.two_way

    cdef void restart(self, int age=0) noexcept:
        """Counts from the present reading, and from the residual of `age` blocks ago."""
        self.reading, self.residual = self.model.reading, self.model.residual(age)
        self.effort = self.least_effort = self.most_effort = self.model.efforts[0]
        self.blocks = self.cusum_rise = self.cusum_fall = self.quiet_ticks = 0
        self.left_dead_zone = self.effort_grew = self.strayed = False
        self.changes = self.sensor.changes

    cdef void update(self, bint under_test) noexcept:
        """Called at the end of each block. The reading has moved if it is two bands away, or one twice in a row."""
        cdef double distance = fabs(self.model.reading - self.reading) / self.band(), freed_by, margin
        if distance < (1 if self.strayed else 2):
            self.strayed = distance > 1
            self.add_still_block(self.model.efforts[0])
            return
        if self.blocks >= RECENT and not self.at_end_stop():
            freed_by = fabs(self.model.efforts[RECENT - 1] - self.effort) / self.model.authority
            margin = TESTED_FRICTION_MARGIN if under_test else FRICTION_MARGIN
            self.breakaway = clamp(margin * freed_by, self.breakaway, DEAD_ZONE)
        self.restart(RECENT - 1)

    def has_left(self):
        """Whether this tick's reading alone shows a move, before its block has ended."""
        return fabs(self.sensor.value - self.reading) > 2 * self.band_of(1)

    cdef inline double band(self) noexcept:
        return self.band_of(self.model.block)

    cdef inline double band_of(self, long long ticks) noexcept:
        """How far the means of so many ticks of a still reading may lie from their own mean."""
        cdef double noise = STILL_SIGMAS * self.sensor.noise / sqrt(ticks)
        return fmax(noise, LEAST_BAND * fmax(self.sensor.resolution, self.model.noise))

    cdef void add_still_block(self, double effort) noexcept:
        cdef double slack = LEAST_CHANGE * fabs(self.effort) + self.friction() * self.model.authority
        cdef CommandSignal command
        self.blocks += 1
        if self.blocks <= SETTLING_BLOCKS:
            self.reading += (self.model.reading - self.reading) / (self.blocks + 1)
            self.effort += (effort - self.effort) / (self.blocks + 1)
        self.least_effort, self.most_effort = fmin(self.least_effort, effort), fmax(self.most_effort, effort)
        cdef double rise = (effort - self.effort) * copysign(1, self.effort)
        cdef double fall_slack = slack if self.model.two_way else HARMLESS_FALL * fabs(self.effort)
        self.cusum_rise = fmax(self.cusum_rise + rise - slack, 0)
        self.cusum_fall = fmax(self.cusum_fall - rise - fall_slack, 0)
        self.effort_grew |= rise > slack
        for command in self.model.commands:
            self.left_dead_zone |= fabs(command.value) > DEAD_ZONE
        if self.blocks % SETTLING_BLOCKS == 0:
            self.count_flicker(SETTLING_BLOCKS * self.model.block)

    cdef inline void count_flicker(self, long long ticks) noexcept:
        self.noisy |= self.sensor.changes - self.changes > FLICKER * ticks and self.blocks > SETTLING_BLOCKS
        self.quiet_ticks = self.quiet_ticks + ticks if self.sensor.changes == self.changes else 0
        self.changes = self.sensor.changes

    cdef inline bint lost_its_noise(self) noexcept:
        return self.noisy and self.quiet_ticks >= max(QUIET_TICKS, self.longest_quiet)

    cdef bint cusum_alarms(self, double span) noexcept:
        """Whether the effort should have moved the reading by now. `span` is the width of the range seen.

        By then a frozen sensor has let a rig drift about a tenth beyond where it was held, and a little more.
        """
        cdef double clear = CLEAR_SIGMAS * self.model.noise
        if self.model.two_way and fabs(self.model.efforts[0] - self.effort) < clear:
            return False  # a test that would show above this noise is too rough for a rig that may be unstable
        return fmax(self.cusum_rise, self.cusum_fall) > fmax(LEAST_HARM * span, CUSUM_LIMIT * clear)

# What the effort has done since a reading last moved. This needs little of the model: the effect is constant.

cdef enum:
    SETTLING_BLOCKS = 8  # over which the still reading, and the effort that holds it, are averaged
    QUIET_TICKS = 100  # a noisy sensor does not repeat itself for this long by chance

cdef double EASING = 0.6  # of the holding effort: taking less than this away does no harm, so a test can wait
cdef double LEAST_HARM = 0.02  # of the range seen: effort that adds up to less is not worth a test
cdef double FLICKER = 0.3  # the share of ticks on which a still reading must change, to be known as noisy
cdef double LEAST_FRICTION = 0.05  # of the authority of commands that drive both ways


@cython.final
cdef class Stillness:
    cdef readonly long long blocks
    cdef readonly double reading, least_effort, most_effort
    cdef double effort, residual  # as it began, and just before
    cdef double growth, easing  # Page's CUSUM of the effort, each way
    cdef bint pushed, grew  # a command has left the dead zone; the effort has grown by more than its slack
    cdef bint strayed  # the last block lay a little off, as one may by chance
    cdef bint noisy  # it has flickered while still
    cdef long long changes, quiet_ticks  # the sensor's count at the last look, and the ticks since it rose
    cdef long long longest_quiet
    cdef double breakaway  # the most that friction has been seen to hold, as a share of the authority
    cdef double[2] stops  # the readings at which a negative and a positive effort are blocked
    cdef Sensor sensor
    cdef Response response

    def __init__(self, Sensor sensor, Response response):
        self.sensor, self.response, self.breakaway, self.stops = sensor, response, LEAST_FRICTION, [INFINITY] * 2

    def note_stop(self, double reading, double effort):
        self.stops[effort > 0] = reading

    cpdef bint at_stop(self) noexcept:
        """Whether it is pushed against a place where a test has found it blocked."""
        return self.blocks > 0 and fabs(self.reading - self.stops[self.response.efforts[0] > 0]) <= self.band()

    cpdef double friction(self) noexcept:
        """The share of the authority that may move nothing."""
        return self.breakaway * self.response.two_way

    cdef void restart(self, int age=0) noexcept:
        self.reading, self.residual = self.response.reading, self.response.residual(age)
        self.effort = self.least_effort = self.most_effort = self.response.efforts[0]
        self.blocks = self.growth = self.easing = self.pushed = self.grew = self.strayed = self.quiet_ticks = 0
        self.changes = self.sensor.changes

    cdef void follow(self, bint under_test) noexcept:
        cdef double distance = fabs(self.response.reading - self.reading) / self.band(), took
        if distance < (1 if self.strayed else 2):
            self.strayed = distance > 1
            self.extend(self.response.efforts[0])
            return
        if self.blocks >= RECENT and not self.at_stop():
            # With a margin, so that hunting about a set-point is not tested again and again.
            took = fabs(self.response.efforts[RECENT - 1] - self.effort) / self.response.authority
            self.breakaway = clamp((2 if under_test else 1.3) * took, self.breakaway, DEAD_ZONE)
        self.restart(RECENT - 1)

    cdef inline double band(self) noexcept:
        """How far a still reading's blocks may lie from their mean."""
        cdef double noise = STILL_SIGMAS * self.sensor.noise / sqrt(self.response.block)
        return fmax(noise, 1.5 * fmax(self.sensor.resolution, self.response.noise))

    cdef void extend(self, double effort) noexcept:
        cdef double slack = DRIFT * fabs(self.effort) + self.friction() * self.response.authority
        cdef Drive drive
        self.blocks += 1
        if self.blocks <= SETTLING_BLOCKS:
            self.reading += (self.response.reading - self.reading) / (self.blocks + 1)
            self.effort += (effort - self.effort) / (self.blocks + 1)
        self.least_effort, self.most_effort = fmin(self.least_effort, effort), fmax(self.most_effort, effort)
        cdef double more = (effort - self.effort) * copysign(1, self.effort)
        self.growth = fmax(self.growth + more - slack, 0)
        self.easing = fmax(self.easing - more - (slack if self.response.two_way else EASING * fabs(self.effort)), 0)
        self.grew |= more > slack
        for drive in self.response.drives:
            self.pushed |= fabs(drive.value) > DEAD_ZONE
        if self.blocks % SETTLING_BLOCKS == 0:
            self.follow_flicker(SETTLING_BLOCKS * self.response.block)

    cdef inline void follow_flicker(self, long long ticks) noexcept:
        self.noisy |= self.sensor.changes - self.changes > FLICKER * ticks and self.blocks > SETTLING_BLOCKS
        self.quiet_ticks = self.quiet_ticks + ticks if self.sensor.changes == self.changes else 0
        self.changes = self.sensor.changes

    cdef inline bint lost_its_noise(self) noexcept:
        return self.noisy and self.quiet_ticks >= max(QUIET_TICKS, self.longest_quiet)

    cdef bint owes_a_move(self, double span) noexcept:
        """So a frozen sensor lets a rig drift about a tenth beyond where it was held, and a little more."""
        cdef double clear = CLEAR_SIGMAS * self.response.noise
        if self.response.two_way and fabs(self.response.efforts[0] - self.effort) < clear:
            return False  # a dip that would show above this noise is too rough for a rig that may be unstable
        return fmax(self.growth, self.easing) > fmax(LEAST_HARM * span, 4 * clear)

# Whether a reading grows exponentially, as an unstable rig's does once it is lost.
#
# Its distance beyond the range seen then doubles in equal times. Under bounded commands, a stable rig's or an
# integrator's grows like a power of time at most, for which each doubling takes longer than the last.

cdef enum:
    DOUBLINGS = 3
    LISTENING_TICKS = 8  # before the noise is known
    QUICKEST_DOUBLING = 2  # ticks: a quicker one cannot be timed

cdef double FIRST_MARK = 0.5  # of the range seen: a pendulum that tips over stays within what it has done before
cdef double FIRST_MARK_SIGMAS = 30
cdef double EQUAL_TIMES = 1.2  # the last doubling over the first: time to the power of 7 takes longer
cdef double EQUAL_COMMANDS = 1.5  # a survey raises its command exponentially, and a stable rig follows that


@cython.final
cdef class Growth:
    cdef Sensor sensor
    cdef double origin, mark, distance  # the reading as it last left the range seen, and distances from there
    cdef double[DOUBLINGS + 1] times, commands  # as it passed the last marks, newest first
    cdef int passed
    cdef list drives
    cdef double[MOST_SIGNALS] signs  # of each command's gain, by the first move that it made; 0 until then
    cdef double command  # the largest that has pushed the way the reading goes

    def __init__(self, Sensor sensor, list drives):
        self.sensor, self.drives = sensor, drives

    cdef bint runs_away(self) noexcept:
        """Once a tick."""
        cdef Sensor sensor = self.sensor
        if sensor.inside_at == sensor.count or sensor.count <= LISTENING_TICKS:
            self.origin, self.passed, self.distance, self.command = sensor.value, 0, 0, LEAST_MOVE
            self.mark = FIRST_MARK * (sensor.high - sensor.low)
            return False
        if not self.passed:
            self.mark = fmax(self.mark, FIRST_MARK_SIGMAS * sensor.noise)
        cdef double before = self.distance
        self.distance = fabs(sensor.value - self.origin)
        self.follow_commands(copysign(1, sensor.value - self.origin))
        if self.distance <= fmax(self.mark, before):
            return False
        memmove(self.times + 1, self.times, DOUBLINGS * sizeof(double))
        memmove(self.commands + 1, self.commands, DOUBLINGS * sizeof(double))
        self.commands[0] = self.command
        self.times[0] = sensor.count - (self.distance - self.mark) / (self.distance - before)
        self.passed, self.mark = self.passed + 1, 2 * self.mark
        if self.passed <= DOUBLINGS or sensor.wraps or self.command > EQUAL_COMMANDS * self.commands[DOUBLINGS]:
            return False
        cdef double first = self.times[DOUBLINGS - 1] - self.times[DOUBLINGS]
        cdef int i
        for i in range(DOUBLINGS - 1):
            if not first / 2 < self.times[i] - self.times[i + 1] < EQUAL_TIMES * first:
                return False
        return first > QUICKEST_DOUBLING

    cdef inline void follow_commands(self, double direction) noexcept:
        cdef double value
        cdef int i
        for i in range(len(self.drives)):
            value = (<Drive>self.drives[i]).value
            if not self.signs[i] and value and self.distance > self.mark:
                self.signs[i] = copysign(1, value * direction)
            self.command = fmax(self.command, value * self.signs[i] * direction if self.signs[i] else fabs(value))

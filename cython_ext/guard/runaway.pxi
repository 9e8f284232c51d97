# Whether a reading grows exponentially, as an unstable rig's does once it is lost.
#
# Its distance beyond the range seen then doubles in equal times. Under bounded commands, a stable rig's or an
# integrator's grows like a power of time at most, for which each doubling takes longer than the last. So the reading is
# timed as it passes marks, each twice as far out as the last.

cdef enum:
    DOUBLINGS = 3
    LISTENING_TICKS = 8  # before the noise is known
    QUICKEST_DOUBLING = 2  # ticks: a quicker one cannot be timed

cdef double FIRST_MARK = 0.5  # of the range seen: a pendulum that tips over stays within what it has done before
cdef double FIRST_MARK_SIGMAS = 30  # and at least this far beyond the noise
cdef double EQUAL_TIMES = 1.2  # the last doubling over the first: time to the power of 7 takes longer
cdef double EQUAL_COMMANDS = 1.5  # a step test raises its command exponentially, and a stable rig follows that


@cython.final
cdef class RunawayDetector:
    cdef SensorSignal sensor
    cdef double origin  # the reading as it last left the range seen
    cdef double mark, distance  # from there: of the next mark, and of the reading
    cdef int marks_passed
    cdef double push  # the largest command that has pushed the way the reading goes
    cdef double[DOUBLINGS + 1] times, pushes  # the tick and `push` at the last marks, newest first
    cdef list commands
    cdef double[MOST_SIGNALS] signs  # of each command's gain, by the first move that it made; 0 until then

    def __init__(self, SensorSignal sensor, list commands):
        self.sensor, self.commands = sensor, commands

    cdef bint update(self) noexcept:
        """Called once a tick. Returns whether the reading runs away."""
        cdef SensorSignal sensor = self.sensor
        if sensor.inside_at == sensor.count or sensor.count <= LISTENING_TICKS:
            self.origin, self.marks_passed, self.distance, self.push = sensor.value, 0, 0, LEAST_MOVE
            self.mark = FIRST_MARK * (sensor.high - sensor.low)
            return False
        if not self.marks_passed:
            self.mark = fmax(self.mark, FIRST_MARK_SIGMAS * sensor.noise)
        cdef double before = self.distance
        self.distance = fabs(sensor.value - self.origin)
        self.update_push(copysign(1, sensor.value - self.origin))
        if self.distance <= fmax(self.mark, before):
            return False
        memmove(self.times + 1, self.times, DOUBLINGS * sizeof(double))
        memmove(self.pushes + 1, self.pushes, DOUBLINGS * sizeof(double))
        self.pushes[0] = self.push
        self.times[0] = sensor.count - (self.distance - self.mark) / (self.distance - before)
        self.marks_passed, self.mark = self.marks_passed + 1, 2 * self.mark
        if self.marks_passed <= DOUBLINGS or sensor.wraps or self.push > EQUAL_COMMANDS * self.pushes[DOUBLINGS]:
            return False
        cdef double first = self.times[DOUBLINGS - 1] - self.times[DOUBLINGS]
        cdef int i
        for i in range(DOUBLINGS - 1):
            if not first / 2 < self.times[i] - self.times[i + 1] < EQUAL_TIMES * first:
                return False
        return first > QUICKEST_DOUBLING

    cdef inline void update_push(self, double direction) noexcept:
        cdef double value
        cdef int i
        for i in range(len(self.commands)):
            value = (<CommandSignal>self.commands[i]).value
            if not self.signs[i] and value and self.distance > self.mark:
                self.signs[i] = copysign(1, value * direction)
            self.push = fmax(self.push, value * self.signs[i] * direction if self.signs[i] else fabs(value))

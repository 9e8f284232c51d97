# What can be said of one reading or one command from tick to tick, with no model.

cdef enum:
    LONGEST_BURST = 6  # ticks of wild readings that are still taken for spikes
    NOISE_TICKS = 16  # until then, a first transient may pass for noise

cdef double BEND_OF_NOISE = 1.954  # the mean |second difference| of white noise with a deviation of 1
cdef double NOISE_OF_COUNTS = 0.4  # of the resolution: a counter at rest shows no noise, and may yet flicker
cdef double STILL_SIGMAS = 4  # a reading that stays this near to one value is still
cdef double LEAST_MOVE = 0.03  # of a command's reach, to learn from
cdef double ABRUPT = 5  # times a command's usual step, and its last
cdef double ONWARD = 0.3  # of a wild step: the next one of a rig whose lag is as short as a tick
cdef double AT_LIMIT = 0.98  # a link may round a command
cdef double MEMORY = 0.01  # the least weight of a new sample in a running mean


cdef inline double median_of_three(double a, double b, double c) noexcept nogil:
    return fmax(fmin(a, b), fmin(fmax(a, b), c))


cdef inline double follow_size(double mean, double size, long long count, double floor) noexcept nogil:
    """A running mean of sizes, which a rare large one raises only a little."""
    if count > 8:
        size = fmin(size, 3 * fmax(mean, floor))
    return mean + fmax(1.0 / count, MEMORY) * (size - mean)


@cython.final
cdef class Sensor:
    """One reading, as its distance from the first, and without its spikes."""

    cdef readonly double first, value, noise
    cdef readonly double resolution  # 0 until the reading has changed
    cdef readonly long long leapt_at  # the last tick on which it jumped as no rig can, and stayed there
    cdef readonly long long changed_at  # the last tick on which it differed at all
    cdef double low, high, recent_low, recent_high
    cdef double[3] raw  # newest first
    cdef double usual_bend, still_at, largest_step, wild
    cdef double fastest  # the step that a load could make, once there is a model
    cdef double commanded  # the step that the latest moves of the commands could make
    cdef bint wraps, abrupt
    cdef int burst  # ticks for which wild readings have been held back
    cdef long long count, changes
    cdef long long moved_at, inside_at  # the last ticks beyond the noise, and well inside the range seen

    def __init__(self, bint wraps):
        self.wraps, self.fastest = wraps, INFINITY

    def take_extremes(self):
        """The least and the greatest value since the last call."""
        extremes = self.recent_low, self.recent_high
        self.recent_low = self.recent_high = self.value
        return extremes

    def would_leap(self, double reading):
        return self.is_wild(reading - self.first)

    cdef void update(self, double reading) noexcept nogil:
        if self.count == 0:
            self.first = reading
        self.count += 1
        reading -= self.first
        if self.wraps:
            reading = self.raw[0] + remainder(reading - self.raw[0], 2 * M_PI)
        reading = self.hold_back_spikes(reading)
        self.measure_noise(reading)
        if reading != self.raw[0]:
            self.changes, self.changed_at = self.changes + 1, self.count
        self.raw[0], self.raw[1], self.raw[2] = reading, self.raw[0], self.raw[1]
        reading = median_of_three(self.raw[0], self.raw[1], self.raw[2])
        self.largest_step, self.value = fmax(self.largest_step, fabs(reading - self.value)), reading
        cdef double margin = STILL_SIGMAS * self.noise
        if self.low + margin < reading < self.high - margin:
            self.inside_at = self.count
        if fabs(reading - self.still_at) > margin:
            self.still_at, self.moved_at = reading, self.count
        self.low, self.high = fmin(self.low, reading), fmax(self.high, reading)
        self.recent_low, self.recent_high = fmin(self.recent_low, reading), fmax(self.recent_high, reading)

    cdef inline bint is_wild(self, double reading) noexcept nogil:
        cdef double usual = fmax(2 * self.largest_step, self.fastest)
        return fabs(reading - self.raw[0]) > usual + self.commanded + 2 * STILL_SIGMAS * self.noise

    cdef inline double hold_back_spikes(self, double reading) noexcept nogil:
        """A spike comes back, a rig under a sudden load goes on moving, and a sensor that has failed does neither."""
        cdef double jump = self.wild - self.raw[0], onward = reading - self.wild
        if self.burst == 1 and onward / jump > ONWARD:
            self.largest_step = fmax(self.largest_step, fabs(jump))
            self.raw[0] = self.wild
        elif self.burst == LONGEST_BURST:
            self.raw[0] = self.raw[1] = self.value = reading
            if fabs(onward) < fabs(jump):
                self.leapt_at = self.count
            else:
                self.largest_step = fmax(self.largest_step, fabs(jump))
        elif fabs(reading - self.raw[0]) > fabs(jump) / 2 if self.burst else self.is_wild(reading):
            self.wild = self.wild if self.burst else reading
            self.burst += 1
            return self.raw[0]
        self.burst = 0
        return reading

    cdef inline void measure_noise(self, double reading) noexcept nogil:
        cdef double bend = fabs(reading - 2 * self.raw[0] + self.raw[1])
        # A rounding error must not pass for a fine resolution.
        if bend > 1e-9 * (fabs(self.first) + fabs(reading)) and not 0 < self.resolution < bend:
            self.resolution = bend
        self.abrupt = bend > STILL_SIGMAS * self.usual_bend
        self.usual_bend = follow_size(self.usual_bend, bend, self.count, self.resolution)
        self.noise = fmax(self.usual_bend / BEND_OF_NOISE, NOISE_OF_COUNTS * self.resolution)


@cython.final
cdef class Drive:
    """One command, as its share of the way from the safe value to the farther limit: its reach."""

    cdef readonly double safe, reach, low, high, value
    cdef readonly bint two_way
    cdef public double dose, allowance  # in ticks at full range
    cdef readonly long long pinned  # ticks at a limit, other than one next to the safe value
    cdef double step, usual_step, idle
    cdef bint abrupt

    def __init__(self, signal, double allowance):
        self.safe, self.allowance = signal.safe_value, allowance
        self.reach = max(signal.high - self.safe, self.safe - signal.low)
        self.low, self.high = min(signal.low - self.safe, 0) / self.reach, max(signal.high - self.safe, 0) / self.reach
        self.two_way = self.low < 0 < self.high
        self.idle = 0.1 if self.two_way else 0.02  # a controller at its set-point may chatter this much for ever

    cdef void update(self, double command) noexcept nogil:
        command = (command - self.safe) / self.reach
        self.usual_step += MEMORY * (self.step - self.usual_step)
        self.abrupt = fabs(command - self.value) > fmax(LEAST_MOVE, ABRUPT * fmax(self.usual_step, self.step))
        self.pinned = self.pinned + 1 if self.at_limit(command) and command * self.value > 0 else self.at_limit(command)
        self.step, self.value = fabs(command - self.value), command
        if fabs(command) > self.idle:
            self.dose += fabs(command)

    cdef inline bint at_limit(self, double command) noexcept nogil:
        return command > AT_LIMIT * self.high > 0 or command < AT_LIMIT * self.low < 0

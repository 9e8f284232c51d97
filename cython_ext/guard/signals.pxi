# Statistics of one reading and of one command, kept from tick to tick with no model.

cdef enum:
    LONGEST_BURST = 6  # ticks of outliers that are still taken for a spike
    NOISE_TICKS = 16  # until then, a first transient may pass for noise
    UNCLIPPED_SAMPLES = 8  # a robust mean takes its first samples whole

cdef double SECOND_DIFFERENCE_OF_NOISE = 1.954  # its mean size, for white noise with a deviation of 1
cdef double NOISE_OF_COUNTS = 0.4  # of the resolution: a counter at rest shows no noise, and may yet flicker
cdef double ROUNDING = 1e-9  # of a reading: a smaller step is rounding, and must not pass for a fine resolution
cdef double STILL_SIGMAS = 4  # a reading that stays this near to one value is still
cdef double LEAST_MOVE = 0.03  # of a command's reach: a smaller move is not learned from
cdef double ABRUPT_STEP = 5  # a command's step is abrupt at this many times its usual step, and its last
cdef double CONTINUED_STEP = 0.3  # of a large step: the next one of a rig whose lag is as short as a tick
cdef double AT_LIMIT = 0.98  # of a command's limit, since a link may round it
cdef double LEAST_SAMPLE_WEIGHT = 0.01  # in a running mean
cdef double CLIPPED_AT = 3  # times a robust mean: the most that one sample counts for
# Of its reach: a command this small spends no budget, since a controller at its set-point may chatter so for ever.
cdef double IDLE_ONE_WAY = 0.02, IDLE_TWO_WAY = 0.1


cdef inline double median_of_three(double a, double b, double c) noexcept nogil:
    return fmax(fmin(a, b), fmin(fmax(a, b), c))


cdef inline double robust_mean(double mean, double size, long long count, double floor) noexcept nogil:
    """Adds the `count`th size to a winsorised running mean, which a rare large one raises only a little."""
    if count > UNCLIPPED_SAMPLES:
        size = fmin(size, CLIPPED_AT * fmax(mean, floor))
    return mean + fmax(1.0 / count, LEAST_SAMPLE_WEIGHT) * (size - mean)


@cython.final
cdef class SensorSignal:
    """One reading, without its spikes. Values are in its own unit, and are counted from its `first` value."""

    cdef readonly double first, value
    cdef readonly double noise  # its standard deviation, from second differences
    cdef readonly double resolution  # 0 until the reading has changed
    cdef readonly long long jumped_at  # the last tick on which it jumped as no rig can, and stayed there
    cdef readonly long long changed_at  # the last tick on which it differed at all
    cdef double low, high  # the range seen
    cdef double recent_low, recent_high  # the same, since `take_extremes`
    cdef double[3] raw  # the window of a median filter, newest first
    cdef double mean_second_difference
    cdef double still_at  # the value that it last moved to
    cdef double largest_step  # that the rig has made in a tick
    cdef double load_step  # the step that a load could make; infinite until there is a model
    cdef double commanded_step  # the step that the latest moves of the commands could make
    cdef double outlier  # the first of those that are held back
    cdef int burst  # ticks for which outliers have been held back
    cdef bint wraps  # it is an angle in radians, and is unwrapped
    cdef bint abrupt  # its slope has just changed by more than noise does
    cdef long long count, changes  # ticks in all, and those on which it differed
    cdef long long moved_at, inside_at  # the last ticks beyond the noise, and well inside the range seen

    def __init__(self, bint wraps):
        self.wraps, self.load_step = wraps, INFINITY

    def take_extremes(self):
        """The least and the greatest value since the last call."""
        extremes = self.recent_low, self.recent_high
        self.recent_low = self.recent_high = self.value
        return extremes

    def would_jump(self, double reading):
        """Whether this reading, as the sensor gives it, is further from the last than the rig could have moved."""
        return self.is_outlier(reading - self.first)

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

    cdef inline bint is_outlier(self, double reading) noexcept nogil:
        cdef double usual = fmax(2 * self.largest_step, self.load_step)
        return fabs(reading - self.raw[0]) > usual + self.commanded_step + 2 * STILL_SIGMAS * self.noise

    cdef inline double hold_back_spikes(self, double reading) noexcept nogil:
        """Returns the last good reading in place of an outlier, until what follows shows its cause.

        A spike comes back, a rig under a sudden load goes on moving, and a sensor that has failed does neither.
        """
        cdef double jump = self.outlier - self.raw[0], onward = reading - self.outlier
        if self.burst == 1 and onward / jump > CONTINUED_STEP:
            self.largest_step = fmax(self.largest_step, fabs(jump))
            self.raw[0] = self.outlier
        elif self.burst == LONGEST_BURST:
            self.raw[0] = self.raw[1] = self.value = reading
            if fabs(onward) < fabs(jump):
                self.jumped_at = self.count
            else:
                self.largest_step = fmax(self.largest_step, fabs(jump))
        elif fabs(reading - self.raw[0]) > fabs(jump) / 2 if self.burst else self.is_outlier(reading):
            self.outlier = self.outlier if self.burst else reading
            self.burst += 1
            return self.raw[0]
        self.burst = 0
        return reading

    cdef inline void measure_noise(self, double reading) noexcept nogil:
        """From the second difference, in which a steady slope cancels. The least one seen is the resolution."""
        cdef double size = fabs(reading - 2 * self.raw[0] + self.raw[1])
        if size > ROUNDING * (fabs(self.first) + fabs(reading)) and not 0 < self.resolution < size:
            self.resolution = size
        self.abrupt = size > STILL_SIGMAS * self.mean_second_difference
        self.mean_second_difference = robust_mean(self.mean_second_difference, size, self.count, self.resolution)
        self.noise = fmax(self.mean_second_difference / SECOND_DIFFERENCE_OF_NOISE, NOISE_OF_COUNTS * self.resolution)


@cython.final
cdef class CommandSignal:
    """One command. Its `reach` is the way from its safe value to its farther limit, and values are shares of that."""

    cdef readonly double safe, reach  # in the command's own unit
    cdef readonly double low, high, value
    cdef readonly bint two_way  # it drives to both sides of its safe value
    cdef public double spent, budget  # in ticks at full range: see rtsid/guard/budget.py
    cdef readonly long long saturated_ticks  # at a limit, other than one next to the safe value
    cdef double step, usual_step  # the size of its last move, and the running mean of those
    cdef double idle
    cdef bint abrupt

    def __init__(self, signal, double budget):
        self.safe, self.budget = signal.safe_value, budget
        self.reach = max(signal.high - self.safe, self.safe - signal.low)
        self.low, self.high = min(signal.low - self.safe, 0) / self.reach, max(signal.high - self.safe, 0) / self.reach
        self.two_way = self.low < 0 < self.high
        self.idle = IDLE_TWO_WAY if self.two_way else IDLE_ONE_WAY

    cdef void update(self, double command) noexcept nogil:
        command = (command - self.safe) / self.reach
        cdef bint saturated = command > AT_LIMIT * self.high > 0 or command < AT_LIMIT * self.low < 0
        self.usual_step += LEAST_SAMPLE_WEIGHT * (self.step - self.usual_step)
        self.abrupt = fabs(command - self.value) > fmax(LEAST_MOVE, ABRUPT_STEP * fmax(self.usual_step, self.step))
        self.saturated_ticks = self.saturated_ticks + 1 if saturated and command * self.value > 0 else saturated
        self.step, self.value = fabs(command - self.value), command
        if fabs(command) > self.idle:
            self.spent += fabs(command)

# Learning how noisy a sensor is, and how wrong the equations are, from the leading filter's innovations.

cdef double LEAST_NOISE = 1e-7  # of a state's range: keeps the arithmetic sound on exact data
cdef double GUESSED_NOISE = 1e-3  # of a state's range
cdef double CLIPPED_POWER = 0.92  # the mean square of a normal deviate clipped at 2
cdef double STRAY = 6  # deviations


cdef struct Channel:
    double variance  # of the sensor's noise
    double least, most
    double trend  # the recent excess of the innovations' power, about 0 when the variance is right
    double disturbance  # log of the variance that the equations miss in a sample, over `variance`
    double reading  # the previous one
    double step  # the smallest between readings
    bint repeated  # a reading has come twice in a row, so the sensor counts in steps
    double recent  # innovations, summed with fading weights to a variance of 1
    int strays  # in a row


cdef void open_channel(Channel* channel, double deviation, double span) noexcept nogil:
    """A deviation of NaN is an unknown one."""
    if deviation != deviation:
        deviation = GUESSED_NOISE * span
    channel.least, channel.most = (LEAST_NOISE * span) ** 2, span * span
    channel.variance = clamp(deviation * deviation, channel.least, channel.most)
    channel.disturbance, channel.step = -6, span


cdef void attend(Channel* channel, double reading, double surprise, bint settled, bint resting) noexcept nogil:
    """Innovations that are too large mean a noisier sensor; ones that keep their sign mean wrong equations."""
    if reading != channel.reading:
        channel.step = min(channel.step, fabs(reading - channel.reading))
    else:
        channel.repeated = True
        if resting:  # an encoder at rest is no proof of a perfect sensor
            return
    channel.strays = channel.strays + 1 if fabs(surprise) > STRAY else 0
    surprise = clamp(surprise, -2, 2)
    cdef double excess = surprise * surprise - CLIPPED_POWER
    if settled:
        channel.disturbance = clamp(channel.disturbance + 0.05 * (surprise * channel.recent - 0.03), -14, 4)
    else:  # fresh parameters can explain anything, and believing them would bring on more false changes
        excess = max(excess, 0)
    cdef double lean = excess / (4 - CLIPPED_POWER) if excess > 0 else excess / CLIPPED_POWER
    channel.trend += 0.05 * (lean + 0.2 - channel.trend)
    cdef double rate = 0.02 + 0.5 * max(fabs(channel.trend) - 0.35, 0)  # hurry while far from right
    channel.variance = clamp(channel.variance * exp(rate * excess), channel.least, channel.most)
    if channel.repeated and channel.step ** 2 < channel.most / 100:
        channel.variance = max(channel.variance, channel.step ** 2 / 12)
    channel.reading, channel.recent = reading, 0.4 * channel.recent + sqrt(1 - 0.4 * 0.4) * surprise

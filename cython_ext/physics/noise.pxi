# Learning how noisy a sensor is, and how wrong the equations are, from the leading filter's innovations.

cdef double LEAST_NOISE = 1e-7  # of a state's range: keeps the arithmetic sound on exact data
cdef double GUESSED_NOISE = 1e-3  # of a state's range


cdef struct Channel:
    double variance  # of the sensor's noise
    double least, most
    double trend  # recent excess of the innovations' power, from -1 to 1
    double disturbance  # log of the variance that the equations miss in a sample, over `variance`
    double reading, surprise  # the previous ones
    int strays  # gross outliers in a row


cdef void open_channel(Channel* channel, double deviation, double span) noexcept nogil:
    channel.least, channel.most = (LEAST_NOISE * span) ** 2, span * span
    channel.variance = clamp(deviation * deviation, channel.least, channel.most)
    channel.disturbance = T[0]


cdef void listen(Channel* channel, double reading, double surprise) noexcept nogil:
    """Innovations that are too large mean a noisier sensor; ones that keep their sign mean wrong equations."""
    if reading == channel.reading:  # an encoder at rest is no proof of a perfect sensor
        return
    channel.strays = channel.strays + 1 if fabs(surprise) > T[1] else 0
    surprise = clamp(surprise, -2, 2)
    cdef double excess = surprise * surprise - 0.92  # the mean of a normal square clipped at 4
    channel.trend += T[2] * ((excess / 3.08 if excess > 0 else excess / 0.92) + T[3] - channel.trend)
    cdef double far = max(fabs(channel.trend) - T[4], 0)
    cdef double rate = T[5] + T[6] * far
    channel.variance = clamp(channel.variance * exp(rate * excess), channel.least, channel.most)
    channel.disturbance = clamp(channel.disturbance + T[7] * (surprise * channel.surprise - T[8]), T[9], T[10])
    channel.reading, channel.surprise = reading, surprise

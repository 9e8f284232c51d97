# Adaptive Kalman filtering by covariance matching: how noisy a sensor is, and how wrong the equations are, from the
# leading filter's innovations.

cdef double LEAST_NOISE = 1e-7  # of a state's range: keeps the arithmetic sound on exact data
cdef double GUESSED_NOISE = 1e-3  # of a state's range
cdef double CLIPPED_POWER = 0.92  # the mean square of a normal deviate clipped at 2
cdef double COARSEST_STEPS = 100  # the square of how many steps a sensor's range must hold, to count as quantised
cdef double STRAY_DEVIATIONS = 6  # a larger surprise is an outlier

# The noise is learned slowly, and quickly while its trend shows that it is far from right.
cdef double NOISE_RATE = 0.02
cdef double HURRY = 0.5
cdef double FAR_FROM_RIGHT = 0.35
cdef double TREND_RATE = 0.05
cdef double TREND_OFFSET = 0.2  # which brings the trend to about 0 when the variance is right

# The process noise, as the log of its ratio to the sensor's, follows the correlation of successive surprises.
cdef double FIRST_DISTURBANCE = -6
cdef double LEAST_DISTURBANCE = -14
cdef double MOST_DISTURBANCE = 4
cdef double DISTURBANCE_RATE = 0.05
cdef double HARMLESS_CORRELATION = 0.03
cdef double RECENT_FADING = 0.4


cdef struct SensorNoise:
    double variance  # of the sensor's noise
    double least, most
    double trend  # the recent excess of the innovations' power, about 0 when the variance is right
    double disturbance  # log of the variance that the equations miss in a sample, over `variance`
    double reading  # the previous one
    double step  # the smallest between readings
    bint repeated  # a reading has come twice in a row, so the sensor counts in steps
    double recent  # innovations, summed with fading weights to a variance of 1
    int strays  # in a row


cdef void start_noise(SensorNoise* sensor, double deviation, double span) noexcept nogil:
    """Begin with this deviation, or with a guess if it is NaN. `span` is the sensor's range."""
    if deviation != deviation:
        deviation = GUESSED_NOISE * span
    sensor.least, sensor.most = (LEAST_NOISE * span) ** 2, span * span
    sensor.variance = clamp(deviation * deviation, sensor.least, sensor.most)
    sensor.disturbance, sensor.step = FIRST_DISTURBANCE, span


cdef void learn_noise(SensorNoise* sensor, double reading, double surprise, bint settled, bint resting) noexcept nogil:
    """Innovations that are too large mean a noisier sensor; ones that keep their sign mean wrong equations."""
    if reading != sensor.reading:
        sensor.step = min(sensor.step, fabs(reading - sensor.reading))
    else:
        sensor.repeated = True
        if resting:  # an encoder at rest is no proof of a perfect sensor
            return
    sensor.strays = sensor.strays + 1 if fabs(surprise) > STRAY_DEVIATIONS else 0
    surprise = clamp(surprise, -2, 2)
    cdef double excess = surprise * surprise - CLIPPED_POWER
    if settled:
        sensor.disturbance += DISTURBANCE_RATE * (surprise * sensor.recent - HARMLESS_CORRELATION)
        sensor.disturbance = clamp(sensor.disturbance, LEAST_DISTURBANCE, MOST_DISTURBANCE)
    else:  # fresh parameters can explain anything, and believing them would bring on more false changes
        excess = max(excess, 0)
    cdef double lean = excess / (4 - CLIPPED_POWER) if excess > 0 else excess / CLIPPED_POWER
    sensor.trend += TREND_RATE * (lean + TREND_OFFSET - sensor.trend)
    cdef double rate = NOISE_RATE + HURRY * max(fabs(sensor.trend) - FAR_FROM_RIGHT, 0)
    sensor.variance = clamp(sensor.variance * exp(rate * excess), sensor.least, sensor.most)
    if sensor.repeated and sensor.step ** 2 < sensor.most / COARSEST_STEPS:
        sensor.variance = max(sensor.variance, sensor.step ** 2 / 12)
    sensor.reading = reading
    sensor.recent = RECENT_FADING * sensor.recent + sqrt(1 - RECENT_FADING * RECENT_FADING) * surprise

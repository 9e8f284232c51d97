# The built-in plants' equations. rtsid/plants/builtin.py names their states, inputs and parameters.

ctypedef int (*Equations)(const double* z, const double* u, const double* p, double* rate) noexcept nogil


cdef int polecart(const double* z, const double* u, const double* p, double* rate) noexcept nogil:
    """A uniform pole of half-length p[1] on a cart of 1 kg. Theta is 0 upright."""
    cdef double mass = p[0], length = p[1], sine = sin(z[2]), cosine = cos(z[2]), lightness = 1 / (1 + mass)
    cdef double push = (u[0] + mass * length * z[3] * z[3] * sine) * lightness
    rate[0] = z[1]
    rate[2] = z[3]
    rate[3] = (9.8 * sine - cosine * push) / (length * (4.0 / 3.0 - mass * cosine * cosine * lightness))
    rate[1] = push - mass * length * rate[3] * cosine * lightness
    return 0


cdef int cart(const double* z, const double* u, const double* p, double* rate) noexcept nogil:
    """A point mass on a rod, on a cart. Theta is 0 hanging down."""
    cdef double cart_mass = p[0], mass = p[1], length = p[2], sine = sin(z[2]), cosine = cos(z[2])
    rate[0] = z[1]
    rate[1] = (u[0] - mass * sine * (9.81 * cosine + length * z[3] * z[3])) / (cart_mass + mass * sine * sine)
    rate[2] = z[3]
    rate[3] = (rate[1] * cosine - 9.81 * sine) / length
    return 0


cdef int motor(const double* z, const double* u, const double* p, double* rate) noexcept nogil:
    cdef double gain = p[0], time_constant = p[1], deadband = p[2]
    rate[0] = (gain * (u[0] - clamp(u[0], -deadband, deadband)) - z[0]) / time_constant
    return 0


cdef int pendulum(const double* z, const double* u, const double* p, double* rate) noexcept nogil:
    """Theta is 0 hanging down."""
    cdef double g_over_l = p[0], friction = p[1], gain = p[2]
    rate[0] = z[1]
    rate[1] = gain * u[0] - g_over_l * sin(z[0]) - friction * z[1]
    return 0


cdef int heater(const double* z, const double* u, const double* p, double* rate) noexcept nogil:
    """An element that loses heat to the room, and a sensor that trails it."""
    cdef double gain = p[0], time_constant = p[1], sensor_lag = p[2], ambient = p[3]
    rate[0] = (ambient + gain * u[0] - z[0]) / time_constant
    rate[1] = (z[0] - z[1]) / sensor_lag
    return 0


BUILT_IN_ADDRESSES = {
    "polecart": <size_t>polecart,
    "cart": <size_t>cart,
    "motor": <size_t>motor,
    "pendulum": <size_t>pendulum,
    "heater": <size_t>heater,
}

# The static nonlinearity of a Hammerstein or Wiener model: a piecewise-linear curve through 0, stored as [slope, knot,
# kink, knot, kink, ...]. Below its knot, a kink is taken off the slope.

cdef enum:
    LONGEST_CURVE = 33  # a slope and 16 knots

# For the inverse. The model file's format fixes these (docs/models.md).
cdef double BESIDE_A_KNOT = 0.001  # where the pieces to either side are probed
cdef double INVERTIBLE_SLOPE = 0.05  # a flatter piece offers its knot, and not a solution
cdef double NEARNESS_WEIGHT = 0.01  # it decides among solutions that are equally good


cdef inline int curve_size(int knots) noexcept nogil:
    return 1 + 2 * knots if knots else 0


cdef inline double piecewise_linear(const double* curve, int knots, double x, double* slope) noexcept nogil:
    """The curve's value at x. Its slope there goes to `slope`."""
    cdef double value = curve[0] * x
    cdef int i
    slope[0] = curve[0]
    for i in range(1, 2 * knots, 2):
        value += curve[i + 1] * (max(curve[i] - x, 0) - max(curve[i], 0))
        if x < curve[i]:
            slope[0] -= curve[i + 1]
    return value


cdef inline void curve_gradient(const double* curve, int knots, double x, double* gradient) noexcept nogil:
    """The gradient of the value at x, by each number of the curve."""
    cdef int i
    gradient[0] = x
    for i in range(1, 2 * knots, 2):
        gradient[i] = curve[i + 1] * ((x < curve[i]) - (0 < curve[i]))
        gradient[i + 1] = max(curve[i] - x, 0) - max(curve[i], 0)


cdef double invert_curve(const double* curve, int knots, double y) noexcept nogil:
    """The x whose value is nearest y, and among several the one nearest y itself."""
    cdef double slope, probe, x, miss, best = y, least = 1e300
    cdef int i
    for i in range(2 * knots):
        probe = curve[1 + i // 2 * 2] + (BESIDE_A_KNOT if i % 2 else -BESIDE_A_KNOT)
        miss = y - piecewise_linear(curve, knots, probe, &slope)
        x = probe + miss / slope if fabs(slope) > INVERTIBLE_SLOPE else probe
        miss = fabs(y - piecewise_linear(curve, knots, x, &slope)) + NEARNESS_WEIGHT * fabs(x - y)
        if miss < least:
            best, least = x, miss
    return best

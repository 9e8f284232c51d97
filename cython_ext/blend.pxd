# The normalised blend of local models by Gaussians (Potts and Sammut, equation 4).

from libc.math cimport INFINITY, exp

cdef enum:
    NEGLIGIBLE_DISTANCE = 50  # squared, beyond the nearest model's: the weight is then about 1e-11 of that one's


cdef struct Blend:
    double nearest  # weights are relative to the nearest model's, so that they cannot all underflow
    double weight, total


cdef inline void start_blend(Blend* blend) noexcept nogil:
    blend.nearest, blend.weight, blend.total = INFINITY, 0, 0


cdef inline double admit(Blend* blend, double distance) noexcept nogil:
    """The weight of a model at this squared distance. The caller adds weight * value to blend.total."""
    cdef double weight
    distance = min(distance, 1e300)
    if distance > blend.nearest + <int>NEGLIGIBLE_DISTANCE:
        return 0
    if distance < blend.nearest:
        weight = exp((distance - blend.nearest) / 2)
        blend.nearest, blend.weight, blend.total = distance, weight * blend.weight + 1, weight * blend.total
        return 1
    weight = exp((blend.nearest - distance) / 2)
    blend.weight += weight
    return weight


cdef inline double box_distance(const double* box, const double* x, int n) noexcept nogil:
    """The squared distance from the middle of a box (n lows, then n highs), in widths of the box."""
    cdef double distance = 0, offset
    cdef int axis
    for axis in range(n):
        offset = (x[axis] - box[axis]) / (box[n + axis] - box[axis]) - 0.5
        distance += offset * offset
    return distance

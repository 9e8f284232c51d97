# How an estimate is reported. It is compiled because ticks report, and cold Python would take three times as long.

# The data can tell a parameter whose deviation is at most this share of the prior's, and of the value on a log scale,
cdef double TOLD = 0.25
cdef double MOST_UNSEEN = 0.005  # and that has no more of its prior's variance in directions that are not identifiable
cdef double CLOSE = 0.02  # of a value: an interval that reaches no further is good, whatever made it so


cdef struct Coordinate:
    bint logarithmic
    double lowest, highest, prior
    double least, most  # the range of the value itself


cdef inline double value_at(const Coordinate* scale, double coordinate) noexcept:
    coordinate = clamp(coordinate, scale.lowest, scale.highest)
    return clamp(exp(coordinate) if scale.logarithmic else coordinate, scale.least, scale.most)


@cython.final
cdef class Coordinates:
    """Each parameter or its logarithm. `prior` is the deviation of one that may be anywhere in its range."""

    cdef readonly object logarithmic, low, high, prior
    cdef tuple names
    cdef Coordinate scales[MOST]

    def __init__(self, plant, logarithmic):
        ranges = np.array(list(plant.parameters.values()), float).reshape(-1, 2)
        self.names, self.logarithmic = tuple(plant.parameters), list(logarithmic)
        self.low, self.high = self.of(ranges.T)
        self.prior = (self.high - self.low) / np.sqrt(12)
        for i, (least, most) in enumerate(ranges):
            self.scales[i] = Coordinate(self.logarithmic[i], self.low[i], self.high[i], self.prior[i], least, most)

    def of(self, values):
        """The coordinates of these values."""
        return np.log(values, out=np.array(values, float), where=self.logarithmic)

    def report(self, centres, deviations, unseen=None):
        """The estimates by name, from the coordinates' means and deviations.

        `unseen` is the share of each prior's variance that lies in directions that the data cannot see.
        """
        return {
            name: self.estimate(&self.scales[i], centres[i], deviations[i], 0 if unseen is None else unseen[i])
            for i, name in enumerate(self.names)
        }

    cdef estimate(self, const Coordinate* scale, double centre, double deviation, double unseen):
        deviation = min(deviation, scale.prior)
        cdef double value = value_at(scale, centre), reach = NORMAL_95 * deviation
        cdef double low = value_at(scale, centre - reach), high = value_at(scale, centre + reach)
        cdef double told = TOLD * (min(scale.prior, 1) if scale.logarithmic else scale.prior)
        cdef bint close = (high - low) / 2 <= CLOSE * fabs(value)
        cdef bint cannot_tell = (deviation > told or unseen > MOST_UNSEEN) and not close
        return ParameterEstimate(
            value=value,
            deviation=deviation * value if scale.logarithmic else deviation,
            interval=(low, high),
            cannot_tell=cannot_tell,
            at_limit=min(centre - scale.lowest, scale.highest - centre) <= (0 if cannot_tell else deviation),
        )

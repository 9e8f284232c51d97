# How fast each parameter drifts, as a random walk. If the rate is right, a filter's corrections are uncorrelated;
# under faster drift they keep their sign. So the rate climbs the likelihood, as in Benveniste's adaptive step size.

cdef double DRIFT_LEARNING = 2  # how far the rate moves in one memory of the filter, for a trend of twice its variance
# Squares of a trend, in its variances. It takes more to begin to drift than to go on.
cdef double FIRST_TREND = 2.5
cdef double USUAL_TREND = 0.9
cdef double STEEPEST_TREND = 12  # a larger one counts no more, since it is a jump


cdef inline void learn_drift(Drift* drift, double correction, double before, double after, double calm) noexcept nogil:
    """Adapt the rate, after a reading has corrected the parameter and taken its variance from `before` to `after`."""
    if not 0 < after < before:
        return
    cdef double kept = after / before, forgetting = max(drift.rate / before, 1 / calm)
    drift.trend = kept * drift.trend + correction
    drift.chance = kept * kept * drift.chance + before - after
    cdef double usual = USUAL_TREND + (FIRST_TREND - USUAL_TREND) * (1 - drift.rate / (before * forgetting))
    cdef double excess = min(drift.trend * drift.trend, STEEPEST_TREND * drift.chance) - usual * drift.chance
    drift.rate = clamp(drift.rate + DRIFT_LEARNING * forgetting * (1 - kept) * excess, 0, after / 4)


cdef inline double lag_variance(const Drift* drift) noexcept nogil:
    """The square of how far the filter trails a parameter that drifts.

    Wear is steadier than a random walk, so the filter trails it by about its trend.
    """
    return drift.trend * drift.trend if drift.rate > 0 else 0

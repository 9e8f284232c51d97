# A controller's linear law in a free run: where the run's outputs leave the recorded ones, its inputs do too. Such a
# difference from the record is a "shift". rtsid/identify/feedback.py says why, and finds the law.

cdef enum:
    REMEMBERED = 128  # rows: a power of two, and no fewer than a model's longest delay and taps


@cython.final
cdef class Feedback:
    """`laws` is (inputs, lags, outputs + 1): the weights of the outputs, then of that input.

    No law acts on an input that is at `low` or `high`. `by_output` and `by_input` are the coefficients of an ARX model,
    the pilot, as (lags, outputs, signals).
    """

    cdef const double[:, :, ::1] laws
    cdef const double[:, :, :] by_output, by_input
    cdef const double[::1] low, high
    cdef double[:, :, ::1] shifts  # by row, for the outputs, the effects and the inputs: a value, then its gradient
    cdef Py_ssize_t free
    cdef int ny, traced

    def __init__(self, laws, low, high, by_output, by_input):
        self.laws, self.low, self.high, self.ny = laws, low, high, laws.shape[2] - 1
        self.by_output, self.by_input = by_output, by_input

    cdef Feedback fresh(self, int traced):
        """A copy with room for one pass, so that passes in several threads share nothing."""
        cdef Feedback copy = Feedback.__new__(Feedback)
        copy.laws, copy.low, copy.high, copy.ny = self.laws, self.low, self.high, self.ny
        copy.by_output, copy.by_input, copy.traced = self.by_output, self.by_input, traced
        copy.shifts = np.empty((REMEMBERED, 2 * self.ny + self.laws.shape[0], 1 + traced))
        return copy

    cdef inline double* output(self, Py_ssize_t row, int i) noexcept nogil:
        return &self.shifts[row & (REMEMBERED - 1), i, 0]

    cdef inline double* input(self, Py_ssize_t row, int i) noexcept nogil:
        return self.output(row, 2 * self.ny + i)

    cdef inline double* effect(self, Py_ssize_t row, int i) noexcept nogil:
        return self.output(row, self.ny + i)

    cdef void discount(self, Py_ssize_t row, int i, double* predicted, double* gradient, double scale) noexcept nogil:
        """Take out of a prediction, and its gradient, the effect that the pilot gives the inputs' shifts."""
        cdef int j, lag, width = 1 + self.traced
        cdef double* effect = self.effect(row, i)
        memset(effect, 0, width * sizeof(double))
        for lag in range(min(self.by_output.shape[0], row - self.free)):
            for j in range(self.ny):
                axpy(self.by_output[lag, i, j], self.effect(row - 1 - lag, j), effect, width)
        for lag in range(min(self.by_input.shape[0], row - self.free)):
            for j in range(self.laws.shape[0]):
                if self.by_input[lag, i, j] != 0:
                    axpy(self.by_input[lag, i, j], self.input(row - 1 - lag, j), effect, width)
        predicted[0] -= effect[0]
        axpy(-scale, effect + 1, gradient, self.traced)

    cdef void answer(self, Py_ssize_t row, const double* recorded) noexcept nogil:
        """Shift this row's inputs, once its outputs' shifts are in."""
        cdef int i, j, lag, width = 1 + self.traced
        cdef double* shift
        for i in range(self.laws.shape[0]):
            shift = self.input(row, i)
            memset(shift, 0, width * sizeof(double))
            if not self.low[i] < recorded[i] < self.high[i]:
                continue
            for lag in range(min(self.laws.shape[1], row + 1 - self.free)):
                for j in range(self.ny):
                    axpy(self.laws[i, lag, j], self.output(row - lag, j), shift, width)
                if lag:
                    axpy(self.laws[i, lag, self.ny], self.input(row - lag, i), shift, width)
            if not self.low[i] <= recorded[i] + shift[0] <= self.high[i]:
                shift[0] = (self.high[i] if shift[0] > 0 else self.low[i]) - recorded[i]
                memset(shift + 1, 0, self.traced * sizeof(double))

# The one interface to dynamics:
#
#     x[k + 1] = advance(x[k], taps[k])        y[k] = y_centre + y_scale read(x[k], taps[k])
#
# A tap is one input at one lag. Past inputs are known exactly, so a filter leaves them out of its `order` states.
# `step` and `output` append them to x, for a caller that wants one flat state.
#
# Derivatives, here "slopes", are in forward mode. A "table" holds sensitivities: it has a row for each state, and
# `width` columns, one for each quantity that is differentiated by.

cimport cython
from rtsid._trees cimport FrozenForest

cdef enum:
    MOST_SIGNALS = 16

cdef enum:  # the columns of the noise table, which has a row for each output
    MEASUREMENT, PROCESS, LOAD, PERSISTENCE

cdef enum Slopes:
    NO_SLOPES
    SMOOTH_SLOPES  # all that a filter needs: without those of trees, which jump from leaf to leaf
    ALL_SLOPES


cdef class Memory:
    cdef list blocks

    cdef double* reserve(self, Py_ssize_t size) except NULL


cdef class StateSpace(Memory):
    cdef readonly int order, n_loads  # the last of the `order` states are loads, and then any context
    cdef readonly int n_states, n_inputs, n_outputs, n_weights
    cdef readonly int history  # the rows that `start` reads
    cdef readonly tuple depths  # for each input, how many of its past values a flat state has
    cdef readonly bint latent  # past outputs alone do not give the state
    cdef int n_taps
    cdef bint shows_state  # the outputs are the first states, as they stand
    cdef bint curved_sensor
    cdef const int[::1] tap_inputs, tap_lags, tap_places, past_starts
    cdef const double[::1] y_centre, y_scale, own_weights
    cdef const double[:, ::1] own_noise
    cdef const double* weights  # a fit points these two at the values that it is trying
    cdef const double* noise
    cdef const int* columns  # during a fit: for each weight, its column in a table, or -1
    cdef double* taps
    cdef double* A  # order by order
    cdef double* B  # order by taps
    cdef double* C  # outputs by order
    cdef double* D  # outputs by taps
    cdef double* tables

    # What a kind of dynamics defines. Slopes refer to the latest `advance` or `read`.
    cdef bint start(self, const double* y, Py_ssize_t first, Py_ssize_t row, double* x,
                    double* variances) noexcept nogil
    cdef int advance(self, double* x, Slopes slopes) except -1 nogil
    cdef void read(self, const double* x, double* y, Slopes slopes) noexcept nogil
    cdef void disturb(self, double* covariance) noexcept nogil
    cdef void carry(self, const double* table, double* following, int width) noexcept nogil
    cdef void fill_B(self) noexcept nogil
    cdef int trace(self, const int[::1] columns) except -1
    cdef void advance_by_weights(self, double* table, int width) noexcept nogil
    cdef void read_by_weights(self, double* rows, int width) noexcept nogil

    # What all kinds share.
    cdef void multiply(self, double scale, const double* left, const double* right, bint adding, double* product,
                       int rows, int inner, int width) noexcept nogil
    cdef void scatter(self, double scale, const double* values, int weight, int count, double* row) noexcept nogil
    cdef void take_taps(self, const double* u, Py_ssize_t first, Py_ssize_t row) noexcept nogil
    cdef void take_flat_taps(self, const double* state, const double* u) noexcept nogil
    cdef void place_taps(self, const double* by_tap, int rows, double* by_state, double* by_input) noexcept nogil
    cdef int step_into(self, double* state, const double* u, double* A, double* B) except -1 nogil
    cdef void output_into(self, const double* state, const double* u, double* y, double* C, double* D) noexcept nogil


cdef class Narx(StateSpace):
    cdef readonly int n_features
    cdef int lags, taps_each, hidden, input_knots, sensor_knots, first_step, first_tap
    cdef int mixing_at, hidden_at, inputs_at, sensors_at
    cdef const int[::1] angles
    cdef const int[:, ::1] factors  # for each product, two earlier features
    cdef const double[::1] y_step, u_centre, u_scale
    cdef const double[:, ::1] limits
    cdef FrozenForest forest
    cdef double* features
    cdef double* scaled_taps
    cdef double* tap_slopes
    cdef double* units
    cdef double* unit_slopes
    cdef double* slopes  # of each output's increment, by feature
    cdef double[MOST_SIGNALS] levels
    cdef double[MOST_SIGNALS] gains, rests, mobilities  # of a context. Without one, they change nothing
    cdef bint[MOST_SIGNALS] stopped

    cdef void gather(self, const double* z) noexcept nogil
    cdef void differentiate(self, int output) noexcept nogil
    cdef void differentiate_trees(self) noexcept nogil


@cython.final
cdef class KalmanFilter(Memory):
    cdef StateSpace system
    cdef bint exact  # the readings are the state, so no covariance is kept
    cdef double* x
    cdef double* covariance
    cdef double* spare
    cdef double* gain  # order by outputs: what the latest `correct` did with each innovation
    cdef double[MOST_SIGNALS] expected  # the scaled outputs before the correction

    cdef void start(self, const double* y, const unsigned char* measured, const double* u, Py_ssize_t first,
                    Py_ssize_t row) noexcept nogil
    cdef void predict_covariance(self) noexcept nogil
    cdef void correct(self, const double* y, const unsigned char* measured, bint keeps_gain) noexcept nogil

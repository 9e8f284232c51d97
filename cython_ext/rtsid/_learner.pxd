cdef int read_vector(object value, double* out, Py_ssize_t n, str name) except -1
cdef int read_readings(object value, double* out, Py_ssize_t n, str name) except -1
cdef object read_rows(object value, Py_ssize_t width, str name)


cdef class Learner:
    cdef readonly int n_inputs, n_outputs
    cdef list _state
    cdef double* _x
    cdef double* _y

    cdef void* reserve(self, Py_ssize_t count, Py_ssize_t size=*) except NULL
    # These trust their caller: x holds n_inputs finite numbers and y n_outputs.
    cdef void learn(self, const double* x, const double* y) noexcept nogil
    cdef void predict(self, const double* x, double* y) noexcept nogil


cdef class RLS(Learner):
    cdef readonly double forgetting
    cdef int width  # regressors: the constant, then the inputs
    cdef double* error  # of the last sample learned, before it was learned
    cdef double* _factor
    cdef double* _sample
    cdef double* _magnitude
    cdef double* _floor
    cdef double* _weights
    cdef bint _solved

    cdef const double* solution(self) noexcept nogil  # n_outputs rows of width
    cdef void clear(self) noexcept nogil

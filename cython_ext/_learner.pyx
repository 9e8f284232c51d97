"""What every learner shares (checked input, fixed memory, copying), and recursive least squares."""

cimport numpy as cnp
from cpython.float cimport PyFloat_AS_DOUBLE, PyFloat_Check
from libc.math cimport fabs
from libc.stdint cimport int64_t, uint32_t
from libc.string cimport memcpy, memset
from linalg cimport dot, factor_size, factor_solve, factor_update

import numpy as np

from rtsid.errors import InputError

cnp.import_array()

cdef double LARGEST = 1e60  # sums of fourth powers must not overflow
cdef double INFORMATION_FLOOR = 1e-3  # under forgetting, the share of its peak that a pivot keeps
cdef Py_ssize_t ROWS_BETWEEN_SIGNALS = 1024
cdef Py_ssize_t MOST_BYTES = 1 << 30

cdef extern from "Python.h":
    int PyErr_CheckSignals() except -1


cdef cnp.ndarray as_doubles(object value, str name):
    try:
        array = np.asarray(value)
        if array.dtype.kind in "biufO":
            return np.require(array, np.float64, "CAE")
    except (TypeError, ValueError, OverflowError):
        pass
    raise InputError(f"{name} must be an array of real numbers, not {value!r:.60}")


cdef Py_ssize_t first_unusable(const double* values, Py_ssize_t n) noexcept nogil:
    cdef Py_ssize_t i
    for i in range(n):
        if not fabs(values[i]) <= LARGEST:
            return i
    return -1


cdef object unusable(str place, double value):
    return InputError(f"{place} is {value}, but every value must be finite and within ±{LARGEST:g}")


cdef bint copy_directly(object value, double* out, Py_ssize_t n) noexcept:
    """Copy the usual kinds of argument without making an array. False for any other."""
    cdef cnp.ndarray array
    cdef Py_ssize_t i
    if cnp.PyArray_CheckExact(value):
        array = <cnp.ndarray>value
        if cnp.PyArray_NDIM(array) != 1 or cnp.PyArray_DIM(array, 0) != n:
            return False
        if cnp.PyArray_TYPE(array) != cnp.NPY_DOUBLE or not cnp.PyArray_ISBEHAVED_RO(array):
            return False
        for i in range(n):
            out[i] = (<double*>cnp.PyArray_GETPTR1(array, i))[0]
        return True
    if PyFloat_Check(value) and n == 1:
        out[0] = PyFloat_AS_DOUBLE(value)
        return True
    if (type(value) is list or type(value) is tuple) and len(value) == n:
        for i in range(n):
            item = value[i]
            if PyFloat_Check(item):
                out[i] = PyFloat_AS_DOUBLE(item)
            elif type(item) is int and item.bit_length() < 64:
                out[i] = item
            else:
                return False
        return True
    return False


cdef int copy_vector(object value, double* out, Py_ssize_t n, str name) except -1:
    cdef cnp.ndarray array
    if not copy_directly(value, out, n):
        array = as_doubles(value, name)
        if array.size != n:
            raise InputError(f"{name} must have length {n}, not {array.size}")
        if n > 1 and n not in np.shape(array):
            raise InputError(f"{name} must be one row of length {n}, not of shape {np.shape(array)}")
        memcpy(out, cnp.PyArray_DATA(array), n * sizeof(double))
    return 0


cdef int read_vector(object value, double* out, Py_ssize_t n, str name) except -1:
    """Copy n finite numbers from an array, a sequence or a scalar, or raise InputError."""
    copy_vector(value, out, n, name)
    cdef Py_ssize_t bad = first_unusable(out, n)
    if bad >= 0:
        raise unusable(f"{name}[{bad}]", out[bad])
    return 0


cdef int read_readings(object value, double* out, Py_ssize_t n, str name) except -1:
    """The same as `read_vector`, but NaN passes: it stands for a reading that was not taken."""
    cdef Py_ssize_t i
    copy_vector(value, out, n, name)
    for i in range(n):
        if fabs(out[i]) > LARGEST:
            raise unusable(f"{name}[{i}]", out[i])
    return 0


cdef object read_rows(object value, Py_ssize_t width, str name):
    """A C-contiguous (n, width) array of finite doubles, or InputError. A single column may be flat."""
    cdef cnp.ndarray array = as_doubles(value, name)
    if array.ndim == 1 and (width == 1 or array.size == 0):
        array = array.reshape(array.size, width)
    if array.ndim != 2 or array.shape[1] != width:
        raise InputError(f"{name} must have shape (n, {width}), not {np.shape(array)}")
    cdef const double* values = <double*>cnp.PyArray_DATA(array)
    cdef Py_ssize_t bad = first_unusable(values, array.size)
    if bad >= 0:
        raise unusable(f"{name}[{bad // width}, {bad % width}]", values[bad])
    return array


cdef tuple sparse_copy(cnp.ndarray block):
    """A block's length, and the places and values of its words that are not zero: few are, until trees have grown."""
    places = np.flatnonzero(block)
    return len(block), places.astype(np.uint32).tobytes(), block[places].tobytes()


cdef int restore(cnp.ndarray block, bytes places, bytes words) except -1:
    """Undoes `sparse_copy`."""
    cdef int64_t* memory = <int64_t*>cnp.PyArray_DATA(block)
    cdef const uint32_t* place = <const uint32_t*><const char*>places
    cdef const int64_t* word = <const int64_t*><const char*>words
    cdef size_t i, length = len(block)
    memset(memory, 0, length * sizeof(int64_t))
    for i in range(min(len(places) // sizeof(uint32_t), len(words) // sizeof(int64_t))):
        if place[i] < length:
            memory[place[i]] = word[i]
    return 0


cdef class Learner:
    """Online regression. A subclass keeps all that it learns in memory from `reserve`."""

    def __init__(self, int n_inputs, int n_outputs):
        self.n_inputs, self.n_outputs, self._state = n_inputs, n_outputs, []
        self._x = <double*>self.reserve(n_inputs)
        self._y = <double*>self.reserve(n_outputs)

    cdef void* reserve(self, Py_ssize_t count, Py_ssize_t size=sizeof(double)) except NULL:
        """Zeroed memory that lives, and is copied, with the learner."""
        if self.nbytes + <double>count * size > MOST_BYTES:
            raise InputError(f"this {type(self).__name__} would need more than 1 GiB: make it smaller")
        # Filled, not calloc'd, so that no sample pays for the first touch of a page.
        cdef cnp.ndarray block = np.full((count * size + 7) // 8, 0, np.int64)
        self._state.append(block)
        return cnp.PyArray_DATA(block)

    cdef void learn(self, const double* x, const double* y) noexcept nogil:
        pass

    cdef void predict(self, const double* x, double* y) noexcept nogil:
        pass

    @property
    def nbytes(self):
        """The memory held, which is fixed at construction."""
        return sum([block.nbytes for block in self._state])

    def learn_one(self, x, y):
        """Learn from one sample. A bad one raises InputError and changes nothing."""
        read_vector(x, self._x, self.n_inputs, "x")
        read_vector(y, self._y, self.n_outputs, "y")
        self.learn(self._x, self._y)

    def predict_one(self, x):
        """The outputs at x, as an array of shape (n_outputs,)."""
        cdef cnp.npy_intp length = self.n_outputs
        cdef cnp.ndarray y = cnp.PyArray_SimpleNew(1, &length, cnp.NPY_DOUBLE)
        read_vector(x, self._x, self.n_inputs, "x")
        self.predict(self._x, <double*>cnp.PyArray_DATA(y))
        return y

    def learn_many(self, X, Y):
        """Learn from each row in order. One bad row raises InputError before any is learned."""
        cdef cnp.ndarray inputs = read_rows(X, self.n_inputs, "X"), outputs = read_rows(Y, self.n_outputs, "Y")
        cdef Py_ssize_t k
        if len(inputs) != len(outputs):
            raise InputError(f"X has {len(inputs)} rows, but Y has {len(outputs)}")
        for k in range(len(inputs)):
            self.learn(<double*>cnp.PyArray_GETPTR1(inputs, k), <double*>cnp.PyArray_GETPTR1(outputs, k))
            if k % ROWS_BETWEEN_SIGNALS == 0:
                PyErr_CheckSignals()

    def predict_many(self, X):
        """The outputs at each row, as an array of shape (n, n_outputs)."""
        cdef cnp.ndarray inputs = read_rows(X, self.n_inputs, "X"), outputs = np.empty((len(inputs), self.n_outputs))
        cdef Py_ssize_t k
        for k in range(len(inputs)):
            self.predict(<double*>cnp.PyArray_GETPTR1(inputs, k), <double*>cnp.PyArray_GETPTR1(outputs, k))
            if k % ROWS_BETWEEN_SIGNALS == 0:
                PyErr_CheckSignals()
        return outputs

    def __getstate__(self):
        return [sparse_copy(block) for block in self._state]

    def __setstate__(self, state):
        if [length for length, _, _ in state] != [len(block) for block in self._state]:
            raise InputError(f"this state belongs to another kind or size of {type(self).__name__}")
        for block, (_, places, words) in zip(self._state, state):
            restore(block, places, words)


cdef class RLS(Learner):
    """Recursive least squares (RLS) as a QR factorisation: no covariance is formed, and no initial one biases it."""

    def __init__(self, int n_inputs, int n_outputs=1, double forgetting=1.0):
        Learner.__init__(self, n_inputs, n_outputs)
        self.forgetting, self.width = forgetting, n_inputs + 1
        self._factor = <double*>self.reserve(factor_size(self.width, n_outputs))
        self._sample = <double*>self.reserve(self.width + n_outputs)
        self._magnitude = <double*>self.reserve(self.width)
        self._floor = <double*>self.reserve(self.width)
        self._weights = <double*>self.reserve(self.width * n_outputs)
        self.error = self._sample + self.width

    cdef void learn(self, const double* x, const double* y) noexcept nogil:
        cdef double* pivot = self._factor
        cdef int i
        self._sample[0] = 1
        for i in range(self.n_inputs):
            self._sample[i + 1] = x[i]
            self._magnitude[i + 1] = max(self._magnitude[i + 1], fabs(x[i]))
        memcpy(self.error, y, self.n_outputs * sizeof(double))
        if self.forgetting < 1:
            # A direction that is no longer excited keeps a share of what was known about it, and so cannot wind up.
            for i in range(self.width):
                self._floor[i] = max(self._floor[i], INFORMATION_FLOOR * pivot[0])
                pivot[0] = max(self.forgetting * pivot[0], self._floor[i])
                pivot += self.width + self.n_outputs - i
        factor_update(self._factor, self.width, self.n_outputs, self._sample, 1, self._magnitude)
        self._solved = False

    cdef const double* solution(self) noexcept nogil:
        """The weights, which are solved for only when they are asked for."""
        if not self._solved:
            factor_solve(self._factor, self.width, self.n_outputs, self._weights)
            self._solved = True
        return self._weights

    cdef void predict(self, const double* x, double* y) noexcept nogil:
        cdef const double* weights = self.solution()
        cdef int k
        for k in range(self.n_outputs):
            y[k] = weights[k * self.width] + dot(weights + k * self.width + 1, x, self.n_inputs)

    cdef void clear(self) noexcept nogil:
        memset(self._factor, 0, factor_size(self.width, self.n_outputs) * sizeof(double))
        memset(self._magnitude, 0, self.width * sizeof(double))
        memset(self._floor, 0, self.width * sizeof(double))
        self._solved = False

    def reset(self):
        """Forget everything."""
        self.clear()

    def _solution(self):
        cdef cnp.ndarray weights = np.empty((self.n_outputs, self.width))
        memcpy(cnp.PyArray_DATA(weights), self.solution(), weights.nbytes)
        return weights

    def __setstate__(self, state):
        Learner.__setstate__(self, state)
        self._solved = False

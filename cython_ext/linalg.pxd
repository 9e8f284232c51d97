# Small dense linear algebra, inlined into each kernel that cimports it.
#
# A "triangle" is the upper triangle of a symmetric matrix, packed row by row: row i holds columns i to n - 1.

from libc.math cimport fabs


cdef inline int triangle_size(int n) noexcept nogil:
    return n * (n + 1) // 2


cdef inline int triangle_at(int n, int row, int column) noexcept nogil:
    """Index of an entry with row <= column."""
    return row * (2 * n - row - 1) // 2 + column


cdef inline double clamp(double value, double low, double high) noexcept nogil:
    return low if value < low else high if value > high else value


cdef inline double dot(const double* a, const double* b, Py_ssize_t n) noexcept nogil:
    # Four sums, since a compiler may not reorder one.
    cdef double s0 = 0, s1 = 0, s2 = 0, s3 = 0
    cdef Py_ssize_t i, whole = n & ~3
    for i in range(0, whole, 4):
        s0 += a[i] * b[i]
        s1 += a[i + 1] * b[i + 1]
        s2 += a[i + 2] * b[i + 2]
        s3 += a[i + 3] * b[i + 3]
    for i in range(whole, n):
        s0 += a[i] * b[i]
    return (s0 + s2) + (s1 + s3)


cdef inline void axpy(double scale, const double* x, double* y, Py_ssize_t n) noexcept nogil:
    """y += scale * x."""
    cdef Py_ssize_t i
    for i in range(n):
        y[i] += scale * x[i]


cdef inline void outer(const double* v, int n, double* triangle) noexcept nogil:
    """triangle = v v'."""
    cdef Py_ssize_t i, j
    cdef double left
    for i in range(n):
        left = v[i]
        for j in range(n - i):
            triangle[j] = left * v[i + j]
        triangle += n - i


cdef inline double eliminate(double* triangle, int n) noexcept nogil:
    """Cholesky without square roots (LDL'), in place, of the Gram matrix of [regressors, target]. O(n^3 / 6).

    Returns the residual sum of squares. Each row is left as the inverse of its pivot followed by the eliminated
    entries. A regressor that earlier ones explain to within rounding gets the inverse 0. At most 256 rows.
    """
    cdef double[256] diagonal
    cdef double* row = triangle
    cdef double* below
    cdef double inverse
    cdef Py_ssize_t i, j
    for i in range(n):
        diagonal[i] = row[0]
        row += n - i
    row = triangle
    for i in range(n - 1):
        inverse = 1 / row[0] if row[0] > 1e-12 * diagonal[i] else 0
        row[0] = inverse
        below = row + n - i
        for j in range(1, n - i):
            axpy(-inverse * row[j], row + j, below, n - i - j)
            below += n - i - j
        row += n - i
    return max(row[0], 1e-12 * diagonal[n - 1])


cdef inline void substitute(const double* eliminated, int n, int used, double* weights) noexcept nogil:
    """After `eliminate`: the least-squares weights of the first `used` regressors. O(used^2 / 2)."""
    cdef const double* row
    cdef int i
    for i in range(used - 1, -1, -1):
        row = eliminated + triangle_at(n, i, i)
        weights[i] = row[0] * (row[n - 1 - i] - dot(row + 1, weights + i + 1, used - 1 - i))


# A "factor" is a least-squares problem with p regressors and m targets, kept as U'DU with U unit upper triangular:
# the first p rows of a triangle of order p + m, with D on the diagonal. All zeros is the empty problem.

cdef inline int factor_size(int p, int m) noexcept nogil:
    return triangle_size(p) + p * m


cdef inline double factor_update(
    double* factor, int p, int m, double* sample, double weight, const double* magnitude
) noexcept nogil:
    """Adds sample = [regressors, targets] by Gentleman's Givens rotations without square roots. O(p^2 / 2 + p m).

    This is the QR form of recursive least squares. The targets are replaced by their errors before the update. An
    error's square, times the value returned, is what the sample adds to the residual sum of squares. What is left of
    regressor i after the earlier ones is taken for rounding when it is tiny beside magnitude[i].
    """
    cdef Py_ssize_t i, j, rest
    cdef double lead, pivot, inverse, kept, gain, entry
    for i in range(p):
        rest = p + m - i
        lead = sample[0]
        pivot = factor[0] + weight * lead * lead
        if fabs(lead) > 1e-11 * magnitude[i] and pivot > 1e-300:
            inverse = 1 / pivot
            kept = factor[0] * inverse
            gain = weight * lead * inverse
            weight *= kept
            factor[0] = pivot
            for j in range(1, rest):
                entry = factor[j]
                factor[j] = kept * entry + gain * sample[j]
                sample[j] -= lead * entry
        factor += rest
        sample += 1
    return weight


cdef inline void factor_solve(const double* factor, int p, int m, double* weights) noexcept nogil:
    """The least-squares weights, m rows of p. O(m p^2 / 2)."""
    cdef const double* row
    cdef int i, k
    for i in range(p - 1, -1, -1):
        row = factor + triangle_at(p + m, i, i)
        for k in range(m):
            weights[k * p + i] = row[p - i + k] - dot(row + 1, weights + k * p + i + 1, p - 1 - i)

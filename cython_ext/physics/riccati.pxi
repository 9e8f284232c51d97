# Linear-quadratic gains in microseconds and without allocation, so that a controller can follow the parameters on the
# tick. Designs that run off the tick use SciPy's solver.

cdef int MOST_DOUBLINGS = 40  # a horizon of 10^12 samples
cdef double RICCATI_TOLERANCE = 1e-12  # of the solution's trace


cdef void multiply(const double* a, bint turn_a, const double* b, bint turn_b, double* out, int n) noexcept nogil:
    """out += a @ b for square matrices, each transposed if asked."""
    cdef int i, j, k
    cdef double factor
    for i in range(n):
        for k in range(n):
            factor = a[k * n + i] if turn_a else a[i * n + k]
            for j in range(n):
                out[i * n + j] += factor * (b[j * n + k] if turn_b else b[k * n + j])


cdef void solve_with_identity_added(const double* a, const double* b, double* first, double* second,
                                    int n) noexcept nogil:
    """Multiply two square matrices by the inverse of I + a @ b, by Gauss-Jordan elimination with pivoting."""
    cdef double matrix[MOST * MOST]
    cdef double* parts[3]
    cdef double* part
    cdef int i, j, column, best
    cdef double factor
    parts[0], parts[1], parts[2] = matrix, first, second
    for i in range(n * n):
        matrix[i] = i % (n + 1) == 0
    multiply(a, False, b, False, matrix, n)
    for column in range(n):
        best = column
        for i in range(column + 1, n):
            if fabs(matrix[i * n + column]) > fabs(matrix[best * n + column]):
                best = i
        factor = 1 / matrix[best * n + column]
        for part in parts:
            for j in range(n):
                part[best * n + j], part[column * n + j] = part[column * n + j], factor * part[best * n + j]
        for i in range(n):
            if i != column:
                factor = -matrix[i * n + column]
                for part in parts:
                    axpy(factor, part + column * n, part + i * n, n)


cdef bint lqr_gains(const double* A, const double* B, const double* q, const double* r, double* gains, int n,
                    int m) noexcept nogil:
    """K such that u = -K z minimises the sum of z' Q z + u' R u, with diagonals q and r. False if none is stable.

    The discrete algebraic Riccati equation is solved by the structure-preserving doubling algorithm: O(n^3) a step.
    """
    cdef int i, j, k
    cdef size_t size = n * n * sizeof(double)
    cdef double a[MOST * MOST]
    cdef double reach[MOST * MOST]
    cdef double g[MOST * MOST]
    cdef double cost[MOST * MOST]
    cdef double solved_a[MOST * MOST]
    cdef double solved_g[MOST * MOST]
    cdef double product[MOST * MOST]
    cdef double before
    memcpy(a, A, size)
    memset(reach, 0, size)
    memset(cost, 0, size)
    for i in range(n):
        cost[i * n + i] = q[i]
        for j in range(n):
            for k in range(m):
                reach[i * n + j] += B[i * m + k] * B[j * m + k] / r[k]
    memcpy(g, reach, size)
    for _ in range(MOST_DOUBLINGS):
        before = trace(cost, n)
        memcpy(solved_a, a, size)
        memcpy(solved_g, g, size)
        solve_with_identity_added(g, cost, solved_a, solved_g, n)
        memset(product, 0, size)
        multiply(cost, False, solved_a, False, product, n)
        multiply(a, True, product, False, cost, n)
        memset(product, 0, size)
        multiply(a, False, solved_g, False, product, n)
        multiply(product, False, a, True, g, n)
        memset(product, 0, size)
        multiply(a, False, solved_a, False, product, n)
        memcpy(a, product, size)
        if isfinite(trace(cost, n)) and fabs(trace(cost, n) - before) <= RICCATI_TOLERANCE * before:
            break
    else:
        return False
    memcpy(solved_a, A, size)  # K = R^-1 B' X (I + B R^-1 B' X)^-1 A
    solve_with_identity_added(reach, cost, solved_a, solved_g, n)
    memset(product, 0, size)
    multiply(cost, False, solved_a, False, product, n)
    memset(gains, 0, m * n * sizeof(double))
    for k in range(m):
        for i in range(n):
            axpy(B[i * m + k] / r[k], product + i * n, gains + k * n, n)
    return True


cdef inline double trace(const double* matrix, int n) noexcept nogil:
    cdef double total = 0
    cdef int i
    for i in range(n):
        total += matrix[i * n + i]
    return total

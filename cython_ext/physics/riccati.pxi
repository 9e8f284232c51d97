# Linear-quadratic gains in microseconds, so that a controller can follow the parameters on the tick.

cdef int MOST_DOUBLINGS = 40  # a horizon of 10^12 samples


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


def lqr_gains(A, B, state_cost, input_cost):
    """K such that u = -K z minimises the sum of z' Q z + u' R u, with Q and R diagonal. None if none stabilises.

    The Riccati equation is solved by the structure-preserving doubling algorithm: O(n^3) a doubling.
    """
    cdef int i, j, k, n = len(A), m = len(input_cost)
    cdef size_t size = n * n * sizeof(double)
    cdef double q[MOST]
    cdef double r[MOST]
    cdef double a[MOST * MOST]
    cdef double reach[MOST * MOST]
    cdef double g[MOST * MOST]
    cdef double cost[MOST * MOST]
    cdef double solved_a[MOST * MOST]
    cdef double solved_g[MOST * MOST]
    cdef double product[MOST * MOST]
    cdef double before
    A, B = read_rows(A, n, "A"), read_rows(B, m, "B")
    if max(n, m) > MOST or len(B) != n:
        raise InputError(f"A and B must have the same number of rows, at most {MOST}.")
    read_vector(state_cost, q, n, "the state cost")
    read_vector(input_cost, r, m, "the input cost")
    memcpy(a, data(A), size)
    memset(reach, 0, size)
    memset(cost, 0, size)
    for i in range(n):
        cost[i * n + i] = q[i]
        for j in range(n):
            for k in range(m):
                reach[i * n + j] += data(B)[i * m + k] * data(B)[j * m + k] / r[k]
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
        if isfinite(trace(cost, n)) and fabs(trace(cost, n) - before) <= 1e-12 * before:
            break
    else:
        return None
    memcpy(solved_a, data(A), size)  # K = R^-1 B' X (I + B R^-1 B' X)^-1 A
    solve_with_identity_added(reach, cost, solved_a, solved_g, n)
    memset(product, 0, size)
    multiply(cost, False, solved_a, False, product, n)
    cdef cnp.ndarray gains = np.zeros((m, n))
    for k in range(m):
        for i in range(n):
            axpy(data(B)[i * m + k] / r[k], product + i * n, data(gains) + k * n, n)
    return gains


cdef inline double trace(const double* matrix, int n) noexcept nogil:
    cdef double total = 0
    cdef int i
    for i in range(n):
        total += matrix[i * n + i]
    return total

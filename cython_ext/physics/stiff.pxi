# The exponential Rosenbrock-Euler method (Hochbruck and Ostermann): z += h phi(h J) f, with phi(x) = (exp(x) - 1) / x.
# It is exact for linear equations, however fast they are.

cdef enum:
    TAYLOR_TERMS = 8
    MOST_SQUARINGS = 60

cdef double SMALL_NORM = 0.125  # of a matrix whose exponential those terms give


cdef int exponential_step(Formula rate, double* point, const double* u, double h) except -1:
    """Moves the state in point = (z, p). By scaling and squaring of exp([[h J, h f], [0, 0]]) - 1."""
    cdef double value[MOST]
    cdef double column[MOST]
    cdef double matrix[MOST * (MOST + 1)]
    cdef double growth[MOST * (MOST + 1)]
    cdef double product[MOST * (MOST + 1)]
    cdef double norm = 0, total
    cdef int i, j, k, order, squarings = 0, n = rate.states, width = n + 1
    rate.at(point, u, point + n, value)
    for j in range(n):
        rate.slope(point, u, value, j, column)
        total = 0
        for i in range(n):
            matrix[i * width + j] = column[i]
            total += fabs(column[i]) * (rate.high[j] - rate.low[j]) / (rate.high[i] - rate.low[i])
        norm, matrix[j * width + n] = max(norm, total), value[j]
    while norm * h > SMALL_NORM and squarings < MOST_SQUARINGS:
        h, squarings = h / 2, squarings + 1
    for k in range(n * width):
        growth[k] = matrix[k] * h / TAYLOR_TERMS
    for order in range(TAYLOR_TERMS - 1, 0, -1):
        state_product(matrix, growth, 1, product, n, width)
        for k in range(n * width):
            growth[k] = (matrix[k] + product[k]) * (h / order)
    for _ in range(squarings):
        state_product(growth, growth, 1, product, n, width)
        for k in range(n * width):
            growth[k] = 2 * growth[k] + product[k]
    for i in range(n):
        point[i] += growth[i * width + n]
    if not all_finite(point, n):
        raise Diverged(f'the state of "{rate.plant.name}" grows beyond all bounds within a sample.')
    return 0

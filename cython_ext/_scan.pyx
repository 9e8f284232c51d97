"""Reads runs of plain rows from a log. It stops at any line that is not plain, which `Delimited.read` then takes."""

from cpython.conversion cimport PyOS_string_to_double
from libc.stdint cimport uint64_t

cdef double[23] POWERS_OF_TEN = [10.0**power for power in range(23)]
cdef enum:
    LONGEST_NUMBER = 40
    DAYS_UNTIL_1970 = 719469


cdef inline bint is_digit(char character) noexcept:
    return <unsigned char>(character - c"0") < 10


cdef inline const char* after_spaces(const char* at) noexcept:
    while at[0] == c" ":
        at += 1
    return at


cdef inline const char* after_number(const char* at, char mark, double* value) noexcept:
    """NULL if there is none. Up to 15 digits and a small power of ten, one division rounds correctly."""
    cdef const char* start = at
    cdef uint64_t mantissa = 0
    cdef int digits = 0, power = 0
    cdef char[LONGEST_NUMBER + 1] copy
    cdef char* end
    at += at[0] == c"-" or at[0] == c"+"
    while is_digit(at[0]):
        mantissa, digits, at = 10 * mantissa + (at[0] - c"0"), digits + 1, at + 1
    if digits and at[0] == mark:
        at += 1
        while is_digit(at[0]):
            mantissa, digits, power, at = 10 * mantissa + (at[0] - c"0"), digits + 1, power + 1, at + 1
    if not digits:
        return NULL
    if (at[0] == c"e" or at[0] == c"E") and is_digit(at[1 + (at[1] == c"-" or at[1] == c"+")]):
        at += 2
        while is_digit(at[0]):
            at += 1
    elif digits <= 15:
        value[0] = (-1 if start[0] == c"-" else 1) * (mantissa / POWERS_OF_TEN[power])
        return at
    if at - start > LONGEST_NUMBER:
        return NULL
    for digits in range(at - start):
        copy[digits] = c"." if start[digits] == mark else start[digits]
    copy[at - start] = 0
    value[0] = PyOS_string_to_double(copy, &end, NULL)
    return at


cdef inline const char* after_text(const char* at, char end) noexcept:
    while at[0] != end and at[0] != c'"' and <unsigned char>at[0] >= c" ":
        at += 1
    return at


cdef inline int two_digits(const char* at) noexcept:
    return 10 * (at[0] - c"0") + at[1] - c"0" if is_digit(at[0]) and is_digit(at[1]) else -1


cdef inline double midnight(const char* date) noexcept:
    """Seconds since 1970 for `2026-03-04`, and 0 for a date in another order."""
    cdef int year = 100 * two_digits(date) + two_digits(date + 2), month = two_digits(date + 5)
    if min(two_digits(date), two_digits(date + 2), two_digits(date + 8)) < 0 or year == 0 or not 1 <= month <= 12:
        return 0
    # Years that start in March have their leap day last.
    year, month = year - (month < 3), (month + 9) % 12
    cdef int days = 365 * year + year // 4 - year // 100 + year // 400 + (153 * month + 2) // 5 + two_digits(date + 8)
    return 86400.0 * (days - DAYS_UNTIL_1970)


cdef inline const char* after_stamp(const char* at, double* value) noexcept:
    """`2026-03-04 10:15:00.123` or with a T, in any order of date, or without one. As `cells.stamp_seconds`."""
    cdef const char* start = at
    cdef double scale = 1, fraction = 0
    while is_digit(at[0]) or at[0] == c"-" or at[0] == c"/" or at[0] == c".":
        at += 1
    at = at + 1 if 8 <= at - start <= 10 and (at[0] == c" " or at[0] == c"T") else start
    if two_digits(at) < 0 or at[2] != c":" or two_digits(at + 3) < 0 or at[5] != c":" or two_digits(at + 6) < 0:
        return NULL
    value[0] = 3600 * two_digits(at) + 60 * two_digits(at + 3) + two_digits(at + 6)
    if at - start == 11:
        value[0] += midnight(start)
    at += 8
    if at[0] == c"." and is_digit(at[1]):
        at += 1
        while is_digit(at[0]) and scale < 1e12:
            fraction, scale, at = 10 * fraction + (at[0] - c"0"), 10 * scale, at + 1
    value[0] += fraction / scale
    return at + (at[0] == c"Z")


cdef inline const char* after_row(const char* at, char separator, const char* marks, int width, double* row) noexcept:
    cdef int column
    cdef bint quoted
    cdef const char* cell_end
    for column in range(width):
        at = after_spaces(at)
        quoted = at[0] == c'"'
        if marks[column] == c":":
            at, row = after_stamp(at + quoted, row), row + 1
        elif marks[column] != c"-":
            at, row = after_number(at + quoted, marks[column], row), row + 1
        elif quoted or separator != c" " or at[0] != c"\n":
            at = after_text(at + quoted, c'"' if quoted else separator)
        else:
            return NULL
        if at == NULL or (quoted and at[0] != c'"'):
            return NULL
        cell_end = at + quoted
        at = after_spaces(cell_end)
        if column == width - 1:
            break
        if separator == c" ":
            if at == cell_end:
                return NULL
        elif at[0] == separator:
            at += 1
        else:
            return NULL
    return at + 1 if at[0] == c"\n" else NULL


def scan(bytes text not None, Py_ssize_t start, bytes separator not None, bytes marks not None, double[::1] values):
    """Fills `values` from the lines at `start`, and returns how many it wrote and where it stopped.

    `marks` has each column's decimal mark, ":" for dates or "-" for text.
    The NUL that ends a bytes object stops every loop.
    """
    cdef const char* first = text
    cdef const char* at = first + min(max(start, 0), len(text))
    cdef const char* following
    cdef int width = len(marks), numbers = width - marks.count(b"-")
    cdef char between = separator[0]
    cdef Py_ssize_t count = 0
    while count + numbers <= values.shape[0]:
        while at[0] == c"\n":
            at += 1
        if at[0] == c"#" or at[0] == c"%" or at[0] == c"/":
            break
        following = after_row(at, between, marks, width, &values[count])
        if following == NULL:
            break
        at, count = following, count + numbers
    return count, at - first

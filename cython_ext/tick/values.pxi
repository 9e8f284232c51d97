# Checking and clamping the few numbers of one sample.

from libc.math cimport isfinite


cpdef bint all_finite(values) except -1:
    cdef double value
    for value in values:
        if not isfinite(value):
            return False
    return True


cpdef list as_values(command, Py_ssize_t width):
    """None for anything but `width` finite numbers."""
    cdef double value
    cdef list values
    try:
        if type(command) is float or type(command) is int:
            command = (command,)
        elif type(command) is not list and type(command) is not tuple:
            command = np.asarray(command).ravel().tolist()
        values = [value for value in command]
    except (TypeError, ValueError, OverflowError):
        return None
    return values if len(values) == width and all_finite(values) else None


cdef class Limits:
    def __init__(self, signals):
        self.low = np.array([signal.low for signal in signals], float)
        self.high = np.array([signal.high for signal in signals], float)
        self.safe = np.array([signal.safe_value for signal in signals], float)

    cpdef list clamp(self, command):
        """None for anything but one finite number for each signal. A safe value passes, even outside the limits."""
        cdef list values = as_values(command, self.low.shape[0])
        cdef Py_ssize_t i
        if values is not None:
            for i in range(len(values)):
                if <double>values[i] != self.safe[i]:
                    values[i] = min(max(<double>values[i], self.low[i]), self.high[i])
        return values

    cdef Py_ssize_t first_outside(self, values) except -2:
        """Its place, or -1. A value that is not finite is missing, not outside."""
        cdef Py_ssize_t i
        cdef double value
        for i in range(self.low.shape[0]):
            value = values[i]
            if isfinite(value) and not self.low[i] <= value <= self.high[i]:
                return i
        return -1

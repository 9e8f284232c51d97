# Watches what the rig reports: is it there, is it a number, is it in range.

# A rig is silent once it has sent no whole sample for both of these. Wi-Fi and USB hubs pause for less.
cdef double SILENT_AFTER_S = 0.5, SILENT_AFTER_PERIODS = 5


class OutOfRange(RigError):
    def __init__(self, signal, place, value):
        super().__init__(f'"{signal.name}" is {value:g}, out of its range {signal.low:g}:{signal.high:g}.')
        self.place, self.value = place, value


@cython.final
cdef class Sensors:
    cdef tuple outputs
    cdef Limits limits
    cdef double patience_s
    cdef double heard_s  # when the last whole sample came
    cdef object last_broken  # the newest measurement, if it had a missing value

    def __init__(self, rig):
        self.outputs, self.limits, self.last_broken = tuple(rig.outputs), Limits(rig.outputs), ()
        self.patience_s = max(SILENT_AFTER_S, SILENT_AFTER_PERIODS * rig.dt)

    cdef newest(self, readings, double time_s):
        """The last whole measurement, or None. Raises RigError if any is out of range."""
        cdef Py_ssize_t place
        newest = None
        for reading in readings:
            y = reading.y
            if len(y) != len(self.outputs):
                raise RigError(f"the adapter read {len(y)} values for the outputs {quoted_names(self.outputs)}.")
            place = self.limits.first_outside(y)
            if place >= 0:
                raise OutOfRange(self.outputs[place], place, y[place])
            if all_finite(y):
                newest, self.heard_s, self.last_broken = y, time_s, ()
            else:
                self.last_broken = y
        return newest

    cdef str silence(self, double seconds):
        broken = [signal for signal, value in zip(self.outputs, self.last_broken) if not isfinite(value)]
        return f"no reading of {quoted_names(broken or self.outputs)} for {seconds:g} s."


cdef str quoted_names(signals):
    return ", ".join([f'"{signal.name}"' for signal in signals])

"""A tick's stopwatch, and the checks of its few numbers. With cold caches, each Python builtin costs microseconds."""

include "tick/stopwatch.pxi"
include "tick/values.pxi"

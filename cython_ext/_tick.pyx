"""The loop's own arithmetic. A tick starts with cold caches, where each Python builtin costs microseconds."""

include "tick/stopwatch.pxi"
include "tick/values.pxi"

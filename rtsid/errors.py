"""The two failures that users are told about in one line."""


class InputError(ValueError):
    """A wrong call or an unusable file. The message names the cause; the command line exits with 2."""


class RigError(RuntimeError):
    """A run cannot go on. The outputs go safe; the command line exits with 1."""

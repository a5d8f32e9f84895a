"""The errors that this library raises on purpose, so that the command line can tell them from its bugs.

Callers catch them as the built-in `ValueError` and `RuntimeError`. Each message says what was expected,
what came and what to do.
"""


class InputError(ValueError):
    """An argument or a file that cannot be used as it is."""


class RunError(RuntimeError):
    """Work that this machine, its drivers or the model cannot do, although the request was valid."""

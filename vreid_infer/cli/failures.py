"""Tells a failure that the user can mend from a bug of ours, and words each."""

from vreid_infer import __version__
from vreid_infer.support.errors import InputError, RunError

# Exit statuses.
FAILED = 1
BAD_USAGE = 2
BUG = 70  # EX_SOFTWARE
INTERRUPTED = 130
PIPE_CLOSED = 141

# What we raise on purpose, and what comes from the user's files, names and installed packages.
# A plain ValueError or RuntimeError is not among them: it means that we misused a library.
NOT_BUGS = InputError, RunError, OSError, ImportError, FloatingPointError, UnicodeError
# PyTorch, which cannot be imported here, raises a RuntimeError with these words instead of a MemoryError.
OUT_OF_MEMORY = "out of memory", "can't allocate memory"


def explain_failure(error: Exception) -> tuple[str, int]:
    """One line about the error that ended a command, and the exit status that goes with it."""
    text = " ".join(str(error).splitlines())
    if isinstance(error, NOT_BUGS):
        return text, FAILED
    if isinstance(error, MemoryError) or any(words in text for words in OUT_OF_MEMORY):
        return "out of memory. Give it less at a time.", FAILED
    message = (
        f"this is a bug in vreid-infer {__version__}, not your mistake ({type(error).__name__}: {text}). "
        "Run the command again with VREID_TRACEBACK=1 to get the traceback, and report that."
    )
    return message, BUG

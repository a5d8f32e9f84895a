"""Times as people read them."""

from datetime import datetime


def format_time(seconds: float) -> str:
    """POSIX seconds as a local date and time with its offset. A number that is no date stays a number."""
    try:
        return datetime.fromtimestamp(seconds).astimezone().isoformat(" ", "seconds")
    except (ValueError, OverflowError, OSError):
        return f"{seconds:g}"

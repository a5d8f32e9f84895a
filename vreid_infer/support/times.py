"""Times as people read them."""

import math
from datetime import datetime


def format_time(seconds: float) -> str:
    """POSIX seconds as a local date and time with its offset. A number that is no date stays a number."""
    try:
        return datetime.fromtimestamp(seconds).astimezone().isoformat(" ", "seconds")
    except (ValueError, OverflowError, OSError):
        return f"{seconds:g}"


def format_duration(seconds: float) -> str:
    """Such as "4.2 s", "3 min 5 s" or "26 h 40 min"."""
    if not 59.95 <= seconds < math.inf:
        return f"{seconds:.1f} s"
    minutes, rest = divmod(round(seconds), 60)
    return f"{minutes} min {rest} s" if minutes < 60 else f"{minutes // 60} h {minutes % 60} min"

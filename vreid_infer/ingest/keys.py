"""The keys that indexing gives: PATH for an image, and PATH#ID for a track.

When a file's name is used again for other footage, the earlier items move to PATH@TIME and PATH@TIME#ID.
"""

import os
import time
from itertools import count

from vreid_infer.pixels.images import why_unreadable
from vreid_infer.retrieval.storage.records import Records
from vreid_infer.support.files import PathLike, is_among


def key_of_file(path: PathLike) -> str:
    """Its absolute path. Bytes that are not UTF-8 are escaped, so such a key leads to no file."""
    return os.path.abspath(path).encode(errors="backslashreplace").decode()


def why_skipped(key: str) -> str:
    """A message that names a file whose key could not be embedded, and gives the reason."""
    if "\\udc" in key:
        return f"{key}: its name is not UTF-8, which a key must be. Rename it."
    return why_unreadable(key) or f"{key}: it changed, or was away, while it was being read"


def track_key(video: str, track: int) -> str:
    """The key of a track in the video at this absolute path."""
    return f"{video}#{track}"


def split_track_key(key: str) -> tuple[str, int] | None:
    """The video's path and the track's id, or None for a key of another form."""
    video, mark, track = key.rpartition("#")
    return (video, int(track)) if mark and track.isascii() and track.isdecimal() else None


def earlier_name(records: Records, path: str, seconds: float | None) -> str:
    """An unused name for what a path held at a time."""
    try:
        moment = time.strftime("%Y%m%dT%H%M%SZ", time.gmtime(seconds or 0))
    except (OverflowError, OSError):
        moment = "earlier"
    names = (f"{path}@{moment}-{n}" if n else f"{path}@{moment}" for n in count())
    return next(
        name for name in names if not records.get(name) and not records.keys_from(f"{name}#", limit=1)
    )


def is_same_name(path: str, other: str) -> bool:
    """Whether two paths end in the same name, as a copy's does, or lead to the same file."""
    return os.path.basename(path) == os.path.basename(other) or is_among(path, [other])

"""Finds the pictures from which a stored item can be embedded again."""

import os
from collections.abc import Sequence
from pathlib import Path

from vreid_infer.retrieval.stamps import ImageStamp, TrackStamp
from vreid_infer.retrieval.storage.records import Stored


def pictures_of(stored: Stored) -> Sequence[bytes | Path]:
    """Its stored crops; or the image file that its key names, if that is unchanged; or none."""
    item, details, thumbnail = stored
    if details.crops:
        return details.crops
    if thumbnail and TrackStamp.parse(item.stamp):  # release 0.1 kept a track's largest crop only so
        return [thumbnail]
    if not os.path.isfile(item.key):
        return []
    if then := ImageStamp.parse(item.stamp):
        now = ImageStamp.of(item.key)
        return [Path(item.key)] if now and now.is_of_same_content(then) else []
    return [Path(item.key)]

"""Finds what a gallery already knows of a video, under its path or another, and what is left to do."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable
from typing import NamedTuple

from vreid_infer.ingest.clip import Clip
from vreid_infer.ingest.counts import IndexCounts
from vreid_infer.ingest.keys import earlier_name, is_same_name, split_track_key, track_key
from vreid_infer.ingest.recording import Recording
from vreid_infer.retrieval.gallery import Gallery
from vreid_infer.retrieval.stamps import TrackStamp, status_of
from vreid_infer.retrieval.storage.item_table import Item
from vreid_infer.retrieval.storage.records import Records
from vreid_infer.support.errors import InputError


class VideoPlan(NamedTuple):
    """The labels that a video's tracks get, and what is stored of them, by their ids."""

    camera: str
    start: float  # in POSIX seconds
    digests: dict[int, str]  # of their boxes
    outcomes: dict[int, str]  # the field of IndexCounts that counts each, unless it is written again
    was_whole: bool
    expired_before: float


class _Stored(NamedTuple):
    item: Item
    stamp: TrackStamp


StoredTracks = dict[int, _Stored]  # of one video, by their ids


def plan_video(
    gallery: Gallery,
    clip: Clip,
    camera: str | None,
    start: float | None,
    is_whole: Callable[[StoredTracks], bool],
    counts: IndexCounts,
) -> VideoPlan | None:
    """Move and relabel the stored tracks as need be. If nothing is left to do, count them and return None.

    `is_whole` says whether some stored tracks are all that this run would store.
    """

    def are_current(tracks: StoredTracks) -> bool:
        labels = ((item.camera, stamp.start) for item, stamp in tracks.values())
        labels_agree = all(camera in (None, own) and start in (None, time) for own, time in labels)
        return labels_agree and is_whole(tracks)

    with gallery.records() as records:
        at_path = _items_at(records, clip.path)
        earlier = [records.get(key) for key in records.keys_from(f"{clip.path}@", limit=1)]
    overwritten = [item for item in at_path if not clip.is_source_of(TrackStamp.parse(item.stamp))]
    known = _by_video(set(at_path).difference(overwritten)).get(clip.path, {})
    is_untouched = all(stored.stamp.status == clip.status for stored in known.values())
    if known and is_untouched and not overwritten and are_current(known):
        counts.unchanged += len(known)
        return None

    duration = clip.timeline.duration  # before any change, since it refuses tracks that do not fit
    original: StoredTracks = {}
    if not known:
        known, original = _under_other_paths(gallery, clip)
    if original and not overwritten and are_current(original):
        counts.copies += len(original)
        return None

    with gallery.records() as records:
        expired = records.expired_of(clip.recording.contents.digest)
        expired_before = records.settings.expired_before
    if expired and not known and not original and start is None:  # its start went with its last item
        counts.expired += expired
        return None

    plan = VideoPlan(
        camera=camera or _camera_of(known or original, [*overwritten, *earlier], clip),
        start=_start_of(known or original, clip, duration) if start is None else start,
        digests={track: stored.stamp.boxes for track, stored in known.items()},
        outcomes={},
        was_whole=is_whole(known),
        expired_before=-math.inf if expired_before is None else expired_before,
    )
    with gallery.records(write=True) as records:
        _keep_under_earlier_name(records, clip.path, overwritten, counts)
        for track, stored in known.items():
            item = _relabelled(stored, clip, track, plan)
            plan.outcomes[track] = _outcome(stored.item, item)
            is_as_it_was = records.get(stored.item.key) == stored.item  # or another run has come first
            if is_as_it_was and (item.key == stored.item.key or not records.get(item.key)):
                records.relabel(stored.item.key, item)
    return plan


def _items_at(records: Records, path: str) -> list[Item]:
    """The tracks of this path, without those of other files whose names merely start alike."""
    items = []
    for key in records.keys_from(f"{path}#"):
        video, _ = split_track_key(key) or (None, None)
        if video == path and (item := records.get(key)):
            items.append(item)
    return items


def _by_video(items: Iterable[Item]) -> dict[str, StoredTracks]:
    videos: dict[str, StoredTracks] = defaultdict(dict)
    for item in items:
        if (parts := split_track_key(item.key)) and (stamp := TrackStamp.parse(item.stamp)):
            video, track = parts
            videos[video][track] = _Stored(item, stamp)
    return videos


def _camera_of(known: StoredTracks, predecessors: list[Item | None], clip: Clip) -> str:
    """That of this video's stored tracks, or of the videos that had its path before; or else its name."""
    items = (*(stored.item for stored in known.values()), *predecessors)
    return next((item.camera for item in items if item and item.camera), clip.likely_camera)


def _start_of(known: StoredTracks, clip: Clip, duration: float) -> float:
    """The stored one, or that in its name; or else it ends when its file was first seen to be modified."""
    if not known:
        return clip.status.modified - duration if clip.likely_start is None else clip.likely_start
    _, stamp = next(iter(known.values()))
    return stamp.status.modified - duration if stamp.start is None else stamp.start


def _under_other_paths(gallery: Gallery, clip: Clip) -> tuple[StoredTracks, StoredTracks]:
    """The tracks from a path that this video has left; or else, second, those of the file that it copies."""
    with gallery.records(write=True) as records:
        items = records.stamped(TrackStamp.prefix(clip.recording.contents.digest))
        items += records.stamped(f"{clip.status} ")  # stamps without a digest
    videos = _by_video(items)
    for path, tracks in videos.items():
        if _has_left(path, next(iter(tracks.values())).stamp):
            return tracks, {}
    return {}, next((tracks for path, tracks in videos.items() if is_same_name(path, clip.path)), {})


def _has_left(path: str, stamp: TrackStamp) -> bool:
    status = status_of(path)
    if status == stamp.status:
        return False
    try:
        return not (status and stamp.digest and Recording(path, 1).begins_with(stamp.digest, stamp.packets))
    except (InputError, OSError):
        return True


def _keep_under_earlier_name(records: Records, path: str, items: list[Item], counts: IndexCounts) -> None:
    still_there = [item for item in items if records.get(item.key) == item]
    if still_there:
        name = earlier_name(records, path, min(item.time or 0 for item in still_there))
        for item in still_there:
            records.relabel(item.key, item._replace(key=name + item.key.removeprefix(path)))
        counts.superseded += len(still_there)


def _relabelled(stored: _Stored, clip: Clip, track: int, plan: VideoPlan) -> Item:
    item, stamp = stored
    item = item._replace(key=track_key(clip.path, track), camera=plan.camera)
    if stamp.digest is None or stamp.start is None or item.time is None:  # it will be embedded again
        return item
    time = item.time if plan.start == stamp.start else plan.start + (item.time - stamp.start)
    return item._replace(time=time, stamp=clip.stamp_of(stamp.boxes, plan.start))


def _outcome(before: Item, after: Item) -> str:
    if after.key != before.key:
        return "moved"
    return "unchanged" if (after.camera, after.time) == (before.camera, before.time) else "replaced"

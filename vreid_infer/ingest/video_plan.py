"""Finds what a gallery already knows of a video, under its path or another, and what is left to do."""

from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from vreid_infer.ingest.counts import IndexCounts
from vreid_infer.ingest.footage import Footage
from vreid_infer.ingest.keys import earlier_name, is_same_name, split_track_key, track_key
from vreid_infer.ingest.recording import Recording
from vreid_infer.ingest.stamps import TrackStamp, status_of
from vreid_infer.retrieval.gallery import Gallery
from vreid_infer.retrieval.storage.item_table import Item
from vreid_infer.retrieval.storage.records import Records
from vreid_infer.support.errors import InputError


class VideoPlan(NamedTuple):
    """The work that remains, and the labels of the tracks that it will store."""

    camera: str
    start: float  # in POSIX seconds
    to_embed: list[int]
    to_remove: list[str]  # the keys of tracks that the track file no longer has


class _Stored(NamedTuple):
    item: Item
    stamp: TrackStamp


StoredTracks = dict[int, _Stored]  # of one video, by their ids


def plan_video(
    gallery: Gallery, footage: Footage, camera: str | None, start: float | None, counts: IndexCounts
) -> VideoPlan | None:
    """Move and relabel the stored tracks as need be, and count them. None if there is nothing to do."""
    with gallery.records() as records:
        at_path = _items_at(records, footage.path)
        earlier = [records.get(key) for key in records.keys_from(f"{footage.path}@", limit=1)]
    overwritten = [item for item in at_path if not footage.is_source_of(TrackStamp.parse(item.stamp))]
    known = _by_video(set(at_path).difference(overwritten)).get(footage.path, {})
    is_untouched = all(stored.stamp.status == footage.status for stored in known.values())
    if known and is_untouched and not overwritten and _are_current(known, footage, camera, start):
        counts.unchanged = len(known)
        return None

    duration = footage.timeline.duration  # before any change, since it refuses tracks that do not fit
    original: StoredTracks = {}
    if not known:
        known, original = _under_other_paths(gallery, footage)
    if original and not overwritten and _are_current(original, footage, camera, start):
        counts.copies = len(original)
        return None

    camera = camera or _camera_of(known or original, [*overwritten, *earlier], footage)
    if start is None:
        start = _start_of(known or original, footage, duration)
    current = {track for track in footage.tracks if _is_embedded(known, footage, track)}
    stale = known.keys() - footage.tracks.keys() if footage.tracks else ()  # an empty file erases nothing
    plan = VideoPlan(
        camera=camera,
        start=start,
        to_embed=[track for track in footage.tracks if track not in current],
        to_remove=[track_key(footage.path, track) for track in stale],
    )
    with gallery.records(write=True) as records:
        _keep_under_earlier_name(records, footage.path, overwritten, counts)
        for track, stored in known.items():
            item = _relabelled(stored, footage, track, plan)
            if records.get(stored.item.key) != stored.item:  # another run has come first
                continue
            if item.key == stored.item.key or not records.get(item.key):
                records.relabel(stored.item.key, item)
            if track in current:
                _count(stored.item, item, counts)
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


def _camera_of(known: StoredTracks, predecessors: list[Item | None], footage: Footage) -> str:
    """That of this video's stored tracks, or of the videos that had its path before; or else its name."""
    items = (*(stored.item for stored in known.values()), *predecessors)
    return next((item.camera for item in items if item and item.camera), Path(footage.path).stem)


def _start_of(known: StoredTracks, footage: Footage, duration: float) -> float:
    """The stored one, or else the one at which it ends when its file was first seen to be modified."""
    if not known:
        return footage.status.modified - duration
    _, stamp = next(iter(known.values()))
    return stamp.status.modified - duration if stamp.start is None else stamp.start


def _is_embedded(known: StoredTracks, footage: Footage, track: int) -> bool:
    return track in known and known[track].stamp.boxes == footage.digest_of(track)


def _are_current(known: StoredTracks, footage: Footage, camera: str | None, start: float | None) -> bool:
    return known.keys() == footage.tracks.keys() and all(
        _is_embedded(known, footage, track) and camera in (None, item.camera) and start in (None, stamp.start)
        for track, (item, stamp) in known.items()
    )


def _under_other_paths(gallery: Gallery, footage: Footage) -> tuple[StoredTracks, StoredTracks]:
    """The tracks from a path that this video has left; or else, second, those of the file that it copies."""
    with gallery.records(write=True) as records:
        items = records.stamped(TrackStamp.prefix(footage.recording.contents.digest))
        items += records.stamped(f"{footage.status} ")  # stamps without a digest
    videos = _by_video(items)
    for path, tracks in videos.items():
        if _has_left(path, next(iter(tracks.values())).stamp):
            return tracks, {}
    return {}, next((tracks for path, tracks in videos.items() if is_same_name(path, footage.path)), {})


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


def _relabelled(stored: _Stored, footage: Footage, track: int, plan: VideoPlan) -> Item:
    item, stamp = stored
    item = item._replace(key=track_key(footage.path, track), camera=plan.camera)
    if stamp.digest is None or stamp.start is None or item.time is None:  # it will be embedded again
        return item
    time = item.time if plan.start == stamp.start else plan.start + (item.time - stamp.start)
    return item._replace(time=time, stamp=footage.stamp_of(stamp.boxes, plan.start))


def _count(before: Item, after: Item, counts: IndexCounts) -> None:
    if after.key != before.key:
        counts.moved += 1
    elif (after.camera, after.time) != (before.camera, before.time):
        counts.replaced += 1
    else:
        counts.unchanged += 1

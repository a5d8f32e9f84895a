"""Stores the tracks of a live loop."""

from collections.abc import Iterable

from vreid_infer.embedder import Embedder
from vreid_infer.ingest.crops import encoded, pooled_vectors, store_pooled
from vreid_infer.ingest.tracking.trail import Track
from vreid_infer.retrieval.gallery import Gallery
from vreid_infer.retrieval.labels import items_of
from vreid_infer.retrieval.storage.detail_table import Details, box_of


def add_tracks(gallery: Gallery, embedder: Embedder, tracks: Iterable[Track], camera: str) -> list[str]:
    """Store a sighting for each track, with its crops. A later report of one track replaces the earlier.

    Args:
        gallery: An open gallery.
        embedder: The model that fills it.
        tracks: From `Tracker.update` or `Tracker.finish`. For none, this returns at once.
        camera: The name of the camera that saw them.

    Returns:
        Their keys, each CAMERA@START#ID with the start in POSIX seconds.
    """
    latest = {f"{camera}@{track.start:.3f}#{track.id}": track for track in tracks}
    if not latest:
        return []
    gallery.claim_for(embedder.info)
    items = items_of(latest, camera, [track.start for track in latest.values()], None)
    details = list(map(details_of, latest.values()))
    store_pooled(gallery, pooled_vectors(embedder, [one.crops for one in details]), items, details)
    return list(latest)


def details_of(track: Track) -> Details:
    """What a gallery keeps of a track beside its vector. The end is on the track's own clock."""
    crops = list(map(encoded, track.crops))
    return Details(track.end, None, track.best_frame, box_of(track.best_box), track.is_still, crops)

"""Which named model made the vectors in a gallery, a .npz file or Parquet."""

from pathlib import Path

from vreid_infer.ingest.parquet import parquet_maker
from vreid_infer.ingest.vector_file import vectors_maker
from vreid_infer.models.named import name_of
from vreid_infer.retrieval.gallery import Gallery
from vreid_infer.retrieval.storage.settings import likely_model


def named_maker(stored: Path) -> str | None:
    """Its name; or None for another model, or if nothing is stored there yet."""
    if not stored.exists():
        return None
    if stored.suffix.lower() == ".parquet":
        return name_of(parquet_maker(stored))
    if stored.suffix.lower() == ".npz":
        return name_of(vectors_maker(stored))
    with Gallery(stored) as gallery, gallery.records() as records:
        return name_of(likely_model(records.db))

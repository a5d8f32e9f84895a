"""Vehicle re-identification: pictures to vectors, vectors to matches."""

import logging
import os
import pkgutil
from importlib import import_module
from typing import TYPE_CHECKING, Any

__version__ = "0.2.0"

# Lets Python started in a checkout find the compiled module of the installed package.
__path__ = pkgutil.extend_path(__path__, __name__)
# ONNX Runtime uploads usage events unless this is set before it loads.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

from vreid_infer.backends.cuda.vectors import GpuVectors
from vreid_infer.datasets.dataset import Dataset, Sample
from vreid_infer.datasets.layouts import read_dataset
from vreid_infer.embedder import Embedder
from vreid_infer.models.calibration import Calibration
from vreid_infer.models.record import ModelInfo, Retinex
from vreid_infer.pixels.decoding import ImageError
from vreid_infer.pixels.nv12 import NV12
from vreid_infer.pixels.preprocess import retinex
from vreid_infer.retrieval.gallery import Gallery
from vreid_infer.retrieval.hits import Hits
from vreid_infer.retrieval.metrics import Metrics, evaluate
from vreid_infer.retrieval.reranking import rerank
from vreid_infer.retrieval.sightings import GalleryInfo, Sighting
from vreid_infer.retrieval.storage.item_table import Item

if TYPE_CHECKING:
    from vreid_infer.ingest.carrying import Upgrade, upgrade_gallery
    from vreid_infer.ingest.counts import IndexCounts
    from vreid_infer.ingest.detection.detector import Detector
    from vreid_infer.ingest.dumping import export_gallery
    from vreid_infer.ingest.raw_video import index_videos
    from vreid_infer.ingest.recording import read_frame
    from vreid_infer.ingest.tracking.files import track_video
    from vreid_infer.ingest.tracking.live import add_tracks
    from vreid_infer.ingest.tracking.tracker import Tracked, Tracker
    from vreid_infer.ingest.tracking.trail import Track
    from vreid_infer.retrieval.vehicles.self_calibration import calibrate_itself
    from vreid_infer.retrieval.vehicles.visits import Vehicle, Visit, find_vehicles

# The modules of the names that are loaded on first use, so that those who only embed wait for no video code.
_ON_FIRST_USE = {
    "Detector": "ingest.detection.detector",
    "IndexCounts": "ingest.counts",
    "Track": "ingest.tracking.trail",
    "Tracked": "ingest.tracking.tracker",
    "Tracker": "ingest.tracking.tracker",
    "Upgrade": "ingest.carrying",
    "Vehicle": "retrieval.vehicles.visits",
    "Visit": "retrieval.vehicles.visits",
    "add_tracks": "ingest.tracking.live",
    "calibrate_itself": "retrieval.vehicles.self_calibration",
    "export_gallery": "ingest.dumping",
    "find_vehicles": "retrieval.vehicles.visits",
    "index_videos": "ingest.raw_video",
    "read_frame": "ingest.recording",
    "track_video": "ingest.tracking.files",
    "upgrade_gallery": "ingest.carrying",
}

# Silent until the application sets up logging.
logging.getLogger(__name__).addHandler(logging.NullHandler())

__all__ = [
    "NV12",
    "Calibration",
    "Dataset",
    "Detector",
    "Embedder",
    "Gallery",
    "GalleryInfo",
    "GpuVectors",
    "Hits",
    "ImageError",
    "IndexCounts",
    "Item",
    "Metrics",
    "ModelInfo",
    "Retinex",
    "Sample",
    "Sighting",
    "Track",
    "Tracked",
    "Tracker",
    "Upgrade",
    "Vehicle",
    "Visit",
    "__version__",
    "add_tracks",
    "calibrate_itself",
    "evaluate",
    "export_gallery",
    "find_vehicles",
    "index_videos",
    "read_dataset",
    "read_frame",
    "rerank",
    "retinex",
    "track_video",
    "upgrade_gallery",
]


def __getattr__(name: str) -> Any:
    if name not in _ON_FIRST_USE:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_ON_FIRST_USE[name]}"), name)

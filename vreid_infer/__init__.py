"""Vehicle re-identification: pictures to vectors, vectors to matches."""

import logging
import os
import pkgutil

__version__ = "0.2.0"

# Lets Python started in a checkout find the compiled module of the installed package.
__path__ = pkgutil.extend_path(__path__, __name__)
# ONNX Runtime uploads usage events unless this is set before it loads.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

from vreid_infer.datasets.dataset import Dataset, Sample
from vreid_infer.datasets.layouts import read_dataset
from vreid_infer.embedder import Embedder
from vreid_infer.models.calibration import Calibration
from vreid_infer.models.record import ModelInfo, Retinex
from vreid_infer.pixels.decoding import ImageError
from vreid_infer.pixels.preprocess import retinex
from vreid_infer.retrieval.gallery import Gallery
from vreid_infer.retrieval.hits import Hits
from vreid_infer.retrieval.metrics import Metrics, evaluate
from vreid_infer.retrieval.reranking import rerank
from vreid_infer.retrieval.storage.item_table import Item

# Silent until the application sets up logging.
logging.getLogger(__name__).addHandler(logging.NullHandler())

__all__ = [
    "Calibration",
    "Dataset",
    "Embedder",
    "Gallery",
    "Hits",
    "ImageError",
    "Item",
    "Metrics",
    "ModelInfo",
    "Retinex",
    "Sample",
    "__version__",
    "evaluate",
    "read_dataset",
    "rerank",
    "retinex",
]

"""Vehicle re-identification: pictures to vectors, vectors to matches."""

import os
import pkgutil

# Lets Python started in a checkout find the compiled module of the installed package.
__path__ = pkgutil.extend_path(__path__, __name__)
# ONNX Runtime uploads usage events unless this is set before it loads.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

from vreid_infer.embedder import Embedder
from vreid_infer.models.record import ModelInfo, Retinex
from vreid_infer.pixels.images import ImageError
from vreid_infer.pixels.preprocess import retinex
from vreid_infer.retrieval.gallery import Gallery, Hits
from vreid_infer.retrieval.metrics import Metrics, evaluate
from vreid_infer.retrieval.reranking import rerank

__all__ = [
    "Embedder",
    "Gallery",
    "Hits",
    "ImageError",
    "Metrics",
    "ModelInfo",
    "Retinex",
    "evaluate",
    "rerank",
    "retinex",
]

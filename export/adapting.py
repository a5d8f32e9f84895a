"""Fits a model to the cameras that some tracks came from, by a linear map on its vectors. Needs no torch."""

import hashlib
import random
import re
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np
import onnx_ir as ir

from vreid_infer.backends.loading import served_file
from vreid_infer.backends.pipeline import collect
from vreid_infer.datasets.dataset import Dataset, Sample, by_vehicle
from vreid_infer.datasets.trained_on import PROVENANCE_KEY, marks_for
from vreid_infer.embedder import Embedder
from vreid_infer.export.graph import add_node, serialise
from vreid_infer.export.half import store_weights_as_half
from vreid_infer.export.source import open_source
from vreid_infer.export.stored_record import require_replaceable
from vreid_infer.ingest.counts import Progress
from vreid_infer.models.formats import ONNX
from vreid_infer.models.named import model_file, named_model
from vreid_infer.models.record import OUTPUT, ModelInfo
from vreid_infer.pixels.images import why_unreadable
from vreid_infer.retrieval.track_metric import LinearMap, end_precisions, fit_map
from vreid_infer.support.arrays import Vectors
from vreid_infer.support.errors import InputError
from vreid_infer.support.files import PathLike, check_output, write_file

MIN_TRACKS = 20
MAX_TRACKS = 2000  # more add time and little else
CROPS_A_TRACK = 6
ASIDE_SHARE = 0.25


@dataclass(frozen=True)
class Adaptation:
    """What `adapt` found. A score is the mAP, as a fraction, of finding one end of a track from the other.

    Attributes:
        before: The score of the model as it was, on the tracks that were kept aside.
        after: The adapted model's score on them.
        helped: Whether the gain exceeds its standard error. If not, nothing was written.
        learned_from: How many tracks it learned from.
        kept_aside: How many it was scored on.
        unreadable: A message for each crop that was skipped.
    """

    before: float
    after: float
    helped: bool
    learned_from: int
    kept_aside: int
    unreadable: list[str]


def adapt(
    data: Dataset,
    out: PathLike,
    model: PathLike | None = None,
    *,
    device: str = "auto",
    threads: int | None = None,
    floats: bool = False,
    overwrite: bool = False,
    progress: Progress = lambda count: None,
) -> Adaptation:
    """Learn from three quarters of the tracks, and write the new model if it does better on the rest.

    Args:
        data: From `read_dataset`, with an id for each track, and crops whose names are in order of time.
            Its queries and gallery are not used.
        out: OUT.onnx.
        model: A model's name, one of our ONNX files, or a checkpoint. By default, "small".
        device: "auto", "cpu", "cuda" or "cuda:N".
        threads: How many cores to use. By default, all.
        floats: Whether to write a named model in floats, from which `export` can start. Otherwise, if it
            runs on a CPU, it stays in INT8.
        overwrite: Whether `out` may replace another model.
        progress: Is called with each number of crops that have been embedded.

    Returns:
        The scores before and after, and whether the model was written.
    """
    check_output(out, ONNX.suffix)
    chosen = _chosen_crops(data)
    _require_enough(len(chosen))
    embedder = Embedder(model, device, threads)
    named = named_model(model)
    is_served = named and embedder.device == "cpu" and not floats
    source = served_file(named, on_gpu=False) if named and is_served else model_file(model)
    check_output(out, inputs=[source])
    reference, read_graph = open_source(source)

    tracks, unreadable = _embed(embedder, chosen, progress)
    _require_enough(len(tracks))
    aside_count = round(ASIDE_SHARE * len(tracks))
    aside, learning = tracks[:aside_count], tracks[aside_count:]
    learned = fit_map(learning)
    before = end_precisions(aside)
    after = end_precisions([learned.apply(track) for track in aside])
    gains = after - before
    helped = bool(gains.mean() > gains.std() / np.sqrt(len(gains) - 1))

    if helped:
        seen = [sample for crops in chosen[aside_count:] for sample in crops]
        info = _adapted_info(reference.info, learned, seen)
        if not overwrite:
            require_replaceable(Path(out), info)
        write_file(out, serialise(_with_map(read_graph(), learned, info), info))
    return Adaptation(
        float(before.mean()), float(after.mean()), helped, len(learning), len(aside), unreadable
    )


def _chosen_crops(data: Dataset) -> list[list[Sample]]:
    """A fixed choice of tracks in random order, each with a few crops from its first to its last."""
    tracks = [
        crops for _, crops in sorted(by_vehicle([*data.train, *data.unsplit]).items()) if len(crops) > 1
    ]
    chosen = []
    for crops in random.Random(0).sample(tracks, min(len(tracks), MAX_TRACKS)):
        crops.sort(key=_in_counting_order)
        places = np.linspace(0, len(crops) - 1, min(len(crops), CROPS_A_TRACK))
        chosen.append([crops[round(place)] for place in places])
    return chosen


def _in_counting_order(sample: Sample) -> str:
    """A key by which 9.jpg comes before 10.jpg."""
    return re.sub(r"\d+", lambda number: number[0].zfill(20), str(sample.path))


def _require_enough(tracks: int) -> None:
    if tracks < MIN_TRACKS:
        raise InputError(
            f"expected at least {MIN_TRACKS} tracks with two readable crops or more, got {tracks}. "
            "A few hundred work best."
        )


def _embed(
    embedder: Embedder, chosen: list[list[Sample]], progress: Progress
) -> tuple[list[Vectors], list[str]]:
    """The (n, D) vectors of each track that has two, and a message for each unreadable crop."""
    files = [sample.path for crops in chosen for sample in crops]
    blocks = []
    for block in embedder.embed_stream(files, on_error="nan"):
        blocks.append(block)
        progress(len(block))
    vectors = collect(blocks, embedder.info.dim)
    unreadable = [
        why_unreadable(files[row]) or str(files[row]) for row in np.flatnonzero(np.isnan(vectors[:, 0]))
    ]
    by_track = np.split(vectors, np.cumsum([len(crops) for crops in chosen])[:-1])
    readable = (track[np.isfinite(track[:, 0])] for track in by_track)
    return [track for track in readable if len(track) > 1], unreadable


def _adapted_info(source: ModelInfo, learned: LinearMap, seen: list[Sample]) -> ModelInfo:
    digest = hashlib.sha256(source.fingerprint.encode() + learned.centre.tobytes() + learned.matrix.tobytes())
    provenance = {
        "adapted_from": source.fingerprint,
        "tracks": len(by_vehicle(seen)),
        PROVENANCE_KEY: marks_for(seen, source),
    }
    return replace(source, fingerprint=digest.hexdigest()[:16], calibration=None, provenance=provenance)


def _with_map(model: ir.Model, learned: LinearMap, info: ModelInfo) -> ir.Model:
    op = partial(add_node, model.graph)
    (old,) = model.graph.outputs
    old.name = f"unadapted.{info.fingerprint}"
    mapped = op("MatMul", op("Sub", old, learned.centre), learned.matrix)
    new = op("Div", mapped, op("ReduceL2", mapped, [1]), result=OUTPUT)
    new.type = old.type
    new.shape = old.shape
    model.graph.outputs[0] = new
    if (info.precision, info.target) == ("fp16", "onnxruntime"):  # as its source was stored
        store_weights_as_half(model)
    return model

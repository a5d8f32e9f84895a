"""A TensorRT engine on disk: the plain plan, and beside it NAME.engine.json with its record."""

import hashlib
import json
from dataclasses import asdict, dataclass
from pathlib import Path

from vreid_infer.models.record import MAX_BATCH, METADATA_KEY, ModelInfo
from vreid_infer.support.checks import BAD_RECORD, require_number
from vreid_infer.support.errors import InputError
from vreid_infer.support.files import MAX_TEXT_BYTES, require_size, write_files

REBUILD = "Rebuild it on this machine: vreid export MODEL.onnx -o MODEL.engine"


@dataclass(frozen=True)
class Platform:
    """What an engine was built for. It runs only where all three fields are the same."""

    gpu: str
    architecture: str
    tensorrt: str

    def __str__(self) -> str:
        return f"{self.gpu} ({self.architecture}) with TensorRT {self.tensorrt}"


@dataclass(frozen=True)
class Engine:
    """A TensorRT plan, with what is needed to run it."""

    plan: bytes
    info: ModelInfo
    platform: Platform
    max_batch: int


def write_engine(engine: Engine, path: Path) -> None:
    """Write the plan to `path`, and its record beside it. Neither is replaced until both are on the disk."""
    record = {
        **engine.info.to_metadata(),
        "platform": asdict(engine.platform),
        "max_batch": engine.max_batch,
        "sha256": hashlib.sha256(engine.plan).hexdigest(),
    }
    write_files({companion_of(path): json.dumps(record, indent=1).encode(), path: engine.plan})


def read_engine(path: Path) -> Engine:
    """Read a plan and its record, and check that they belong together. It needs no TensorRT."""
    companion = companion_of(path)
    if not companion.is_file():
        raise FileNotFoundError(
            f"{path}: expected its record in {companion.name}. Copy both files, or rebuild it."
        )
    require_size(companion, MAX_TEXT_BYTES, "a record")
    try:
        record = json.loads(companion.read_bytes())
        metadata = {METADATA_KEY: record[METADATA_KEY]}
        checksum = record["sha256"]
        platform = Platform(**record["platform"])
        max_batch = record["max_batch"]
        require_number("max_batch", max_batch, 1, MAX_BATCH, whole=True)
    except BAD_RECORD as error:
        raise InputError(f"{companion}: damaged ({error}). {REBUILD}") from error
    info = ModelInfo.from_metadata(metadata, companion)
    plan = path.read_bytes()
    if hashlib.sha256(plan).hexdigest() != checksum:
        raise InputError(f"{path}: damaged, or not the engine that {companion.name} describes. {REBUILD}")
    return Engine(plan, info, platform, max_batch)


def companion_of(path: Path) -> Path:
    """The file beside a plan that holds its record."""
    return path.with_name(f"{path.name}.json")

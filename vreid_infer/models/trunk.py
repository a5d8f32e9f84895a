"""SigLIP 2's image tower, which `large` is built on: fetching it from its makers, and reading its weights."""

import hashlib
import math
import os
from pathlib import Path

import numpy as np

from vreid_infer.support.arrays import Vectors
from vreid_infer.support.caches import cache_folder, cached
from vreid_infer.support.errors import InputError

REPOSITORY = "google/siglip2-base-patch16-224"
REVISION = "75de2d55ec2d0b4efc50b3e9ad70dba96a7b2fa2"
FILE_NAME = "model.safetensors"
FOLDER_VARIABLE = "VREID_TRUNK"

# The file holds the text tower first. It ends with the image tower's tensors, in the order of their names.
FILE_BYTES = 1_500_800_904
TOWER_BYTES = 371_536_896
TOWER_SHA256 = "18961e504f32bb65c0c1bb0ae3d0b23b7b2d587c733644d3df1be655b4a52fb5"

WIDTH = 768
HIDDEN = 3072
BLOCKS = 12
PATCH = 16
TOKENS = 196


def read_trunk() -> dict[str, Vectors]:
    """The tower's weights, under the names that timm's VisionTransformer gives them. Downloads them once."""
    numbers = _tower_in(_trunk_file())
    tensors = {}
    start = 0
    for name, shape in sorted(_shapes().items()):
        tensors[name] = numbers[start : start + math.prod(shape)].reshape(shape)
        start += math.prod(shape)
    return _as_timm_names(tensors)


def _trunk_file() -> Path:
    """The user's copy of the makers' file, in a named folder or the hub's cache; or else our download."""
    if folder := os.environ.get(FOLDER_VARIABLE):
        if not Path(folder, FILE_NAME).is_file():
            raise FileNotFoundError(f"{folder}: has no {FILE_NAME}. {_how_to_fetch()}")
        return Path(folder, FILE_NAME)

    from huggingface_hub import try_to_load_from_cache

    whole = try_to_load_from_cache(REPOSITORY, FILE_NAME, revision=REVISION)
    if isinstance(whole, str):
        return Path(whole)
    return cached(cache_folder() / f"siglip2-{TOWER_SHA256[:16]}.bin", _download)


def _download(out: Path) -> None:
    """Fetch the image tower alone, as if resuming a download that had got past the text tower."""
    from huggingface_hub import hf_hub_url
    from huggingface_hub.file_download import http_get
    from huggingface_hub.utils import build_hf_headers  # type: ignore[attr-defined]

    with out.open("wb") as file:
        try:
            http_get(
                hf_hub_url(REPOSITORY, FILE_NAME, revision=REVISION),
                file,
                resume_size=FILE_BYTES - TOWER_BYTES,
                headers=build_hf_headers(),
                expected_size=FILE_BYTES,
                displayed_filename="SigLIP 2",
            )
        except Exception as error:  # the hub's HTTP library has error types of its own
            if isinstance(error, OSError) and error.errno:  # a full disk
                raise
            reason = " ".join(str(error).split())[:100]
            raise ConnectionError(f"cannot download SigLIP 2 ({reason}). {_how_to_fetch()}") from error
    _tower_in(out)  # so that a bad download is not kept


def _tower_in(file: Path) -> Vectors:
    """The numbers at the end of a file, if they are the pinned ones."""
    tower = np.fromfile(file, np.uint8, offset=max(0, file.stat().st_size - TOWER_BYTES))
    if hashlib.sha256(tower.data).hexdigest() != TOWER_SHA256:
        raise InputError(f"{file}: has the wrong checksum for SigLIP 2. Remove it. {_how_to_fetch()}")
    return tower.view("<f4")


def _how_to_fetch() -> str:
    return (
        f"Fetch https://huggingface.co/{REPOSITORY}/resolve/{REVISION}/{FILE_NAME} into a folder, "
        f"and set {FOLDER_VARIABLE} to that folder."
    )


def _shapes() -> dict[str, tuple[int, ...]]:
    """Of each of the tower's tensors, by the makers' names."""
    layers: dict[str, tuple[int, ...]] = {
        "embeddings.patch_embedding.": (WIDTH, 3, PATCH, PATCH),
        "post_layernorm.": (WIDTH,),
        "head.attention.in_proj_": (3 * WIDTH, WIDTH),
        "head.attention.out_proj.": (WIDTH, WIDTH),
        "head.layernorm.": (WIDTH,),
        "head.mlp.fc1.": (HIDDEN, WIDTH),
        "head.mlp.fc2.": (WIDTH, HIDDEN),
    }
    for block in (f"encoder.layers.{number}" for number in range(BLOCKS)):
        layers |= {f"{block}.layer_norm{number}.": (WIDTH,) for number in (1, 2)}
        layers |= {f"{block}.self_attn.{part}_proj.": (WIDTH, WIDTH) for part in ("q", "k", "v", "out")}
        layers |= {f"{block}.mlp.fc1.": (HIDDEN, WIDTH), f"{block}.mlp.fc2.": (WIDTH, HIDDEN)}
    return {
        "embeddings.position_embedding.weight": (1, TOKENS, WIDTH),
        "head.probe": (1, 1, WIDTH),
        **{f"{layer}weight": shape for layer, shape in layers.items()},
        **{f"{layer}bias": shape[:1] for layer, shape in layers.items()},
    }


def _as_timm_names(theirs: dict[str, Vectors]) -> dict[str, Vectors]:
    layers = {
        "patch_embed.proj": "embeddings.patch_embedding",
        "norm": "post_layernorm",
        "attn_pool.proj": "head.attention.out_proj",
        "attn_pool.norm": "head.layernorm",
        "attn_pool.mlp.fc1": "head.mlp.fc1",
        "attn_pool.mlp.fc2": "head.mlp.fc2",
    }
    in_a_block = {
        "norm1": "layer_norm1",
        "norm2": "layer_norm2",
        "attn.proj": "self_attn.out_proj",
        "mlp.fc1": "mlp.fc1",
        "mlp.fc2": "mlp.fc2",
    }
    for number in range(BLOCKS):
        layers |= {
            f"blocks.{number}.{new}": f"encoder.layers.{number}.{old}" for new, old in in_a_block.items()
        }

    ours = {
        "pos_embed": theirs["embeddings.position_embedding.weight"],
        "attn_pool.latent": theirs["head.probe"],
    }
    for kind in "weight", "bias":
        ours |= {f"{new}.{kind}": theirs[f"{old}.{kind}"] for new, old in layers.items()}
        ours[f"attn_pool.q.{kind}"] = theirs[f"head.attention.in_proj_{kind}"][:WIDTH]
        ours[f"attn_pool.kv.{kind}"] = theirs[f"head.attention.in_proj_{kind}"][WIDTH:]
        for number in range(BLOCKS):
            thirds = [theirs[f"encoder.layers.{number}.self_attn.{part}_proj.{kind}"] for part in "qkv"]
            ours[f"blocks.{number}.attn.qkv.{kind}"] = np.concatenate(thirds)
    return ours

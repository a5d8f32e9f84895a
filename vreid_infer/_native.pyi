from vreid_infer.arrays import Pixels, Vectors

_Settings = tuple[tuple[float, float, float], float, float, float]

MAX_SIDE: int

def instruction_sets() -> list[str]:
    """The kernel variants that this processor runs; the first is the default."""

def blur_basis(length: int, sigmas: tuple[float, float, float]) -> tuple[Vectors, list[list[float]]]:
    """The leading DCT basis vectors as rows, and each blur's factors for them."""

def retinex(images: Pixels, bgr: bool, settings: _Settings, threads: int, isa: str | None = None) -> Pixels:
    """Enhance an NxHxWx3 batch into a new array."""

def prepare(
    image: Pixels, bgr: bool, settings: _Settings | None, out: Pixels, isa: str | None = None
) -> None:
    """Resize an HxWx3 image into `out` as RGB, then enhance it there if settings are given."""

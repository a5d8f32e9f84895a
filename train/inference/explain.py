"""Pictures of what a model attends to, its rectified view and its local correspondences."""

import os
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from numpy.typing import NDArray

from vreid_infer.embedder import Embedder
from vreid_infer.models.calibration import Calibration
from vreid_infer.models.named import model_file
from vreid_infer.pixels.images import ImageInput
from vreid_infer.support.arrays import Pixels
from vreid_infer.support.files import PathLike, atomic_path, check_output
from vreid_infer.train.inference.views import read_views
from vreid_infer.train.models.perspective import warp

ATTENTION_VIEWS = ("shallow attention", "deep attention", "local mask", "CTL gate")
MAX_LINES = 15
UNCALIBRATED_THRESHOLD = 0.75  # a cosine that 1 in 700 of small's wrong pairs in twocam reaches
Array = NDArray[Any]


def draw_explanation(model: PathLike, images: Sequence[ImageInput], out: PathLike) -> None:
    """Write a PNG with a row of views for each of one or two images, and for two their correspondences."""
    check_output(out, ".png", [image for image in images if isinstance(image, (str, os.PathLike))])
    embedder = Embedder(model, device="cpu")
    vectors = embedder.embed(images)
    pixels, views = read_views(model_file(model), embedder.info, images)
    panels: list[tuple[str, Pixels, Array | None]] = [("model input", pixels, None)]
    if "homography" in views:  # LFASM's maps line up with the rectified view
        pixels = rectify(pixels, views["homography"])
        panels.append(("rectified", pixels, None))
    panels += [(name, pixels, views[name][:, 0]) for name in ATTENTION_VIEWS if name in views]
    panels.append(("last-stage response", pixels, np.linalg.norm(views["last"], axis=1)))

    pair = len(pixels) == 2
    heights = [1.0, 1.0, 1.6] if pair else [1.0]
    figure = Figure(figsize=(2.4 * max(len(panels), 3), 2.7 * sum(heights)), layout="constrained")
    grid = figure.add_gridspec(len(heights), len(panels), height_ratios=heights)
    for column, (title, backdrop, heat) in enumerate(panels):
        for row in range(len(pixels)):
            _draw_panel(
                figure.add_subplot(grid[row, column]),
                title,
                backdrop[row],
                None if heat is None else heat[row],
            )
    if pair:
        axes = figure.add_subplot(grid[2, :])
        title, style = _verdict(float(vectors[0] @ vectors[1]), embedder.info.calibration)
        _draw_panel(axes, title, np.hstack(list(pixels)))
        size = pixels.shape[1]
        descriptors = views.get("descriptors", views["last"])
        lines = correspondences(descriptors) * size - 0.5 if style else ()
        for (x, y), (u, v) in lines:
            axes.plot([x, u + size], [y, v], style, linewidth=1, markersize=3)
    with atomic_path(out) as temporary:
        figure.savefig(temporary, dpi=80)


def rectify(pixels: Pixels, homographies: Array) -> Pixels:
    """Warp (N, H, W, 3) uint8 pictures by their (N, 3, 3) homographies."""
    warped = warp(torch.from_numpy(pixels).permute(0, 3, 1, 2).float(), torch.from_numpy(homographies))
    return np.asarray(warped.permute(0, 2, 3, 1).round().numpy(), np.uint8)


def correspondences(maps: Array) -> Array:
    """Mutual nearest neighbours between two CxHxW maps, as (pairs, image, xy) from 0 to 1.

    The strongest come first: by similarity times the size of the attended features.
    """
    _, channels, height, width = maps.shape
    features = maps[:, :, 1:-1, 1:-1].reshape(2, channels, -1)  # padding makes all borders alike
    features = features - features.mean((0, 2), keepdims=True)
    sizes = np.linalg.norm(features, axis=1) + 1e-12
    similarity = (features[0] / sizes[0]).T @ (features[1] / sizes[1])
    best = similarity.argmax(1)
    first = np.flatnonzero(similarity.argmax(0)[best] == np.arange(len(best)))
    second = best[first]
    strength = similarity[first, second] * np.sqrt(sizes[0, first] * sizes[1, second])
    strongest = np.argsort(-strength)[:MAX_LINES]
    places = np.stack([first, second], 1)[strongest]
    rows, columns = np.divmod(places, width - 2)
    across = (columns + 1.5) / width
    down = (rows + 1.5) / height
    return np.stack([across, down], 2)


def _verdict(cosine: float, calibration: Calibration | None) -> tuple[str, str]:
    """A title for the pair, and the style of its lines. Any two vehicles have wheels and lamps in common."""
    threshold = calibration.threshold(1) if calibration else UNCALIBRATED_THRESHOLD
    if cosine < threshold:
        return f"no match (cosine {cosine:.2f}, below {threshold:.2f}), so no correspondences are drawn", ""
    if calibration:
        return f"local correspondences (cosine {cosine:.2f}, a match from {threshold:.2f})", "o-"
    return f"similar parts (cosine {cosine:.2f}); uncalibrated, so no proof of one vehicle", ":"


def _draw_panel(axes: Axes, title: str, image: Pixels, heat: Array | None = None) -> None:
    extent = axes.imshow(image, interpolation="bilinear").get_extent()
    if heat is not None:  # colours span the map's own range, so the title gives that range
        axes.imshow(heat, cmap="turbo", alpha=0.5, extent=extent, interpolation="bilinear")
        title += f"\n{heat.min():.2f} to {heat.max():.2f}"
    axes.set_title(title, fontsize=10)
    axes.set_axis_off()

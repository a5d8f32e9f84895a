"""The whole pipeline on vehicles that are drawn on the spot."""

from dataclasses import dataclass

from PIL import Image, ImageDraw

from vreid_infer.embedder import Embedder
from vreid_infer.reports.drawing import draw_vehicle
from vreid_infer.retrieval.gallery import Gallery
from vreid_infer.retrieval.hits import Hits
from vreid_infer.support.arrays import Pixels
from vreid_infer.support.files import PathLike, atomic_path

VEHICLES = 24
QUERIES = 6
MATCHES = 4
TILE = 128
CAPTION = 18


@dataclass(frozen=True)
class Demo:
    """The BGR pictures of two cameras, by name, and the search of the second's for the first's."""

    queries: dict[str, Pixels]
    gallery: dict[str, Pixels]
    hits: Hits


def run_demo(embedder: Embedder) -> Demo:
    """Search camera B's many vehicles, seen from the side in dim light, for a few that A sees from behind."""
    queries = {f"vehicle {n}": draw_vehicle(n, heading=25) for n in range(1, QUERIES + 1)}
    seen = {f"vehicle {n}": draw_vehicle(n, heading=60, light=0.75) for n in range(1, VEHICLES + 1)}
    gallery = Gallery(model=embedder.info)
    gallery.add(embedder.embed(seen.values()), seen)
    return Demo(queries, seen, gallery.search(embedder.embed(queries.values()), MATCHES))


def draw_ranking(demo: Demo, path: PathLike) -> None:
    """Write a PNG of each query beside its matches, with the right one captioned in green."""
    step = TILE + CAPTION
    sheet = Image.new("RGB", ((MATCHES + 1) * step, QUERIES * step), "white")
    pen = ImageDraw.Draw(sheet)
    for row, (name, image) in enumerate(demo.queries.items()):
        tiles = [(image, f"query: {name}", "black")]
        for key, score in zip(demo.hits.keys[row], demo.hits.scores[row], strict=True):
            tiles.append((demo.gallery[key], f"{key}: {score:.2f}", "green" if key == name else "firebrick"))
        for column, (pixels, caption, colour) in enumerate(tiles):
            sheet.paste(Image.fromarray(pixels[:, :, ::-1]).resize((TILE, TILE)), (column * step, row * step))
            pen.text((column * step, row * step + TILE + 1), caption, colour, font_size=13)
    with atomic_path(path) as temporary:
        sheet.save(temporary)

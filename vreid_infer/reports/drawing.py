"""Draws simple three-dimensional vehicles, so that the demo and the tests need no files."""

import colorsys
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw

from vreid_infer.support.arrays import Pixels

Points = NDArray[np.float64]
GLASS = (60.0, 48.0, 40.0)
TYRE = (22.0, 22.0, 22.0)
HUB = (165.0, 165.0, 165.0)
SHADOW = (50.0, 50.0, 50.0)
MARGIN = 6  # pixels of road around a vehicle
FINENESS = 3  # shapes are drawn this many times as large and reduced, which smooths their edges


@dataclass
class _Face:
    corners: Points  # 4x3, anticlockwise from the bottom left as seen from outside
    colour: Points  # BGR
    marks: list[tuple[Points, Points]] = field(default_factory=list)  # polygons in 0..1, with colours

    def box(self, left: float, bottom: float, right: float, top: float, colour: object) -> None:
        outline = np.array([(left, bottom), (right, bottom), (right, top), (left, top)])
        self.marks.append((outline, np.array(colour, float)))

    def disc(self, x: float, radius: float, colour: object) -> None:
        """A circle on the bottom edge, its radius in metres."""
        width, height = np.linalg.norm(self.corners[[1, 3]] - self.corners[0], axis=1)
        turn = np.linspace(0, 2 * np.pi, 24)
        outline = np.stack([x + radius / width * np.cos(turn), 0.1 + radius / height * np.sin(turn)], 1)
        self.marks.append((outline, np.array(colour, float)))

    def place(self, outline: Points) -> Points:
        u = outline[:, :1]
        v = outline[:, 1:]
        a, b, c, d = self.corners
        return np.asarray((1 - v) * ((1 - u) * a + u * b) + v * ((1 - u) * d + u * c))


def draw_vehicle(vehicle: int, heading: float = 35, light: float = 1, pitch: float = 18) -> Pixels:
    """A BGR crop of vehicle number `vehicle`. Angles are in degrees; heading 0 shows the rear."""
    turn, tilt = np.radians([heading, pitch])
    eye = np.array([-np.cos(turn) * np.cos(tilt), -np.sin(turn) * np.cos(tilt), np.sin(tilt)])
    right = np.array([np.sin(turn), -np.cos(turn), 0])
    axes = np.stack([right, -np.cross(eye, right)], 1)

    def project(points: Points) -> NDArray[np.int32]:
        return np.asarray(points @ axes * 520 / (14 - points @ eye)[:, None] + 200, np.int32)

    faces = _build(vehicle)
    ground = np.array([face.corners[0] for face in faces[:4]]) * (1.03, 1.1, 0)
    shapes = [(project(ground), np.array(SHADOW))]
    for face in faces:
        normal = np.cross(face.corners[1] - face.corners[0], face.corners[3] - face.corners[0])
        normal /= np.linalg.norm(normal)
        if normal @ (14 * eye - face.corners[0]) > 0:
            shade = 0.82 + 0.18 * normal @ (-0.3, -0.4, 0.87)
            shapes.append((project(face.corners), face.colour * shade))
            shapes += [(project(face.place(outline)), colour * shade) for outline, colour in face.marks]

    corners = project(np.vstack([ground, *(face.corners for face in faces)]))
    left, top = corners.min(0) - MARGIN
    right_edge, bottom = corners.max(0) + MARGIN + 1
    noise = np.random.default_rng([vehicle, round(heading) % 360]).normal(0, 4, (400, 400))
    road = (115 + noise[top:bottom, left:right_edge]).astype(np.uint8)
    crop = _painted(road, [(outline - (left, top), colour) for outline, colour in shapes])
    return np.asarray(np.clip(crop * float(light), 0, 255), np.uint8)


def _painted(grey: Pixels, shapes: list[tuple[NDArray[np.int32], Points]]) -> Pixels:
    """A grey picture in three channels, under these polygons and their colours."""
    height, width = grey.shape
    canvas = Image.fromarray(grey).resize((FINENESS * width, FINENESS * height), Image.Resampling.NEAREST)
    canvas = canvas.convert("RGB")
    pen = ImageDraw.Draw(canvas)
    for outline, colour in shapes:
        corners = (FINENESS * outline + FINENESS // 2).ravel().tolist()
        fill = tuple(np.rint(colour).astype(int).tolist())
        pen.polygon(corners, fill)
        pen.line([*corners, *corners[:2]], fill, FINENESS)  # the pixels on its edge belong to it
    return np.asarray(canvas.reduce(FINENESS))


def _build(vehicle: int) -> list[_Face]:
    """The faces of a body and a cabin, in an order that is right for any camera above the road."""
    rng = np.random.default_rng(vehicle)
    saturation = rng.uniform(0.5, 0.95) if vehicle % 4 else rng.uniform(0, 0.1)
    paint = 255 * np.array(colorsys.hsv_to_rgb(vehicle * 0.618 % 1, saturation, rng.uniform(0.3, 1)))
    length, width, belt = rng.uniform((1.8, 0.8, 0.85), (2.5, 0.98, 1.1))
    roof = belt + rng.uniform(0.45, 0.95)
    boot = rng.choice([0.0, 0.7])
    rake = rng.uniform(0.1, 0.55)
    body = _block((-length, length, width, 0.28), (-length, length - 0.05, width, belt), paint)
    cabin = _block(
        (boot - length, length - 1, width, belt),
        (boot + rake - length, length - 1.6, 0.8 * width, roof),
        paint,
    )
    stripe = rng.random() < 0.35
    lamp = rng.uniform(0.12, 0.3)
    wheel = rng.uniform(0.3, 0.38)
    for side in body[0], body[2]:
        if stripe:
            side.box(0, 0.65, 1, 0.82, 255 - paint)
        for x in 0.19, 0.81:
            side.disc(x, wheel, TYRE)
            side.disc(x, 0.55 * wheel, HUB)
    for end, glow in (body[1], (215, 245, 250)), (body[3], (30, 30, 200)):
        end.box(0, 0, 1, 0.18, TYRE)
        end.box(0.37, 0.3, 0.63, 0.5, (235, 235, 235))
        end.box(0.02, 0.6, lamp, 0.85, glow)
        end.box(1 - lamp, 0.6, 0.98, 0.85, glow)
    for face in cabin[:4]:
        face.box(0.07, 0.12, 0.93, 0.88, GLASS)
    for side in cabin[0], cabin[2]:
        side.box(0.48, 0, 0.52, 1, paint)
    if rng.random() < 0.4:
        cabin[4].box(0.45, 0.2, 0.8, 0.8, GLASS)
    return body + cabin


def _block(bottom: tuple[float, ...], top: tuple[float, ...], paint: Points) -> list[_Face]:
    """Right, front, left, rear and top faces between two (rear, front, half width, height) rectangles."""
    low = _rectangle(*bottom)
    high = _rectangle(*top)
    walls = [np.array([low[i], low[(i + 1) % 4], high[(i + 1) % 4], high[i]]) for i in range(4)]
    return [_Face(corners, paint) for corners in (*walls, high)]


def _rectangle(rear: float, front: float, side: float, height: float) -> Points:
    return np.array(
        [(rear, -side, height), (front, -side, height), (front, side, height), (rear, side, height)]
    )

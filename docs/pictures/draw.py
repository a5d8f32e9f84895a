"""Redraws retinex.png, demo.png, explain.png and bench.png.  python docs/pictures/draw.py"""

from pathlib import Path

import cv2
import numpy as np

from vreid_infer import Embedder, retinex
from vreid_infer.bench.plot import draw_report
from vreid_infer.bench.sweep import bench
from vreid_infer.reports.demo import draw_ranking, run_demo
from vreid_infer.reports.drawing import draw_vehicle
from vreid_infer.train.inference.explain import draw_explanation

HERE, SIZE = Path(__file__).parent, 160

even = np.ones((1, SIZE, 1))
shadow = np.interp(np.arange(SIZE), (60, 90), (0.25, 1))[None, :, None]
scenes = (1, 0.25 * even), (5, shadow), (2, 1.6 * even), (8, 0.5 * even), (0, 0.5 * even)
before = [
    (cv2.resize(draw_vehicle(n), (SIZE, SIZE)) * light).clip(0, 255).astype(np.uint8) for n, light in scenes
]
cv2.imwrite(
    str(HERE / "retinex.png"), np.vstack([np.hstack(before), np.hstack([retinex(one) for one in before])])
)
draw_report(bench(budget_ms=10), HERE / "bench.png")
draw_ranking(run_demo(Embedder()), HERE / "demo.png")
draw_explanation("small", [draw_vehicle(5, 30), draw_vehicle(5, 50, 0.8)], HERE / "explain.png")

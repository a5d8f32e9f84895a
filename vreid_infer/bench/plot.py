"""Draws a sweep: throughput against latency, and where each setting's time goes."""

from collections import defaultdict
from dataclasses import astuple, fields

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullFormatter, PercentFormatter

from vreid_infer.bench.results import Report
from vreid_infer.bench.stages import Split
from vreid_infer.support.files import PathLike, atomic_path


def draw_report(report: Report, path: PathLike) -> None:
    """Write a sweep's two charts as one PNG."""
    figure = Figure(figsize=(13, max(5.5, 2 + 0.25 * len(report.results))), layout="constrained")
    figure.suptitle(f"{report.model['name']} on {report.machine['cpu']}", parse_math=False)
    left, right = np.ravel(figure.subfigures(1, 2))  # type: ignore[arg-type]
    _draw_speeds(left.add_subplot(), report)
    _draw_splits(right.add_subplot(), report)
    with atomic_path(path) as temporary:
        figure.savefig(temporary, dpi=80)


def _draw_speeds(axes: Axes, report: Report) -> None:
    curves = defaultdict(list)
    for result in report.results:
        point = result.latency_ms.p95, result.images_per_second
        cosine = f" (cosine {result.agreement.mean:.4f})" if result.agreement else ""
        curves[f"{result.variant}, threads {result.threads}{cosine}"].append(point)
        axes.annotate(str(result.batch), point, xytext=(4, 4), textcoords="offset points", fontsize=8)
        if result is report.best:
            axes.plot(*point, "o", markersize=13, fillstyle="none", color="black", label="best")
    for label, points in curves.items():
        axes.plot(*zip(*points, strict=True), "o-", label=label)
    if report.budget_ms:
        axes.axvline(report.budget_ms, color="grey", linestyle="--", label="budget")
    axes.set(xscale="log", xlabel="p95 latency, ms (points are batch sizes)", ylabel="images a second")
    axes.set_ylim(bottom=0)
    axes.xaxis.set(
        major_locator=LogLocator(subs=(1, 2, 5)), major_formatter="{x:g}", minor_formatter=NullFormatter()
    )
    axes.grid(alpha=0.3)
    axes.legend(fontsize=8, loc="upper center", bbox_to_anchor=(0.5, -0.14), frameon=False)


def _draw_splits(axes: Axes, report: Report) -> None:
    times = np.array([astuple(result.split_ms) for result in report.results])
    shares = times / times.sum(1, keepdims=True)
    names = [str(result) for result in report.results]
    for stage, widths, ends in zip(fields(Split), shares.T, shares.cumsum(1).T, strict=True):
        axes.barh(names, widths, left=ends - widths, label=stage.name)
    axes.invert_yaxis()
    axes.set(xlim=(0, 1), xlabel="share of a call")
    axes.xaxis.set_major_formatter(PercentFormatter(1))
    axes.tick_params(axis="y", labelsize=8)
    axes.legend(fontsize=8, ncols=3, loc="lower center", bbox_to_anchor=(0.5, 1), frameon=False)

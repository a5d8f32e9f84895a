"""What the commands print: matches on standard output; messages, the log and progress on standard error."""

import json
import logging
import sys
import warnings
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from vreid_infer.ingest.counts import Progress
from vreid_infer.retrieval.hits import Hits
from vreid_infer.support.text import printable
from vreid_infer.support.times import format_time

PROGRESS_FROM = 500  # images


def tell(message: str) -> None:
    """Print one line that is not a result, on standard error."""
    print(printable(message), file=sys.stderr)


def list_unreadable(messages: Iterable[str]) -> None:
    """Print the message about each file that was skipped, on standard error."""
    for message in messages:
        tell(f"skipped, unreadable: {message}")


@contextmanager
def warnings_as_lines() -> Iterator[None]:
    """Show a warning as one line, without the place in the code, while the block runs."""
    usual = warnings.formatwarning
    warnings.formatwarning = lambda message, *where, **line: f"warning: {printable(str(message))}\n"
    try:
        yield
    finally:
        warnings.formatwarning = usual


class _PrintableFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return "\n".join(map(printable, super().format(record).split("\n")))


@contextmanager
def logging_to_stderr() -> Iterator[None]:
    """Show all of this library's log, and no other's, while the block runs."""
    library_log = logging.getLogger("vreid_infer")
    earlier_level = library_log.level
    handler = logging.StreamHandler(sys.stderr)
    handler.setFormatter(_PrintableFormatter("%(relativeCreated)6.0f ms  %(name)s: %(message)s"))
    library_log.addHandler(handler)
    library_log.setLevel(logging.DEBUG)
    try:
        yield
    finally:
        library_log.setLevel(earlier_level)
        library_log.removeHandler(handler)


@contextmanager
def progress_bar(name: str, unit: str, total: int | None = None) -> Iterator[Progress]:
    """Yield a function that advances a bar. The bar shows on a terminal, for work that is long enough."""
    is_short = total is not None and total < PROGRESS_FROM
    if is_short or not sys.stderr.isatty():
        yield lambda count: None
        return
    from tqdm import tqdm

    with tqdm(total=total, desc=name, unit=unit, leave=False) as bar:
        yield bar.update


def print_hits(queries: Sequence[str], hits: Hits, as_json: bool) -> None:
    """Print each named query's results. Text shows only those that reach the threshold; JSON marks them."""
    results = [
        {"query": query, "threshold": hits.threshold, "matches": _matches(hits, row)}
        for row, query in enumerate(queries)
    ]
    if as_json:
        print(json.dumps(results))
        return
    for result in results:
        for line in _lines(result):
            print(printable(line))


def _matches(hits: Hits, row: int) -> list[dict[str, Any]]:
    matches = []
    columns = hits.keys[row], hits.scores[row].tolist(), hits.cameras[row], hits.times[row]
    for key, score, camera, time in zip(*columns, strict=True):
        accepted = None if hits.threshold is None else score >= hits.threshold
        matches.append({"key": key, "score": score, "camera": camera, "time": time, "accepted": accepted})
    return matches


def _lines(result: dict[str, Any]) -> list[str]:
    matches = result["matches"]
    lines = []
    for rank, match in enumerate(matches, 1):
        if match["accepted"] is False:
            continue
        line = f"{rank:4}  {match['score']:6.3f}  {match['key']}"
        if match["camera"]:
            line += f"  {match['camera']}"
        if match["time"] is not None:
            line += f"  {format_time(match['time'])}"
        lines.append(line)
    if not lines:
        best = f" (best score {matches[0]['score']:.3f})" if matches else ""
        lines.append(f"      no match{best}")
    return [result["query"], *lines]

"""What the commands print: matches on standard output; messages, the log and progress on standard error."""

import json
import logging
import sys
import warnings
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from vreid_infer.ingest.counts import Progress
from vreid_infer.reports.rankings import Ranking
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


def print_rankings(rankings: Sequence[Ranking], as_json: bool) -> None:
    """Print each query's results. Text shows only those that reach the threshold; JSON marks them."""
    if as_json:
        print(json.dumps(list(map(_as_json, rankings))))
        return
    for ranking in rankings:
        for line in _lines(ranking):
            print(printable(line))


def _as_json(ranking: Ranking) -> dict[str, Any]:
    matches = [
        {
            "key": match.key,
            "score": match.score,
            "camera": match.camera,
            "time": match.time,
            "accepted": None if ranking.threshold is None else match.score >= ranking.threshold,
            **({"name": match.name} if match.name else {}),
        }
        for match in ranking.matches
    ]
    return {"query": ranking.query, "threshold": ranking.threshold, "matches": matches}


def _lines(ranking: Ranking) -> list[str]:
    lines = []
    for rank, match in enumerate(ranking.matches, 1):
        if ranking.threshold is None or match.score >= ranking.threshold:
            time = None if match.time is None else format_time(match.time)
            labels = filter(None, [match.name, match.key, match.camera, time])
            lines.append(f"{rank:4}  {match.score:6.3f}  {'  '.join(labels)}")
    if not lines:
        best = f" (best score {ranking.matches[0].score:.3f})" if ranking.matches else ""
        lines.append(f"      no match{best}")
    return [ranking.query, *lines]

"""What a page shows: each query beside its matches, from a search or from an evaluation."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import compress

from vreid_infer.datasets.dataset import Dataset
from vreid_infer.retrieval.hits import Hits
from vreid_infer.retrieval.nearest import nearest_rows
from vreid_infer.retrieval.reranking import rerank
from vreid_infer.support.arrays import Vectors
from vreid_infer.support.cores import thread_count

EVALUATION_MATCHES = 10


@dataclass(frozen=True)
class Match:
    """One result of a query."""

    key: str
    score: float  # the cosine
    camera: str | None = None
    time: float | None = None  # in POSIX seconds
    right: bool | None = None  # unknown without labels
    name: str | None = None  # in a watch list
    stay: float | None = None  # in seconds


@dataclass(frozen=True)
class Ranking:
    """One query with its results, best first."""

    query: str
    matches: list[Match]
    threshold: float | None = None

    @property
    def accepted(self) -> list[Match]:
        """The matches that reach the threshold, or all if there is none."""
        return [match for match in self.matches if self.threshold is None or match.score >= self.threshold]

    @property
    def sightings(self) -> list[Match]:
        """The accepted matches that have a time, earliest first."""
        timed = [match for match in self.accepted if match.time is not None]
        return sorted(timed, key=lambda match: match.time or 0)


def search_rankings(queries: Sequence[str], hits: Hits) -> list[Ranking]:
    """A ranking for each named query of a search."""
    rankings = []
    for row, query in enumerate(queries):
        names = hits.names[row] if hits.names else [None] * len(hits.keys[row])
        columns = hits.keys[row], hits.scores[row].tolist(), hits.cameras[row], hits.times[row]
        matches = [
            Match(key, score, camera, time, name=name)
            for key, score, camera, time, name in zip(*columns, names, strict=True)
        ]
        rankings.append(Ranking(query, matches, hits.threshold))
    return rankings


def evaluation_rankings(data: Dataset, query: Vectors, gallery: Vectors, reranked: bool) -> list[Ranking]:
    """Each query's best results without its junk, the worst query first. Of several draws, the first's.

    `query` and `gallery` are the vectors that `data.embed` gave.
    """
    query_samples = data.query
    gallery_samples = data.gallery
    query_cameras, gallery_cameras = data.cameras()
    if data.draws:
        drawn = data.drawn(0)
        query_samples = list(compress(data.query, ~drawn))
        gallery_samples = list(compress(data.query, drawn))
        query, gallery = query[~drawn], query[drawn]
        query_cameras = [0] * len(query_samples)
        gallery_cameras = [1] * len(gallery_samples)

    # An item is junk for the queries that have both its vehicle and its camera.
    origins = [(item.vehicle, camera) for item, camera in zip(gallery_samples, gallery_cameras, strict=True)]
    depth = EVALUATION_MATCHES + max(Counter(origins).values())
    if reranked:
        best, _ = rerank(query, gallery, depth)
    else:
        best = nearest_rows(query, gallery, depth, thread_count(None)).ids

    rankings = []
    for row, sample in enumerate(query_samples):
        junk = sample.vehicle, query_cameras[row]
        kept = [item for item in best[row].tolist() if origins[item] != junk]
        matches = []
        for item in kept[:EVALUATION_MATCHES]:
            found = gallery_samples[item]
            score = float(query[row] @ gallery[item])
            matches.append(Match(str(found.path), score, right=found.vehicle == sample.vehicle))
        rankings.append(Ranking(str(sample.path), matches))
    return sorted(rankings, key=lambda ranking: [match.right for match in ranking.matches])

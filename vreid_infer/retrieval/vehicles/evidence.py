"""Chooses which groups of a tree are vehicles, without a threshold from the user.

A group's evidence is how far its cohesion stands above its own rivals, and above the usual rivals, in atanh
of the cosine. So one of many white vans needs a higher score than a rare car does. The bar that it must reach
follows from comparing the links that a gallery yields with those that chance would yield.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from vreid_infer.models.calibration import stretch
from vreid_infer.retrieval.vehicles.tree import Tree
from vreid_infer.support.arrays import Indices

Values = NDArray[np.float64]

USUAL_RIVALS_WEIGHT = 0.25
MISSING_RIVAL = 0.1  # stands in for those that a tiny gallery lacks
PRIOR_RIVAL = 0.6
PRIOR_WEIGHT = 5  # items
# Among vehicles that are all different, CHANCE_LINKS * exp(-bar / CHANCE_SCALE) links are made for each.
CHANCE_LINKS = 0.6
CHANCE_SCALE = 0.18
BARS = np.geomspace(0.15, 1.0, 22)
HIGHEST_LIKELY_BAR = 0.7
MAX_EVIDENCE = 1.2  # or two copies of one picture would outweigh the vehicle that they are part of
LIKELY_ODDS = 2  # a link is made where links are this many times as common as chance makes them
SURE_ODDS = 10


class Labels(NamedTuple):
    """Three groupings of N items, each as (N,) numbers that are equal within a group."""

    possible: Indices
    likely: Indices
    sure: Indices


def label_items(tree: Tree) -> Labels:
    """Group a tree's items three times, from the boldest to the most cautious."""
    count = len(tree.rivals) - len(tree.sizes)
    evidence = _evidence(tree, count)
    chosen = _chosen_nodes(tree, evidence, BARS)
    links = (tree.sizes - 1) @ chosen
    by_chance = CHANCE_LINKS * np.exp(-BARS / CHANCE_SCALE)

    # Chance links only vehicles that were seen once, and the share that it leaves alone counts them.
    alone = count - tree.sizes @ chosen
    seen_once = min(count, float((alone / (1 - 2 * by_chance)).min()))
    likely = int(np.argmax((links - LIKELY_ODDS * seen_once * by_chance)[BARS <= HIGHEST_LIKELY_BAR]))
    sure = likely + int(np.argmax((links - SURE_ODDS * seen_once * by_chance)[likely:]))
    return Labels(*(_top_nodes(tree, chosen[:, bar])[:count] for bar in (0, likely, sure)))


def _evidence(tree: Tree, count: int) -> Values:
    rivals = np.nan_to_num(stretch(tree.rivals), nan=MISSING_RIVAL).mean(1)
    margins = stretch(tree.cohesion) - rivals[count:]
    # The usual rivals are those of vehicles, not of sightings, whose nearest may be the same vehicle.
    rough = _chosen_nodes(tree, margins, BARS[:1])[:, 0]
    usual = float(np.median(rivals[_top_nodes(tree, rough)[:count]]))
    usual += (PRIOR_RIVAL - usual) * PRIOR_WEIGHT / (PRIOR_WEIGHT + count)
    return margins + USUAL_RIVALS_WEIGHT * (rivals[count:] - usual)


def _chosen_nodes(tree: Tree, evidence: Values, bars: Values) -> NDArray[np.bool_]:
    """For M joins and B bars, (M, B) marks of the separate groups that give the most evidence above a bar."""
    count = len(tree.rivals) - len(tree.sizes)
    own = (evidence.clip(max=MAX_EVIDENCE)[:, None] - bars) * tree.sizes[:, None]
    best = np.zeros((len(tree.rivals), len(bars)))
    children = tree.children.tolist()
    for join, (first, second) in enumerate(children):
        best[count + join] = np.maximum(own[join], best[first] + best[second])
    beats_its_parts = (own >= best[count:]) & (own > 0)

    is_swallowed = np.zeros(best.shape, bool)
    for join, (first, second) in reversed(list(enumerate(children))):
        is_swallowed[first] = is_swallowed[second] = is_swallowed[count + join] | beats_its_parts[join]
    return np.asarray(beats_its_parts & ~is_swallowed[count:])


def _top_nodes(tree: Tree, chosen: NDArray[np.bool_]) -> Indices:
    """For each node, the chosen one that holds it, or else itself."""
    tops = list(range(len(tree.rivals)))
    count = len(tops) - len(chosen)
    for join, (first, second) in reversed(list(enumerate(tree.children.tolist()))):
        if chosen[join] or tops[count + join] != count + join:
            tops[first] = tops[second] = tops[count + join]
    return np.array(tops)

import json
from itertools import permutations

import numpy as np
import pytest

from vreid_infer import Gallery, calibrate_itself, read_dataset

RATE = 0.1


class Town:
    """Two cameras with looks of their own, whose light changes, and vehicles of a few kinds."""

    def __init__(self):
        self.rng = np.random.default_rng(0)
        self.kinds, self.looks = self.rng.normal(size=(12, 48)), self.rng.normal(size=(2, 48))

    def vehicles(self, count):
        return self.kinds[self.rng.integers(12, size=count)] + self.rng.normal(size=(count, 48))

    def seen(self, vehicles, camera):
        """Five at a time share their light."""
        light = np.repeat(self.rng.normal(size=(len(vehicles) // 5, 48)), 5, 0)
        return vehicles + 0.7 * self.looks[camera] + 0.3 * light + 0.2 * self.rng.normal(size=vehicles.shape)

    def gallery(self, path=None):
        """A third of each camera's vehicles pass the other too."""
        gallery, vehicles = Gallery(path), self.vehicles(1000)
        starts = 600 * (np.arange(600) // 5)
        for camera, passing in enumerate((vehicles[:600], vehicles[400:])):
            keys = [f"{camera}-{n}" for n in range(600)]
            gallery.add(self.seen(passing, camera), keys, camera, starts, starts + 5)
        return gallery


@pytest.mark.parametrize("options", [{}, {"cameras": 0}, {"cameras": 1, "seen_by": 0}], ids=str)
def test_a_thin_tail_errs_to_the_safe_side_within_and_across_cameras(options):
    """Gaussian scores fall off faster than real ones, for which the next test holds both bounds."""
    town = Town()
    gallery = town.gallery()
    calibrate_itself(gallery, RATE)
    hits = gallery.search(town.seen(town.vehicles(2000), 0), 1, **options)
    assert RATE / 8 < np.mean(list(map(bool, hits.matches))) < RATE


def test_the_rate_holds_on_twocam_within_and_across_cameras(real_data, embedder):
    data = read_dataset(real_data / "twocam")
    samples = [*data.query, *data.gallery]
    vectors = embedder.embed([sample.path for sample in samples])
    ids, cameras = (np.array([getattr(one, field) for one in samples]) for field in ("vehicle", "camera"))
    rng, matched, across = np.random.default_rng(0), [], []
    for _ in range(15):
        known = np.isin(ids, rng.permutation(np.unique(ids))[:68])
        gallery = Gallery()
        gallery.add(vectors[known], map(str, np.flatnonzero(known)), cameras[known])
        calibrate_itself(gallery, RATE)
        matched += map(bool, gallery.search(vectors[~known], 1).matches)
        for own, other in permutations(np.unique(cameras)):
            across += map(
                bool,
                gallery.search(vectors[~known & (cameras == own)], 1, cameras=other, seen_by=own).matches,
            )
    assert RATE / 1.5 < np.mean(matched) < RATE * 1.5 and RATE / 1.5 < np.mean(across) < RATE * 1.5


def test_the_command_stores_lends_and_clears(vreid):
    town = Town()
    town.gallery("g").close()
    query = town.seen(town.vehicles(5), 0)
    with Gallery("watch") as watch:
        watch.add(query, list("abcde"), names="van")
    assert "at least 30 vehicles" in vreid("calibrate", "--gallery", "watch", status=1).err

    own = json.loads(vreid("calibrate", "--gallery", "g", "--json").out)
    lent = json.loads(vreid("calibrate", "g", "--gallery", "watch", "--json").out)
    with Gallery("g") as gallery, Gallery("watch") as watch:
        assert gallery.search(query).threshold == own["threshold"] > lent["threshold"]
        assert watch.search(query).threshold == lent["threshold"]
    across = json.loads(vreid("search", "--key", "0-7", "--camera", 1, "--gallery", "g", "--json").out)
    assert across[0]["threshold"] < own["threshold"] - 0.05

    vreid("calibrate", "--clear", "--gallery", "g")
    with Gallery("g") as gallery:
        assert gallery.search(query, cameras=1, seen_by=0).threshold is None

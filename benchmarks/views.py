"""The accuracy of the named models beside plain SigLIP 2, and what `vreid adapt` adds on a new camera."""

import shutil
import time
from importlib.util import find_spec

from benchmarks import footage
from benchmarks.options import Options
from benchmarks.siglip import plain_siglip
from vreid_infer import Embedder, read_dataset
from vreid_infer.export.adapting import adapt


def test_sets(options: Options) -> dict[str, footage.Score]:
    """twocam's validation split, the sets that lie beside its folder, and the camera of --tracks."""
    sets = {"twocam": lambda embed: options.data.score(embed).mAP}
    turntable, junction = (options.source.parent / name for name in ("turntable", "junction"))
    if turntable.is_dir():
        sets["turntable"] = footage.turntable(turntable)
    if junction.is_dir():
        sets["junction"] = footage.track_ends(footage.junction_ends(junction))
    if options.tracks:
        sets["held-out camera"] = footage.track_ends(footage.camera_ends(options.tracks))
    return sets


def adaptation(options: Options, model: str) -> None:
    """Adapt on the clips of every other hour, and score the tracks of the hours between."""
    tracks = sorted(options.tracks.iterdir())
    unseen = [track for track in tracks if int(track.name.split("_")[1]) % 2]
    given = options.scratch / "given"
    for track in set(tracks) - set(unseen):
        shutil.copytree(track, given / track.name, dirs_exist_ok=True)
    out = options.scratch / f"{model}.onnx"
    started = time.perf_counter()
    outcome = adapt(read_dataset(given), out, model, device="cpu")
    seconds = time.perf_counter() - started
    print(f"\nadapt {model}, on {len(tracks) - len(unseen)} tracks in {seconds:.1f} s: {outcome}")
    if outcome.helped:
        score = footage.track_ends(footage.folder_ends(unseen))
        before, after = (100 * score(Embedder(name, "cpu").embed) for name in (model, out))
        print(f"  on {len(unseen)} tracks of other hours: {before:.1f} before, {after:.1f} after")


def run(options: Options) -> None:
    names = options.size(("large", "small", "small-1"), ("small", "small-1"))
    models = {name: Embedder(name, "cpu").embed for name in names}
    if find_spec("transformers") and not options.quick:
        models["plain SigLIP 2"] = plain_siglip()
    else:
        print("skipped: plain SigLIP 2, which needs transformers")

    sets = test_sets(options)
    print(f"| mAP | {' | '.join(sets)} |\n{'|---' * (len(sets) + 1)}|")
    for name, embed in models.items():
        print(f"| {name} |", *(f"{100 * score(embed):.1f} |" for score in sets.values()), flush=True)
    for name in names if options.tracks else ():
        adaptation(options, name)

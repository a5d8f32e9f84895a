"""`vreid gallery`."""

import json
import re
import time
from argparse import SUPPRESS, ArgumentParser, ArgumentTypeError, Namespace
from dataclasses import asdict
from datetime import datetime, timedelta
from pathlib import Path

from vreid_infer.cli.options import add_model_options, existing_gallery, moment, open_embedder
from vreid_infer.cli.printing import progress_bar, tell
from vreid_infer.retrieval.gallery import Gallery
from vreid_infer.retrieval.labels import seconds_of
from vreid_infer.retrieval.upkeep import keys_of_place
from vreid_infer.support.errors import InputError, RunError
from vreid_infer.support.text import printable
from vreid_infer.support.times import format_time

AGE_UNITS = {"m": "minutes", "h": "hours", "d": "days", "w": "weeks"}


def add_options(parser: ArgumentParser) -> None:
    actions = parser.add_subparsers(dest="action", required=True, metavar="ACTION")
    parsers = []
    for act in _info, _backup, _expire, _move, _export, _upgrade:
        action = actions.add_parser(act.__name__.lstrip("_"), help=act.__doc__, description=act.__doc__)
        action.add_argument("gallery", type=Path)
        action.add_argument("-v", "--verbose", action="store_true", default=SUPPRESS, help="log each step")
        action.set_defaults(act=act)
        parsers.append(action)
    info, backup, expire, move, export, upgrade = parsers

    info.add_argument("--json", action="store_true", help="print JSON")
    backup.add_argument("-o", "--out", required=True, type=Path, metavar="COPY")
    backup.add_argument("--overwrite", action="store_true", help="replace a file at COPY")
    age = expire.add_mutually_exclusive_group(required=True)
    age.add_argument("--before", type=moment, metavar="TIME", help="such as 2026-05-01 or 2026-05-01T08:30")
    age.add_argument("--older-than", dest="before", type=_ago, metavar="AGE", help="such as 36h, 30d or 8w")
    expire.add_argument("--dry-run", action="store_true", help="only count")
    move.add_argument("old", type=Path, help="the file or folder where they were")
    move.add_argument("new", type=Path, help="where that is now")
    export.add_argument("-o", "--out", required=True, type=Path, metavar="FOLDER", help="a new one")
    upgrade.add_argument("-o", "--out", required=True, type=Path, metavar="NEW", help="the new gallery")
    add_model_options(upgrade)


def run(args: Namespace) -> None:
    """Look after a gallery: info, backup, expire, move, export or upgrade."""
    with existing_gallery(args.gallery) as gallery:
        args.act(gallery, args)


def _info(gallery: Gallery, args: Namespace) -> None:
    """Show its model, size, cameras and span of time."""
    fields = asdict(gallery.info())
    if args.json:
        print(json.dumps(fields))
        return
    for name in "first", "last", "expired_before":
        fields[name] = None if fields[name] is None else format_time(fields[name])
    fields["cameras"] = ", ".join(f"{name} ({count})" for name, count in fields["cameras"].items()) or None
    for name, value in fields.items():
        print(printable(f"{name.replace('_', ' '):18}{'none' if value is None else value}"))


def _backup(gallery: Gallery, args: Namespace) -> None:
    """Copy it into one file, even while it is in use."""
    gallery.backup(args.out, overwrite=args.overwrite)
    tell(f"wrote {args.out}")


def _expire(gallery: Gallery, args: Namespace) -> None:
    """Erase the items that ended before a time, for good."""
    before = seconds_of(args.before)
    if before > time.time():
        raise InputError(f"expected a time in the past, got {format_time(before)}, which would erase all.")
    if args.dry_run:
        count = sum(one.end is not None and one.end < before for one in gallery.sightings())
        print(f"{count} of {len(gallery)} items ended before {format_time(before)}; none was erased")
    else:
        count = gallery.expire(before)
        print(
            f"erased {count} items that ended before {format_time(before)}; the gallery holds {len(gallery)}"
        )


def _move(gallery: Gallery, args: Namespace) -> None:
    """Follow indexed files that have moved, without reading them."""
    if not args.new.exists():
        raise FileNotFoundError(f"{args.new}: no such file or folder. Move the files first.")
    count = gallery.move(args.old, args.new)
    if not count and not _has_items_from(gallery, args.new):  # which an earlier run would have left
        example = f", such as {items[0].key}" if (items := gallery.items()) else ""
        raise InputError(f"no item is from {args.old}. Give the start of the stored paths{example}.")
    print(f"moved {count} items")


def _export(gallery: Gallery, args: Namespace) -> None:
    """Write its vectors, labels and crops to a folder, which `adapt` and `train` read."""
    from vreid_infer.ingest.dumping import export_gallery

    with progress_bar("export", "item", len(gallery)) as advance:
        crops = export_gallery(gallery, args.out, progress=advance)
    tell(f"wrote {len(gallery)} sightings and {crops} crops to {args.out}")


def _upgrade(gallery: Gallery, args: Namespace) -> None:
    """Embed its items with another model, into a new gallery. Run it again to resume."""
    from vreid_infer.ingest.carrying import upgrade_gallery

    embedder = open_embedder(args, args.out)
    with progress_bar("upgrade", "item", len(gallery)) as advance:
        result = upgrade_gallery(gallery, args.out, embedder, progress=advance)
    for key, reason in result.left.items():
        tell(f"not carried over: {key}: {reason}")
    if result.needs_calibration:
        tell("not carried over: the threshold, which holds for the old model only. Run `vreid calibrate`.")
    print(f"{result.carried} carried over, {result.already} there already, {len(result.left)} left behind")
    if result.left:
        raise RunError(f"{args.out} lacks {len(result.left)} items, so keep {args.gallery}.")


def _has_items_from(gallery: Gallery, place: Path) -> bool:
    with gallery.records() as records:
        return bool(keys_of_place(records, place))


def _ago(text: str) -> datetime:
    if not (found := re.fullmatch(r"(\d{1,4}(?:\.\d+)?) ?([mhdw])", text)):
        raise ArgumentTypeError(f"expected an age such as 90m, 36h, 30d or 8w, got {text!r}")
    return datetime.now().astimezone() - timedelta(**{AGE_UNITS[found[2]]: float(found[1])})

"""`vreid embed`."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from vreid_infer.bulk import write_parquet_on_ray
from vreid_infer.cli.inputs import captures_in, embed_named, image_files
from vreid_infer.cli.options import add_model_options, open_embedder
from vreid_infer.cli.printing import list_unreadable, tell
from vreid_infer.ingest.parquet import WorkerSettings, rows_for, write_parquet
from vreid_infer.ingest.vector_file import write_vectors
from vreid_infer.support.files import check_output


def add_options(parser: ArgumentParser) -> None:
    add_model_options(parser)
    parser.add_argument(
        "inputs", nargs="+", type=Path, metavar="INPUT", help="an image, a folder or a manifest"
    )
    parser.add_argument("-o", "--out", required=True, type=Path, metavar="OUT.npz|OUT.parquet")
    parser.add_argument(
        "--ray", action="store_true", help="write Parquet with Ray ($RAY_ADDRESS, or a local one)"
    )
    parser.add_argument("--skip-unreadable", action="store_true", help="list bad images and go on")


def run(args: Namespace) -> None:
    """Write the vectors of images to a .npz file, or to a folder of Parquet."""
    if args.ray or args.out.suffix.lower() == ".parquet":
        check_output(args.out, ".parquet")
        written = _to_parquet(args)
    else:
        check_output(args.out, ".npz", args.inputs)
        embedder = open_embedder(args)
        keys, vectors = embed_named(embedder, image_files(args.inputs), args.skip_unreadable)
        write_vectors(args.out, keys, vectors, embedder.info)
        written = len(keys)
    tell(f"wrote {written} vectors to {args.out}")


def _to_parquet(args: Namespace) -> int:
    rows = rows_for(captures_in(args.inputs))
    settings = WorkerSettings(args.model, args.device, args.threads, args.skip_unreadable)
    write = write_parquet_on_ray if args.ray else write_parquet
    unreadable = write(rows, args.out, settings)
    list_unreadable(unreadable)
    return len(rows) - len(unreadable)

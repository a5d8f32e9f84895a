"""`vreid embed`."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from vreid_infer.bulk import embed_on_ray
from vreid_infer.cli.inputs import embed_named, image_files
from vreid_infer.cli.options import add_model_options, open_embedder
from vreid_infer.cli.printing import tell
from vreid_infer.ingest.parquet import EmbedFiles, write_parquet
from vreid_infer.ingest.vector_file import write_vectors
from vreid_infer.support.files import check_output


def add_options(parser: ArgumentParser) -> None:
    add_model_options(parser)
    parser.add_argument("inputs", nargs="+", type=Path, metavar="INPUT", help="an image or a folder of them")
    parser.add_argument("-o", "--out", required=True, type=Path, metavar="OUT.npz|OUT.parquet")
    parser.add_argument(
        "--ray", action="store_true", help="write Parquet with Ray ($RAY_ADDRESS, or a local one)"
    )
    parser.add_argument("--skip-unreadable", action="store_true", help="list bad images and go on")


def run(args: Namespace) -> None:
    """Write the vectors of images to a .npz file, or to a folder of Parquet."""
    if args.ray:
        check_output(args.out, ".parquet")
        embed_on_ray(image_files(args.inputs), args.out, args.model, args.threads)
    elif args.out.suffix.lower() == ".parquet":
        files = image_files(args.inputs)
        write_parquet(files, args.out, EmbedFiles(args.model, args.device, args.threads))
    else:
        check_output(args.out, ".npz")
        embedder = open_embedder(args)
        keys, vectors = embed_named(embedder, image_files(args.inputs), args.skip_unreadable)
        write_vectors(args.out, keys, vectors, embedder.info)
        tell(f"wrote {len(keys)} vectors to {args.out}")

"""`vreid export`."""

from argparse import ArgumentParser, BooleanOptionalAction, Namespace
from pathlib import Path

from vreid_infer.cli.inputs import labels_if_any, typical_crops
from vreid_infer.cli.options import MODEL_HELP, positive
from vreid_infer.cli.printing import tell
from vreid_infer.models.named import SMALL
from vreid_infer.models.record import PRECISIONS


def add_options(parser: ArgumentParser) -> None:
    from vreid_infer.export.targets import TARGETS
    from vreid_infer.export.triton import DEFAULT_NAME

    parser.add_argument("source", type=Path, nargs="?", default=SMALL.name, help=MODEL_HELP)
    parser.add_argument(
        "-o", "--out", required=True, type=Path, help="OUT.onnx, OUT.engine, or a host's folder"
    )
    parser.add_argument("--target", choices=TARGETS, help="default: onnxruntime, or tensorrt for an engine")
    parser.add_argument(
        "--precision", choices=PRECISIONS, help="default: fp16 for TensorRT and Triton, else fp32"
    )
    parser.add_argument(
        "--calibration",
        type=Path,
        metavar="DATA",
        help="crops to calibrate INT8 and to check on; with labels, for mAP too",
    )
    parser.add_argument("--plugin", action="store_true", help="run LFASM's warp in the TensorRT plugin")
    parser.add_argument("--graph-retinex", action=BooleanOptionalAction, help="default: on for GPU targets")
    parser.add_argument(
        "--max-batch", type=positive, help="of an engine or host (default: 64, less above size 256)"
    )
    parser.add_argument("--device", default="auto", help="cuda:N, the GPU to build an engine on")
    parser.add_argument("--allow-loss", action="store_true", help="keep INT8 even if it loses mAP")
    parser.add_argument("--overwrite", action="store_true", help="replace another model at OUT")
    parser.add_argument("--triton-name", default=DEFAULT_NAME, metavar="NAME", help="default: %(default)s")
    parser.add_argument("--triton-version", type=positive, default=1, metavar="N", help="default: 1")


def run(args: Namespace) -> None:
    """Convert a model to ONNX, an engine or a host's folder, and keep the result if it agrees."""
    from vreid_infer.export.convert import export

    labelled = labels_if_any(args.calibration) if args.calibration else None
    crops = typical_crops(args.calibration, labelled) if args.calibration else []
    parity = export(
        args.source,
        args.out,
        target=args.target,
        precision=args.precision,
        crops=crops,
        plugin=args.plugin,
        graph_retinex=args.graph_retinex,
        max_batch=args.max_batch,
        device=args.device,
        labelled=labelled,
        allow_loss=args.allow_loss,
        overwrite=args.overwrite,
        triton_name=args.triton_name,
        triton_version=args.triton_version,
    )
    checked_on = f"{parity.crops} {'crops' if crops else 'drawn vehicles'}"
    cosines = f"mean {parity.mean:.5f}, worst {parity.worst:.5f}"
    tell(f"wrote {args.out}; cosine to the source on {checked_on}: {cosines}")
    if parity.accuracy:
        tell(f"change in mAP: {parity.accuracy}")
    elif crops:
        tell("mAP was not measured: that needs vehicles' ids, and two images of each")

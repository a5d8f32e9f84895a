"""Model sizes, and the loader's share of a training step."""

import torch
from torch.utils.flop_counter import FlopCounterMode

from benchmarks.models import QUICK
from benchmarks.options import Options
from benchmarks.timing import THREADS, compare
from vreid_infer.train.batches import Batches
from vreid_infer.train.learner import Learner
from vreid_infer.train.models.checkpoint import create_network
from vreid_infer.train.recipes import resolve


def print_size(model: str, **changes: object) -> None:
    network = create_network(resolve(model, **changes)[0]).eval()
    size = network.info.size
    with FlopCounterMode(display=False) as counter:
        network(torch.zeros(1, size, size, 3, dtype=torch.uint8))
    millions = sum(parameter.numel() for parameter in network.parameters()) / 1e6
    print(
        f"{model} {changes} at {size}: {millions:.2f} M weights, {counter.get_total_flops() / 2e9:.2f} GMACs"
    )


def time_loader(options: Options, name: str) -> None:
    design, recipe = resolve("lfasm" if name == "lfasm" else "sdlau", name, **options.size({}, QUICK))
    network = create_network(design)
    batches = Batches(options.data.train, [network.info], recipe)
    learner, batch = Learner(network, None, batches.classes, recipe, torch.device("cpu")), batches[0]
    candidates = {
        "loading, one worker": lambda n: batches[n + 1],
        "the step": lambda n: learner.step(batch, n + 1, 1),
    }
    compare(f"Recipe {name}, {len(batch.labels)} images a batch", candidates, *options.turns(1, 3))


def run(options: Options) -> None:
    torch.set_num_threads(THREADS)
    for model in "sdlau", "lfasm":
        print_size(model)
        print_size(model, size=234 if model == "lfasm" else 256)
    print_size("sdlau", recipe="small")
    for name in "sdlau", "lfasm", "modern", "small":
        time_loader(options, name)

"""What a sweep found, as JSON and as a table."""

from dataclasses import asdict, astuple, dataclass
from typing import Any

from vreid_infer.bench.stages import MATCHES, Split
from vreid_infer.bench.timing import Latency
from vreid_infer.bench.variants import Variant

FORMAT_VERSION = 1
CALLS_FOR_P99 = 100
DRAWN = "drawn vehicles"
UNPROVEN = "INT8 was calibrated on drawings, so it is timed but not recommended. Pass --data with your crops."


@dataclass(frozen=True)
class Agreement:
    """Cosines to FP32, and whether they meet the bar of `vreid export`."""

    mean: float
    worst: float
    passes: bool


@dataclass(frozen=True)
class Result:
    """The measurements of one setting: a variant, a number of threads and a batch size."""

    variant: Variant
    threads: int
    batch: int
    latency_ms: Latency
    split_ms: Split
    agreement: Agreement | None  # unknown without an FP32 model
    cold_start_s: float
    peak_memory_mib: float
    gpu_memory_mib: float | None
    export: str | None  # the command that makes this variant

    @property
    def images_per_second(self) -> float:
        """The throughput of one caller that sends such batches back to back."""
        return 1000 * self.batch / self.latency_ms.mean

    def __str__(self) -> str:
        return f"{self.variant}, threads {self.threads}, batch {self.batch}"

    def fields(self) -> dict[str, Any]:
        """This result as a JSON object."""
        own = asdict(self)
        return {**own.pop("variant"), **own, "images_per_second": self.images_per_second}


@dataclass(frozen=True)
class Report:
    """All that a sweep found. `model` and `machine` describe what ran, and `inputs` on which crops."""

    model: dict[str, Any]
    machine: dict[str, Any]
    inputs: str
    gallery_size: int
    results: list[Result]
    skipped: dict[str, str]  # a variant, and why it did not run
    budget_ms: float | None

    @property
    def best(self) -> Result | None:
        """The result with the most images a second that agrees with FP32 and keeps p95 in the budget.

        INT8 that was calibrated on drawings is never the best: its agreement says nothing of real crops.
        """
        fit = (
            result
            for result in self.results
            if not self._is_unproven(result)
            if result.agreement is None or result.agreement.passes
            if self.budget_ms is None or result.latency_ms.p95 <= self.budget_ms
        )
        return max(fit, key=lambda result: result.images_per_second, default=None)

    def fields(self) -> dict[str, Any]:
        """The JSON object that `vreid bench --json` prints."""
        results = [result.fields() for result in self.results]
        best = self.best
        return {
            "format_version": FORMAT_VERSION,
            **vars(self),
            "results": results,
            "best": best and best.fields(),
        }

    def lines(self) -> list[str]:
        """The table that `vreid bench` prints, with its heading and its verdict."""
        model = self.model
        machine = self.machine
        versions = ", ".join(f"{name} {version}" for name, version in machine["versions"].items())
        few = any(result.latency_ms.calls < CALLS_FOR_P99 for result in self.results)
        return [
            "{name}: {architecture} at {size} pixels, {dim}-d, {fingerprint}".format(**model),
            ", ".join(
                [f"{machine['cpu']} with {machine['cores']} cores", *machine["gpus"], machine["system"]]
            ),
            versions,
            f"A call decodes and embeds a batch of {self.inputs}, "
            f"and finds the best {MATCHES} of {self.gallery_size:,} items for each.",
            "",
            *_aligned([_HEADER, *map(_cells, self.results)]),
            "",
            *(
                [f"* under {CALLS_FOR_P99} calls, so this is the slowest one. Raise --seconds."]
                if few
                else []
            ),
            *(f"Skipped {variant}: {reason}" for variant, reason in self.skipped.items()),
            *([UNPROVEN] if any(map(self._is_unproven, self.results)) else []),
            *self._verdict(),
        ]

    def _is_unproven(self, result: Result) -> bool:
        return self.inputs == DRAWN and result.variant.precision == "int8" and result.export is not None

    def _verdict(self) -> list[str]:
        within = "" if self.budget_ms is None else f" with p95 within {self.budget_ms:g} ms"
        if not (best := self.best):
            quickest = min(self.results, key=lambda result: result.latency_ms.p95)
            return [
                f"No setting is known to agree with FP32{within}. The quickest is {quickest}: "
                f"p95 {quickest.latency_ms.p95:.2f} ms."
            ]
        speed = f"{best.images_per_second:,.0f} images/s, p95 {best.latency_ms.p95:.2f} ms"
        return [
            f"Best{within}: {best}: {speed}.",
            *([f"Make it with: {best.export}"] if best.export else []),
        ]


_HEADER = [
    *("setting", "threads", "batch", "p50 ms", "p95", "p99 ", "images/s", "cosine", "MiB", "cold s"),
    *("decode", "prep", "copy", "net", "rank", "other"),
]


def _cells(result: Result) -> list[str]:
    latency = result.latency_ms
    agreement = result.agreement
    split = astuple(result.split_ms)
    on_gpu = "" if result.gpu_memory_mib is None else f"+{result.gpu_memory_mib:.0f}"
    return [
        *map(str, (result.variant, result.threads, result.batch)),
        f"{latency.p50:.2f}",
        f"{latency.p95:.2f}",
        f"{latency.p99:.2f}{'*' if latency.calls < CALLS_FOR_P99 else ' '}",
        f"{result.images_per_second:,.0f}",
        f"{'' if agreement.passes else 'LOW '}{agreement.mean:.4f}" if agreement else "-",
        f"{result.peak_memory_mib:.0f}{on_gpu}",
        f"{result.cold_start_s:.2f}",
        *(f"{part / sum(split):.0%}" for part in split),
    ]


def _aligned(rows: list[list[str]]) -> list[str]:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ["  ".join([name.ljust(widths[0]), *map(str.rjust, cells, widths[1:])]) for name, *cells in rows]

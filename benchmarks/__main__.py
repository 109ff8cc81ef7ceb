"""Print the fastest peer's time over ours, for each piece of work, as Markdown tables."""

import argparse
import importlib
import os
import statistics
import subprocess
import sys
import warnings
from dataclasses import dataclass

import torch

from benchmarks.timing import Result, measure


@dataclass
class Table:
    title: str
    source: str
    has_targets: bool = True
    validate: bool = False
    threads: int = 1


TABLES = {
    "containers": Table("Containers", "container_works.works"),
    "heads": Table("Policy heads", "head_works.works"),
    "families": Table("Other families", "family_works.works"),
    "backward": Table("Policy heads, forward and backward", "head_works.backward_works", False),
    "validated": Table("Policy heads, validation on", "head_works.works", False, validate=True),
    "threads": Table("Policy heads, two threads", "head_works.works", False, threads=2),
    "compiled": Table("Under Inductor", "compiled_works.works"),
}


def row(result: Result, has_target: bool) -> str:
    work, peer = result.work, result.peer
    target = (
        f"{work.needs}{'' if result.ratio >= work.needs else ' (missed)'}"
        if has_target and work.needs
        else ""
    )
    crashed = f" ({', '.join(result.crashed)} failed)" if result.crashed else ""
    times = f"{result.ours * 1e6:,.1f} | {result.theirs * 1e6:,.1f}"
    return f"| {work.name} | {work.size} | {times} | {peer}{crashed} | {result.ratio:.2f} | {target} |"


def print_table(table: Table, device: torch.device, rounds: int, only: str) -> None:
    module, function = table.source.split(".")
    works = getattr(importlib.import_module(f"benchmarks.{module}"), function)
    # After the imports, as TorchRL changes this default, and for each table, as compiling does too.
    torch.distributions.Distribution.set_default_validate_args(table.validate)
    torch.set_num_threads(table.threads)
    torch.manual_seed(0)
    print(f"\n### {table.title}\n\n| work | size | ours, µs | peer, µs | fastest peer | ratio | aim |")
    print("|---|---|--:|--:|---|--:|---|")
    groups: dict[str, list[float]] = {}
    for work in works(device):
        if only in work.name:
            result = measure(work, device, rounds)
            groups.setdefault(work.group, []).append(result.ratio)
            print(row(result, table.has_targets), flush=True)
    for group, ratios in groups.items():
        if group:
            print(f"| **{group}, geometric mean** | | | | | **{statistics.geometric_mean(ratios):.2f}** | |")


def import_seconds() -> float:
    program = "import time, torch; start = time.perf_counter(); import tensordist; print(time.perf_counter() - start)"
    cached = {**os.environ, "PYTHONDONTWRITEBYTECODE": ""}  # An installed package has its bytecode.
    return min(float(subprocess.check_output([sys.executable, "-c", program], env=cached)) for _ in range(4))


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("--device", type=torch.device, default="cpu")
    parser.add_argument("--tables", nargs="+", choices=[*TABLES, "import"], default=[*TABLES, "import"])
    parser.add_argument("--only", default="", help="run just the works whose name contains this")
    parser.add_argument("--rounds", type=int, default=25, help="turns that each library gets")
    options = parser.parse_args()
    if options.rounds < 1:
        parser.error("--rounds must be at least 1")
    if options.device.type == "cuda" and not torch.cuda.is_available():
        parser.error("this torch sees no CUDA device")
    warnings.simplefilter("ignore")
    on_gpu = options.device.type == "cuda"
    print(
        f"torch {torch.__version__} on {torch.cuda.get_device_name(options.device) if on_gpu else 'the CPU'}"
    )
    for name in options.tables:
        if name == "import":
            print(f"\n`import tensordist` adds {import_seconds() * 1e3:.0f} ms to `import torch`.")
        else:
            print_table(TABLES[name], options.device, options.rounds, options.only)


if __name__ == "__main__":
    main()

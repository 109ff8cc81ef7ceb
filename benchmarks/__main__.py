"""Print the fastest peer's time over ours, for each piece of work, as Markdown tables."""

import argparse
import contextlib
import importlib
import os
import re
import statistics
import subprocess
import sys
import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import torch

import tensordist
from benchmarks.timing import Result, measure
from tensordist._kernels.native import torch_formulas_only


@dataclass
class Column:
    """One way to run a table's works. The aims are for the columns that are `aimed`."""

    title: str
    validate: bool = True
    threads: int = 1
    is_native: bool = True
    aimed: bool = False
    source: str = ""  # In place of the table's.


@dataclass
class Table:
    title: str
    source: str
    columns: tuple[Column, ...]


DEFAULT = Column("ratio", aimed=True)
UNVALIDATED = Column("validation off", validate=False, aimed=True)
THREADS = Column("two threads", threads=2)
TORCH_PATH = Column("torch formulas", is_native=False)
FORWARD = (
    Column("forward", validate=False, aimed=True),
    Column("with backward", validate=False, source="training_works.sampling_heads"),
    Column("torch formulas", validate=False, is_native=False),
)
TABLES = {
    "heads": Table("Policy heads", "training_works.heads", (DEFAULT, UNVALIDATED, THREADS, TORCH_PATH)),
    "densities": Table(
        "Log-densities", "training_works.densities", (DEFAULT, UNVALIDATED, THREADS, TORCH_PATH)
    ),
    "scipy": Table("Distribution functions", "scipy_works.works", (DEFAULT, THREADS, TORCH_PATH)),
    "fit": Table("Maximum likelihood", "fit_works.works", (DEFAULT,)),
    "wrappers": Table("Wrappers", "wrapper_works.zero_inflated_counts", (DEFAULT, TORCH_PATH)),
    "entropy": Table(
        "TanhNormal entropy", "training_works.tanh_normal_entropy", (DEFAULT, THREADS, TORCH_PATH)
    ),
    "families": Table("Other families", "family_works.works", (DEFAULT, UNVALIDATED, THREADS, TORCH_PATH)),
    "pyro-families": Table(
        "Pyro's families", "pyro_works.families", (DEFAULT, UNVALIDATED, THREADS, TORCH_PATH)
    ),
    "pyro": Table("Steps of SVI", "pyro_works.works", (DEFAULT, THREADS, TORCH_PATH)),
    "updates": Table("Whole updates", "update_works.works", (DEFAULT, THREADS, TORCH_PATH)),
    "sampling": Table("Heads that sample, validation off", "head_works.works", FORWARD),
    "containers": Table("Containers", "container_works.works", (DEFAULT,)),
    "compiled": Table("Under Inductor", "compiled_works.works", (UNVALIDATED,)),
}


def measure_column(table: Table, column: Column, options: argparse.Namespace) -> list[Result]:
    module, function = (column.source or table.source).split(".")
    works = getattr(importlib.import_module(f"benchmarks.{module}"), function)
    # After the imports, as TorchRL changes this default, and for each column, as compiling does too.
    torch.distributions.Distribution.set_default_validate_args(column.validate)
    torch.set_num_threads(column.threads)
    torch.manual_seed(0)
    chosen = (work for work in works(options.device) if options.only in work.name)
    with contextlib.nullcontext() if column.is_native else torch_formulas_only():
        return [measure(work, options.device, options.rounds) for work in chosen]


def cell(result: Result, column: Column) -> str:
    is_missed = column.aimed and result.ratio < (result.work.needs or 0)
    return f"{result.ratio:.{2 if result.ratio > 0.1 else 3}f}{' †' if is_missed else ''}"


def table_lines(table: Table, options: argparse.Namespace) -> Iterator[str]:
    columns = [column for column in table.columns if column.aimed or not options.aimed]
    rows = list(zip(*(measure_column(table, column, options) for column in columns)))
    yield f"| work | size | ours, µs | fastest peer | aim | {' | '.join(column.title for column in columns)} |"
    yield "|---|---|--:|---|--:|" + "--:|" * len(columns)
    for row in rows:
        first, work = row[0], row[0].work
        peer = first.peer + (f" ({', '.join(first.crashed)} failed)" if first.crashed else "")
        cells = " | ".join(map(cell, row, columns))
        yield f"| {work.name} | {work.size} | {first.ours * 1e6:,.0f} | {peer} | {work.needs or ''} | {cells} |"
    for group in dict.fromkeys(row[0].work.group for row in rows if row[0].work.group):
        by_column = zip(*(row for row in rows if row[0].work.group == group))
        means = (statistics.geometric_mean(result.ratio for result in results) for results in by_column)
        yield f"| **{group}, geometric mean** | | | | | {' | '.join(f'**{mean:.2f}**' for mean in means)} |"


def replace_table(page: Path, name: str, table: str) -> None:
    """Put the table after the line `<!-- name -->`, in place of the one that is there."""
    text, marker = page.read_text(encoding="utf-8"), f"<!-- {name} -->\n"
    page.write_text(re.sub(rf"{marker}(\|.*\n)*", lambda _: f"{marker}{table}\n", text), encoding="utf-8")


def import_seconds() -> float:
    program = "import time, torch; start = time.perf_counter(); import tensordist; print(time.perf_counter() - start)"
    cached = {**os.environ, "PYTHONDONTWRITEBYTECODE": ""}  # An installed package has its bytecode.
    return min(float(subprocess.check_output([sys.executable, "-c", program], env=cached)) for _ in range(4))


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("--device", type=torch.device, default="cpu")
    parser.add_argument("--tables", nargs="+", choices=[*TABLES, "import"], default=[*TABLES, "import"])
    parser.add_argument("--only", default="", help="run just the works whose name contains this")
    parser.add_argument("--aimed", action="store_true", help="run just the columns that have aims")
    parser.add_argument("--rounds", type=int, default=25, help="turns that each library gets, at most")
    parser.add_argument("--write", action="store_true", help="put the tables into docs/speed.md as well")
    options = parser.parse_args()
    if options.rounds < 1:
        parser.error("--rounds must be at least 1")
    if options.write and options.only:
        parser.error("--write takes whole tables, so it cannot go with --only")
    if options.device.type == "cuda" and not torch.cuda.is_available():
        parser.error("this torch sees no CUDA device")
    warnings.simplefilter("ignore")
    place = torch.cuda.get_device_name(options.device) if options.device.type == "cuda" else "the CPU"
    print(f"torch {torch.__version__} on {place}, with the {tensordist.backend()} back end")
    for name in options.tables:
        if name == "import":
            title, table = (
                "Import",
                f"| | ms |\n|---|--:|\n| `import tensordist` | {import_seconds() * 1e3:.0f} |",
            )
        else:
            title, table = TABLES[name].title, "\n".join(table_lines(TABLES[name], options))
        print(f"\n### {title}\n\n{table}", flush=True)
        if options.write:
            replace_table(Path(__file__).parents[1] / "docs/speed.md", name, table)


if __name__ == "__main__":
    main()

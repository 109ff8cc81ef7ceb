"""Memory and time of policies over a vocabulary, as Markdown tables. Validation is on, and construction is timed."""

import argparse
import time
from collections.abc import Callable, Iterator
from contextlib import nullcontext
from functools import partial
from statistics import median

import torch
from torch import Tensor
from torch.nn.functional import linear

import tensordist as td
from benchmarks.memory import peak_bytes
from benchmarks.timing import Runner
from tensordist._kernels.native import torch_formulas_only

METHODS = ("log_prob", "entropy", "kl")
HAND_CHUNKS = (4, 128)  # Rows at a time: what suits a CPU's cache, and what is usually written.


def evaluate(method: str, p: Callable, q: Callable, labels: Tensor, **options: torch.dtype) -> Tensor:
    if method == "sample":
        return p().sample()
    if method == "kl":
        divergence = td.kl_divergence if options else torch.distributions.kl_divergence
        return divergence(p(), q(), **options)
    return p().log_prob(labels, **options) if method == "log_prob" else p().entropy(**options)


def by_hand(method: str, logits: Tensor, reference: Tensor, labels: Tensor, rows: int) -> Tensor:
    """In float32, a chunk at a time, with no validation."""
    parts = []
    for own, other, label in zip(logits.split(rows), reference.split(rows), labels.split(rows)):
        log_p = own.log_softmax(-1, dtype=torch.float32)
        if method == "log_prob":
            parts.append(log_p.gather(-1, label.unsqueeze(-1)).squeeze(-1))
        elif method == "entropy":
            parts.append(-(log_p.exp() * log_p).sum(-1))
        else:
            parts.append((log_p.exp() * (log_p - other.log_softmax(-1, dtype=torch.float32))).sum(-1))
    return torch.cat(parts)


def runner(compute: Callable[[], Tensor], trained: list[Tensor], in_torch: bool = False) -> Runner:
    def run() -> object:
        with torch.set_grad_enabled(bool(trained)), torch_formulas_only() if in_torch else nullcontext():
            result = compute()
            return torch.autograd.grad(result.sum(), trained) if trained else result

    return run


def seconds(runners: dict[str, Runner], rounds: int, device: torch.device) -> dict[str, float]:
    """Medians over interleaved turns. On one thread it is the process's CPU time, which other load hardly moves."""
    clock = time.process_time if device.type == "cpu" and torch.get_num_threads() == 1 else time.perf_counter
    turns: dict[str, list[float]] = {name: [] for name in runners}
    for _ in range(rounds):
        for name, run in runners.items():
            start = clock()
            run()
            if device.type == "cuda":
                torch.cuda.synchronize(device)
            turns[name].append(clock() - start)
    return {name: median(times) for name, times in turns.items()}


def stored_table(options: argparse.Namespace) -> Iterator[str]:
    rows, classes, device = options.tokens, options.classes, options.device
    logits = torch.randn(rows, classes, device=device).mul_(3).bfloat16()
    reference = torch.randn(rows, classes, device=device).mul_(0.3).add_(logits).bfloat16()
    labels = torch.randint(classes, (rows,), device=device)
    mask = torch.rand(rows, classes, device=device).lt(0.9).scatter_(-1, labels.unsqueeze(-1), True)
    padded = labels.masked_fill(torch.arange(rows, device=device) % 4 == 0, -100)
    logits.requires_grad_()

    def with_everything(table: Tensor) -> td.Masked:
        """All options: a mask, a temperature and padding."""
        return td.Masked(td.Categorical(logits=table, mask=mask).with_temperature(0.7), padded >= 0)

    def ours(method: str, build: Callable, labels: Tensor) -> Callable[[], Tensor]:
        return partial(
            evaluate, method, partial(build, logits), partial(build, reference), labels, dtype=torch.float32
        )

    paths = {"native": False, "torch path": True} if td.backend() == "native" else {"torch path": True}
    yield f"Categorical, {rows:,} x {classes:,} in bfloat16\n"
    yield "| work | back end | memory | with all options | ms | torch's | by hand, 4 rows | by hand, 128 rows |"
    yield "|---|---|--:|--:|--:|--:|--:|--:|"
    for method in (method for method in METHODS if method in options.methods):
        for trained in ([], [logits]):
            plain = ours(method, lambda table: td.Categorical(logits=table), labels)
            theirs = [partial(torch.distributions.Categorical, logits=table) for table in (logits, reference)]
            peers = {"torch": runner(partial(evaluate, method, *theirs, labels), trained)}
            for count in HAND_CHUNKS:
                peers[f"{count}"] = runner(
                    partial(by_hand, method, logits, reference, labels, count), trained
                )
            own = {path: runner(plain, trained, in_torch) for path, in_torch in paths.items()}
            times = seconds(own | peers, options.rounds, device)
            for path, in_torch in paths.items():
                full = runner(ours(method, with_everything, padded), trained, in_torch)
                memory = [f"{peak_bytes(run, device) / logits.nbytes:.2f}" for run in (own[path], full)]
                ratios = [f"{times[peer] / times[path]:.1f}" for peer in peers]
                cells = [
                    method + " + backward" * bool(trained),
                    path,
                    *memory,
                    f"{times[path] * 1e3:.0f}",
                    *ratios,
                ]
                yield f"| {' | '.join(cells)} |"


def linear_table(options: argparse.Namespace) -> Iterator[str]:
    rows, classes, width, device = 4 * options.tokens, options.classes, options.width, options.device
    features = torch.randn(rows, width, device=device, requires_grad=True)
    weight = torch.randn(classes, width, device=device).mul_(3 / width**0.5).requires_grad_()
    frozen = features.detach() + 0.1 * torch.randn_like(features), weight.detach()
    labels = torch.randint(classes, (rows,), device=device)

    def built(features: Tensor, weight: Tensor) -> td.Categorical:
        return td.Categorical(logits=linear(features, weight))

    yield f"LinearCategorical, {rows:,} x {classes:,} from {width} features in float32\n"
    yield "| work | memory | s | over the time with built logits |\n|---|--:|--:|--:|"
    for method in options.methods:
        for trained in ([], [features, weight]) if method != "sample" else ([],):
            runners = {
                name: runner(
                    partial(
                        evaluate, method, partial(build, features, weight), partial(build, *frozen), labels
                    ),
                    trained,
                )
                for name, build in (("ours", td.LinearCategorical), ("built", built))
            }
            times = seconds(runners, options.rounds, device)
            extra = peak_bytes(runners["ours"], device) - sum(tensor.nbytes for tensor in trained)
            cells = f"{extra / (4 * rows * classes):.3f} | {times['ours']:.1f} | {times['ours'] / times['built']:.2f}"
            yield f"| {method}{' + backward' * bool(trained)} | {cells} |"


def main() -> None:
    tables = {"stored": stored_table, "linear": linear_table}
    parser = argparse.ArgumentParser(prog="python -m benchmarks.vocabulary", description=__doc__)
    parser.add_argument("--tables", nargs="+", choices=tables, default=list(tables))
    parser.add_argument("--methods", nargs="+", choices=["sample", *METHODS], default=["sample", *METHODS])
    parser.add_argument("--tokens", type=int, default=1024, help="LinearCategorical gets four times as many")
    parser.add_argument("--classes", type=int, default=100_000)
    parser.add_argument("--width", type=int, default=256, help="features of each token")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--device", type=torch.device, default="cpu")
    options = parser.parse_args()
    if min(options.tokens, options.classes, options.width, options.rounds, options.threads) < 1:
        parser.error("sizes, --rounds and --threads must be at least 1")
    torch.set_num_threads(options.threads)
    torch.manual_seed(0)
    torch.broadcast_shapes((1,), (2,))  # Its first call imports SymPy, which takes a second.
    for name in options.tables:
        print()
        for line in tables[name](options):
            print(line, flush=True)


if __name__ == "__main__":
    main()

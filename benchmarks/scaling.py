"""Time and memory from 100,000 to 1,000,000 rows, and the memory of a few rows of a mapped 1 GB file.

    python benchmarks/scaling.py

It needs Linux with glibc, where a process can measure its own peak memory, and 1.2 GB of temporary disk.
Time is the least CPU time of several runs on one thread, so waiting for the disk is not in it.
"""

import ctypes
import gc
import os
import tempfile
import time
from pathlib import Path

import torch

import tensordist

ROWS = (100_000, 300_000, 1_000_000)
REPEATS = 5
MEGABYTE = 1e6


def resident(field):
    line = next(line for line in Path("/proc/self/status").read_text().splitlines() if line.startswith(field))
    return int(line.split()[1]) * 1024


def cost(operation):
    """CPU seconds, and the bytes by which resident memory rose at its peak."""
    gc.collect()
    # Or small results would land, unseen and faster, in pages freed earlier.
    ctypes.CDLL(None).malloc_trim(0)
    Path("/proc/self/clear_refs").write_text("5")  # Resets the peak.
    before, start = resident("VmRSS"), time.thread_time()
    result = operation()
    seconds, peak = time.thread_time() - start, resident("VmHWM") - before
    del result
    return seconds, peak


def rollout(rows, strings):
    entries = {
        "obs": torch.randn(rows, 16),
        "done": torch.rand(rows) < 0.01,
        "policy": tensordist.Normal(torch.randn(rows, 4), torch.rand(rows, 4) + 0.1, event_dims=1),
    }
    if strings:
        entries["name"] = [f"step {i}" for i in range(rows)]
    return tensordist.TensorDict(entries, shape=(rows,))


def operations(batch, path):
    order = torch.randperm(len(batch))
    pieces = batch.view(-1, 100).unbind()
    leaves = batch["obs"], batch["done"], batch["policy"].loc, batch["policy"].scale
    return {
        "stack, in pieces of 100": lambda: torch.stack(pieces),
        "index, by a permutation": lambda: batch[order],
        "the same, on the bare tensors": lambda: [leaf.index_select(0, order) for leaf in leaves],
        "save": lambda: tensordist.save(batch, path),
        "load": lambda: tensordist.load(path),
    }


def report_scaling(folder, strings):
    costs = {}
    for rows in ROWS:
        for name, operation in operations(rollout(rows, strings), folder / "rollout").items():
            seconds, peaks = zip(*(cost(operation) for _ in range(REPEATS)), strict=True)
            costs.setdefault(name, []).append((min(seconds), max(peaks)))
    print(f"\nRows of 97 bytes in four tensors{', and a string each' if strings else ''}:\n")
    growth = f"growth in {ROWS[-1] // ROWS[0]}x the rows"
    print("| operation |", " | ".join(f"{rows:,} rows" for rows in ROWS), f"| {growth} |")
    print("|---" * (len(ROWS) + 2) + "|")
    for name, row in costs.items():
        cells = " | ".join(f"{seconds * 1000:.1f} ms, {peak / MEGABYTE:.0f} MB" for seconds, peak in row)
        slower, larger = (last / first for first, last in zip(row[0], row[-1], strict=True))
        print(f"| {name} | {cells} | {slower:.1f}x time, {larger:.1f}x memory |")


def report_mapping(folder):
    path, rows = folder / "large.safetensors", 1_000_000
    policy = tensordist.Normal(torch.ones(rows, 5), torch.ones(rows, 5), event_dims=1)
    tensordist.save(tensordist.TensorDict(obs=torch.ones(rows, 240), policy=policy, shape=(rows,)), path)
    few = torch.linspace(0, rows - 1, 5).long()
    seconds, peak = cost(lambda: tensordist.load(path, mmap=True)[few])
    print(
        f"\nOpening a file of {os.path.getsize(path) / MEGABYTE:.0f} MB with mmap=True and reading "
        f"{len(few)} scattered rows: {seconds * 1000:.1f} ms, {peak / MEGABYTE:.1f} MB of resident memory"
    )


if __name__ == "__main__":
    torch.set_num_threads(1)
    with tempfile.TemporaryDirectory() as temporary:
        report_scaling(Path(temporary), strings=False)
        report_scaling(Path(temporary), strings=True)
        report_mapping(Path(temporary))

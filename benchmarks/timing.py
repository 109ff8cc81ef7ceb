"""Interleaved timing of rival implementations of one piece of work."""

import gc
import operator
import time
from collections.abc import Callable
from dataclasses import dataclass
from statistics import median

import torch

OURS = "tensordist"
Runner = Callable[[], object]
# A slow work stops after this many seconds if it has had three rounds, and after five times as long if not.
PATIENCE = 0.3


@dataclass
class Work:
    """`runners` maps each library to a function that does the work once. `needs` is the ratio that we aim for."""

    name: str
    size: str
    needs: float | None
    runners: dict[str, Runner]
    group: str = ""  # The works of a group get a geometric mean.


@dataclass
class Result:
    work: Work
    ours: float
    peer: str
    theirs: float
    ratio: float
    crashed: list[str]


def _seconds_per_call(runner: Runner, calls: int, device: torch.device) -> float:
    start = time.perf_counter()
    for _ in range(calls):
        runner()
    if device.type == "cuda":
        torch.cuda.synchronize(device)
    return (time.perf_counter() - start) / calls


def measure(work: Work, device: torch.device, rounds: int) -> Result:
    """In each round every library gets a turn of about 1 ms. The ratio is the median of the rounds' ratios.

    Turns that follow each other meet the same clock speed and load, which the fastest turns of a run need not.
    """
    calls, crashed = {}, []
    for name, runner in work.runners.items():
        try:
            first = _seconds_per_call(runner, 1, device)
        except Exception:
            if name == OURS:
                raise
            crashed.append(name)  # A peer that cannot do the work is reported, and is no rival.
            continue
        trials = [_seconds_per_call(runner, 1, device) for _ in range(3 * (first < PATIENCE / 10))]
        calls[name] = max(1, round(0.001 / min([first, *trials])))
    turns: dict[str, list[float]] = {name: [] for name in calls}
    gc.disable()
    start = time.perf_counter()
    try:
        for done in range(rounds):
            if time.perf_counter() - start > PATIENCE * (1 if done >= 3 else 5):
                break
            for name, count in calls.items():
                turns[name].append(_seconds_per_call(work.runners[name], count, device))
    finally:
        gc.enable()
    ours = turns.pop(OURS)
    ratios = {name: median(map(operator.truediv, times, ours)) for name, times in turns.items()}
    peer = min(ratios, key=ratios.__getitem__)
    return Result(work, median(ours), peer, median(turns[peer]), ratios[peer], crashed)

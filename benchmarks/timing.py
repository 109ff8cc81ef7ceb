"""Interleaved timing of rival implementations of one piece of work."""

import gc
import time
from collections.abc import Callable
from dataclasses import dataclass, field

import torch

OURS = "tensordist"
Runner = Callable[[], object]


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
    seconds: dict[str, float]
    crashed: list[str] = field(default_factory=list)

    @property
    def fastest_peer(self) -> str:
        return min((name for name in self.seconds if name != OURS), key=self.seconds.__getitem__)

    @property
    def ratio(self) -> float:
        return self.seconds[self.fastest_peer] / self.seconds[OURS]


def _seconds_per_call(runner: Runner, calls: int, device: torch.device) -> float:
    start = time.perf_counter()
    for _ in range(calls):
        runner()
    if device.type == "cuda":
        torch.cuda.synchronize(device)
    return (time.perf_counter() - start) / calls


def measure(work: Work, device: torch.device, rounds: int) -> Result:
    """The least time per call over `rounds` turns of about 1 ms each, taken in rotation."""
    calls, crashed = {}, []
    for name, runner in work.runners.items():
        try:
            _seconds_per_call(runner, 2, device)
        except Exception:
            if name == OURS:
                raise
            crashed.append(name)  # A peer that cannot do the work is reported, and is no rival.
            continue
        calls[name] = max(1, round(0.001 / _seconds_per_call(runner, 2, device)))
    best = dict.fromkeys(calls, float("inf"))
    gc.collect()
    gc.disable()
    try:
        for turn in range(rounds):
            for name, count in calls.items():
                if turn < 3 or best[name] < 3 * min(best.values()) or count > 1 or name == OURS:
                    best[name] = min(best[name], _seconds_per_call(work.runners[name], count, device))
    finally:
        gc.enable()
    return Result(work, best, crashed)

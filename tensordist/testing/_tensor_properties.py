"""Properties of shapes, dtypes and batch operations. Each takes the whole distribution."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from containers import TensorDict
from tensordist._core.support import satisfies
from tensordist.testing._report import require, require_close
from tensordist.testing._subject import NO_SUPPORT, Subject, answer, unvalidated

SUMMARIES = ("mean", "variance", "stddev", "mode", "median", "deterministic_sample")


def _overwritten(rows: Any) -> Any:
    rows = rows.clone()
    rows[0] = rows[-1]
    return rows


_OPERATIONS: dict[str, Callable[[Any], Any]] = {
    "[1]": lambda rows: rows[1],
    "[1:, None]": lambda rows: rows[1:, None],
    "[[2, 0, 0]]": lambda rows: rows[[2, 0, 0]],
    "[:0]": lambda rows: rows[:0],
    "[..., -1]": lambda rows: rows[..., -1],
    "flatten": lambda rows: rows.flatten(),
    "transpose": lambda rows: rows.transpose(0, -1),
    "expand": lambda rows: rows.expand(2, *rows.shape),
    "stack": lambda rows: torch.stack([rows, rows.flip(-1)], -1),
    "cat": lambda rows: torch.cat([rows, rows.roll(1, -1)[:1]]),
    "a write": _overwritten,
}


def shapes_and_dtypes(subject: Subject) -> None:
    d = unvalidated(subject.d)
    samples = d.sample((2, 3), generator=subject.generator())
    results = {
        "log_prob": (d.log_prob(samples), (2, 3, *d.shape)),
        "entropy": (answer(d, "entropy"), d.shape),
    }
    if isinstance(samples, Tensor):
        whole = d.shape + d.event_shape
        results["sample"] = samples, (2, 3, *whole)
        results["log_prob of one event"] = d.log_prob(samples[(0,) * (2 + d.ndim)]), d.shape
        results["rsample"] = answer(d, "rsample", (3,)), (3, *whole)
        results |= {name: (answer(d, name), whole) for name in SUMMARIES}
        for name in ("cdf", "survival", "log_cdf", "log_survival", "icdf"):
            level = torch.full((), 0.5, dtype=d.dtype, device=samples.device)
            results[f"{name} of a number"] = None if d.event_shape else answer(d, name, level), whole
    for name, (result, shape) in results.items():
        if result is not None:
            require(result.shape == shape, f"{name} has shape {tuple(result.shape)}, not {tuple(shape)}")
            is_index = not result.is_floating_point() and not name.startswith(("log_prob", "entropy"))
            require(result.dtype == d.dtype or is_index, f"{name} is {result.dtype}, not {d.dtype}")


def own_samples(subject: Subject) -> None:
    d, count = unvalidated(subject.d), max(subject.num_samples // max(subject.d.numel(), 1), 10)
    samples, log_probs = d.sample_and_log_prob((count,), generator=subject.generator())
    share = float((~log_probs.isfinite()).double().mean())
    require(share == 0, f"{share:.3%} of its own draws have no finite log-probability")
    require_close(
        "the log-probability of sample_and_log_prob", log_probs, d.log_prob(samples), 0.0, "log_prob gives"
    )
    if isinstance(samples, Tensor):
        require(d.support is not None, NO_SUPPORT)
        require(satisfies(d.support, samples), f"a draw lies outside the support {d.support}")
    if d.has_rsample:
        samples, log_probs = d.rsample_and_log_prob((count,), generator=subject.generator())
        require(
            log_probs.isfinite() & d.log_prob(samples).isfinite(),
            "a draw of rsample has no finite log-probability",
        )
    action = answer(d, "deterministic_sample")
    if isinstance(action, Tensor):
        require(
            action.isfinite(),
            "deterministic_sample is not finite; where the mean is not, write _deterministic_sample",
        )


def generator(subject: Subject) -> None:
    d = subject.d
    device = torch.device(d.device)
    global_state = torch.get_rng_state if device.type == "cpu" else lambda: torch.cuda.get_rng_state(device)
    before = global_state()
    for method in ("sample", "rsample") if d.has_rsample else ("sample",):
        first, second = (
            d.log_prob(getattr(d, method)((20,), generator=subject.generator())) for _ in range(2)
        )
        require(
            torch.equal(before, global_state()), f"{method}(generator=...) draws from the global generator"
        )
        require_close(
            f"a log-probability of a seeded {method}", first, second, 0.0, "the same seed also gave"
        )


def batch_operations(subject: Subject) -> None:
    d = subject.d.detach()
    d = d.expand(3, *d.shape)
    samples = d.sample(generator=subject.generator())
    batch, log_probs, entropy = TensorDict({"x": samples}, d.shape), d.log_prob(samples), answer(d, "entropy")
    precision = max(torch.finfo(d.dtype).eps ** 0.5, 2 * torch.finfo(d.dtype).eps)
    for name, operation in _OPERATIONS.items():
        moved = operation(d)
        pairs = {"log_prob": (moved.log_prob(operation(batch)["x"]), log_probs)}
        if entropy is not None:
            pairs["entropy"] = moved.entropy(), entropy
        for what, (got, whole) in pairs.items():
            want = operation(whole)
            require(
                got.shape == want.shape == moved.shape, f"after {name}, {what} has shape {tuple(got.shape)}"
            )
            require_close(f"after {name}, {what}", got, want, precision * (1 + want.abs()), "that row had")
        require(
            moved.log_prob(moved.sample(generator=subject.generator())).shape == moved.shape,
            f"after {name}, a draw has the wrong shape",
        )

"""`cdf` and `icdf` against `scipy.stats`, in float64, with parameters that vary by element."""

from collections.abc import Iterator
from functools import partial

import torch
from scipy import stats
from torch import Tensor

import tensordist
from benchmarks.timing import OURS, Work


def _between(low: float, high: float, count: int) -> Tensor:
    return low + (high - low) * torch.rand(count, dtype=torch.float64)


def _families(
    count: int,
) -> dict[str, tuple[tuple[Tensor, ...], stats.rv_continuous, tuple[Tensor | float, ...]]]:
    """Our arguments, and SciPy's distribution with its arguments."""
    first, second, loc = _between(0.5, 20, count), _between(0.5, 20, count), _between(-2, 2, count)
    probs, trials = _between(0.05, 0.95, count), _between(1, 100, count).round()
    return {
        "Gamma": ((first, second), stats.gamma, (first, 0.0, 1 / second)),
        "Beta": ((first, second), stats.beta, (first, second)),
        "StudentT": ((first, loc, second), stats.t, (first, loc, second)),
        "Poisson": ((first,), stats.poisson, (first,)),
        "Binomial": ((trials, probs), stats.binom, (trials, probs)),
        "NegativeBinomial": ((first, probs), stats.nbinom, (first, 1 - probs)),
    }


def works(device: torch.device) -> Iterator[Work]:
    tables = {count: _families(count) for count in (256, 50_000)}
    for name in tables[256]:
        for method, their_method in (("cdf", "cdf"), ("icdf", "ppf")):
            for count, table in tables.items():
                ours, scipy_family, theirs = table[name]
                family, levels = getattr(tensordist, name), _between(0.001, 0.999, count)
                points = levels if method == "icdf" else family(*ours).icdf(levels)
                arrays = [x.numpy() if isinstance(x, Tensor) else x for x in (points, *theirs)]
                tensors = [x.to(device) for x in (points, *ours)]
                runners = {
                    OURS: lambda f=family, m=method, t=tensors: getattr(f(*t[1:]), m)(t[0]),
                    # Freezing a distribution would cost SciPy more than a small call.
                    "SciPy": partial(getattr(scipy_family, their_method), *arrays),
                }
                yield Work(f"{name} {method}", f"{count:,}", 0.8, runners, "distribution functions")

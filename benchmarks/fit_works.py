"""Maximum likelihood for many columns, against a loop over SciPy's `fit`."""

from collections.abc import Iterator
from typing import Any

import torch
from scipy import stats

import tensordist
from benchmarks.timing import OURS, Work


def _work(truth: Any, theirs: Any, needs: float | None, **fixed: float) -> Work:
    data = truth.sample((500,))
    columns = data.T.contiguous().cpu().numpy()
    runners = {
        OURS: lambda: tensordist.fit(type(truth), data),
        "SciPy": lambda: [theirs.fit(column, **fixed) for column in columns],
    }
    return Work(f"{type(truth).__name__} fit", f"500x{len(columns)}", needs, runners)  # type: ignore[arg-type]


def works(device: torch.device) -> Iterator[Work]:
    first, second = 0.5 + 3 * torch.rand(2, 1000, dtype=torch.float64, device=device)
    yield _work(tensordist.Weibull(first, second), stats.weibull_min, 10.0, floc=0)
    yield _work(tensordist.StudentT(2 + first[:100], 1.0, second[:100]), stats.t, None)

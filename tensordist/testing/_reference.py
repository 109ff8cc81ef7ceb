"""Agreement with a frozen SciPy distribution, or anything that has its methods."""

from __future__ import annotations

import warnings
from typing import Any

import numpy as np
import torch

from tensordist.testing._report import NotApplicable, require, require_close
from tensordist.testing._subject import NO_SUPPORT, Subject, answer, elementwise

_AT_POINTS = {"cdf": "cdf", "survival": "sf", "log_cdf": "logcdf", "log_survival": "logsf"}
_SUMMARIES = {"mean": "mean", "variance": "var", "entropy": "entropy", "median": "median"}


def compared_values(
    d: Any, reference: Any, points: torch.Tensor
) -> dict[str, tuple[torch.Tensor, torch.Tensor]]:
    """Ours and the reference's answer, for each method that both have."""
    log_prob = "logpmf" if d.support.is_discrete else "logpdf"
    calls: dict[str, tuple[str, tuple[torch.Tensor, ...]]] = {"log_prob": (log_prob, (points,))}
    if not d.event_shape:
        levels = points.new_tensor([1e-6, 0.011, 0.27, 0.63, 0.991]).view(-1, *(1,) * d.ndim)
        calls |= {ours: (theirs, (points,)) for ours, theirs in _AT_POINTS.items()} | {
            "icdf": ("ppf", (levels,))
        }
    calls |= {ours: (theirs, ()) for ours, theirs in _SUMMARIES.items()}
    compared = {}
    for ours, (theirs, arguments) in calls.items():
        got, method = answer(d, ours, *arguments), getattr(reference, theirs, None)
        if got is None or method is None:
            continue
        with warnings.catch_warnings(), np.errstate(all="ignore"):
            warnings.simplefilter("ignore")
            if (
                d.event_shape and arguments
            ):  # SciPy's multivariate classes differ in where they put the batch.
                want = [method(point) for point in points.cpu().numpy()]
            else:
                want = (
                    method(*(argument.cpu().numpy() for argument in arguments))
                    if callable(method)
                    else method
                )
        compared[ours] = got.double(), torch.tensor(np.array(want, dtype=float), device=got.device)
    return compared


def reference(subject: Subject) -> None:
    if subject.reference is None:
        raise NotApplicable("none given")
    d = elementwise(subject.precise)
    require(d.support is not None, NO_SUPPORT)
    points = d.sample((50,), generator=subject.generator()).double()
    compared = compared_values(d, subject.reference, points)
    require("log_prob" in compared, "one of it and the reference is discrete, and the other is continuous")
    # A reference built from the same Python numbers has them before they were rounded to float32.
    rounding = 0.0 if subject.d.dtype is torch.float64 else 100 * torch.finfo(torch.float32).eps
    for name, (got, want) in compared.items():
        if name in ("mean", "variance"):  # Whether a missing moment is inf or NaN is a convention.
            got, want = (value.masked_fill(~value.isfinite(), torch.nan) for value in (got, want))
        slack = (1e-7 + rounding) * want.abs() + 1e-10 + rounding
        require_close(name, got, want, slack, "the reference gives")

"""A family's optional closed forms against what the base class derives from its density and tails."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from tensordist._core import TensorDistribution
from tensordist._core.distribution import CLOSED_FORMS
from tensordist._core.quantiles import has_tails
from tensordist.testing._report import NotApplicable, require_close
from tensordist.testing._subject import MOST_ROWS, Subject, elementwise


def closed_forms(subject: Subject) -> None:
    d = elementwise(subject.precise)
    written = [name for name in CLOSED_FORMS if d._defines(name)]
    if not written or d.event_shape or d._components() or not has_tails(d):
        raise NotApplicable("no closed form that could also be derived")
    d = d.reshape(-1)[:: -(-d.numel() // MOST_ROWS)]
    logits = d._reference().new_tensor([-3.1, -0.3, 0.6, 2.3])[:, None]
    points = TensorDistribution._quantile_at_logit(d, logits)
    # Where floats cannot tell the points of the distribution apart, a quadrature is no judge.
    is_resolved = d._is_stepped() or bool(((d.cdf(points) - logits.sigmoid()).abs() < 1e-9).all())
    arguments: dict[str, tuple[Tensor, ...]] = {
        "_quantile_at_logit": (logits,),
        "_log_mass_between": (points[:2], points[2:]),
        "_log_hazard_rate": (points,),
        "_ranked_probability_score": (points,),
        "_skewness_and_kurtosis": (),
    }
    for name in written if is_resolved else [x for x in written if x == "_quantile_at_logit"]:
        try:
            derived = _stacked(getattr(TensorDistribution, name)(d, *arguments[name]))
        except NotImplementedError:  # It has too many counts to sum.
            continue
        written_form = _stacked(getattr(d, name)(*arguments[name])).expand_as(derived)
        # Whether a missing moment is inf or NaN is a convention, and a quadrature gives NaN near one.
        is_known = derived.isfinite() & (derived.abs() < 1e12)
        scale = (
            points.abs().amax(0) * 1e-3 if name in ("_quantile_at_logit", "_ranked_probability_score") else 1
        )
        slack = (1e-5 * (derived.abs() + scale))[is_known]
        require_close(name, written_form[is_known], derived[is_known], slack, "the density and tails give")


def _stacked(result: Any) -> Tensor:
    return torch.stack(torch.broadcast_tensors(*result)) if isinstance(result, tuple) else result

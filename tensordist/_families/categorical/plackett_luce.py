import math
import operator
from typing import Any

import torch
from torch import Generator, Size, Tensor
from torch.distributions import constraints

from containers import MismatchError
from tensordist._core import Parameter, Rankings, TensorDistribution, parameter, register_kl, setting
from tensordist._kernels.clamping import clamp
from tensordist._kernels.count_sums import summed_divergence
from tensordist._kernels.elementary import log_add_exp, log_cumsum_exp
from tensordist._kernels.log_probabilities import outcome_entropy
from tensordist._kernels.mixing import log_sum_exp
from tensordist._kernels.precision import in_float64
from tensordist._kernels.row_chunks import in_row_chunks

_MOST_RANKINGS = 100_000


def _as_length(k: Any) -> int | None:
    return None if k is None else operator.index(k)


class PlackettLuce(TensorDistribution):
    """`k` distinct classes in order, each from the softmax of the logits of those that are left.

    By default it ranks them all. A logit of -inf rules a class out. The entropy, the KL and `enumerate_support`
    list every ranking, so they exist only where there are at most 100,000.

    >>> d = tensordist.PlackettLuce(torch.tensor([0.5, 0.3, 0.2]).log(), k=2)
    >>> d.mode, d.log_prob(torch.tensor([0, 2])).exp()
    (tensor([0, 1]), tensor(0.2000))
    """

    logits: Parameter = parameter(constraints.real_vector, 1)
    k: int | None = setting(default=None, convert=_as_length)
    _log_prob_covers_outside = _takes_indices = True
    _always_has_entropy = False

    def _sizes(self) -> tuple[int, int]:
        classes = self.logits.shape[-1]
        return classes, classes if self.k is None else self.k

    def _check_shapes(self) -> None:
        classes, k = self._sizes()
        if not 1 <= k <= classes:
            raise MismatchError(
                f"PlackettLuce: k must be from 1 to the number of classes, {classes}, got {k}"
            )

    def _check_values(self) -> None:
        super()._check_values()
        holds = (self.logits.isfinite().sum(-1) >= self._sizes()[1]) & (self.logits < math.inf).all(-1)
        self._require(holds, "logits", "'at least k are above -inf, and none is inf'")

    @property
    def _support(self) -> Any:
        return Rankings(self._sizes()[0] - 1)

    def _family_event_shape(self) -> Size:
        return Size(self._sizes()[1:])

    @in_float64
    def _sample(self, shape: Size, generator: Generator | None) -> Tensor:
        classes, k = self._sizes()
        waits = -clamp(self._uniform((*shape, classes), generator), min=1e-300).log()
        return (self.logits - waits.log()).topk(k).indices

    def _log_prob(self, value: Tensor) -> Tensor:
        classes, k = self._sizes()
        if value.shape[-1:] != (k,):
            raise ValueError(
                f"PlackettLuce: expected a value that ends with {k} classes, got {tuple(value.shape)}"
            )
        rows = torch.broadcast_shapes(value.shape[:-1], self._full_shape)
        order = clamp(value.nan_to_num(0.0), 0, classes - 1).long().expand(*rows, k)
        logits = (self.logits - self.logits.detach().amax(-1, keepdim=True)).expand(*rows, classes)
        chosen = logits.gather(-1, order)
        is_possible = self._support.check(value) & (chosen != -math.inf).all(-1)
        chosen = chosen.masked_fill(chosen == -math.inf, 0)
        left = chosen
        if k < classes:
            rest = log_sum_exp(logits.scatter(-1, order, -math.inf), -1).unsqueeze(-1)
            left = torch.cat((left[..., :-1], log_add_exp(left[..., -1:], rest)), -1)
        left = log_cumsum_exp(left.flip(-1)).flip(-1)
        log_probs = (chosen - left).sum(-1).masked_fill(~is_possible, -math.inf)
        return log_probs.masked_fill(value.isnan().any(-1), math.nan)

    def _mode(self) -> Tensor:
        return self.logits.topk(self._sizes()[1]).indices

    @property
    def has_enumerate_support(self) -> bool:  # type: ignore[override]
        return self._count() <= _MOST_RANKINGS

    def _count(self) -> int:
        classes, k = self._sizes()
        return math.prod(range(classes, classes - min(k, 20), -1))  # Twenty factors are far past the limit.

    def _enumerate_support(self) -> Tensor:
        if not self.has_enumerate_support:
            raise self._lacks(f"sum over more than {_MOST_RANKINGS:,} rankings", "the mean over samples")
        classes, k = self._sizes()
        codes = torch.arange(self._count(), device=self.logits.device).unsqueeze(-1)
        rankings = codes[:, :0]
        for choices in range(classes - k + 1, classes + 1):
            first, codes = codes % choices, codes // choices
            rankings = torch.cat((first, rankings + (rankings >= first)), -1)
        return rankings

    def _all_log_probs(self) -> Tensor:
        """Those of every ranking, along a last dimension."""
        return self.unsqueeze(-1)._log_prob(self._enumerate_support())

    def _entropy(self) -> Tensor:
        def of_rows(d: PlackettLuce) -> Tensor:
            return outcome_entropy(d._all_log_probs()).sum(-1)

        return in_row_chunks(of_rows, self._count() * self._sizes()[0], self._released(self.event_dims))

    def _why_no_kl(self, other: Any) -> str:
        if not isinstance(other, PlackettLuce):
            return ""
        return f" unless both have the same classes, and at most {_MOST_RANKINGS:,} rankings"

    @classmethod
    def _initial_parameters(cls, data: Tensor, fixed: dict[str, Any]) -> dict[str, Any]:
        k = data.shape[-1]
        classes = max(int(data.max()) + 1, k)
        return {"logits": data.new_zeros(classes), "k": k if k < classes else None}


@register_kl(
    PlackettLuce, PlackettLuce, applies=lambda p, q: p.has_enumerate_support and p._sizes() == q._sizes()
)
@in_float64
def _plackett_luce_plackett_luce(p: PlackettLuce, q: PlackettLuce) -> Tensor:
    def of_rows(p: PlackettLuce, q: PlackettLuce) -> Tensor:
        log_p = p._all_log_probs()
        return summed_divergence(log_p.new_ones(()), log_p, q._all_log_probs())

    return in_row_chunks(of_rows, p._count() * p._sizes()[0], p, q)

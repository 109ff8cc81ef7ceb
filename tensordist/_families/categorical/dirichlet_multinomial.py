import math
from typing import Any

from torch import Generator, Size, Tensor
from torch.distributions import constraints

from tensordist._core import Parameter, TensorDistribution, parameter, register_kl
from tensordist._families.gamma_beta.dirichlet import Dirichlet
from tensordist._kernels import beta_binomial as sums
from tensordist._kernels.clamping import clamp
from tensordist._kernels.class_tables import sum_of_others
from tensordist._kernels.elementary import safe_sqrt
from tensordist._kernels.multinomial import multinomial_mode, split_trials
from tensordist._kernels.precision import in_float64
from tensordist._kernels.row_chunks import in_row_chunks


class DirichletMultinomial(TensorDistribution):
    """The counts of `total_count` categorical samples that share probabilities from `Dirichlet(concentration)`.

    As for `Multinomial`, `log_prob` takes the number of trials from the value, which may sum to less than
    `total_count`. With validation off and no `total_count`, it may sum to anything.

    >>> tensordist.DirichletMultinomial(torch.ones(3), 2).log_prob(torch.tensor([1.0, 0.0, 1.0])).exp()
    tensor(0.1667)
    """

    concentration: Parameter = parameter(constraints.independent(constraints.positive, 1), event_rank=1)
    total_count: Parameter = parameter(constraints.nonnegative_integer, default=1)
    _log_prob_covers_outside = True

    def _check_shapes(self) -> None:
        if self.concentration.shape[-1] == 0:
            raise ValueError(
                "DirichletMultinomial: concentration needs at least one entry in its last dimension"
            )

    @property
    def _support(self) -> Any:
        return constraints.multinomial(self.total_count)

    def _family_event_shape(self) -> Size:
        return self.concentration.shape[-1:]

    def _prior(self) -> Dirichlet:
        return Dirichlet(self.concentration, validate_args=False)

    @in_float64
    def _sample(self, shape: Size, generator: Generator | None) -> Tensor:
        return split_trials(
            self.total_count.expand(shape), self._prior()._rsample(shape, generator), generator
        )

    def _log_prob(self, value: Tensor) -> Tensor:
        counts = clamp(value, 0, 2.0**53)
        outside = (value - counts).abs().sum(-1) > 0
        if "total_count" in self._data:
            outside = outside | (value.sum(-1) > self.total_count)
        return sums.dirichlet_multinomial_log_prob(self.concentration, counts).masked_fill(outside, -math.inf)

    def _mean(self) -> Tensor:
        return self.total_count.unsqueeze(-1) * self._prior()._mean()

    def _variance(self) -> Tensor:
        total = self.total_count.unsqueeze(-1)
        return self._prior()._variance() * total * (total + self.concentration.sum(-1, keepdim=True))

    def _stddev(self) -> Tensor:
        return safe_sqrt(self._variance())

    @in_float64
    def _mode(self) -> Tensor:
        return multinomial_mode(self.total_count.unsqueeze(-1), self._prior()._mode().detach())

    @in_float64
    def _entropy(self) -> Tensor:
        return _cross_entropy(self, self)

    @classmethod
    def _initial_parameters(cls, data: Tensor, fixed: dict[str, Any]) -> dict[str, Any]:
        return {"total_count": max(int(data.sum(-1).max()), 1)}


def _cross_entropy(p: DirichletMultinomial, q: DirichletMultinomial) -> Tensor:
    def of_rows(p: DirichletMultinomial, q: DirichletMultinomial) -> Tensor:
        own, total = p.concentration, p.total_count.unsqueeze(-1)
        return sums.dirichlet_multinomial_cross_entropy(
            own, clamp(sum_of_others(own), min=1e-90), total, q.concentration
        )

    return in_row_chunks(of_rows, sums.SUM_POINTS * p.concentration.shape[-1], p, q)


@register_kl(DirichletMultinomial, DirichletMultinomial)
@in_float64
def _dirichlet_multinomial_dirichlet_multinomial(p: DirichletMultinomial, q: DirichletMultinomial) -> Tensor:
    return (_cross_entropy(p, q) - _cross_entropy(p, p)).masked_fill(p.total_count != q.total_count, math.inf)

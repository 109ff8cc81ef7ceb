import torch
from torch import Tensor
from torch.distributions import constraints

from tensordist._core import Parameter, parameter, register_kl
from tensordist._families.gaussian._warped import WarpedNormal
from tensordist._kernels.chunked import in_chunks
from tensordist._kernels.clamping import clamp
from tensordist._kernels.estimates import normal_estimates
from tensordist._kernels.log_hazard import largest_growth
from tensordist._kernels.normal import folded_mean, normal_divergence, normal_entropy, normal_log_prob
from tensordist._kernels.warped_normal import symexp, symexp_mean, symexp_stddev, symlog


class SymLog(WarpedNormal):
    """The distribution whose symlog, sign(x) log(1 + |x|), is Normal(loc, scale): a head for targets of any size.

    `log_prob` is a density of x itself, so it has the term -log(1 + |x|), which does not change the
    gradients in the parameters. `deterministic_sample` is the median, symexp(loc).

    >>> tensordist.SymLog(torch.tensor([-3.0, 0.0, 3.0])).deterministic_sample
    tensor([-19.0855,   0.0000,  19.0855])
    """

    loc: Parameter = parameter(constraints.real)
    scale: Parameter = parameter(constraints.positive, default=1.0)
    _support = constraints.real

    def _warp(self, u: Tensor) -> Tensor:
        return symexp(u)

    def _warp_inside(self, u: Tensor) -> Tensor:
        most = largest_growth(u)
        return symexp(clamp(u, -most, most))

    def _unwarp(self, value: Tensor) -> Tensor:
        return symlog(value)

    def _log_prob(self, value: Tensor) -> Tensor:
        u = symlog(value)
        return normal_log_prob(self.loc, self.scale, u) - u.abs()

    def _mean(self) -> Tensor:
        return in_chunks(symexp_mean, self.loc, self.scale)

    def _stddev(self) -> Tensor:
        return in_chunks(symexp_stddev, self.loc, self.scale)

    def _mode(self) -> Tensor:
        pull = self.scale.square()
        return self._warp_inside(self.loc - clamp(self.loc, -pull, pull))

    def _entropy(self) -> Tensor:
        return normal_entropy(self.scale) + folded_mean(self.loc, self.scale)

    def _knots(self) -> Tensor:
        return torch.cat([super()._knots(), torch.zeros_like(self.loc)[None]])

    def _maximum_likelihood(self, data: Tensor, weights: Tensor, free: set[str]) -> dict[str, Tensor]:
        return normal_estimates(self._unwarp(data), weights, self.loc, free)


@register_kl(SymLog, SymLog)
def _sym_log_sym_log(p: SymLog, q: SymLog) -> Tensor:
    return normal_divergence(p.loc, p.scale, q.loc, q.scale)

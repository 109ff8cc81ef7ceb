import torch
from torch import Generator, Size, Tensor
from torch.distributions import constraints

from tensordist._core import Parameter, TensorDistribution, parameter, register_kl
from tensordist._kernels import von_mises as circle
from tensordist._kernels.broadcast import compact
from tensordist._kernels.chunked import in_chunks


class VonMises(TensorDistribution):
    """The density of an angle, exp(concentration * cos(x - loc)) / (2 pi I0(concentration)).

    As in torch, samples lie in [-pi, pi], any real value is evaluated, and `mean` and `variance` are the
    circular ones. As in SciPy, `cdf` rises from 0 at `loc - pi` to 1 at `loc + pi` and by 1 with each further
    turn, so `cdf(b) - cdf(a)` is the mass of any arc. `icdf` lies on that first turn, and `log_cdf` and
    `log_survival` are constant outside it.

    >>> d = tensordist.VonMises(0.0, 2.0)
    >>> d.cdf(1.0) - d.cdf(-1.0)
    tensor(0.7792)
    """

    loc: Parameter = parameter(constraints.real)
    concentration: Parameter = parameter(constraints.positive)
    _support = constraints.real
    _cdf_covers_ends = _is_periodic = True

    def _sample(self, shape: Size, generator: Generator | None) -> Tensor:
        offsets = circle.sample(compact(self.concentration), shape, generator)
        return circle.wrapped(self.loc + offsets)

    def _log_prob(self, value: Tensor) -> Tensor:
        return circle.log_density(value - self.loc, compact(self.concentration))

    def _cdf(self, value: Tensor) -> Tensor:
        return in_chunks(circle.cdf, value - self.loc, self.concentration)

    def _survival(self, value: Tensor) -> Tensor:
        return in_chunks(circle.cdf, self.loc - value, self.concentration)

    def _log_cdf(self, value: Tensor) -> Tensor:
        return in_chunks(circle.log_cdf, value - self.loc, self.concentration)

    def _log_survival(self, value: Tensor) -> Tensor:
        return in_chunks(circle.log_cdf, self.loc - value, self.concentration)

    def _icdf(self, value: Tensor) -> Tensor:
        return self.loc + in_chunks(circle.quantile, value, self.concentration)

    def _mean(self) -> Tensor:
        return self.loc

    _mode = _median = _mean

    def _variance(self) -> Tensor:
        return circle.circular_variance(self.concentration)

    def _entropy(self) -> Tensor:
        return torch.addcmul(
            circle.normaliser(self.concentration).log(), self.concentration, self._variance()
        )


@register_kl(VonMises, VonMises)
def _von_mises_von_mises(p: VonMises, q: VonMises) -> Tensor:
    turned = circle.mean_cosine(p.concentration) * circle.energy(p.loc - q.loc, q.concentration)
    return turned + in_chunks(circle.concentration_divergence, p.concentration, q.concentration)

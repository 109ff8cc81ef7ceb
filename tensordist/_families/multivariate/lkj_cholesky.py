import math
from typing import Any

import torch
from torch import Generator, Size, Tensor
from torch.distributions import Distribution, constraints
from torch.nn.functional import pad
from typing_extensions import Self

from tensordist._core import (
    Parameter,
    TensorDistribution,
    TensorLike,
    parameter,
    register_kl,
    setting,
    validate_args_of,
)
from tensordist._core.support import NEAR_MISS
from tensordist._kernels.broadcast import compact
from tensordist._kernels.clamping import clamp
from tensordist._kernels.elementary import ONE, ONE_HALF, ZERO, safe_sqrt
from tensordist._kernels.gamma_forms import dirichlet_divergence, log_peak
from tensordist._kernels.gamma_sampler import sample_gamma_factors
from tensordist._kernels.linalg import diagonal
from tensordist._kernels.precision import in_float64
from tensordist._kernels.stirling import digamma_remainder, log1pmx, stirling_remainder


class _Dim(int):
    """torch's `dim` is the matrix size and a container's is a method, so this is both."""

    batch_dims: int

    def __call__(self) -> int:
        return self.batch_dims


class LKJCholesky(TensorDistribution):
    """The Cholesky factor of a correlation matrix R of size `dim` and density det(R)**(concentration-1) / Z.

    Its rows are independent unit vectors. The square of the diagonal entry of row i, counted from 0, is
    Beta(concentration + (dim - 1 - i) / 2, i / 2), and the rest of the row points in a uniform direction.

    >>> tensordist.LKJCholesky(4, 1.0).variance[1, 0]
    tensor(0.2000)
    """

    matrix_size: int = setting()
    concentration: Parameter = parameter(constraints.positive, default=1.0)
    _support = constraints.corr_cholesky
    _log_prob_covers_outside = True

    def __init__(
        self, dim: int, concentration: TensorLike = 1.0, validate_args: bool | None = None, **options: Any
    ) -> None:
        if not hasattr(dim, "__index__") or dim < 2:
            raise ValueError(f"LKJCholesky: dim must be an integer of at least 2, got {dim!r}")
        given: dict[str, Any] = {"matrix_size": int(dim), "concentration": concentration}
        super().__init__(**given, validate_args=validate_args, **options)

    @property
    def dim(self) -> Any:
        """The size of the matrices. Called, it gives the number of batch dimensions, as for any container."""
        dim = _Dim(self.matrix_size)
        dim.batch_dims = self.ndim
        return dim

    def _family_event_shape(self) -> Size:
        return Size((self.matrix_size, self.matrix_size))

    def _sizes(self, concentration: Tensor, first_row: int) -> Tensor:
        """The first concentration of each squared diagonal entry, from `first_row` on."""
        top = (self.matrix_size - 1 - first_row) / 2
        steps = torch.arange(top, -0.25, -0.5, dtype=concentration.dtype, device=concentration.device)
        return concentration.unsqueeze(-1) + steps

    def _betas(self) -> tuple[Tensor, Tensor]:
        """The two concentrations of the squared diagonal entries, from row 1 on."""
        a = self._sizes(compact(self.concentration), 1)
        return a, torch.arange(1, self.matrix_size, dtype=a.dtype, device=a.device) / 2

    def _rsample(self, shape: Size, generator: Generator | None) -> Tensor:
        size, sizes = self.matrix_size, self._sizes(self.concentration, 1)
        base, log_shrink = sample_gamma_factors(sizes.expand(*shape, size - 1), generator)
        floor = 1024 * torch.finfo(base.dtype).tiny  # Still a normal float after the division below.
        heights = clamp((base + base).sqrt() * (log_shrink * ONE_HALF.like(base)).exp(), min=floor)
        # The offset keeps a row from having no length, when its noise is 0 and its height underflows.
        rows = self._normal((*shape, size, size), generator).add_(math.sqrt(floor)).tril(-1)
        rows = rows + pad(heights, (1, 0), value=1.0).diag_embed()
        return rows / torch.linalg.vector_norm(rows, dim=-1, keepdim=True)  # type: ignore[no-any-return]

    def _log_prob(self, value: Tensor) -> Tensor:
        # The support's own check, from the sums that the density needs anyway.
        slack = 10 * value.shape[-1] * torch.finfo(value.dtype).eps + NEAR_MISS
        bounded = clamp(value, -2 - slack, 2 + slack)
        heights, rest = diagonal(bounded), bounded.tril(-1).square().sum(-1)
        misfit = torch.addcmul(rest, heights, heights).detach().sqrt_().sub_(ONE.like(value)).abs_()
        inside = ((misfit <= slack) & (heights > ZERO.like(value)) & ~value.triu(1).any(-1)).all(-1)
        # A diagonal entry near 1 has lost digits that a large concentration needs. Its row has them.
        logs = torch.threshold(heights, 0.0, 1.0).log()
        log_squares = torch.where(rest < ONE_HALF.like(rest), clamp(rest, max=0.5).neg().log1p(), logs + logs)
        log_probs = self._log_prob_of_diagonal(log_squares, is_rough=value.dtype is torch.float32)
        return torch.where(inside, log_probs, clamp(misfit.sum(-1), max=-math.inf))  # NaN stays NaN.

    @in_float64
    def _log_prob_of_diagonal(self, log_squares: Tensor, is_rough: bool) -> Tensor:
        sizes = self._sizes(self.concentration, 0)
        normaliser = (
            self._rough_log_normaliser(self.concentration) if is_rough else _log_normaliser(*self._betas())
        )
        return ((sizes - ONE.like(sizes)) * log_squares).sum(-1) + normaliser

    def _rough_log_normaliser(self, concentration: Tensor) -> Tensor:
        """`_log_normaliser` for float32. Its plain lgammas cancel from 1e8 on, where a power law takes over."""
        size, capped = self.matrix_size, clamp(concentration, max=1e8)
        logs = self._sizes(capped, 0).lgamma()
        growth = (concentration / (capped * math.pi)).log()
        return (logs.narrow(-1, 0, 1) - logs).sum(-1).add_(growth, alpha=size * (size - 1) / 4)

    @in_float64
    def _entropy(self) -> Tensor:
        a, b = self._betas()
        entropy = ((1 - a) * _mean_log(a, b)).sum(-1) - _log_normaliser(a, b)
        return entropy.expand(self._full_shape)

    @in_float64
    def _diagonal_moments(self) -> tuple[Tensor, Tensor]:
        """The means and variances of the diagonal."""
        a, b = self._betas()
        gap = _jensen_gap(a) - _jensen_gap(a + b)
        mean_square = a / (a + b)
        means, variances = mean_square.sqrt() * (-gap / 2).exp(), -mean_square * torch.expm1(-gap)
        return pad(means, (1, 0), value=1.0), pad(variances, (1, 0))

    def _batched(self, matrix: Tensor) -> Tensor:
        return matrix.to(self.dtype).expand(self._full_shape + self._family_event_shape())

    def _mean(self) -> Tensor:
        return self._batched(self._diagonal_moments()[0].diag_embed())

    def _variance(self) -> Tensor:
        variances = self._diagonal_moments()[1].diag_embed()
        below = (2 * self.concentration + (self.matrix_size - 1)).reciprocal()[..., None, None]
        return self._batched(variances + self._batched(below).tril(-1))

    def _stddev(self) -> Tensor:
        return safe_sqrt(self._variance())

    def _deterministic_sample(self) -> Tensor:
        return self._batched(torch.eye(self.matrix_size, device=self.concentration.device))

    def _mode(self) -> Tensor:
        # Below 1 the density grows without bound towards singular matrices.
        return torch.where(self.concentration[..., None, None] >= 1, self._deterministic_sample(), math.nan)

    def _to_torch(self) -> Distribution:
        return torch.distributions.LKJCholesky(self.matrix_size, self.concentration, self._validate)

    @classmethod
    def _from_torch(cls, theirs: Any) -> Self:
        return cls(theirs.dim, theirs.concentration, validate_args_of(theirs))

    @classmethod
    def _initial_parameters(cls, data: Tensor, fixed: dict[str, Any]) -> dict[str, Any]:
        return {"dim": data.shape[-1]}


def _log_normaliser(a: Tensor, b: Tensor) -> Tensor:
    """The sum of lgamma(a + b) - lgamma(a) - b log(pi), where a + b is the same for each row."""
    sizes = torch.cat((a, a[..., :1] + 0.5), -1)
    peaks, total = log_peak(sizes), sizes[..., -1:]
    terms = torch.addcmul(peaks[..., :-1] - peaks[..., -1:], a, torch.log1p(b / a))
    return torch.addcmul(terms, b, (total / (math.e * math.pi)).log()).sum(-1)


def _mean_log(a: Tensor, b: Tensor) -> Tensor:
    """digamma(a) - digamma(a + b), however far a exceeds b."""
    total = a + b
    return digamma_remainder(a) - digamma_remainder(total) - torch.log1p(b / a) - b / total / (2 * a)


def _jensen_gap(a: Tensor) -> Tensor:
    """log E[G] - 2 log E[sqrt(G)] for G ~ Gamma(a), which falls like 1 / (4 a)."""
    return 2 * (stirling_remainder(a) - stirling_remainder(a + 0.5) - a * log1pmx(0.5 / a))


@register_kl(LKJCholesky, LKJCholesky)
@in_float64
def _lkj_lkj(p: LKJCholesky, q: LKJCholesky) -> Tensor:
    of_p, of_q = (torch.stack(torch.broadcast_tensors(*d._betas()), -1) for d in (p, q))
    divergence = dirichlet_divergence(of_p, of_q).sum(-1)
    return divergence.expand(torch.broadcast_shapes(p._full_shape, q._full_shape))

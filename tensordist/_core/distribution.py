"""The base class of every family. Each public method is documented here, and calls the family's formula."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, ClassVar

import torch
from torch import Generator, Size, Tensor
from torch.compiler import is_compiling
from torch.distributions import Distribution, constraints

from containers import is_ours
from kl_registry import kl_divergence
from tensordist._core.cumulative import Cumulative
from tensordist._core.support import HALF, innermost, interior_point, satisfies
from tensordist._core.torch_twins import TorchTwin

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_NOT_FOR_PYRO = "{} is not a Pyro distribution; pass d.to_pyro() to pyro.sample"


class _MissingEntropy:
    """torch's own `entropy` on the class, which tells TorchRL that there is none, and a clear error when called."""

    def __get__(self, instance: Any, owner: type) -> Any:
        return Distribution.entropy if instance is None else instance._entropy


class _Support:
    """`support`, which torch's families have on the class too when it does not depend on the parameters."""

    def __get__(self, instance: Any, owner: Any) -> Any:
        if instance is None:
            return constraints.dependent if isinstance(owner._support, property) else owner._support
        support, dims = instance._support, instance._event_dims
        return constraints.independent(support, dims) if dims and support is not None else support


def _noise(
    draw: Callable[..., Tensor],
    draw_like: Callable[..., Tensor],
    like: Tensor,
    shape: Sequence[int],
    generator: Generator | None,
) -> Tensor:
    if generator is not None:  # This overload does not compile with symbolic sizes.
        return draw(shape, dtype=like.dtype, device=like.device, generator=generator)
    if not is_compiling() and shape == like.shape and like.is_contiguous():
        return draw_like(like)  # Parsing a shape, dtype and device takes longer than a small draw.
    return draw(shape, dtype=like.dtype, device=like.device)


def draw(method: Any, sample_shape: Sequence[int], generator: Any) -> Any:
    """Call a sampler, which in a user's subclass may have torch's signature, with no generator."""
    return method(sample_shape) if generator is None else method(sample_shape, generator=generator)


class _OnlyInPyro:
    """An attribute that Pyro reads. It is missing, as in torch, with an error that says what to do."""

    def __get__(self, instance: Any, owner: type) -> Any:
        raise AttributeError(_NOT_FOR_PYRO.format(owner.__name__))


class TensorDistribution(Cumulative, TorchTwin, Distribution):
    """A `torch.distributions.Distribution` that is also a container of its parameters.

    Every constructor takes the keywords `device`, and `shape` or `event_dims`, which say how many of the
    parameters' dimensions stay batch. A family declares its parameters with `parameter`, and writes
    formulas named as the public methods with an underscore in front.

    >>> d = tensordist.Normal(torch.zeros(32, 4), torch.ones(4), event_dims=1)
    >>> d.view(8, 4)[0].entropy().shape
    torch.Size([4])
    """

    if TYPE_CHECKING:
        arg_constraints: ClassVar[dict[str, constraints.Constraint]]

        @property
        def support(self) -> Any: ...
    else:
        arg_constraints = {}
        support = _Support()

    # True when `_log_prob` itself gives -inf outside the support, with no NaN in its gradients.
    _log_prob_covers_outside: ClassVar[bool] = False

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        own = vars(cls)
        if "_rsample" in own and "has_rsample" not in own:
            cls.has_rsample = True
        if "_enumerate_support" in own and "has_enumerate_support" not in own:
            cls.has_enumerate_support = True
        if ("log_prob" in own or "rsample" in own) and "rsample_and_log_prob" not in own and not is_ours(cls):
            cls.rsample_and_log_prob = TensorDistribution._rsample_then_log_prob  # type: ignore[method-assign]
        if "_entropy" in own and cls.entropy is Distribution.entropy:
            cls.entropy = TensorDistribution._total_entropy  # type: ignore[method-assign, assignment]

    @property
    def batch_shape(self) -> Size:
        return self._shape

    @property
    def event_shape(self) -> Size:
        own = self._family_event_shape()
        return self._full_shape[len(self._shape) :] + own if self._event_dims else own

    if not TYPE_CHECKING:  # torch's wrappers read these.
        _batch_shape = batch_shape
        _event_shape = event_shape

    def _family_event_shape(self) -> Size:
        """The shape of one draw before `event_dims`."""
        return Size()

    # Pyro

    def to_pyro(self) -> Any:
        """This distribution as one of Pyro's, on the same tensors, for `pyro.sample`.

        >>> tensordist.Normal(torch.zeros(3), 1.0).to_pyro().expand_by([2]).shape()
        torch.Size([2, 3])
        """
        from tensordist._hosts.pyro import to_pyro

        return to_pyro(self)

    if not TYPE_CHECKING:
        event_dim = expand_by = score_parts = _OnlyInPyro()

        def __call__(self, *args, **kwargs):
            name = type(self).__name__
            raise TypeError(
                f"a distribution draws with sample(), not by a call. {_NOT_FOR_PYRO.format(name)}"
            )

    # Sampling

    def sample(self, sample_shape: Sequence[int] = (), generator: Generator | None = None) -> Tensor:
        """Draws of shape `sample_shape + batch_shape + event_shape`, without gradients."""
        shape = Size(sample_shape) + self._full_shape if len(sample_shape) else self._full_shape
        was_enabled = torch.is_grad_enabled()
        torch._C._set_grad_enabled(False)  # `no_grad` does this, at the cost of several small operations.
        try:
            if self._reference().dtype in HALF:
                return self._narrowed(self.float()._sample(shape, generator))
            return self._sample(shape, generator)
        finally:
            torch._C._set_grad_enabled(was_enabled)

    def rsample(self, sample_shape: Sequence[int] = (), generator: Generator | None = None) -> Tensor:
        """Draws that are differentiable in the parameters."""
        shape = Size(sample_shape) + self._full_shape if len(sample_shape) else self._full_shape
        if self._reference().dtype in HALF:
            return self._narrowed(self.float()._rsample(shape, generator))
        return self._rsample(shape, generator)

    def sample_and_log_prob(
        self, sample_shape: Sequence[int] = (), generator: Generator | None = None
    ) -> tuple[Tensor, Tensor]:
        """`sample`, and exactly what `log_prob` gives for it."""
        draws = draw(self.sample, sample_shape, generator)
        return draws, self.log_prob(draws)

    def rsample_and_log_prob(
        self, sample_shape: Sequence[int] = (), generator: Generator | None = None
    ) -> tuple[Tensor, Tensor]:
        """`rsample` and its score, which some families take before the draw is rounded to a float."""
        shape = Size(sample_shape) + self._full_shape if len(sample_shape) else self._full_shape
        dtype = self._reference().dtype
        if dtype in HALF:
            draws, scores = self.float()._rsample_and_log_prob(shape, generator)
            return self._narrowed(draws), self._sum_events(scores).to(dtype)
        draws, scores = self._rsample_and_log_prob(shape, generator)
        return draws, self._sum_events(scores)

    def _rsample_then_log_prob(
        self, sample_shape: Sequence[int] = (), generator: Generator | None = None
    ) -> tuple[Tensor, Tensor]:
        """For a subclass that overrides either public method, which the formulas would pass by."""
        draws = draw(self.rsample, sample_shape, generator)
        return draws, self.log_prob(draws)

    def _sample(self, shape: Size, generator: Generator | None) -> Tensor:
        """Draws of `shape + _family_event_shape()`; `shape` ends with that of the parameters."""
        if type(self)._rsample is TensorDistribution._rsample:
            raise NotImplementedError(
                f"{type(self).__name__} has no sampler; give it a _sample or an _rsample"
            )
        return self._rsample(shape, generator)

    def _rsample(self, shape: Size, generator: Generator | None) -> Tensor:
        raise self._lacks("reparameterised sampler", "sample() with a score-function gradient")

    def _rsample_and_log_prob(self, shape: Size, generator: Generator | None) -> tuple[Tensor, Tensor]:
        draws = self._rsample(shape, generator)
        return draws, self._log_prob(draws)

    def _uniform(self, shape: Sequence[int], generator: Generator | None) -> Tensor:
        """Noise from [0, 1) in the parameters' dtype and device."""
        return _noise(torch.rand, torch.rand_like, self._reference(), shape, generator)

    def _normal(self, shape: Sequence[int], generator: Generator | None) -> Tensor:
        """Standard normal noise in the parameters' dtype and device."""
        return _noise(torch.randn, torch.randn_like, self._reference(), shape, generator)

    # Scoring

    def log_prob(self, value: Any) -> Tensor:
        """The log density or mass, summed over the event. With validation off it is -inf outside the support."""
        working, point, dtype = self._operands(value)
        if self._validates(point):
            self._validate_sample(value if isinstance(value, Tensor) and value.is_floating_point() else point)
            scores = working._log_prob(point)
        elif self._log_prob_covers_outside:
            scores = working._log_prob(point)
        else:
            scores = working._log_prob_anywhere(point, value)
        scores = self._sum_events(scores)
        return scores if scores.dtype is dtype else scores.to(dtype)

    def _log_prob_anywhere(self, value: Tensor, given: Any) -> Tensor:
        support = self._support
        if support is None or isinstance(innermost(support), type(constraints.real)):
            return self._log_prob(value)
        rank = support.event_dim
        inside = satisfies(support, given if rank and isinstance(given, Tensor) else value)
        outside_score = value.detach().clamp(max=-math.inf)  # NaN stays NaN, so that a fault upstream shows.
        if rank:
            outside_score = outside_score.flatten(-rank).sum(-1)
        spread = inside.reshape(inside.shape + (1,) * rank) if rank else inside
        scores = self._log_prob(torch.where(spread, value, interior_point(support, value)))
        return torch.where(inside, scores, outside_score)

    def _log_prob(self, value: Tensor) -> Tensor:
        raise self._lacks("density", "its samples")

    def _validate_sample(self, value: Tensor) -> None:
        name, event, given = type(self).__name__, self.event_shape, value.shape
        if given[len(given) - len(event) :] != event or any(
            n != m and n != 1 and m != 1 for n, m in zip(given[::-1], (self._shape + event)[::-1])
        ):
            raise ValueError(
                f"{name}: expected a value that ends with the event shape {tuple(event)} and broadcasts with "
                f"the batch shape {tuple(self._shape)}, got shape {tuple(given)}"
            )
        support = self.support
        if support is not None:
            inside = satisfies(innermost(support), value)
            if not inside.all():
                place = tuple((~inside).nonzero()[0].tolist())
                culprit = value.detach().expand(
                    inside.shape + given[len(given) - innermost(support).event_dim :]
                )
                raise ValueError(
                    f"{name}: expected a value within the support {innermost(support)}, got {culprit[place]}"
                    + (f" at index {place}" if place else "")
                )

    def _has_pathwise_gradient(self) -> bool:
        """Whether the gradient of `rsample` is the true one, and not a straight-through stand-in."""
        return self.has_rsample and not getattr(self.support, "is_discrete", False)

    def _paired_scores(self, other: Any, count: int, generator: Any) -> tuple[bool, Tensor, Tensor]:
        pathwise = self._has_pathwise_gradient()
        draws = draw(self.rsample if pathwise else self.sample, (count,), generator)
        return pathwise, self.log_prob(draws), other.log_prob(draws)

    # Summaries. A moment that does not exist is inf or NaN, as in SciPy.

    @property
    def mean(self) -> Tensor:
        return self._summary("_mean")

    @property
    def variance(self) -> Tensor:
        return self._summary("_variance")

    @property
    def stddev(self) -> Tensor:
        return self._summary("_stddev")

    @property
    def mode(self) -> Tensor:
        """A point at which the density is highest."""
        return self._point("_mode")

    @property
    def deterministic_sample(self) -> Tensor:
        """The action to evaluate with: the mode of a discrete family, and mostly the mean of a continuous one."""
        return self._point("_deterministic_sample")

    if not TYPE_CHECKING:
        entropy = _MissingEntropy()

    def _total_entropy(self) -> Tensor:
        """The entropy in nats, summed over the event."""
        dtype = self._reference().dtype
        if dtype in HALF:
            return self._sum_events(self.float()._entropy()).to(dtype)
        return self._sum_events(self._entropy())

    def cross_entropy(self, other: Distribution) -> Tensor:
        """The mean of `-other.log_prob` under this distribution, which is the entropy plus the KL."""
        return self.entropy() + kl_divergence(self, other)

    def enumerate_support(self, expand: bool = True) -> Tensor:
        """Every value along a new first dimension; the batch dimensions have size 1 unless `expand`."""
        if self._event_dims:
            raise self._lacks("enumeration over event_dims", "enumerate_support before to_event")
        values = self._enumerate_support()
        values = values.view(values.shape[:1] + (1,) * len(self._shape) + values.shape[1:])
        return values.expand(values.shape[:1] + self._shape + self.event_shape) if expand else values

    def plot(
        self,
        kind: str = "density",
        *,
        ax: Axes | None = None,
        scipy: bool = False,
        samples: int = 0,
        generator: Generator | None = None,
        xlim: tuple[float, float] | None = None,
        label: str | Sequence[str] | None = None,
    ) -> Axes:
        """Draw the `"density"` (or the masses) or the `"cdf"` on `ax` or a new figure, and return the axes.

        Each row is a curve, and so is each marginal of a vector; more than 10 are refused. `scipy=True` lays
        SciPy's answer over each. `samples=n` adds a histogram of n draws, from `generator` or else from a
        fixed seed. It needs matplotlib, which the extra `plot` installs.

        >>> tensordist.Gamma(torch.tensor([0.5, 2.0]), 1.0).plot(samples=1000).get_ylabel()
        'density'
        """
        from tensordist._plot import plot

        return plot(self, kind, ax, scipy, samples, generator, xlim, label)

    def _enumerate_support(self) -> Tensor:
        """The values, of shape `(count,) + _family_event_shape()`."""
        raise self._lacks("list of values", "sample()")

    def _entropy(self) -> Tensor:
        raise self._lacks("entropy", "the mean of -log_prob over samples")

    def _mean(self) -> Tensor:
        raise self._lacks("mean", "the mean of samples")

    def _variance(self) -> Tensor:
        if type(self)._stddev is TensorDistribution._stddev:
            raise self._lacks("variance", "the variance of samples")
        return self._stddev().square()

    def _stddev(self) -> Tensor:
        return self._variance().sqrt()

    def _mode(self) -> Tensor:
        raise self._lacks("mode", "deterministic_sample, or maximise log_prob")

    def _deterministic_sample(self) -> Tensor:
        return self._mode() if getattr(self._support, "is_discrete", False) else self._mean()

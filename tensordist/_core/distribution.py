"""The base class of every family. Each public method is documented here, and calls the family's formula."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, ClassVar

import torch
from torch import Generator, Size, Tensor
from torch.distributions import Distribution, constraints
from typing_extensions import Self

from containers import (
    HideableProperty,
    MismatchError,
    as_view_of,
    hideable,
    in_forward_mode,
    is_free_to_read,
    is_ours,
    is_readable,
    is_recorded,
)
from kl_registry import Operand, kl_divergence, result_dtype
from tensordist._core import crps, expectations, intervals, moments, quantiles, tails, validation
from tensordist._core.broadcasting import following
from tensordist._core.clamping import clamp_inside
from tensordist._core.declared import Declared
from tensordist._core.dtype_keyword import add_dtype_keyword, takes_dtype
from tensordist._core.enumerated_kl import can_enumerate_kl, enumerated_kl
from tensordist._core.evaluation import (
    call_sampler,
    cast_sample,
    is_discrete,
    log_prob_anywhere,
    operands,
    sum_last,
    support_point,
    with_own_ends,
)
from tensordist._core.fused import fusable, fusable_sampler
from tensordist._core.routes import ROUTES
from tensordist._core.support import atoms_of, innermost, widened
from tensordist._core.torch_conversion import EDITIONS, pair_with_torch, torch_arguments, validate_args_of
from tensordist._kernels.noise import normal_noise, uniform_noise
from tensordist._kernels.precision import HALF

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from tensordist._core.static_typing import DeclaresDistribution as _Base
else:
    _Base = Declared

NOT_FOR_PYRO = "{} is not a Pyro distribution; pass d.to_pyro() to pyro.sample"

_DEFINING_FORMULAS = ("_log_prob", "_log_tail", "_icdf", *(f"_{name}" for name in tails.LIMITS))
CLOSED_FORMS = (
    "_quantile_at_logit",
    "_log_mass_between",
    "_log_hazard_rate",
    "_ranked_probability_score",
    "_skewness_and_kurtosis",
)


class _UncertainEntropy:
    """torch's own `entropy` on the class, which tells TorchRL not to count on one, and ours on an instance."""

    def __get__(self, instance: Any, owner: type) -> Any:
        return Distribution.entropy if instance is None else instance._total_entropy


class _Support:
    """`support`, which torch's families have on the class too when it does not depend on the parameters."""

    def __get__(self, instance: Any, owner: Any) -> Any:
        if instance is None:
            return constraints.dependent if isinstance(owner._support, property) else owner._support
        support, dims = instance._support, instance._event_dims
        return constraints.independent(support, dims) if dims and support is not None else support


class _OnlyInPyro:
    """An attribute that Pyro reads. It is missing, as in torch, with an error that says what to do."""

    def __get__(self, instance: Any, owner: type) -> Any:
        raise AttributeError(NOT_FOR_PYRO.format(owner.__name__))


class TensorDistribution(_Base, Operand, Distribution):
    """A `torch.distributions.Distribution` that is also a container of its parameters.

    Every constructor takes the keywords `device`, and `shape` or `event_dims`, which say how many of the
    parameters' dimensions stay batch. A family declares its parameters with `parameter`, and writes
    formulas named as the public methods with an underscore in front.

    >>> d = tensordist.Normal(torch.zeros(32, 4), torch.ones(4), event_dims=1)
    >>> d.view(8, 4)[0].entropy().shape
    torch.Size([4])
    """

    _keywords: ClassVar[tuple[str, ...]] = ("device", "shape", "event_dims")

    # What a family may say of itself. docs/new-family.md lists these, and the hooks below.
    _log_prob_covers_outside: ClassVar[bool] = False
    _cdf_covers_ends: ClassVar[bool] = False
    _takes_indices: ClassVar[bool] = False
    _always_has_entropy: ClassVar[bool] = True
    _has_density: ClassVar[bool] = True
    _interpolates: ClassVar[bool] = False
    _is_location_scale: ClassVar[bool] = True
    _is_symmetric: ClassVar[bool] = False
    _is_periodic: ClassVar[bool] = False
    _torch_class: ClassVar[Any] = None

    if TYPE_CHECKING:
        arg_constraints: ClassVar[dict[str, constraints.Constraint]]

        @property
        def support(self) -> Any: ...

        def entropy(self, *arguments: Any, **options: Any) -> Tensor: ...
    else:
        arg_constraints = {}
        support = _Support()
        entropy = _UncertainEntropy()

    def __init_subclass__(cls, **options: Any) -> None:
        declared_before = cls._declared
        super().__init_subclass__(**options)
        own = vars(cls)
        if cls._declared is not declared_before and "arg_constraints" not in own:
            cls.arg_constraints = {name: d.constraint for name, d in cls._declared.items() if d.constraint}
        if "_rsample" in own and "has_rsample" not in own:
            cls.has_rsample = True
        if "_enumerate_support" in own and "has_enumerate_support" not in own:
            cls.has_enumerate_support = True
        if ("log_prob" in own or "rsample" in own) and "rsample_and_log_prob" not in own and not is_ours(cls):
            cls.rsample_and_log_prob = TensorDistribution._rsample_then_log_prob  # type: ignore[method-assign]
        if "_entropy" in own and cls._always_has_entropy and cls.entropy is Distribution.entropy:
            cls.entropy = TensorDistribution._total_entropy  # type: ignore[method-assign]
        if not is_ours(cls) and any(formula in own for formula in _DEFINING_FORMULAS):
            for formula in CLOSED_FORMS:  # Those of its parent are for another distribution.
                if formula not in own and is_ours(next(x for x in cls.__mro__ if formula in vars(x))):
                    setattr(cls, formula, getattr(TensorDistribution, formula))
        pair_with_torch(cls)
        add_dtype_keyword(cls)

    # Shapes and support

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

    @property
    def event_dims(self) -> int:
        """How many of the parameters' batch dimensions count as event dimensions."""
        return self._event_dims

    def to_event(self, reinterpreted_batch_ndims: int | None = None) -> Self:
        """Count the last batch dimensions (all, by default) as event dimensions. A negative number undoes it."""
        dims = len(self._shape) if reinterpreted_batch_ndims is None else reinterpreted_batch_ndims
        if dims < 0:
            if -dims > self._event_dims:
                raise MismatchError(
                    f"cannot release {-dims} event dimensions: event_dims is {self._event_dims}"
                )
            return as_view_of(self, self._released(-dims))
        new = self._new(dict(self._data), self._shape)
        new._split_shape(None, dims)
        return as_view_of(self, new)

    def _on_one_device_with(self, other: Any) -> tuple[Any, Any]:
        mine, theirs = self._reference(), other._reference()
        if mine.is_cpu is theirs.is_cpu:
            return self, other
        return following(self, theirs.device), following(other, mine.device)

    def _released(self, dims: int) -> Self:
        full = self._full_shape
        new = self._new(
            dict(self._data), full if dims == self._event_dims else full[: len(self._shape) + dims]
        )
        new._event_dims -= dims
        return new

    def expand(self, *sizes: Any, batch_shape: Sequence[int] | None = None, **options: Any) -> Self:
        if len(sizes) == 2 and sizes[1] is None:
            sizes = sizes[:1]  # torch's wrappers pass `_instance` too.
        if options.pop("_instance", None) is not None:
            raise TypeError("expand takes no _instance: a subclass inherits expand and need not write one")
        return super().expand(*sizes, **options) if batch_shape is None else super().expand(batch_shape)

    def _components(self) -> list[TensorDistribution]:
        return [leaf for leaf in self._data.values() if isinstance(leaf, TensorDistribution)]

    def _family_event_shape(self) -> Size:
        """The shape of one sample before `event_dims`. A wrapper has that of its first component."""
        for leaf in self._data.values():
            if not isinstance(leaf, Tensor) and isinstance(leaf, TensorDistribution):
                return leaf.event_shape
        return Size()

    @property
    def _support(self) -> Any:
        """The constraint on one sample before `event_dims`. A wrapper of one component has that one's."""
        parts = self._components()
        return parts[0].support if len(parts) == 1 and parts[0]._shape == self._full_shape else None

    # Sampling

    def sample(self, sample_shape: Sequence[int] = (), generator: Generator | None = None) -> Tensor:
        """Samples of shape `sample_shape + batch_shape + event_shape`, without gradients."""
        fixed = self.detach() if in_forward_mode() else self
        with torch.no_grad():
            samples = support_point(fixed, "_sample", self._extended(sample_shape), generator)
        return samples.detach() if is_recorded() else samples  # A graph may not record no_grad.

    def rsample(self, sample_shape: Sequence[int] = (), generator: Generator | None = None) -> Tensor:
        """Samples that are differentiable in the parameters."""
        return support_point(self, "_rsample", self._extended(sample_shape), generator)

    def sample_and_log_prob(
        self, sample_shape: Sequence[int] = (), generator: Generator | None = None
    ) -> tuple[Tensor, Tensor]:
        """`sample`, and exactly what `log_prob` gives for it."""
        samples = call_sampler(self.sample, sample_shape, generator)
        return samples, self.log_prob(samples)

    @fusable_sampler
    def rsample_and_log_prob(
        self, sample_shape: Sequence[int] = (), generator: Generator | None = None
    ) -> tuple[Tensor, Tensor]:
        """`rsample` and its log-probability, which some families take before the sample is rounded."""
        shape, dtype = self._extended(sample_shape), self._reference().dtype
        if dtype in HALF:
            samples, log_probs = self.float()._rsample_and_log_prob(shape, generator)
            log_probs = sum_last(log_probs, self._event_dims)
            return cast_sample(self, samples), log_probs.to(result_dtype(dtype, log_probs))
        samples, log_probs = self._rsample_and_log_prob(shape, generator)
        return samples, sum_last(log_probs, self._event_dims)

    def _rsample_then_log_prob(
        self, sample_shape: Sequence[int] = (), generator: Generator | None = None
    ) -> tuple[Tensor, Tensor]:
        """For a subclass that overrides either public method, which the formulas would pass by."""
        samples = call_sampler(self.rsample, sample_shape, generator)
        return samples, self.log_prob(samples)

    def _extended(self, sample_shape: Sequence[int]) -> Size:
        return Size(sample_shape) + self._full_shape if len(sample_shape) else self._full_shape

    def _sample_shape(self, shape: Size) -> Size:
        """The dimensions that a sampling formula's `shape` has in front of the parameters' own."""
        return shape[: len(shape) - len(self._shape) - self._event_dims]

    def _uniform(self, shape: Sequence[int], generator: Generator | None) -> Tensor:
        """Noise from [0, 1) in the parameters' dtype and device."""
        return uniform_noise(self._reference(), shape, generator)

    def _normal(self, shape: Sequence[int], generator: Generator | None) -> Tensor:
        """Standard normal noise in the parameters' dtype and device."""
        return normal_noise(self._reference(), shape, generator)

    def _sample(self, shape: Size, generator: Generator | None) -> Tensor:
        if not self._defines("_rsample"):
            raise NotImplementedError(
                f"{type(self).__name__} has no sampler; give it a _sample or an _rsample"
            )
        return self._rsample(shape, generator)

    def _rsample(self, shape: Size, generator: Generator | None) -> Tensor:
        raise self._lacks("reparameterised sampler", "sample() with a score-function gradient")

    def _rsample_and_log_prob(self, shape: Size, generator: Generator | None) -> tuple[Tensor, Tensor]:
        samples = self._rsample(shape, generator)
        return samples, self._log_prob(samples)

    def _keep_inside(self, samples: Tensor) -> Tensor:
        """Move samples that rounding has put where the log-probability is not finite."""
        return clamp_inside(self._support, samples)

    def _has_pathwise_gradient(self) -> bool:
        """Whether the gradient of `rsample` is the true one, and not a straight-through stand-in."""
        is_exact = self.has_rsample and not getattr(self.support, "is_discrete", False)
        return is_exact and all(
            part._has_pathwise_gradient() for part in self._components() if part.has_rsample
        )

    def enumerate_support(self, expand: bool = True) -> Tensor:
        """Every value along a new first dimension; the batch dimensions have size 1 unless `expand`."""
        if self._event_dims:
            raise self._lacks("enumeration over event_dims", "enumerate_support before to_event")
        values = self._enumerate_support()
        values = values.view(values.shape[:1] + (1,) * len(self._shape) + values.shape[1:])
        return values.expand(values.shape[:1] + self._shape + self.event_shape) if expand else values

    def _enumerate_support(self) -> Tensor:
        raise self._lacks("list of values", "sample()")

    # Densities

    @fusable
    @takes_dtype
    def log_prob(self, value: Any) -> Tensor:
        """The log density or mass, summed over the event. With validation off it is -inf outside the support.

        This, `entropy` and `cross_entropy` take the keyword `dtype`: they then compute in at least that
        dtype, and answer in it. Under autocast they answer in at least float32.
        """
        working, point, dtype = operands(self, value)
        given = value if isinstance(value, Tensor) and value.is_floating_point() else point
        if given.dtype.itemsize < point.dtype.itemsize and given.ndim:
            point = widened(innermost(working._support), given, point.dtype)
        if self._validates(point):
            working._validate_sample(given)
            log_probs = working._log_prob(point)
        elif self._log_prob_covers_outside:
            log_probs = working._log_prob(point)
        else:
            log_probs = log_prob_anywhere(working, point)
        if not isinstance(value, Tensor) and point.dtype is torch.float64 and dtype is not torch.float64:
            log_probs = with_own_ends(self, point, log_probs)
        log_probs = sum_last(log_probs, self._event_dims)
        return log_probs if log_probs.dtype is dtype else log_probs.to(dtype)

    @fusable
    @takes_dtype
    def _total_entropy(self) -> Tensor:
        """The entropy in nats, summed over the event."""
        dtype = self._reference().dtype
        if dtype in HALF:
            return sum_last(self._widened(torch.float32)._entropy(), self._event_dims).to(dtype)
        return sum_last(self._entropy(), self._event_dims)

    @takes_dtype
    def cross_entropy(self, other: Distribution) -> Tensor:
        """The mean of `-other.log_prob` under this distribution, which is the entropy plus the KL."""
        counted = other._restricted(self) if isinstance(other, Operand) else self
        return counted.entropy() + kl_divergence(self, other)

    def _general_kl(self, other: Any) -> Callable[[Any, Any], Tensor] | None:
        return enumerated_kl if can_enumerate_kl(self, other) else None

    def _log_prob(self, value: Tensor) -> Tensor:
        raise self._lacks("density", "its samples")

    def _entropy(self) -> Tensor:
        raise self._lacks("entropy", "the mean of -log_prob over samples")

    def _validates(self, value: Tensor) -> bool:
        return is_readable(value) and self._validate_args and not self._reference().is_meta

    def _may_read(self, tensor: Tensor) -> bool:
        """Whether a check may look at the values. Only validation may make the host wait for a device."""
        return is_free_to_read(tensor) or self._validates(tensor)

    def _validate_sample(self, value: Tensor) -> None:
        validation.check_event_shape(self, value)
        validation.check_support(self, value)

    # These act on each element: `event_dims` does not reduce them, so `icdf(cdf(x))` is always `x`.

    def _elementwise(self, method: str, *value: Any) -> Tensor:
        return ROUTES[method](self, method, *value)

    @fusable
    def cdf(self, value: Any) -> Tensor:
        """P(X <= value), for any value, in the support or not."""
        return self._elementwise("cdf", value)

    @fusable
    def survival(self, value: Any) -> Tensor:
        """P(X > value), with all its digits where `1 - cdf` has none."""
        return self._elementwise("survival", value)

    @fusable
    def log_cdf(self, value: Any) -> Tensor:
        """The log of `cdf`, finite long after that underflows."""
        return self._elementwise("log_cdf", value)

    @fusable
    def log_survival(self, value: Any) -> Tensor:
        """The log of `survival`, finite long after that underflows."""
        return self._elementwise("log_survival", value)

    @fusable
    def icdf(self, value: Any, *, log: bool = False) -> Tensor:
        """The least x with `cdf(x) >= value`. 0 and 1 give the ends of the support.

        With `log`, the level is given by its log, and so may be too near 0 or 1 for a float.
        """
        return self._elementwise("icdf_of_log" if log else "icdf", value)

    @hideable
    def isf(self, level: Any, *, log: bool = False) -> Tensor:
        """The least x with `survival(x) <= level`, with all its digits where `icdf(1 - level)` has none.

        >>> tensordist.Normal(0.0, 1.0).isf(1e-9), tensordist.Normal(0.0, 1.0).isf(-5000.0, log=True)
        (tensor(5.9978), tensor(99.9447))
        """
        return self._elementwise("isf_of_log" if log else "isf", level)

    @hideable
    def interval(self, mass: Any) -> tuple[Tensor, Tensor]:
        """The ends of the central interval that holds `mass`, with half of the rest on either side.

        >>> tensordist.Normal(0.0, 1.0).interval(0.95)
        (tensor(-1.9600), tensor(1.9600))
        """
        return self._elementwise("interval_low", mass), self._elementwise("interval_high", mass)

    @hideable
    def log_prob_between(self, low: Any, high: Any) -> Tensor:
        """log P(low < X <= high), right in both tails and for narrow intervals. An empty one gives -inf.

        >>> tensordist.Logistic(0.0, 1.0).log_prob_between(179.0, 180.0)
        tensor(-179.4587)
        """
        return self._elementwise("log_prob_between", low, high)

    @hideable
    def log_hazard(self, value: Any) -> Tensor:
        """The log of the density over `survival`. At a mass it is log P(X = value | X >= value).

        It is -inf where nothing can happen yet, and NaN past the support, where nothing is left.
        """
        return self._elementwise("log_hazard", value)

    @hideable
    def crps(self, value: Any) -> Tensor:
        """The continuous ranked probability score of an observation: E|X - value| - E|X - X'| / 2.

        >>> tensordist.Normal(0.0, 1.0).crps(0.0)
        tensor(0.2337)
        """
        return self._elementwise("crps", value)

    @property
    def mean(self) -> Tensor:
        """A moment that does not exist is inf or NaN, as in SciPy."""
        return self._elementwise("mean")

    @property
    def variance(self) -> Tensor:
        return self._elementwise("variance")

    @property
    def stddev(self) -> Tensor:
        return self._elementwise("stddev")

    @HideableProperty
    def skewness(self) -> Tensor:
        """The third standardised moment."""
        return self._elementwise("skewness")

    @HideableProperty
    def kurtosis(self) -> Tensor:
        """The excess kurtosis, as in SciPy: the fourth standardised moment less the Normal's 3."""
        return self._elementwise("kurtosis")

    @property
    def mode(self) -> Tensor:
        """A point at which the density is highest."""
        return self._elementwise("mode")

    @property
    def median(self) -> Tensor:
        return self._elementwise("median")

    @property
    def deterministic_sample(self) -> Tensor:
        """The action to evaluate with: the mode of a discrete family, and mostly the mean of a continuous one."""
        return self._elementwise("deterministic_sample")

    def _log_tail(self, value: Tensor, upper: bool) -> Tensor:
        """The log of the mass above `value`, or of the rest. It gets float64, and gives all four tails."""
        raise NotImplementedError

    def _cdf(self, value: Tensor) -> Tensor:
        return tails.derived_tail(self, "cdf", value)

    def _survival(self, value: Tensor) -> Tensor:
        return tails.derived_tail(self, "survival", value)

    def _log_cdf(self, value: Tensor) -> Tensor:
        return tails.derived_tail(self, "log_cdf", value)

    def _log_survival(self, value: Tensor) -> Tensor:
        return tails.derived_tail(self, "log_survival", value)

    def _icdf(self, value: Tensor) -> Tensor:
        return quantiles.quantile_of_level(self, value)

    # These get float64. Their names are not their methods', which a user's helpers may already have.

    def _quantile_at_logit(self, logit: Tensor) -> Tensor:
        """The quantile at the level `sigmoid(logit)`, for a finite logit. It gives `isf` and log levels."""
        return quantiles.derived_quantile(self, logit)

    def _log_mass_between(self, low: Tensor, high: Tensor) -> Tensor:
        return intervals.derived_log_mass(self, low, high)

    def _log_hazard_rate(self, value: Tensor) -> Tensor:
        return intervals.derived_log_hazard(self, value)

    def _ranked_probability_score(self, value: Tensor) -> Tensor:
        return crps.derived_crps(self, value)

    def _skewness_and_kurtosis(self) -> tuple[Tensor, Tensor]:
        return moments.derived_shape(self)

    def _is_stepped(self) -> bool:
        """Whether all its mass is on separate points."""
        return is_discrete(self) or self.has_enumerate_support

    def _has_atoms(self) -> bool:
        """Whether any of its mass is on separate points."""
        return self._is_stepped() or bool(atoms_of(innermost(self._support)))

    def _computes_atoms(self) -> bool:
        """Whether it has masses at points that it computes, and which so depend on the dtype."""
        return any(part._computes_atoms() for part in self._components())

    def _knots(self) -> Tensor:
        """Points along a new first dimension, in any order, between which the density is smooth."""
        return expectations.derived_knots(self)

    def _quadrature(self) -> tuple[Tensor, Tensor]:
        """Nodes and weights along a new first dimension, whose weighted sums are means."""
        return expectations.derived_quadrature(self)

    def _mean(self) -> Tensor:
        raise self._lacks("mean", "the mean of samples")

    def _variance(self) -> Tensor:
        if not self._defines("_stddev"):
            raise self._lacks("variance", "the variance of samples")
        return self._stddev().square()

    def _stddev(self) -> Tensor:
        return self._variance().sqrt()

    def _mode(self) -> Tensor:
        raise self._lacks("mode", "deterministic_sample, or maximise log_prob")

    def _median(self) -> Tensor:
        return self._icdf(self._reference().new_full((), 0.5).expand(self._shape + self.event_shape))

    def _deterministic_sample(self) -> Tensor:
        return self._mode() if getattr(self._support, "is_discrete", False) else self._mean()

    @classmethod
    def _initial_parameters(cls, data: Tensor, fixed: dict[str, Any]) -> dict[str, Any]:
        """Arguments for `fit` to start from, where the data decide their shapes or a search would miss them."""
        return {}

    def _maximum_likelihood(self, data: Tensor, weights: Tensor, free: set[str]) -> dict[str, Tensor]:
        """Those of the `free` parameters whose estimates have closed forms. The others have their fixed values.

        The observations are along the first dimension, where `weights` add up to 1.
        """
        return {}

    def _defines(self, formula: str) -> bool:
        return getattr(type(self), formula) is not getattr(TensorDistribution, formula)

    def _lacks(self, quantity: str, alternative: str) -> NotImplementedError:
        return NotImplementedError(f"{type(self).__name__} has no exact {quantity}; use {alternative}")

    # Other libraries

    def to_torch(self) -> Distribution:
        """The same distribution as torch's own class, inside an `Independent` if it has `event_dims`."""
        theirs = self._released(self._event_dims)._to_torch()
        if not self._event_dims:
            return theirs
        return torch.distributions.Independent(theirs, self._event_dims, validate_args=self._validate)

    @hideable
    def dist(self) -> Distribution:
        """`to_torch()` where torch has the class, and otherwise this distribution itself."""
        try:
            return self.to_torch()
        except NotImplementedError:
            return self

    def _to_torch(self) -> Distribution:
        if self._torch_class is None:
            raise NotImplementedError(
                f"torch has no {type(self).__name__}; pass this one as it is, since it is a torch Distribution"
            )
        arguments = torch_arguments(type(self), self, self._data)
        return self._torch_class(**arguments, validate_args=self._validate)  # type: ignore[no-any-return]

    @classmethod
    def _from_torch(cls, theirs: Any) -> Self:
        # torch caches derived forms in the instance, after the one that was given.
        return cls(**torch_arguments(cls, theirs, vars(theirs)), validate_args=validate_args_of(theirs))

    @classmethod
    def _stand_ins(cls) -> tuple[type, ...]:
        return (cls._torch_class,) if EDITIONS.get(cls._torch_class) is cls else ()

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
            raise TypeError(f"a distribution draws with sample(), not by a call. {NOT_FOR_PYRO.format(name)}")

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
        SciPy's answer over each. `samples=n` adds a histogram of n samples, from `generator` or else from a
        fixed seed. It needs matplotlib, which the extra `plot` installs.

        >>> tensordist.Gamma(torch.tensor([0.5, 2.0]), 1.0).plot(samples=1000).get_ylabel()
        'density'
        """
        from tensordist._plot import plot

        return plot(self, kind, ax, scipy, samples, generator, xlim, label)

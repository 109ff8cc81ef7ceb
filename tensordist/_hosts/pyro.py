"""What `to_pyro` returns. Pyro calls `shape` as a method and broadcasts only its own classes over plates."""

from __future__ import annotations

import copy
import functools
from collections.abc import Sequence
from typing import Any, ClassVar

import pyro.distributions
import torch
from pyro.distributions import TorchDistribution
from torch import Generator, Size, Tensor
from torch.distributions import Distribution, Transform

from containers import TensorContainer, is_free_to_read
from kl_registry import CONVERTERS, kl_divergence
from tensordist._core import TensorDistribution, call_sampler
from tensordist._core.broadcasting import unexpanded
from tensordist._core.support import satisfies
from tensordist._core.torch_conversion import torch_arguments
from tensordist._families.binary import Bernoulli
from tensordist._families.elementary import Logistic
from tensordist._families.gamma_beta import InverseGamma, StudentT
from tensordist._hosts.pyro_guard import guard_sites
from tensordist._hosts.pyro_supports import support_for_pyro
from tensordist._hosts.pyro_types import PassesForPyro, infer_shapes, pyro_class
from tensordist._wrappers import Independent, Masked, TransformedDistribution
from tensordist._wrappers.censored import learns_atoms
from tensordist._wrappers.mixture_base import learns_weights
from tensordist._wrappers.values import draws_records

# A subclass of these passes too, whatever its density: to turn marginals into logits, and for StudentTReparam.
_PASSES_FOR = {Bernoulli: pyro.distributions.Bernoulli, StudentT: pyro.distributions.StudentT}


def _is_set_by_logits(family: Any) -> bool:
    """Whether `logits` are those of its values, as they are unless the constructor takes more than their forms."""
    positional = [name for name, declaration in family._declared.items() if not declaration.kw_only]
    return any(set(positional) == set(forms) for forms in family._forms)


class Adapter(TorchDistribution, metaclass=PassesForPyro):
    """A Pyro distribution that does what `distribution` does. Each family has a subclass of its own."""

    family: ClassVar[Any]
    distribution: TensorDistribution
    _observed: Tensor | None = None  # The mask of a site, or of `mask`.

    def __init__(self, **parameters: Any) -> None:
        """Pyro calls `type(fn)(...)` to make the marginal of an enumerated site, and in LocScaleReparam."""
        family = self.family
        if "loc" in parameters and not family._is_location_scale:
            raise NotImplementedError(
                f"{family.__name__} is not a location-scale family, so LocScaleReparam would change its distribution"
            )
        if list(parameters) == ["logits"] and not _is_set_by_logits(family):
            raise NotImplementedError(
                f"the posterior of an enumerated {family.__name__} is of another family; use infer_discrete"
            )
        self._hold(family(**parameters))

    def _hold(self, distribution: TensorDistribution) -> None:
        self.distribution = distribution
        self._batch_shape, self._event_shape = distribution.batch_shape, distribution.event_shape
        self._has_rsample = distribution.has_rsample and not (
            learns_weights(distribution) or learns_atoms(distribution)
        )

    @property  # type: ignore[misc]
    def __class__(self) -> Any:
        """What `isinstance` asks for next. Inheriting from Pyro's class would bring in its formulas and KL rules."""
        return pyro_class(self.family) or type(self)

    @classmethod
    def infer_shapes(cls, **arg_shapes: Any) -> tuple[Size, Size]:
        return infer_shapes(cls.family, arg_shapes)

    def conjugate_update(self, other: Any) -> Any:
        theirs, ours = pyro_class(self.family), self.distribution
        if theirs is None or theirs.conjugate_update is TorchDistribution.conjugate_update:
            raise NotImplementedError(f"{self.family.__name__} has no conjugate_update")
        updated, log_normalizer = theirs(**torch_arguments(self.family, ours, ours._data)).conjugate_update(
            other
        )
        return _adapt(self.family._from_torch(updated)), log_normalizer

    def mask(self, mask: Any) -> Any:
        return TorchDistribution.mask(observing(self, mask), mask)

    def __reduce__(self) -> Any:
        return _adapt, (self.distribution,), {"_has_rsample": self._has_rsample, "_observed": self._observed}

    def __getattr__(self, name: str) -> Any:
        """The parameters, and what else the family has that is no batch operation."""
        if name.startswith("_") or name == "distribution" or hasattr(TensorContainer, name):
            raise AttributeError(f"the result of to_pyro() has no {name}; its .distribution is the original")
        return getattr(self.distribution, name)

    def __repr__(self) -> str:
        return f"{self.distribution!r}.to_pyro()"

    @property
    def has_rsample(self) -> bool:
        return self._has_rsample

    @has_rsample.setter
    def has_rsample(self, value: bool) -> None:
        self._has_rsample = value

    @property
    def has_enumerate_support(self) -> bool:  # type: ignore[override]
        return self.distribution.has_enumerate_support

    @property
    def arg_constraints(self) -> Any:
        return self.distribution.arg_constraints

    @property
    def support(self) -> Any:
        return support_for_pyro(self.distribution)

    @property
    def _validate_args(self) -> bool:
        return self.distribution._validate_args

    @_validate_args.setter
    def _validate_args(self, validate: bool) -> None:
        self.distribution = self.distribution.copy()  # The user's own is left as it is.
        self.distribution._validate_args = validate

    def _validate_sample(self, value: Tensor) -> None:
        self.distribution._validate_sample(value)

    def expand(self, batch_shape: Sequence[int], _instance: None = None) -> Any:
        new = object.__new__(type(self))
        new.__dict__.update(vars(self))
        if batch_shape != self._batch_shape:  # A plate expands every site, even to the shape that it has.
            new.distribution = self.distribution.expand(Size(batch_shape))
            new._batch_shape = new.distribution.batch_shape
        return new

    def to_event(self, reinterpreted_batch_ndims: int | None = None) -> Any:
        return _with_event(super().to_event(reinterpreted_batch_ndims))  # type: ignore[no-untyped-call]

    def sample(self, sample_shape: Sequence[int] = (), generator: Generator | None = None) -> Any:
        return call_sampler(self.distribution.sample, sample_shape, generator)

    def rsample(self, sample_shape: Sequence[int] = (), generator: Generator | None = None) -> Any:
        return call_sampler(self.distribution.rsample, sample_shape, generator)

    def log_prob(self, value: Tensor) -> Tensor:
        d = self.distribution
        if self._observed is None or not isinstance(value, Tensor):
            return d.log_prob(value)
        counts = self._observed | _is_possible(d, value)
        if is_free_to_read(counts) and counts.all():
            return d.log_prob(value)
        return Masked(d, counts, d._validate).log_prob(value)

    def enumerate_support(self, expand: bool = True) -> Tensor:
        return self.distribution.enumerate_support(expand)

    def entropy(self) -> Tensor:
        return self.distribution.entropy()

    def cdf(self, value: Tensor) -> Tensor:
        return self.distribution.cdf(value)

    def icdf(self, value: Tensor) -> Tensor:
        return self.distribution.icdf(value)

    @property
    def mean(self) -> Tensor:
        return self.distribution.mean

    @property
    def variance(self) -> Tensor:
        return self.distribution.variance

    @property
    def stddev(self) -> Tensor:
        return self.distribution.stddev

    @property
    def mode(self) -> Tensor:
        return self.distribution.mode


def _is_possible(d: TensorDistribution, value: Tensor) -> Tensor:
    rank = len(d.event_shape)
    is_finite = value.isfinite().flatten(-rank).all(-1) if rank else value.isfinite()
    return is_finite if d.support is None else is_finite & satisfies(d.support, value)


class LogNormalAdapter(Adapter):
    """Of Pyro's families, its reparameterisers take this one alone apart."""

    @property
    def base_dist(self) -> Any:
        return to_pyro(self.distribution.base_dist)  # type: ignore[attr-defined]


class RelaxedOneHotAdapter(Adapter):
    """Pyro's class has one temperature, by which GumbelSoftmaxReparam divides the logits."""

    @property
    def temperature(self) -> Tensor:
        own: Tensor = self.distribution.temperature  # type: ignore[attr-defined]
        one = unexpanded(own)
        return one.reshape(()) if one.numel() == 1 else own

    @property  # type: ignore[misc]
    def __class__(self) -> Any:
        return type(self) if self.temperature.ndim else pyro_class(self.family)


_SPECIAL = {
    pyro.distributions.LogNormal: LogNormalAdapter,
    pyro.distributions.RelaxedOneHotCategorical: RelaxedOneHotAdapter,
}


class TransformedAdapter(Adapter, torch.distributions.TransformedDistribution):  # type: ignore[override]
    """TransformReparam asks for torch's class."""

    @property
    def base_dist(self) -> Any:  # type: ignore[override]
        return to_pyro(self.distribution._data["base_dist"])

    @property
    def transforms(self) -> list[Transform]:  # type: ignore[override]
        return self.distribution.transforms  # type: ignore[attr-defined,no-any-return]


class EventAdapter(pyro.distributions.Independent):
    """Pyro's reparameterisers look through an Independent. This one has our KL rules too."""

    def to_event(self, reinterpreted_batch_ndims: int | None = None) -> Any:
        return _with_event(super().to_event(reinterpreted_batch_ndims))  # type: ignore[no-untyped-call]

    def mask(self, mask: Any) -> Any:
        return pyro.distributions.Independent.mask(observing(self, mask), mask)

    def has_rsample_(self, value: bool) -> EventAdapter:
        self.base_dist.has_rsample_(value)
        return self


def observing(fn: Any, mask: Any) -> Any:
    """The same, but if it is ours a value that `mask` hides may be NaN or outside the support."""
    if not isinstance(mask, Tensor):
        return fn
    if isinstance(fn, Adapter):
        fn = copy.copy(fn)
        fn._observed = mask.bool() if fn._observed is None else mask.bool() & fn._observed
    elif isinstance(fn, (torch.distributions.Independent, pyro.distributions.MaskedDistribution)):
        dims = getattr(fn, "reinterpreted_batch_ndims", 0)
        inner = observing(fn.base_dist, mask.reshape(mask.shape + (1,) * dims))
        if inner is not fn.base_dist:
            fn = copy.copy(fn)
            fn.base_dist = inner
    return fn


def _with_event(fn: Any) -> Any:
    return fn if isinstance(fn, Adapter) else EventAdapter(fn.base_dist, fn.reinterpreted_batch_ndims)


@functools.cache
def _adapter_class(family: type) -> type[Adapter]:
    base = TransformedAdapter if issubclass(family, TransformedDistribution) else Adapter
    base = _SPECIAL.get(pyro_class(family), base)
    kind = type(family.__name__, (base,), {"family": family, "__module__": __name__})
    for ours, theirs in _PASSES_FOR.items():
        if issubclass(family, ours):
            theirs.register(kind)
    return kind


def _adapt(distribution: TensorDistribution) -> Adapter:
    family: type = type(distribution)
    adapter = object.__new__(_adapter_class(family))
    adapter._hold(distribution)
    return adapter


def to_pyro(distribution: TensorDistribution) -> Any:
    while isinstance(distribution, Independent):
        distribution = distribution._unwrapped()
    if draws_records(distribution):
        raise TypeError(
            f"this {type(distribution).__name__} draws TensorDicts, and a Pyro site holds one tensor; "
            "give each part a site: "
            "{name: pyro.sample(name, part.to_pyro()) for name, part in joint.items()}"
        )
    dims = distribution.event_dims
    return EventAdapter(_adapt(distribution._released(dims)), dims) if dims else _adapt(distribution)


def _as_ours(fn: Any) -> Any:
    """For the KL: what an adapter holds, or our edition of a family that Pyro has and torch lacks."""
    if isinstance(fn, Adapter):
        return fn.distribution
    if isinstance(fn, EventAdapter):
        return _as_ours(fn.base_dist).to_event(fn.reinterpreted_batch_ndims)
    if type(fn) is pyro.distributions.Logistic:
        return Logistic(fn.loc, fn.scale)
    if type(fn) is pyro.distributions.InverseGamma:
        return InverseGamma(fn.concentration, fn.rate)
    return None


def _register_kl_rules() -> None:
    # First, or an adapter would be taken for the torch class that it inherits.
    CONVERTERS.insert(0, _as_ours)
    adapters = (Adapter, TransformedAdapter, EventAdapter)
    # torch warns of an ambiguity unless the classes with rules that could also match are named too.
    rivals = (
        torch.distributions.Independent,
        torch.distributions.MultivariateNormal,
        torch.distributions.TransformedDistribution,
        TensorDistribution,
        Independent,
    )
    for adapter in adapters:
        for partner in (Distribution, *rivals, *adapters):
            torch.distributions.register_kl(adapter, partner)(kl_divergence)
            torch.distributions.register_kl(partner, adapter)(kl_divergence)
        # AutoDelta's guides rely on this rule of Pyro's for a point mass.
        torch.distributions.register_kl(pyro.distributions.Delta, adapter)(lambda p, q: -q.log_prob(p.v))


_register_kl_rules()
guard_sites()

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Size, Tensor
from torch.distributions import Distribution, constraints
from typing_extensions import Self

from containers import DeviceLike, MismatchError
from tensordist._core import TensorDistribution, validate_args_of
from tensordist._core.components import as_torch, torch_component
from tensordist._core.support import bounds, innermost, satisfies
from tensordist._families.categorical import Categorical
from tensordist._wrappers.atoms import nearest_atom, nearest_of
from tensordist._wrappers.jumps import Jumps, jumps_of, mixed_jumps
from tensordist._wrappers.mixture_base import MixtureBase, check_weights
from tensordist._wrappers.values import draws_records

_NAME = "MixtureSameFamily"


class MixtureSameFamily(MixtureBase):
    """The density sum_k w[k] p[k](x), over the last batch dimension of the components p.

    The weights w are the probabilities of a Categorical. The support is the union of the components', and
    `deterministic_sample` is that of the heaviest component. `rsample` is implicit, for continuous components
    with independent elements. It and `icdf` are differentiable twice.

    >>> weights = tensordist.Categorical(probs=torch.tensor([0.25, 0.75]))
    >>> d = tensordist.MixtureSameFamily(weights, tensordist.Uniform(torch.tensor([0.0, 2.0]), 3.0))
    >>> d.log_prob(1.0).exp(), d.icdf(0.5)
    (tensor(0.0833), tensor(2.4000))
    """

    component_distribution: Any = torch_component(event_rank=1)
    mixture_distribution: Categorical = torch_component()

    def __init__(
        self,
        mixture_distribution: Distribution,
        component_distribution: Distribution,
        validate_args: bool | None = None,
        *,
        device: DeviceLike | None = None,
        shape: Sequence[int] | None = None,
        event_dims: int | None = None,
    ) -> None:
        if not isinstance(mixture_distribution, Distribution):
            check_weights(mixture_distribution, _NAME, "mixture_distribution", ValueError)
        options = {"validate_args": validate_args, "device": device, "shape": shape, "event_dims": event_dims}
        super().__init__(component_distribution, mixture_distribution, **options)  # type: ignore[call-arg, arg-type]

    def _check_shapes(self) -> None:
        weights, parts = self.mixture_distribution, self._parts
        check_weights(weights, _NAME, "mixture_distribution", ValueError)
        if draws_records(parts):
            raise TypeError(f"{_NAME} cannot mix Joints: its components must draw tensors; Mixture can")
        count = weights.param_shape[-1]
        if parts._shape[-1] != count:
            raise MismatchError(
                f"{_NAME}: mixture_distribution has {count} classes, so the batch shape of "
                f"component_distribution must end with {count}, got {tuple(parts._shape)}"
            )

    @property
    def _parts(self) -> TensorDistribution:
        return self._data["component_distribution"]  # type: ignore[no-any-return]

    @property
    def has_enumerate_support(self) -> bool:  # type: ignore[override]
        # A family that writes the public method has values that can differ by row, and so by component.
        parts = self._parts
        is_shared = type(parts).enumerate_support is TensorDistribution.enumerate_support
        return is_shared and parts.has_enumerate_support and not parts._components()

    @property
    def _weights(self) -> Categorical:
        return self.mixture_distribution

    def _member_keys(self) -> list[str]:
        return ["component_distribution"]

    def _each(self, ask: Callable[..., Any], *values: Any, by_row: bool = False) -> Any:
        axis = self._part_axis
        return ask(self._parts, *[x.unsqueeze(axis) if x.ndim >= -axis - 1 else x for x in values])

    @property
    def _has_density(self) -> bool:  # type: ignore[override]
        return self._parts._has_density

    @property
    def _support(self) -> Any:
        support = self._parts.support
        varies = support is not None and any(
            isinstance(x, (Tensor, constraints.Constraint, list)) for x in vars(innermost(support)).values()
        )
        return _Union(support, self._parts._shape) if varies else support

    def _has_atoms(self) -> bool:
        return self._parts._has_atoms()

    def _nearest_atom(self, value: Tensor) -> Tensor:
        return nearest_of(self._each(nearest_atom, value).unbind(self._part_axis), value)

    def _density_jumps(self) -> Jumps:
        shape = self._parts._shape + self._parts.event_shape

        def of_each(points: list[Any]) -> list[Any]:
            split = [
                x.expand(shape).unbind(self._part_axis) if isinstance(x, Tensor) else [x] for x in points
            ]
            return [x for own in split for x in own]

        return mixed_jumps([jumps_of(self._parts).map(of_each)])

    def _validate_sample(self, value: Tensor) -> None:
        if self._parts._components():
            super()._validate_sample(value)
        else:  # The support can tell alone, in fewer operations.
            TensorDistribution._validate_sample(self, value)

    def _enumerate_support(self) -> Tensor:
        if not self.has_enumerate_support:
            raise self._lacks("list of values", "sample()")
        return self._parts.enumerate_support(expand=False).flatten(0, len(self._parts._shape))

    def _to_torch(self) -> Distribution:
        weights: Any = self.mixture_distribution.to_torch()
        return torch.distributions.MixtureSameFamily(weights, as_torch(self._parts), self._validate)

    @classmethod
    def _from_torch(cls, theirs: Any) -> Self:
        return cls(theirs.mixture_distribution, theirs.component_distribution, validate_args_of(theirs))


class _Union(constraints.Constraint):
    """What lies in the support of any component."""

    def __init__(self, support: Any, batch: Size) -> None:
        self.parts = support
        self.is_discrete, self.event_dim = support.is_discrete, support.event_dim
        if not self.event_dim:
            lower, upper = bounds(support)
            self.lower_bound = lower.expand(batch).amin(-1) if isinstance(lower, Tensor) else lower
            self.upper_bound = upper.expand(batch).amax(-1) if isinstance(upper, Tensor) else upper
            self.atoms = tuple(
                own
                for atom in getattr(support, "atoms", ())
                for own in (atom.expand(batch).unbind(-1) if isinstance(atom, Tensor) else [atom])
            )

    def check(self, value: Tensor) -> Tensor:
        return satisfies(self.parts, value.unsqueeze(-1 - self.event_dim)).any(-1)

    def __repr__(self) -> str:
        return f"Union({type(innermost(self.parts)).__name__.lstrip('_')} of each component)"

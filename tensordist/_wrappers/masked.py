from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch import Generator, Tensor
from torch.distributions import Distribution, constraints

from containers import DeviceLike, Node
from kl_registry import has_kl, kl_divergence, register_with_torch
from tensordist._core import (
    Parameter,
    TensorDistribution,
    call_sampler,
    elementwise,
    parameter,
    register_kl,
    sum_last,
)
from tensordist._core.components import as_component, torch_component
from tensordist._core.declared import Declared
from tensordist._core.support import interior_point
from tensordist._kernels.masking import detached_outside, padded_to
from tensordist._kernels.row_chunks import may_occur
from tensordist._wrappers.independent import Independent
from tensordist._wrappers.joint import NamedParts
from tensordist._wrappers.values import (
    as_value,
    check_in_support,
    count_atoms,
    draws_records,
    in_support,
    without_independent,
)


class Masked(TensorDistribution):
    """`base`, whose rows add 0 to `log_prob`, entropy and KL where `where` is False.

    Such a row has a gradient of zero, and accepts any value, such as NaN or a label of -100. Samples and
    summaries are the base's in every row. The attribute `mask` holds `where`.

    >>> labels = torch.tensor([2, -100])
    >>> tensordist.Masked(tensordist.Categorical(logits=torch.zeros(2, 4)), labels >= 0).log_prob(labels)
    tensor([-1.3863,  0.0000])
    """

    base: Any = torch_component()
    mask: Parameter = parameter(constraints.boolean, accepts=constraints.dependent, floating=False, pad=0)
    _has_density = False

    def __init__(
        self,
        base: Distribution,
        where: Any,
        validate_args: bool | None = None,
        *,
        device: DeviceLike | None = None,
        shape: Sequence[int] | None = None,
        event_dims: int | None = None,
    ) -> None:
        options = {"validate_args": validate_args, "device": device, "shape": shape, "event_dims": event_dims}
        super().__init__(base, where, **options)  # type: ignore[call-arg, arg-type]

    def _check_shapes(self) -> None:
        if self.mask.dtype is not torch.bool:
            raise TypeError(f"Masked: where must be bool, with True = counted, got {self.mask.dtype}")

    @property
    def _base(self) -> TensorDistribution:
        return self._data["base"]  # type: ignore[no-any-return]

    # What the base answers alone

    @property
    def has_rsample(self) -> bool:  # type: ignore[override]
        return self._base.has_rsample

    @property
    def has_enumerate_support(self) -> bool:  # type: ignore[override]
        return not self._event_dims and self._base.has_enumerate_support

    def sample(self, sample_shape: Sequence[int] = (), generator: Generator | None = None) -> Any:
        return call_sampler(self._base.sample, sample_shape, generator)

    def rsample(self, sample_shape: Sequence[int] = (), generator: Generator | None = None) -> Any:
        return call_sampler(self._base.rsample, sample_shape, generator)

    def enumerate_support(self, expand: bool = True) -> Any:
        return self._base.to_event(self._event_dims).enumerate_support(expand)

    def _elementwise(self, method: str, *value: Any) -> Any:
        return elementwise(self._base, method, *value)

    def _keep_inside(self, samples: Tensor) -> Tensor:
        return self._base._keep_inside(samples)

    # What the mask changes

    def _counted(self, terms: Tensor) -> Tensor:
        return sum_last(torch.where(self.mask, terms, 0.0), self._event_dims)

    def _guarded(self) -> Any:
        """The base, with no gradient into the rows that do not count, whatever a formula does there."""
        return _detached_outside(self._base, self.mask)

    def rsample_and_log_prob(
        self, sample_shape: Sequence[int] = (), generator: Generator | None = None
    ) -> tuple[Any, Tensor]:
        samples, log_probs = self._base.rsample_and_log_prob(sample_shape, generator)
        return samples, self._counted(log_probs)

    def log_prob(self, value: Any) -> Tensor:
        base = self._base
        if draws_records(base):
            return self._counted(_with_masked_parts(self._guarded(), self.mask).log_prob(value))
        if not isinstance(value, Tensor):
            return self.log_prob(as_value(base, value)).to(self.dtype)
        if self._validates(value) and without_independent(base)._validate_args:
            check_in_support(self, value)
        support, mask = base.support, padded_to(self.mask, self.mask.ndim + len(base.event_shape))
        stand_in = interior_point(support, value) if support is not None and value.is_floating_point() else 0
        return self._counted(self._guarded()._unvalidated().log_prob(torch.where(mask, value, stand_in)))

    def entropy(self) -> Tensor:
        return self._counted(self._guarded().entropy())

    def _in_support(self, value: Any) -> Tensor:
        return in_support(self._base, value) | ~self.mask

    def _count_atoms(self, value: Any) -> Tensor | int:
        count = count_atoms(self._base, value)
        return count * self.mask if isinstance(count, Tensor) or count else 0

    def _restricted(self, other: Any) -> Any:
        other, dims = without_independent(as_component(other, "Masked", "the other side")), self._event_dims
        if other._event_dims < dims:
            raise ValueError(
                f"Masked leaves out single elements of the event, which a {type(other).__name__} cannot"
            )
        return Masked(other._released(dims), self.mask, other._validate).to_event(dims)


def _with_masked_parts(d: Any, mask: Tensor) -> Any:
    """A distribution that draws records, with the mask passed on to the parts that evaluate the entries."""
    data = dict(d._data)
    for key, part in d._data.items():
        if isinstance(part, TensorDistribution) and draws_records(part):
            data[key] = _with_masked_parts(part, mask)
        elif isinstance(d, NamedParts):
            data[key] = Masked(part, padded_to(mask, part.ndim), d._validate)
    return d._new(data, d._shape)


def _detached_outside(node: Node, mask: Tensor) -> Node:
    data: dict[str, Any] = {}
    has_weights = bool(node._held())
    for key, leaf in node._data.items():
        if isinstance(leaf, Tensor):
            rank = node._declaration(key).event_rank if isinstance(node, Declared) else 0
            # Shared weights serve all rows, and a slope of 0 would not keep a NaN out of their gradient.
            if has_weights and leaf.is_floating_point() and may_occur(~leaf.isfinite()):
                leaf = torch.where(padded_to(mask, leaf.ndim) | leaf.isfinite(), leaf, 1.0)
            data[key] = detached_outside(leaf, mask, rank)
        else:
            data[key] = _detached_outside(leaf, mask) if leaf._holds_tensors() else leaf
    is_same = all(leaf is node._data[key] for key, leaf in data.items())
    return node if is_same else node._new(data, node._shape)


def _inner(d: TensorDistribution) -> TensorDistribution:
    return d._base if isinstance(d, Masked) and not d._event_dims else d


def _bases_have_kl(p: TensorDistribution, q: TensorDistribution) -> bool:
    left, right = _inner(p), _inner(q)
    if left is p and right is q:
        return False
    return p.event_shape != q.event_shape or has_kl(left, right)  # The registry names unequal shapes.


def _masked_kl(p: Any, q: Any) -> Tensor:
    """A row counts only if both sides count it."""
    masks = [d.mask for d in (p, q) if _inner(d) is not d]
    mask = masks[0] if len(masks) == 1 else masks[0] & masks[1]
    left, right = (Masked(_inner(d), mask, False) for d in (p, q))
    return torch.where(mask, kl_divergence(left._guarded(), right._guarded()), 0.0)


for _pair in ((Masked, Masked), (Masked, TensorDistribution), (TensorDistribution, Masked)):
    register_kl(*_pair, applies=_bases_have_kl)(_masked_kl)
for _partner in (Distribution, Independent):
    register_with_torch(Masked, _partner)
    register_with_torch(_partner, Masked)

from __future__ import annotations

import functools
import operator
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import torch
from torch import Generator, Size, Tensor
from torch.distributions import Distribution

from containers import (
    NO_STATIC,
    DeviceLike,
    MismatchError,
    Node,
    Path,
    TensorDict,
    as_shape,
    describe,
)
from kl_registry import has_kl, kl_divergence
from tensordist._core import (
    TensorDistribution,
    call_sampler,
    elementwise,
    register_kl,
    sum_last,
)
from tensordist._core.broadcasting import broadcast_pair
from tensordist._core.components import as_component, as_given


class NamedParts(TensorDistribution):
    """Distributions by name, each of which draws its own entry of a TensorDict."""

    _support = None

    def _family_event_shape(self) -> Size:
        return Size()

    # Parts

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, str):
            if index not in self._data:
                raise KeyError(
                    f"{describe((index,))} is missing: the {type(self).__name__} has {list(self._data)}"
                )
            part = self._data[index]
            return part.to_event(self._event_dims) if self._event_dims else as_given(part)
        if isinstance(index, tuple) and index and all(isinstance(name, str) for name in index):
            return functools.reduce(operator.getitem, index, self)
        return super().__getitem__(index)

    def __contains__(self, name: object) -> bool:
        return isinstance(name, str) and name in self._data

    def keys(self) -> Any:
        return self._data.keys()

    def values(self) -> list[Any]:
        return [self[name] for name in self._data]

    def items(self) -> list[tuple[str, Any]]:
        return [(name, self[name]) for name in self._data]

    def _entries(self, path: Path, *given: Any) -> dict[str, tuple[Any, ...]]:
        """The arguments for each part's method: its entry in the value, if one is `given`."""
        if not given:
            return dict.fromkeys(self._data, ())
        (value,) = given
        table = value._data if isinstance(value, Node) else value
        if not isinstance(table, Mapping):
            raise TypeError(
                f"{type(self).__name__}: expected a TensorDict or dict with {list(self._data)}"
                f"{' at ' + describe(path) if path else ''}, got a {type(value).__name__}"
            )
        for name in self._data:
            if name not in table:
                raise KeyError(
                    f"{type(self).__name__}: {describe((*path, name))} is missing: the value has {list(table.keys())}"
                )
        return {name: (table[name],) for name in self._data}

    def _judges(self, entries: dict[str, tuple[Any, ...]]) -> dict[str, Any]:
        """The distributions that evaluate these entries of a value."""
        return self._data

    # Sampling

    @property
    def has_rsample(self) -> bool:  # type: ignore[override]
        return all(part.has_rsample for part in self._data.values())

    @property
    def has_enumerate_support(self) -> bool:  # type: ignore[override]
        return not self._event_dims and all(part.has_enumerate_support for part in self._data.values())

    def sample(self, sample_shape: Sequence[int] = (), generator: Generator | None = None) -> Any:
        samples = {
            name: call_sampler(part.sample, sample_shape, generator) for name, part in self._data.items()
        }
        return self._record(samples, Size(sample_shape) + self._full_shape)

    def rsample(self, sample_shape: Sequence[int] = (), generator: Generator | None = None) -> Any:
        samples = {
            name: call_sampler(part.rsample if _can_rsample(part) else part.sample, sample_shape, generator)
            for name, part in self._data.items()
        }
        return self._record(samples, Size(sample_shape) + self._full_shape)

    def rsample_and_log_prob(
        self, sample_shape: Sequence[int] = (), generator: Generator | None = None
    ) -> tuple[Any, Tensor]:
        samples, log_probs = self._rsample_parts(sample_shape, generator)
        return samples, sum_last(_total(log_probs.values()), self._event_dims)

    def _rsample_parts(
        self, sample_shape: Sequence[int], generator: Generator | None
    ) -> tuple[Any, dict[str, Tensor]]:
        samples, log_probs = {}, {}
        for name, part in self._data.items():
            sampler = part.rsample_and_log_prob if _can_rsample(part) else part.sample_and_log_prob
            samples[name], log_probs[name] = sampler(sample_shape, generator)
        return self._record(samples, Size(sample_shape) + self._full_shape), log_probs

    def enumerate_support(self, expand: bool = True) -> Any:
        """Every combination of the parts' values. The last part varies fastest."""
        if self._event_dims:
            return super().enumerate_support(expand)
        values = {name: part.enumerate_support(expand) for name, part in self._data.items()}
        device = self._reference().device
        grids = torch.meshgrid([torch.arange(len(x), device=device) for x in values.values()], indexing="ij")
        rows = {name: values[name][grid.flatten()] for name, grid in zip(values, grids, strict=True)}
        return self._record(rows, Size((grids[0].numel(), *(self._shape if expand else [1] * self.ndim))))

    def _record(self, entries: dict[str, Any], shape: Size) -> TensorDict:
        return TensorDict(entries, shape, self._device)

    # Densities

    def log_prob(self, value: Any) -> Tensor:
        """The sum over the parts. `value` is a TensorDict or a dict, and may have other keys too."""
        return _total(self._terms("log_prob", (), value).values())

    def log_prob_parts(self, value: Any) -> TensorDict:
        """The terms of `log_prob`, under the keys of a sample."""
        return self._by_key(self._terms("log_prob", (), value))

    def entropy(self) -> Tensor:
        return _total(self._terms("entropy", ()).values())

    def entropy_parts(self) -> TensorDict:
        """The terms of `entropy`, under the keys of a sample."""
        return self._by_key(self._terms("entropy", ()))

    def _terms(self, method: str, path: Path, *value: Any) -> dict[Path, Tensor]:
        """A method of each part that has no named parts itself, summed over our `event_dims`."""
        terms, entries = {}, self._entries(path, *value)
        for name, part in self._judges(entries).items():
            entry, place = entries[name], (*path, name)
            if isinstance(part, NamedParts):
                terms.update(part._terms(method, place, *entry))
                continue
            try:
                terms[place] = getattr(part, method)(*entry)
            except ValueError as error:
                raise ValueError(f"{describe(place)}: {error}") from error
        return {place: sum_last(term, self._event_dims) for place, term in terms.items()}

    def _by_key(self, terms: dict[Path, Tensor]) -> TensorDict:
        whole = torch.broadcast_tensors(*terms.values())
        return TensorDict(dict(zip(terms, whole, strict=True)), whole[0].shape, self._device)

    def _elementwise(self, method: str, *value: Any) -> Any:
        """Each part's own. A number or a tensor stands for the value of every part."""
        if not value:
            return self._record(
                {name: elementwise(x, method) for name, x in self._data.items()}, self._full_shape
            )
        tables = [x if isinstance(x, (Node, Mapping)) else dict.fromkeys(self._data, x) for x in value]
        entries = [self._entries((), table) for table in tables]
        results = {
            name: elementwise(part, method, *(entry[name][0] for entry in entries))
            for name, part in self._data.items()
        }
        batches = [x.shape[: x.ndim - len(self._data[name].event_shape)] for name, x in results.items()]
        shape = torch.broadcast_shapes(*batches)
        for (name, result), batch in zip(results.items(), batches, strict=True):
            results[name] = result.expand(shape + result.shape[len(batch) :])
        return self._record(results, shape)


class Joint(NamedParts):
    """Independent, named distributions as one. Samples and summaries are TensorDicts, and log-probabilities are sums.

    The parts' batch shapes broadcast. With `shape`, each part's further dimensions join its event. A nested
    dict is a nested Joint, and `d[name]` is a part. `rsample` keeps whatever gradients the parts have.

    >>> move, jump = tensordist.Normal(torch.zeros(8, 2), 1.0), tensordist.Bernoulli(torch.rand(8))
    >>> d = tensordist.Joint({"move": move, "jump": jump}, shape=(8,))
    >>> d.log_prob(d.sample()).shape, d[0].mean["move"]
    (torch.Size([8]), tensor([0., 0.]))
    """

    def __init__(
        self,
        parts: Mapping[str, Distribution | Mapping[str, Any]] | TensorDict,
        validate_args: bool | None = None,
        *,
        device: DeviceLike | None = None,
        shape: Sequence[int] | None = None,
        event_dims: int | None = None,
    ) -> None:
        data, batch = gather_parts("Joint", parts, shape, event_dims, validate_args)
        self._hold(data, batch, NO_STATIC, validate_args, device)
        self._split_shape(None, event_dims)

    def _kl_terms(self, other: Any) -> list[tuple[Any, Any]]:
        # Part by part, so that one discrete part does not cost the others their pathwise gradients.
        if not _same_keys(self, other):
            raise ValueError(
                f"a KL needs two Joints with the same keys, got {list(self._data)} and {other!r}"
            )
        return [(self[name], other[name]) for name in self._data]

    def _why_no_kl(self, other: Any) -> str:
        if _same_keys(self, other):
            return f", as the parts {[x for x in self._data if not has_kl(self[x], other[x])]} have none"
        return (
            f", as the parts are {list(self._data)} and {list(other._data)}"
            if isinstance(other, Joint)
            else ""
        )


def gather_parts(
    owner: str, parts: Any, shape: Sequence[int] | None, event_dims: int | None, validate_args: bool | None
) -> tuple[dict[str, Any], Size]:
    if shape is not None and event_dims is not None:
        raise TypeError(f"{owner} takes shape or event_dims, not both")
    wanted = None if shape is None else as_shape(shape)
    data, batch = _gather(owner, parts, wanted, validate_args)
    if wanted is not None and batch != wanted:
        raise MismatchError(
            f"{owner}: shape={tuple(wanted)} is not the start of the parts' batch shapes, which start with "
            f"{tuple(batch)}; expand() adds dimensions"
        )
    return data, batch


def _gather(
    owner: str, parts: Any, shape: Size | None, validate_args: bool | None
) -> tuple[dict[str, Any], Size]:
    """The parts as components of one batch shape, and that shape."""
    if not isinstance(parts, (Mapping, TensorDict)):
        raise TypeError(f"{owner} takes a dict of distributions, got a {type(parts).__name__}")
    data: dict[str, TensorDistribution] = {}
    batch: Size | None = None
    for name, part in parts.items():
        if not isinstance(name, str):
            raise TypeError(f"{owner}: the name of a part must be a string, got {name!r}")
        if not isinstance(part, TensorDistribution):
            if isinstance(part, (Mapping, TensorDict)):
                part = Joint(_gather(owner, part, shape, validate_args)[0], validate_args)
            part = as_component(part, owner, repr(name))
        if shape is not None and len(part._shape) > len(shape):
            part = part.to_event(len(part._shape) - len(shape))
        data[name] = part
        if batch is None:
            batch = part._shape
        elif part._shape != batch:
            try:
                batch = broadcast_pair(batch, part._shape, owner, repr(name))
            except MismatchError as error:
                raise MismatchError(f"{error}; shape= says which leading dimensions are the batch") from None
    if batch is None:
        raise ValueError("Joint needs at least one part")
    return {name: part if part._shape == batch else part.expand(batch) for name, part in data.items()}, batch


def _can_rsample(part: TensorDistribution) -> bool:
    return isinstance(part, NamedParts) or part.has_rsample


def _total(terms: Iterable[Tensor]) -> Tensor:
    return functools.reduce(operator.add, list(terms))


def _same_keys(p: Joint, q: Any) -> bool:
    return isinstance(q, Joint) and sorted(p._data) == sorted(q._data)


def _parts_have_kl(p: Joint, q: Joint) -> bool:
    return _same_keys(p, q) and all(has_kl(p[name], q[name]) for name in p._data)


@register_kl(Joint, Joint, applies=_parts_have_kl)
def _joint_joint(p: Joint, q: Joint) -> Tensor:
    return _total(kl_divergence(*pair) for pair in p._kl_terms(q))

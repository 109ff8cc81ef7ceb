from __future__ import annotations

import functools
import math
import operator
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Size, Tensor
from torch.distributions import Distribution

from containers import DeviceLike, MismatchError, Path, TensorDict, check_names
from kl_registry import has_kl, kl_divergence
from tensordist._core import register_kl, sum_last
from tensordist._core.components import as_component, as_given
from tensordist._families.categorical import Categorical
from tensordist._wrappers.joint import NamedParts, gather_parts
from tensordist._wrappers.masked import Masked
from tensordist._wrappers.mixture_base import check_weights
from tensordist._wrappers.values import as_value


class OneOf(NamedParts):
    """One of several named options, picked by the Categorical `choice`, whose class k is the k-th option.

    A sample is a TensorDict with the index under `"choice"` and a sample of every option. Only the chosen one
    counts in `log_prob`, and the others may hold anything. Entropy and KL are those of the choice, plus the
    options' weighted by its probabilities. Shapes and nested dicts are as for `Joint`.

    >>> options = {"move": tensordist.Normal(0.0, 1.0), "use": tensordist.Categorical(torch.ones(4))}
    >>> d = tensordist.OneOf(tensordist.Categorical(torch.ones(2)), options)
    >>> d.log_prob({"choice": 1, "move": float("nan"), "use": 3}).exp()
    tensor(0.1250)
    """

    def __init__(
        self,
        choice: Distribution,
        options: Mapping[str, Distribution | Mapping[str, Any]] | TensorDict,
        validate_args: bool | None = None,
        *,
        device: DeviceLike | None = None,
        shape: Sequence[int] | None = None,
        event_dims: int | None = None,
    ) -> None:
        if not isinstance(options, (Mapping, TensorDict)):
            raise TypeError(f"OneOf takes a dict of distributions as options, got a {type(options).__name__}")
        table = dict(options.items())
        if "choice" in table:
            raise ValueError("OneOf: no option can be named 'choice', which is the key of the chosen index")
        if isinstance(choice, Distribution):
            choice = as_component(choice, "OneOf", "choice")
        check_weights(choice, "OneOf", "choice")
        data, batch = gather_parts("OneOf", {"choice": choice, **table}, shape, event_dims, validate_args)
        # The order gives the indices their meaning, so it must agree between rows that are joined.
        self._hold(data, batch, {"names": tuple(table)}, validate_args, device)
        self._check_shapes()
        self._split_shape(None, event_dims)

    def _check_shapes(self) -> None:
        check_weights(self.choice, "OneOf", "choice")
        if (count := self.choice.param_shape[-1]) != len(self._names):
            raise MismatchError(f"OneOf: choice has {count} classes, got the options {list(self._names)}")

    def _check_stored(self, path: Path) -> None:
        wanted = ("choice", *self._static.get("names", ()))
        check_names(
            self, path, [x for x in self._data if x not in wanted], [x for x in wanted if x not in self._data]
        )
        super()._check_stored(path)
        self._check_shapes()

    @property
    def _names(self) -> tuple[str, ...]:
        return self._static["names"]  # type: ignore[no-any-return]

    @property
    def choice(self) -> Categorical:
        return self._data["choice"]  # type: ignore[no-any-return]

    @property
    def options(self) -> dict[str, Any]:
        return {name: as_given(self._data[name]) for name in self._names}

    def _judges(self, entries: dict[str, tuple[Any, ...]]) -> dict[str, Any]:
        """Each option counts only in the rows that chose it."""
        index = as_value(self._data["choice"], *entries["choice"])
        options = {
            name: Masked(self._data[name], index == k, self._validate) for k, name in enumerate(self._names)
        }
        return {"choice": self.choice, **options}

    def _terms(self, method: str, path: Path, *value: Any) -> dict[Path, Tensor]:
        if value:
            return super()._terms(method, path, *value)
        options = self._weighted({name: self._data[name].entropy() for name in self._names})
        terms = {"choice": self.choice.entropy(), **options}
        return {(*path, name): sum_last(term, self._event_dims) for name, term in terms.items()}

    def _weighted(self, terms: dict[str, Tensor]) -> dict[str, Tensor]:
        """Each term times its option's probability. An infinite one counts if that is above 0, however little."""
        weighted = {}
        for name, probs, logits in zip(
            self._names, self.choice.probs.unbind(-1), self.choice.logits.unbind(-1)
        ):
            term, is_finite = terms[name], terms[name].isfinite()
            unbounded = torch.where(is_finite | (logits == -math.inf), 0.0, term.detach())
            weighted[name] = probs * torch.where(is_finite, term, 0.0) + unbounded
        return weighted

    def rsample_and_log_prob(
        self, sample_shape: Sequence[int] = (), generator: torch.Generator | None = None
    ) -> tuple[Any, Tensor]:
        samples, log_probs = self._rsample_parts(sample_shape, generator)
        index, total = samples["choice"], log_probs["choice"]
        for k, name in enumerate(self._names):
            total = total + torch.where(index == k, log_probs[name], 0.0)
        return samples, sum_last(total, self._event_dims)

    def enumerate_support(self, expand: bool = True) -> Any:
        """Each option's values in turn, with the other options at their first."""
        if self._event_dims:
            return super().enumerate_support(expand)
        values = {name: part.enumerate_support(expand) for name, part in self._data.items()}
        device, lengths = self._reference().device, [len(values[name]) for name in self._names]
        index = torch.cat([torch.full((n,), k, device=device) for k, n in enumerate(lengths)])
        place = torch.cat([torch.arange(n, device=device) for n in lengths])
        rows = {name: values[name][place * (index == k)] for k, name in enumerate(self._names)}
        shape = Size((len(index), *(self._shape if expand else [1] * self.ndim)))
        return self._record({"choice": values["choice"][index], **rows}, shape)

    def _elementwise(self, method: str, *value: Any) -> Any:
        results = super()._elementwise(method, *value)
        if method == "mode":  # A likely option may spread its mass more thinly than a rare one.
            peaks = [self._data[name]._unvalidated().log_prob(results[name]) for name in self._names]
            logits = self.choice.logits
            results["choice"] = (
                (logits + torch.stack(peaks, -1)).masked_fill(logits == -math.inf, -math.inf).argmax(-1)
            )
        return results

    def _why_no_kl(self, other: Any) -> str:
        if not isinstance(other, OneOf):
            return ""
        if self._names != other._names:
            return f", as the options are {list(self._names)} and {list(other._names)}"
        lacking = [name for name in self._names if not has_kl(self[name], other[name])]
        return f", as there is none for the options {lacking}"

    def _kl_terms(self, other: Any) -> None:
        if not isinstance(other, OneOf) or self._names != other._names:
            raise ValueError(f"a KL needs two OneOfs with the options {list(self._names)}, in that order")


def _options_have_kl(p: OneOf, q: OneOf) -> bool:
    is_alike = p._names == q._names and not p._event_dims and not q._event_dims
    return is_alike and all(has_kl(p._data[name], q._data[name]) for name in p._names)


@register_kl(OneOf, OneOf, applies=_options_have_kl)
def _one_of_one_of(p: OneOf, q: OneOf) -> Tensor:
    terms = p._weighted({name: kl_divergence(p._data[name], q._data[name]) for name in p._names})
    return functools.reduce(operator.add, terms.values(), kl_divergence(p.choice, q.choice))

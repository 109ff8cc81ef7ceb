"""torch's binomial sampler, as an operator that also runs compiled, under vmap and on the meta device."""

from typing import Any

import torch
from torch import Generator, Tensor

from containers import is_traced

_LIBRARY = torch.library.Library("tensordist", "FRAGMENT")


def _batched(info: Any, dims: tuple[int | None, ...], *arguments: Tensor) -> tuple[Tensor, int]:
    aligned = [
        x.expand(info.batch_size, *x.shape) if dim is None else x.movedim(dim, 0)
        for x, dim in zip(arguments, dims, strict=True)
    ]
    return torch.ops.tensordist.binomial(*aligned), 0


_LIBRARY.define(
    "binomial(Tensor total, Tensor chance, Tensor token) -> Tensor", tags=(torch.Tag.nondeterministic_seeded,)
)
_LIBRARY.impl(
    "binomial",
    lambda total, chance, _: torch.binomial(total, chance).contiguous(),
    "CompositeExplicitAutograd",
)
_LIBRARY.impl("binomial", lambda total, chance, _: total.new_empty(total.shape), "Meta")
torch.library.register_vmap("tensordist::binomial", _batched, lib=_LIBRARY)


def sample_binomial(total: Tensor, chance: Tensor, generator: Generator | None) -> Tensor:
    """Draws for two tensors of one shape and dtype."""
    if total.is_meta or (generator is None and is_traced()):
        # A compiler merges calls that have the same arguments, so each gets a random one of its own.
        token = torch.rand((), device=total.device)
        return torch.ops.tensordist.binomial(total, chance, token)  # type: ignore[no-any-return]
    return torch.binomial(total, chance, generator)

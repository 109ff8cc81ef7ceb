"""Functions as torch operators, which a compiler sees as one call, and which run under vmap and on meta."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

_LIBRARY = torch.library.Library("tensordist", "FRAGMENT")


def define_elementwise(
    name: str, function: Callable[[Tensor, Tensor, Tensor], Tensor], random: bool = False
) -> None:
    """Define `torch.ops.tensordist.name`. Its result has the shape and dtype of its last argument."""

    def batched(info: Any, dims: tuple[int | None, ...], *arguments: Tensor) -> tuple[Tensor, int]:
        aligned = [
            x.expand(info.batch_size, *x.shape) if dim is None else x.movedim(dim, 0)
            for x, dim in zip(arguments, dims, strict=True)
        ]
        return getattr(torch.ops.tensordist, name)(*aligned), 0

    tags = (torch.Tag.nondeterministic_seeded,) if random else ()
    _LIBRARY.define(f"{name}(Tensor first, Tensor second, Tensor last) -> Tensor", tags=tags)
    _LIBRARY.impl(name, lambda *arguments: function(*arguments).contiguous(), "CompositeExplicitAutograd")
    _LIBRARY.impl(name, lambda first, second, last: last.new_empty(last.shape), "Meta")
    torch.library.register_vmap(f"tensordist::{name}", batched, lib=_LIBRARY)


def random_token(like: Tensor) -> Tensor:
    """An argument for a random operator, since a compiler merges calls that have the same ones.

    It is empty, so as to take nothing from the generator.
    """
    return torch.rand(0, device=like.device)

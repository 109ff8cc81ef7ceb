"""Operations that change each tensor's dtype, device, memory or autograd state."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor
from typing_extensions import Self

from containers.checks import DeviceLike, as_device
from containers.node import Node
from containers.strides import is_broadcast
from containers.views import unchanged, with_own_rows


class Casting(Node):
    __slots__ = ()

    def to(
        self,
        *targets: DeviceLike | torch.dtype | Tensor | None,
        device: DeviceLike | None = None,
        dtype: torch.dtype | None = None,
        **options: Any,
    ) -> Self:
        """Move or cast every tensor. A cast to a floating type leaves integer and bool tensors alone."""
        for target in targets:
            if isinstance(target, Tensor):
                device, dtype = target.device, target.dtype
            elif isinstance(target, torch.dtype):
                dtype = target
            elif isinstance(target, bool):
                options["copy" if "non_blocking" in options else "non_blocking"] = target
            elif target is not None:
                device = target
        place = None if device is None else as_device(device)
        floats_only = dtype is not None and dtype.is_floating_point

        def convert(leaf: Tensor) -> Tensor:
            skip = floats_only and not leaf.is_floating_point()
            return leaf.to(device=place, dtype=None if skip else dtype, **options)

        if dtype is not None and not floats_only:
            self._check_castable(dtype)
        new = self._cast(convert, place)
        if options.get("copy") or (place is not None and self.device not in (place, None)):
            new._part_from_source()
        return new

    def _check_castable(self, dtype: torch.dtype) -> None:
        """Refuse a type that is not floating if any part, such as a distribution, needs one."""
        for leaf in self._data.values():
            if isinstance(leaf, Casting):
                leaf._check_castable(dtype)

    def cpu(self) -> Self:
        return self.to("cpu")

    def cuda(self, device: DeviceLike | None = None, non_blocking: bool = False) -> Self:
        place = torch.empty(0).cuda(device).device
        return self.to(place, non_blocking=non_blocking)

    def detach(self) -> Self:
        return self._cast(Tensor.detach)

    def clone(self, *, memory_format: torch.memory_format = torch.preserve_format) -> Self:
        """A container with its own copy of every tensor."""
        return self._move(lambda leaf: leaf.clone(memory_format=memory_format), self._shape, len(self._shape))

    def copy(self) -> Self:
        """A new tree around the same tensors."""
        return self._cast(unchanged)

    def __copy__(self) -> Self:
        return self.copy()

    def contiguous(self) -> Self:
        return self._move(lambda leaf: leaf.contiguous(), self._shape, len(self._shape))

    def pin_memory(self) -> Self:
        new = self._cast(lambda leaf: leaf.contiguous().pin_memory())
        new._part_from_source()
        return new

    def share_memory_(self) -> Self:
        """Move every tensor to shared memory. A broadcast one gets its own rows, so that writes stay shared."""
        self._give_own_rows()
        for _, tensor in self._tensors():
            tensor.share_memory_()
        return self

    def _give_own_rows(self) -> None:
        for key, leaf in self._data.items():
            if isinstance(leaf, Casting):
                leaf._give_own_rows()
            elif isinstance(leaf, Tensor) and is_broadcast(leaf):
                self._data[key] = with_own_rows(leaf)

    def requires_grad_(self, requires_grad: bool = True) -> Self:
        """Set `requires_grad` on every floating tensor."""
        for _, tensor in self._tensors():
            if tensor.is_floating_point() or tensor.is_complex():
                tensor.requires_grad_(requires_grad)
        return self

    def double(self) -> Self:
        return self.to(torch.float64)

    def half(self) -> Self:
        return self.to(torch.float16)

    def bfloat16(self) -> Self:
        return self.to(torch.bfloat16)

    def float(self) -> Self:
        return self.to(torch.float32)

"""Calling a function on each leaf, with the matching leaves of other containers."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor
from typing_extensions import Self

from containers.checks import Path, check_fit, describe
from containers.node import Node, key_mismatch
from containers.pytree import rebuild

LeafFn = Callable[..., Any]


def _is_tree(value: Any) -> bool:
    return isinstance(value, Mapping) or (isinstance(value, Applying) and value._has_keys())


class Applying(Node):
    __slots__ = ()

    def apply(self, fn: LeafFn, *others: Any) -> Self:
        """Replace each tensor by `fn(tensor, *leaves of others at its key)`, keeping the batch shape.

        Objects pass through untouched, unless one of `others` has a tensor at their key.

        >>> x = tensordist.TensorDict({"u": torch.ones(2), "v": {"w": torch.ones(2)}}, shape=(2,))
        >>> rules = tensordist.TensorDict({"u": torch.add, "v": {"w": torch.mul}})
        >>> x.apply(lambda a, f, b: f(a, b), rules, x)["u"]
        tensor([2., 2.])
        """
        return self._apply(lambda _, *leaves: fn(*leaves), others, (), keep_shape=True)

    def named_apply(self, fn: LeafFn, *others: Any) -> Self:
        """As `apply`, with the key first: a string, or a tuple of strings for a nested leaf."""
        return self._apply(
            lambda path, *leaves: fn(path[0] if len(path) == 1 else path, *leaves),
            others,
            (),
            keep_shape=True,
        )

    @staticmethod
    def _tree_map(fn: LeafFn, tree: Any, *rest: Any) -> Any:
        """As `apply`, but the batch shape follows the results, as it does in a pytree map."""
        return tree._apply(lambda _, *leaves: fn(*leaves), rest, (), keep_shape=False)

    def _has_keys(self) -> bool:
        return True

    def _convert(self, value: Any, path: Path) -> Any:
        """Make a leaf of what a user gave."""
        if not isinstance(value, (Tensor, Node)):
            raise TypeError(
                f"{describe(path)}: expected a tensor or a container, got a {type(value).__name__}"
            )
        return value

    def _matched(self, other: Any, path: Path) -> Mapping[str, Any]:
        """What `other` holds for each key here. Anything that is no tree stands at every key."""
        if not _is_tree(other):
            return dict.fromkeys(self._data, other)
        table: Mapping[str, Any] = other if isinstance(other, Mapping) else other._data
        if table.keys() != self._data.keys():
            needed = [key for key, leaf in self._data.items() if key in table or _needs_match(leaf)]
            if set(needed) != set(table):
                raise key_mismatch(needed, list(table), path)
        return table

    def _apply(self, fn: LeafFn, others: Sequence[Any], path: Path, keep_shape: bool) -> Self:
        tables = [self._matched(other, path) for other in others]
        data = {}
        for key, leaf in self._data.items():
            place, matches = (*path, key), [table.get(key) for table in tables]
            if _is_tree(leaf):
                data[key] = leaf._apply(fn, matches, place, keep_shape)
            elif isinstance(leaf, Tensor) or any(isinstance(match, Tensor) for match in matches):
                entries = [x._as_entry() if isinstance(x, Node) else x for x in (leaf, *matches)]
                data[key] = fn(place, *entries)
                if keep_shape:
                    data[key] = self._convert(data[key], place)
                    check_fit(data[key], self._shape, None, place)
            else:
                data[key] = leaf._move(torch.clone, leaf._shape, len(leaf._shape))
        new = self._new(data, self._shape)
        if not keep_shape:
            rebuild(new, [len(leaf.shape) - len(self._shape) for leaf in self._data.values()])
        if self._device is not None and any(tensor.device != self._device for _, tensor in new._tensors()):
            new._device = None
        return new


def _needs_match(leaf: Any) -> bool:
    return isinstance(leaf, Tensor) or bool(leaf._holds_tensors())

"""The parameters that a fit may change, wherever they are nested, and their unconstrained form."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import torch
from torch import Size, Tensor

from containers import Path
from tensordist._core.declarations import REQUIRED, Declaration
from tensordist._core.declared import Declared
from tensordist._modules.distribution_module import is_continuous, map_for
from tensordist._modules.unconstrained import Bound, Cholesky, Real, Registered, Rising

Values = dict[Path, Tensor]


def is_fitted(declaration: Declaration) -> bool:
    is_leading = declaration.kind == "parameter" and not declaration.form_of
    return is_leading and bool(declaration.trained) and is_continuous(declaration)


def forms_of(kind: Any, name: str) -> tuple[str, ...]:
    return next((forms for forms in kind._forms if name in forms), (name,))


def leaf_paths(node: Any, path: Path = ()) -> Iterator[Path]:
    """Every parameter and component, stored or not."""
    for key in dict.fromkeys([*node._leaf_names, *node._data]):
        yield (*path, key)
        if isinstance(node._data.get(key), Declared):
            yield from leaf_paths(node._data[key], (*path, key))


def node_at(node: Any, path: Path) -> Any:
    for key in path:
        node = node._data[key]
    return node


def free_values(node: Any, held: set[Path], path: Path = ()) -> Values:
    """The parameters to fit, each in its leading form. Those at the paths `held`, and below them, are not."""
    values: Values = {}
    for key in dict.fromkeys([*node._leaf_names, *node._data]):
        declaration, forms, leaf = node._declaration(key), forms_of(node, key), node._data.get(key)
        if any((*path, form) in held for form in forms):
            continue
        if isinstance(leaf, Declared):
            values |= free_values(leaf, held, (*path, key)) if declaration.trained else {}
        elif is_fitted(declaration):
            is_given = any(form in node._data for form in forms)
            if is_given or declaration.default not in (None, REQUIRED):
                values[(*path, key)] = node._stored_form(key) if leaf is None else leaf
    return values


def with_values(node: Any, values: dict[Path, Any], path: Path = ()) -> Any:
    """A copy with other leaves, which are broadcast to their places. Nothing is validated."""
    data = dict(node._data)
    for key, leaf in node._data.items():
        if isinstance(leaf, Declared):
            data[key] = with_values(leaf, values, (*path, key))
    for (*parent, key), value in values.items():
        if tuple(parent) == path:
            for form in forms_of(node, key):
                data.pop(form, None)
            rank = node._declaration(key).event_rank
            data[key] = value.expand(node._full_shape + value.shape[value.ndim - rank :])
    order = dict.fromkeys([*node._leaf_names, *node._data])
    return node._new({key: data[key] for key in order if key in data}, node._shape)


def _is_mapped(onto: Real, shape: Size) -> Tensor:
    """Which coordinates are logs or the like, and so have a natural unit. The others have the data's."""
    flags = torch.full(shape, type(onto) is not Real)
    if isinstance(onto, Rising):
        flags[..., :1] = False
    return flags.tril().triu() if isinstance(onto, Cholesky) else flags


class Layout:
    """The map between a vector for each row and the free parameters of a distribution of shape (n, rows)."""

    def __init__(self, template: Any, values: Values) -> None:
        maps = {}
        for path in values:
            trained = {other[-1] for other in values if other[:-1] == path[:-1]}
            maps[path] = map_for(node_at(template, path[:-1]), path[-1], trained, ".".join(path))
        # A bound that is measured from the other one is built after it.
        self.maps = dict(sorted(maps.items(), key=lambda item: isinstance(item[1], Bound)))
        self.shapes = {path: x.shape[2:] for path, x in self._unconstrained(template, values).items()}
        self.sizes = [shape.numel() for shape in self.shapes.values()]
        is_mapped = [_is_mapped(onto, self.shapes[path]).flatten() for path, onto in self.maps.items()]
        self.is_mapped = torch.cat(is_mapped).to(template._reference().device)

    def _neighbours(self, template: Any, path: Path, values: Values) -> dict[str, Tensor]:
        node, parent = node_at(template, path[:-1]), path[:-1]
        return {
            name: values[(*parent, name)] if (*parent, name) in values else getattr(node, name)
            for name in self.maps[path].neighbours
        }

    def _unconstrained(self, template: Any, values: Values) -> Values:
        return {
            path: onto.unconstrain(values[path], self._neighbours(template, path, values))
            for path, onto in self.maps.items()
        }

    def vector(self, template: Any, values: Values) -> Tensor:
        """Of shape (rows, size), from values of shape (1, rows, ...). It is NaN where one is not valid."""
        pieces = self._unconstrained(template, values).values()
        return torch.cat([piece[0].reshape(piece.shape[1], -1) for piece in pieces], -1)

    def canonical(self, vector: Tensor) -> Tensor:
        """The same parameters, less any drift in what a map ignores, such as the length of a direction."""
        pieces = list(vector.split(self.sizes, -1))
        for index, (path, onto) in enumerate(self.maps.items()):
            if isinstance(onto, Registered):
                free = pieces[index].reshape(len(vector), *self.shapes[path])
                pieces[index] = onto.unconstrain(onto.constrain(free, {}), {}).reshape(len(vector), -1)
        result = torch.cat(pieces, -1)
        return result.where(result.isfinite().all(-1, keepdim=True), vector)

    def values(self, template: Any, vector: Tensor) -> Values:
        """From a vector of shape (1, rows, size), or with one for each observation."""
        values: Values = {}
        for (path, onto), piece in zip(self.maps.items(), vector.split(self.sizes, -1), strict=True):
            free = piece.reshape(*vector.shape[:2], *self.shapes[path])
            values[path] = onto.constrain(free, self._neighbours(template, path, values))
        return values

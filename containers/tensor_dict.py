"""A container whose leaves are found by key."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, MutableMapping, Sequence
from typing import Any
from weakref import ref

from torch import Size, Tensor
from torch.compiler import is_compiling
from typing_extensions import Self

from containers.arithmetic import Arithmetic
from containers.as_dataclass import ORIGIN, expose_as_dataclass, fill_replacement, knows_replace
from containers.batch_ops import BatchOps
from containers.checks import DeviceLike, Path, as_device, as_shape, check_fit, describe
from containers.entries import as_leaf
from containers.new_names import HideableProperty
from containers.node import NO_STATIC, Node, check_alike
from containers.row_write import write_rows
from containers.views import as_view_of, link_leaf, unlink

Key = str | tuple[str, ...]
_REQUIRED: Any = object()


def _is_key(index: Any) -> bool:
    if isinstance(index, tuple):
        return len(index) > 0 and all(isinstance(part, str) for part in index)
    return isinstance(index, str)


def _as_path(key: Any) -> Path:
    if not _is_key(key):
        raise TypeError(f"a key is a string or a tuple of strings, got {key!r}")
    return (key,) if isinstance(key, str) else tuple(key)


def _entry(leaf: Any) -> Any:
    return leaf._as_entry() if isinstance(leaf, Node) else leaf


def _new_with_attributes(self: Any, data: dict[str, Any], shape: Size) -> Any:
    new = Node._new(self, data, shape)
    for name, value in self.__dict__.items():
        setattr(new, name, value)
    return new


@expose_as_dataclass
class TensorDict(Arithmetic):
    """Named leaves that share a batch shape. `len` and `iter` go over rows, and `in` goes over keys.

    Nested dicts become TensorDicts, numbers and lists or arrays of them become tensors, and other objects
    become `NonTensorData`. `batch_size` is a synonym of `shape`.

    >>> batch = tensordist.TensorDict({"obs": torch.zeros(8, 3), "info": {"step": list(range(8))}}, shape=(8,))
    >>> batch.view(2, 4)[1]["info", "step"]
    tensor([4, 5, 6, 7])
    """

    __slots__ = ("_owner",)

    _owner: Any  # Set by `leaves_of` alone, so no result of an operation has it.

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        if cls.__dictoffset__ and cls._new is Node._new:
            cls._new = _new_with_attributes  # type: ignore[method-assign]

    @knows_replace
    def __init__(
        self,
        data: Mapping[Any, Any] | TensorDict | None = None,
        shape: Sequence[int] | int | None = None,
        device: DeviceLike | None = None,
        *,
        batch_size: Sequence[int] | int | None = None,
        **entries: Any,
    ) -> None:
        if ORIGIN in entries:
            fill_replacement(self, entries)
            return
        if batch_size is not None:
            if shape is not None:
                raise TypeError("give shape or its synonym batch_size, not both")
            shape = batch_size
        source = None
        if type(data) is not dict:
            if isinstance(data, TensorDict):
                shape = data._shape if shape is None else shape
                device = data._device if device is None else device
                source = data.copy()
                data = source._data
            elif data is not None and not isinstance(data, Mapping):
                raise TypeError(
                    f"data must be a mapping, got a {type(data).__name__}; 'data' is no keyword entry"
                )
        self._data = {}
        self._shape = as_shape(shape)
        self._device = None if device is None else as_device(device)
        self._static = NO_STATIC
        if data is not None:
            self._fill(data, ())
        if source is not None:
            as_view_of(source, self)
        if entries:
            self._fill(entries, ())
            for key in entries if source is not None else ():
                unlink(key, self)

    def _fill(self, table: Mapping[Any, Any], path: Path) -> None:
        leaves, size, place, ndim = self._data, self._shape, self._device, len(self._shape)
        # Slicing a shape is the slowest step, and siblings often have one shape. Symbolic ones are not compared.
        fitting, remember = None, not is_compiling()
        for key, value in table.items():
            if type(key) is str and isinstance(value, Tensor) and key not in leaves:
                shape = value.shape
                if (shape == fitting or shape[:ndim] == size) and (place is None or value.device == place):
                    leaves[key], fitting = value, shape if remember else None
                    continue
            self._insert(_as_path(key), value, path, replace=False)

    def _convert(self, value: Any, path: Path) -> Any:
        if not isinstance(value, Mapping):
            return as_leaf(value, self._shape, self._device, path)
        if len(path) > 64:
            raise ValueError(f"{describe(path[:1])}: dicts may nest at most 64 deep")
        child = self._child()
        child._fill(value, path)
        return child

    def _child(self) -> TensorDict:
        child = object.__new__(TensorDict)
        child._data, child._shape, child._device, child._static = {}, self._shape, self._device, NO_STATIC
        return child

    def _insert(self, key: Path, value: Any, path: Path, replace: bool) -> None:
        name, place = key[0], (*path, key[0])
        if len(key) == 1:
            if name in self._data and not replace:
                raise KeyError(f"{describe(place)} is given twice")
            leaf = self._convert(value, place)
            check_fit(leaf, self._shape, self._device, place)
            owner = getattr(self, "_owner", None)
            if owner is not None:
                self._check_replacement(name, leaf, place)
            if self._data.get(name) is not leaf:
                unlink(name, self, owner and owner())
            self._data[name] = leaf
            return
        if name not in self._data:
            self._check_keys_can_change(place)
        child = self._data[name] if name in self._data else self._child()
        if not isinstance(child, TensorDict):
            raise KeyError(
                f"cannot set {describe(path + key)}: {describe(place)} is a {type(child).__name__}"
            )
        if isinstance(value, (Tensor, Node)) and child._device is None:
            check_fit(value, self._shape[:0], self._device, path + key)
        child._insert(key[1:], value, place, replace)
        self._data[name] = child

    def _check_keys_can_change(self, path: Path) -> None:
        if getattr(self, "_owner", None) is not None:
            raise KeyError(
                f"cannot add or remove {describe(path)}: the parameters are {list(self._data)}; "
                "assign another parameter as an attribute of the distribution"
            )

    def _check_replacement(self, name: str, leaf: Any, path: Path) -> None:
        if name not in self._data:
            self._check_keys_can_change(path)
        check_alike(self._data[name], 0, leaf, 0, path)

    def _adopt(self, key: Path, source: Node, name: str) -> None:
        """Take a leaf of `source`, which is a part of a `copy`, so that it stays a view of the same rows."""
        self._insert(key, source._data[name], (), replace=False)
        link_leaf(source, name, self._find(key[:-1]), key[-1])

    def _find(self, path: Path) -> Any:
        """The leaf at `path`, which may lead into any kind of container."""
        leaf: Any = self
        for depth, name in enumerate(path):
            table = leaf._data if isinstance(leaf, Node) else {}
            if name not in table:
                raise KeyError(f"{describe(path)} is missing: {describe(path[:depth])} has {list(table)}")
            leaf = table[name]
        return leaf

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, (str, tuple)):
            if type(index) is str and index in self._data:
                leaf = self._data[index]
                return leaf if isinstance(leaf, Tensor) else _entry(leaf)
            if _is_key(index):
                return _entry(self._find(_as_path(index)))
        return BatchOps.__getitem__(self, index)

    def __setitem__(self, index: Any, value: Any) -> None:
        if isinstance(index, (str, tuple)) and _is_key(index):
            self._insert(_as_path(index), value, (), replace=True)
        else:
            write_rows(self, index, value)

    def __delitem__(self, key: Key) -> None:
        path = _as_path(key)
        self._find(path)
        parent = self._find(path[:-1])
        if not isinstance(parent, TensorDict):
            raise KeyError(f"cannot remove {describe(path)} from a {type(parent).__name__}")
        parent._check_keys_can_change(path)
        del parent._data[path[-1]]
        unlink(path[-1], parent)

    def __contains__(self, key: object) -> bool:
        if not _is_key(key):
            return False
        leaf: Any = self
        for name in _as_path(key):
            if not isinstance(leaf, Node) or name not in leaf._data:
                return False
            leaf = leaf._data[name]
        return True

    @HideableProperty
    def data(self) -> MutableMapping[str, Any]:
        """The entries as a mapping, whose `len` and `iter` go over keys. A change to it is one to the TensorDict."""
        return _Entries(self)

    def keys(self) -> Any:
        return self._data.keys()

    def values(self) -> list[Any]:
        return [_entry(leaf) for leaf in self._data.values()]

    def items(self) -> list[tuple[str, Any]]:
        return [(key, _entry(leaf)) for key, leaf in self._data.items()]

    def get(self, key: Key, default: Any = None) -> Any:
        return self[key] if _as_path(key) in self else default

    def pop(self, key: Key, default: Any = _REQUIRED) -> Any:
        if default is not _REQUIRED and key not in self:
            return default
        value = self[_as_path(key)]
        del self[key]
        return value

    def update(self, other: Mapping[Any, Any] | TensorDict | None = None, /, **entries: Any) -> Self:
        """Set many keys, all or none. Nested TensorDicts are merged, and other leaves replaced."""
        rehearsal = self.copy()  # It raises whatever the real thing would.
        if getattr(self, "_owner", None) is not None:
            rehearsal._owner = ref(rehearsal)
        for target in (rehearsal, self):
            for table in ({} if other is None else other, entries):
                target._merge(table, ())
        return self

    def _merge(self, other: Mapping[Any, Any] | TensorDict, path: Path) -> None:
        for key, value in list((other._data if isinstance(other, TensorDict) else other).items()):
            place = path + _as_path(key)
            if isinstance(value, (Mapping, TensorDict)) and isinstance(self.get(place), TensorDict):
                self._merge(value, place)
            else:
                self._insert(place, value, (), replace=True)

    def like(self, data: Mapping[Any, Any], device: DeviceLike | None = None) -> Self:
        """Other entries in a TensorDict of this class and batch shape, and by default of this device."""
        new = self._new({}, self._shape)
        if device is not None:
            new._device = as_device(device)
        new._fill(data, ())
        return new

    def select(self, *keys: Key) -> Self:
        """Just these keys. The tensors are shared."""
        new = as_view_of(self, self._new({}, self._shape))
        for path in map(_as_path, keys):
            leaf, source, target = self._find(path), self, new
            for name in path[:-1]:
                source = source._data[name]
                if not isinstance(source, TensorDict):
                    raise KeyError(f"cannot select {describe(path)} out of a {type(source).__name__}")
                target = target._data.setdefault(name, as_view_of(source, source._new({}, source._shape)))
            target._data[path[-1]] = leaf if isinstance(leaf, Tensor) else leaf.copy()
        return new

    def exclude(self, *keys: Key) -> Self:
        """All but these keys. The tensors are shared."""
        new = self.copy()
        for key in keys:
            self._find(_as_path(key))
            if key in new:
                del new[key]
        return new

    def rename(self, mapping: Mapping[Any, Key]) -> Self:
        """The same leaves under new keys. All are renamed at once, so two names can be swapped."""
        source, new = self.copy(), self.exclude(*mapping)
        moved = {_as_path(old): _as_path(name) for old, name in mapping.items()}
        for old, name in moved.items():
            new._adopt(name, source._find(old[:-1]), old[-1])
        order = [moved.get((key,), (key,))[0] for key in self._data]
        new._data = {key: new._data[key] for key in (*order, *new._data) if key in new._data}
        return new

    def _flat_items(self, path: Path) -> Iterator[tuple[Path, Node]]:
        """The path of each leaf, with the TensorDict that holds it."""
        for key, leaf in self._data.items():
            if isinstance(leaf, TensorDict) and leaf._data:
                yield from leaf._flat_items((*path, key))
            else:
                yield (*path, key), self

    def flatten_keys(self, separator: str = ".") -> Self:
        """Nested TensorDicts as one level, with joined keys. Other containers stay whole."""
        new = self._new({}, self._shape)
        for path, holder in self.copy()._flat_items(()):
            new._adopt((separator.join(path),), holder, path[-1])
        return new

    def unflatten_keys(self, separator: str = ".") -> Self:
        """The inverse of `flatten_keys`."""
        new, source = self._new({}, self._shape), self.copy()
        for key in source._data:
            new._adopt(tuple(key.split(separator)), source, key)
        return new

    def to_dict(self) -> dict[str, Any]:
        """Plain nested dicts. Containers other than TensorDicts stay as they are."""
        return {
            key: value.to_dict() if isinstance(value, TensorDict) else value for key, value in self.items()
        }


class _Entries(MutableMapping[str, Any]):
    def __init__(self, owner: TensorDict) -> None:
        self._owner = owner

    def __getitem__(self, key: str) -> Any:
        if key not in self._owner:
            raise KeyError(key)
        return self._owner[key]

    def __setitem__(self, key: str, value: Any) -> None:
        self._owner[_as_path(key)] = value

    def __delitem__(self, key: str) -> None:
        del self._owner[key]

    def __iter__(self) -> Iterator[str]:
        return iter(self._owner._data)

    def __len__(self) -> int:
        return len(self._owner._data)

    def __repr__(self) -> str:
        return repr(dict(self))

    def copy(self) -> dict[str, Any]:
        return dict(self)


def leaves_of(owner: Node) -> TensorDict:
    """A TensorDict on the very table of leaves of `owner`, for it to keep. Its keys and shapes are fixed."""
    leaves = object.__new__(TensorDict)
    leaves._data, leaves._shape, leaves._device = owner._data, owner._shape, owner._device
    leaves._static, leaves._owner = NO_STATIC, ref(owner)
    return as_view_of(owner, leaves)

"""To and from the tensordict library, which TorchRL uses. Tensors are shared, and only the tree is new."""

from __future__ import annotations

from typing import Any

from torch import Size, Tensor

from containers import (
    MismatchError,
    NonTensorData,
    Packed,
    Path,
    TensorContainer,
    TensorDataClass,
    TensorDict,
    as_device,
    check_fit,
    describe,
    find_container,
    public_name,
    refuse,
    unpack,
)

# The entry that says which class a tensordict stands for, and how its other entries make an instance.
_MARK = "__tensordist__"


def to_tensordict(container: TensorContainer) -> Any:
    """A `tensordict.TensorDict` of the same tensors, with nothing copied.

    A dataclass becomes its fields, and a distribution its stored parameters. Each also gets the entry
    `"__tensordist__"`, from which `from_tensordict` rebuilds it.

    >>> theirs = tensordist.to_tensordict(tensordist.TensorDict(policy=tensordist.Normal(0.0, 2.0)))
    >>> theirs["policy", "scale"]
    tensor(2.)
    """
    import tensordict

    if not isinstance(container, TensorContainer):
        raise TypeError(f"to_tensordict takes a tensordist container, got a {type(container).__name__}")
    if isinstance(container, Packed):
        refuse("become a tensordict")
    shape = container._shape
    if isinstance(container, NonTensorData):
        if container._pool is None or not shape.numel():
            return tensordict.NonTensorData(container._shared, batch_size=shape)
        return _stacked(container.tolist(), len(shape))
    entries = {
        key: leaf if isinstance(leaf, Tensor) else to_tensordict(leaf)
        for key, leaf in container._data.items()
    }
    if not isinstance(container, TensorDict):
        # As NonTensorData it would be copied into every row of a replay buffer, which takes seconds.
        entries[_MARK] = tensordict.MetaData(_mark_of(container), batch_size=shape)
    if isinstance(container, TensorDataClass):
        for name, value in container._static.items():
            entries[name] = tensordict.NonTensorData(value, batch_size=shape)
    return tensordict.TensorDict(entries, batch_size=shape, device=container._device)


def _stacked(objects: Any, depth: int) -> Any:
    import tensordict

    if not depth:
        return tensordict.NonTensorData(objects, batch_size=())
    return tensordict.NonTensorStack(*[_stacked(inner, depth - 1) for inner in objects])


def _mark_of(container: TensorContainer) -> tuple[str, Any]:
    keys, ranks, static, *rest = container._pytree_flatten()[1]
    if isinstance(container, TensorDataClass):  # Its static fields are entries, where users can see them.
        static = tuple((name, None) for name, _ in static)
    context = (keys, ranks, static, *rest)
    try:  # tensordict's files keep text as it is, but turn tuples into lists.
        return public_name(type(container)), container._context_to_text(context)
    except TypeError:  # It holds something that no file could, such as a user's own Transform.
        return public_name(type(container)), context


def from_tensordict(source: Any) -> Any:
    """A `tensordist.TensorDict` of the tensors in a tensordict or a tensorclass, with nothing copied.

    What `to_tensordict` made of a dataclass or a distribution is one again, whichever rows are left.
    A lazy stack has no whole tensors to share, so its leaves are stacked.

    >>> theirs = tensordist.to_tensordict(tensordist.Normal(torch.arange(4.0), 1.0))
    >>> tensordist.from_tensordict(theirs[2:]).mean
    tensor([2., 3.])
    """
    import tensordict

    if not (tensordict.is_tensor_collection(source) or tensordict.is_non_tensor(source)):
        raise TypeError(f"from_tensordict takes a tensordict or a tensorclass, got a {type(source).__name__}")
    return _converted(source, Size(), ())


def _converted(source: Any, batch: Size, path: Path) -> Any:
    import tensordict

    if isinstance(source, tensordict.UnbatchedTensor):
        # From torch 2.14 it wraps a tensor, where before it was one.
        shared = source._data if hasattr(source, "_data") else source.as_subclass(Tensor)
        return shared.expand(batch + shared.shape)
    if isinstance(source, Tensor):
        return source
    shape = Size(source.batch_size)
    if isinstance(source, tensordict.NonTensorStack):
        return unpack(source.tolist(), shape, path)
    if tensordict.is_non_tensor(source):
        return NonTensorData(source.data, shape)
    _check_same_keys(source, path)
    try:
        entries = dict(source.items())
    except RuntimeError as error:
        raise MismatchError(f"{describe(path)}: cannot make whole tensors of its entries: {error}") from error
    leaves = {key: _converted(entry, shape, (*path, key)) for key, entry in entries.items()}
    device = None if source.device is None else as_device(source.device)
    if _MARK not in leaves:
        return TensorDict(leaves, shape, device)
    container = _rebuilt(leaves, path)
    container._device = device
    if not container._holds_tensors():
        container._shape = shape
    check_fit(container, shape, device, path)
    container._check_stored(path)
    return container


def _check_same_keys(source: Any, path: Path) -> None:
    """A lazy stack lists only the keys that all its members have, so the others would be lost."""
    import tensordict

    if isinstance(source, tensordict.LazyStackedTensorDict):
        common = set(source.keys())
        for member in source.tensordicts:
            _check_same_keys(member, path)
            for key in set(member.keys()) - common:
                raise MismatchError(f"{describe((*path, key))} is in only some members of the lazy stack")


def _rebuilt(leaves: dict[str, Any], path: Path) -> Any:
    name, context = _agreed(leaves.pop(_MARK), (*path, _MARK))
    cls = find_container(name)
    keys, ranks, static, *rest = cls._context_from_text(context) if isinstance(context, str) else context
    fields = [field for field, _ in static] if issubclass(cls, TensorDataClass) else []
    if set(leaves) != {*keys, *fields}:
        raise MismatchError(
            f"{describe(path)} was a {cls.__name__} with the keys {[*keys, *fields]}, and now has "
            f"{list(leaves)}; exclude {_MARK!r} to get a plain TensorDict"
        )
    if fields:
        static = tuple((field, _agreed(leaves[field], (*path, field))) for field in fields)
    return cls._pytree_unflatten([leaves[key] for key in keys], (keys, ranks, static, *rest))


def _agreed(leaf: Any, path: Path) -> Any:
    """The one value of a static entry, which tensordict may have spread over the rows."""
    if not isinstance(leaf, NonTensorData):
        raise MismatchError(f"{describe(path)} is static, but is now a {type(leaf).__name__}")
    first, *others = leaf._pool_and_rows()[0]
    for other in others:
        if other is not first and other != first:
            raise MismatchError(f"{describe(path)} is static and must agree: got {first!r} and {other!r}")
    return first

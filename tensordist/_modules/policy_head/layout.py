"""Which of the head's weights belong to which action. Equal Dicts can list their keys in different orders."""

from __future__ import annotations

import itertools
import json
import warnings
from typing import Any

import torch
from torch import Tensor

from containers import Path, describe

# For each part in the order of the weights: its number of rows in the linear layer, and of entries in `spread`.
Layout = dict[Path, tuple[int, int]]

_COLUMNS = {"linear.weight": 0, "linear.bias": 0, "spread": 1}
_KEY = "_extra_state"  # The one name that torch's distributed checkpoints do not look up in the module.


def record_layout(layout: Layout, state: dict[str, Any], prefix: str) -> None:
    """Always in the metadata. Some formats drop that, so an order other than the sorted one is an entry too."""
    text = json.dumps(list(layout.items()))
    if prefix[:-1] in getattr(state, "_metadata", ()):
        state._metadata[prefix[:-1]]["layout"] = text  # type: ignore[attr-defined]
    if not _is_sorted(layout):
        state[prefix + _KEY] = torch.tensor(list(text.encode()), dtype=torch.uint8, device="cpu")


def follow_layout(layout: Layout, state: dict[str, Any], prefix: str, metadata: dict[str, Any]) -> None:
    """Put the weights in `state` into the order of `layout`, or raise before anything is loaded."""
    entry = state.pop(prefix + _KEY, None)
    present = {prefix + name: column for name, column in _COLUMNS.items() if prefix + name in state}
    if not present:
        return
    if entry is None and "layout" not in metadata:
        if "version" not in metadata and not _is_sorted(layout):
            warnings.warn(
                "PolicyHead: this checkpoint does not say in which order its Dict listed the keys, so it is "
                f"taken to be this head's, {_names(layout)}; if that Dict was sorted, build this one sorted too",
                stacklevel=2,
            )
        return
    saved = _parsed(metadata["layout"] if entry is None else entry)
    if saved == layout:
        for key, column in present.items() if list(saved) != list(layout) else ():
            pieces = dict(zip(saved, state[key].split([sizes[column] for sizes in saved.values()])))
            state[key] = torch.cat([pieces[path] for path in layout])
    elif _totals(saved) == _totals(layout):  # Otherwise torch reports the shapes.
        before, after = _spans(saved), _spans(layout)
        for path in before:
            if path in after and before[path] != after[path]:
                raise RuntimeError(
                    f"PolicyHead: the checkpoint is for another space, with the parts {_names(saved)} where this "
                    f"head has {_names(layout)}; the weights of {describe(path)} would go to other actions"
                )


def _parsed(record: str | Tensor) -> Layout:
    try:
        # Code that averages or casts a state_dict makes floats of the bytes.
        text = record if isinstance(record, str) else bytes(map(round, record.tolist()))
        return {tuple(path): (rows, entries) for path, (rows, entries) in json.loads(text)}
    except (ValueError, TypeError, AttributeError):
        raise RuntimeError(
            f"PolicyHead: the checkpoint's {_KEY}, which names its actions, is damaged"
        ) from None


def _is_sorted(layout: Layout) -> bool:
    # A Tuple's "10" comes after its "9".
    keys = [[(len(name) if name.isdecimal() else 0, name) for name in path] for path in layout]
    return keys == sorted(keys)


def _totals(layout: Layout) -> list[int]:
    return [sum(column) for column in zip(*layout.values())]


def _spans(layout: Layout) -> dict[Path, tuple[int, int]]:
    edges = itertools.accumulate((rows for rows, _ in layout.values()), initial=0)
    return dict(zip(layout, itertools.pairwise(edges)))


def _names(layout: Layout) -> list[str]:
    return [".".join(path) for path in layout]

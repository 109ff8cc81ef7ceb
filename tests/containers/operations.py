"""Strategies for batch operations, valid and not. Each is Python source in `x`, for tensors and containers alike."""

import numpy as np
import torch
from hypothesis import strategies as st

SHAPES = st.lists(st.sampled_from([1, 2, 3, 3, 4, 0]), max_size=3).map(tuple)
NAMES = {"torch": torch, "np": np, "tensor": torch.tensor}


def _tensor(draw, shape, elements, dtype):
    values = draw(st.lists(elements, min_size=(count := int(np.prod(shape))), max_size=count))
    return f"tensor({values}, dtype=torch.{dtype}).view({tuple(shape)})"


def _mostly(draw, valid, anything):
    return draw(anything if draw(st.integers(0, 9)) == 9 else valid)


def _position(length):
    return st.integers(-length, length - 1) if length else st.integers(-1, 0)


@st.composite
def indices(draw, shape):
    parts, axis = [], 0
    for _ in range(draw(st.integers(0, len(shape) + 1))):
        length = shape[axis] if axis < len(shape) else 1
        position = _mostly(draw, st.just(_position(length)), st.just(st.integers(-5, 5)))
        positions, end = st.lists(position, max_size=3), st.none() | st.integers(-5, 5)
        kind = draw(st.integers(0, 13))
        if kind == 0:
            rank = draw(st.integers(1, 2))
            parts.append(_tensor(draw, shape[axis : axis + rank] or (1,), st.booleans(), "bool"))
            axis += rank
        elif kind == 1:
            parts.append("...")
            axis = max(axis, len(shape) - 1)
        elif kind == 2:
            parts.append(
                draw(st.sampled_from(["None", "None", "True", "False", "tensor(True)", "tensor(False)"]))
            )
        else:
            mask = st.lists(st.booleans(), min_size=length, max_size=length)
            choices = [
                position.map(str),
                st.tuples(end, end, st.sampled_from([None, None, 1, 2, -1])).map(lambda s: f"slice{s}"),
                st.just("slice(None)"),
                positions.map(str),
                positions.map(lambda p: f"tensor({p}, dtype=torch.long)"),
                positions.map(lambda p: f"np.array({p}, dtype=int)"),
                position.map(lambda p: f"np.int64({p})"),
                position.map(lambda p: f"tensor({p})"),
                st.tuples(position, position).map(lambda p: f"tensor([[{p[0]}], [{p[1]}]])"),
                mask.map(lambda m: f"np.array({m}, dtype=bool)"),
                mask.map(str),
            ]
            parts.append(draw(choices[kind - 3]))
            axis += 1
    return parts[0] if len(parts) == 1 and draw(st.booleans()) else f"({''.join(f'{p}, ' for p in parts)})"


@st.composite
def reads(draw, shape):
    ndim, count = len(shape), int(np.prod(shape))

    def dim(extra=0):
        return _mostly(draw, _position(ndim + extra), st.integers(-5, 4))

    def sizes():
        divisors = [n for n in range(1, count + 1) if count % n == 0] or [0, 2]
        first = draw(st.sampled_from(divisors))
        valid = [(first, -1), (-1,), (count,), (1, first, count // max(first, 1)), shape[::-1]]
        return _mostly(draw, st.sampled_from(valid), st.lists(st.integers(-2, 4), max_size=3).map(tuple))

    def small(lowest=0):
        return _mostly(draw, st.integers(lowest, 2), st.integers(-2, 5))

    def expanded():
        kept = tuple(draw(st.sampled_from([n, -1, 2 if n == 1 else n])) for n in shape)
        return _mostly(
            draw, st.sampled_from([kept, (2, *kept)]), st.lists(st.integers(-1, 3), max_size=3).map(tuple)
        )

    def picks(picked_shape):
        return _tensor(
            draw, picked_shape, st.integers(0, max(min(shape, default=1) - 1, 0) + (small() > 3)), "long"
        )

    def condition():
        return _tensor(
            draw, _mostly(draw, st.sampled_from([shape, shape[1:]]), SHAPES), st.booleans(), "bool"
        )

    methods = {
        "view": lambda: f"{sizes()}",
        "reshape": lambda: f"{sizes()}",
        "flatten": lambda: draw(st.sampled_from(["", f"{dim()}", f"{dim()}, {dim()}"])),
        "unflatten": lambda: f"{dim()}, {draw(st.sampled_from([(1, -1), (-1, 2), (2, 2)]))}",
        "permute": lambda: f"{_mostly(draw, st.permutations(range(ndim)), st.just([dim(), dim()]))}",
        "transpose": lambda: f"{dim()}, {dim()}",
        "t": lambda: "",
        "movedim": lambda: draw(
            st.sampled_from([f"{dim()}, {dim()}", f"({dim()}, {dim()}), ({dim()}, {dim()})"])
        ),
        "squeeze": lambda: draw(st.sampled_from(["", f"{dim()}", f"({dim()}, {dim()})"])),
        "unsqueeze": lambda: f"{dim(1)}",
        "expand": lambda: f"{expanded()}",
        "repeat": lambda: f"{tuple(small(1) for _ in range(max(ndim + draw(st.integers(-1, 1)), 0)))}",
        "narrow": lambda: f"{dim()}, {small(-1)}, {small()}",
        "index_select": lambda: f"{dim()}, {picks(draw(st.sampled_from([(2,), (1,), (0,), ()])))}",
        "gather": lambda: f"{dim()}, {picks(_mostly(draw, st.just(shape), SHAPES))}",
        "flip": lambda: f"{[dim() for _ in range(small())]}",
        "roll": lambda: draw(
            st.sampled_from([f"{small(-2)}", f"{small(-2)}, {dim()}", f"(1, 2), ({dim()}, {dim()})"])
        ),
        "unbind": lambda: f"{dim()}",
        "split": lambda: f"{draw(st.sampled_from([small(1), [1, 2], [2, 0]]))}, {dim()}",
        "chunk": lambda: f"{small(1)}, {dim()}",
        **dict.fromkeys(["clone", "contiguous", "detach"], lambda: ""),
    }
    others = {
        "index": lambda: f"x[{draw(indices(shape))}]",
        "stack": lambda: f"torch.stack([x, {draw(st.sampled_from(['y', 'y', 'x', 'y[None]']))}], {dim(1)})",
        "cat": lambda: (
            f"torch.cat([x, {draw(st.sampled_from(['y', 'y', 'y[1:]', 'y.flatten()']))}], {dim()})"
        ),
        "where": lambda: f"torch.where({condition()}, x, {draw(st.sampled_from(['y', 'y[:1]']))})",
        "iterate": lambda: "tuple(x)",
    }
    name = draw(st.sampled_from([*methods, *others, *["index"] * 8]))
    if name in others:
        return others[name]()
    as_function = name not in ("view", "expand", "repeat", "contiguous") and draw(st.booleans())
    return f"torch.{name}(x, {methods[name]()})" if as_function else f"x.{name}({methods[name]()})"

"""Storing a leaf once is invisible: every live view agrees with a twin whose leaves are all dense."""

import random

import pytest
import torch
from torch import Tensor
from torch.distributions import AffineTransform

import tensordist as td
from tests.containers.kinds import Step


class Maker:
    """Makes the leaves of a container: stored once, or dense with equal values, or different in every row."""

    def __init__(self, shape, is_dense, start=None):
        self.shape, self.is_dense, self.start = torch.Size(shape), is_dense, start

    def rows(self, *event):
        shape = torch.Size((*self.shape, *event))
        return torch.arange(1.0, 1 + shape.numel()).view(shape) + (self.start or 0)

    def once(self, value, *event):
        if self.start is not None:
            return self.rows(*event) + float(torch.as_tensor(value).sum())
        leaf = torch.as_tensor(value).expand((*self.shape, *event))
        return leaf.contiguous() if self.is_dense else leaf

    def last_only(self):
        return self.once(torch.arange(1.0, 1 + self.shape[-1]) if self.start is None else 1.0)

    def default(self, value):
        return self.once(value) if self.is_dense else value

    def twins(self):
        first = self.rows()
        return first, first + (0 if self.start is None else 0.5) if self.is_dense else first

    def shifted(self):
        if self.start is not None:
            return self.twins()
        line = torch.arange(1.0 + self.shape.numel())
        pair = line[:-1].view(self.shape), line[1:].view(self.shape)
        return tuple(x.clone() for x in pair) if self.is_dense else pair

    def labels(self):
        return td.NonTensorData.from_list([str(x) for x in self.rows().flatten().tolist()]).view(self.shape)

    def label(self):
        if self.start is not None:
            return self.labels()
        if self.is_dense:
            return td.NonTensorData.from_list(["walk"] * self.shape.numel()).view(self.shape)
        return td.NonTensorData("walk", self.shape)


def tanh_normal(make):
    bounds = {"high": make.once(1.0)} if make.is_dense else {}
    return td.TanhNormal(make.rows(), make.last_only(), **bounds)


def normal_with_events(make):
    return td.Normal(make.rows(2), make.once(2.0, 2), event_dims=1)


def transformed(make):
    affine = AffineTransform(make.default(0.0), make.default(1.0))
    return td.TransformedDistribution(td.Normal(make.rows(), make.once(1.0)), affine)


def beta(make):
    return td.Beta(*make.twins())


def flat(make):
    entries = {"x": make.rows(2), "once": make.once(3.0), "part": make.last_only(), "n": make.rows().long()}
    return td.TensorDict({**entries, "task": make.label(), "name": make.labels()}, make.shape)


def aliased(make):
    leaves = dict(zip(("a", "b", "obs", "next"), (*make.twins(), *make.shifted()), strict=True))
    return td.TensorDict({"x": make.rows(), **leaves}, make.shape)


def dataclass(make):
    return Step(obs=make.rows(2), done=make.once(0.0), extra=tanh_normal(make), shape=make.shape)


def nested(make):
    deeper = td.TensorDict({"y": make.once(4.0, 2)}, (*make.shape, 2))
    inner = {"once": make.once(5.0), "task": make.label(), "deeper": deeper, "d": tanh_normal(make)}
    return td.TensorDict({"x": make.rows(), "in": inner, "step": dataclass(make)}, make.shape)


def contents(node, path=()):
    if isinstance(node, td.NonTensorData):
        return {path: node.tolist()}
    if isinstance(node, Tensor):
        return {path: node.tolist()}
    leaves = node._implied() | node._data
    return {name: x for key, leaf in leaves.items() for name, x in contents(leaf, (*path, key)).items()}


def random_index(rng, shape):
    parts = []
    for length in shape[: rng.randint(0, len(shape))]:
        start = rng.randrange(length)
        parts.append(rng.choice([start, slice(start, None), slice(0, start + 1), slice(None, None, 2)]))
    return parts[0] if len(parts) == 1 else tuple(parts)


def row_operation(rng, c):
    """Source text, so that a failure prints its program."""
    choices = [f"c[{random_index(rng, c.shape)!r}]"] * 4
    choices += ["c.reshape(-1)", "c.contiguous()", "c[None]", "c.squeeze()", "c.expand(2, *c.shape)"]
    choices += ["c.detach()", "c.copy()", "c.cpu()", "c.float()", "c.double().contiguous()"]
    choices += ["c.clone(memory_format=torch.contiguous_format)"]
    if c.ndim:
        dim = rng.randrange(c.ndim)
        choices += [f"c.transpose(0, {dim})", f"c.unbind({dim})[-1]", f"c.chunk(2, {dim})[-1]"]
        choices += [f"c.narrow({dim}, 0, 1)", f"c.flatten({dim})", f"c.movedim({dim}, -1)"]
    return rng.choice(choices)


def key_operation(rng, c):
    """One leaf with rows always stays, as it is the dense leaves that decide whether a reshape copies."""
    if type(c) is not td.TensorDict:
        return "c.to_event(0)" if isinstance(c, td.TensorDistribution) else "c.copy()"
    others = [key for key in c.keys() if key != "x"]  # noqa: SIM118
    choices = ["td.TensorDict(c)", "c.flatten_keys()", "c.unflatten_keys()"]
    if others:
        key = rng.choice(others)
        choices += [f"c.select('x', {key!r})", f"c.exclude({key!r})", f"c.rename({{{key!r}: {key + '_'!r}}})"]
        choices += [f"c.rename({{{key!r}: ({'under_' + key!r}, 'it')}})"]
    return rng.choice(choices)


def run(kind, seed):
    rng, names = random.Random(seed), {"torch": torch, "td": td}
    shape = rng.choice([(4,), (2, 3), (3, 1, 2)])
    # Each entry is a container, its dense twin, and the key operations that made it.
    live, program = {0: (kind(Maker(shape, False)), kind(Maker(shape, True)), [])}, [shape]
    for step in range(1, 16):
        name, action = rng.choice(list(live)), rng.random()
        ours, twin, keyed = live[name]
        if action < 0.6 and twin.numel() < 50:
            is_keyed = action < 0.15
            source = key_operation(rng, twin) if is_keyed else row_operation(rng, twin)
            program.append(f"c{step} = {source} of c{name}")
            results = [eval(source, names | {"c": c}) for c in (ours, twin)]
            live[step] = (*results, keyed + [source] * is_keyed)
            del results
        elif action < 0.68 and len(live) > 1:
            program.append(f"del c{name}")
            del live[name]
        else:
            index = random_index(rng, twin.shape)
            if twin.ndim and rng.random() < 0.2:
                index = torch.tensor([rng.randrange(len(twin))])
            rows = kind(Maker(torch.empty(twin.shape)[index].shape, True, 100 * step))
            for source in keyed:
                rows = eval(source, names | {"c": rows})
            program.append(f"c{name}[{index}] = rows")
            ours[index] = twin[index] = rows
            assert contents(ours[index]) == contents(rows), program
        del ours, twin
        for name, pair in live.items():
            assert contents(pair[0]) == contents(pair[1]), (name, program)
        del pair


@pytest.mark.parametrize(
    "kind", [flat, nested, dataclass, aliased, tanh_normal, normal_with_events, transformed, beta]
)
def test_random_programs_agree_with_a_dense_twin(kind):
    for seed in range(100):
        run(kind, seed)

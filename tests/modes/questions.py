"""What each mode asks of a case, so that its answers can be held against those of plain eager code."""

import itertools
from contextlib import suppress
from typing import NamedTuple

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_map, tree_map_only

import tensordist as td
from kl_registry.compute import _resolve
from tests.cases import ORDINARY
from tests.families.crossing import tensors_of

ONE_EACH = list({type(case.build()): case for case in reversed(ORDINARY)}.values())[::-1]


class Inputs(NamedTuple):
    d: td.TensorDistribution
    other: td.TensorDistribution
    value: torch.Tensor
    level: torch.Tensor


def inputs_of(case, rows=(0, 1, 2), shift=1, dtype=torch.float32):
    """These rows of a case, and those `shift` further on for a KL. Each leaf has memory of its own."""
    whole, rows = case.build().to(dtype).reshape(-1), torch.tensor(rows)
    shift = 0 if "kl" in case.without else shift
    d, other = whole[rows % len(whole)], whole[(rows + shift) % len(whole)]
    value = d.sample(generator=torch.Generator().manual_seed(rows.numel()))
    shape = value.shape if isinstance(value, torch.Tensor) else ()
    level = torch.rand(shape, dtype=dtype, generator=torch.Generator().manual_seed(rows.numel()))
    return tree_map_only(torch.Tensor, torch.clone, Inputs(d, other, value, level))


def unlike_pairs():
    """Two families for each rule of KL that takes unlike ones."""
    pairs = {}
    for p, q in itertools.permutations([inputs_of(case).d for case in ONE_EACH], 2):
        with suppress(ValueError):  # Unequal numbers of classes.
            formula = td.has_kl(p, q) and _resolve(p, q)[0].formula
            if formula and formula not in pairs and td.kl_divergence(p, q).numel():
                pairs[formula] = p, q
    assert pairs
    return list(pairs.values())


def shares_a_tensor(d):
    """Such as a weight, which is no leaf of the pytree."""
    return isinstance(d, td.TensorDistribution) and any(
        torch.is_tensor(getattr(d, x, None)) for x in d._static
    )


def rebuilt(d):
    """Through the constructor, where that takes just what is stored."""
    if type(d).__init__ is td.TensorDistribution.__init__:
        return type(d)(**d._data, **{name: getattr(d, name) for name in d._static}, event_dims=d.event_dims)
    return d


def _asking(name, *fields):
    def ask(x):
        found = getattr(x.d, name)
        return found(*[getattr(x, field) for field in fields]) if callable(found) else found

    return ask


QUESTIONS = {
    "log_prob": lambda x: rebuilt(x.d).log_prob(x.value),
    "kl": lambda x: td.kl_divergence(x.d, x.other),
    "icdf": _asking("icdf", "level"),
    **{name: _asking(name) for name in ("entropy", "mean", "variance", "mode")},
    **{name: _asking(name, "value") for name in ("cdf", "log_survival")},
}
# The base class derives these, mostly by long routes that are the same for all families.
DERIVED = {
    "isf": _asking("isf", "level"),
    "log_prob_between": lambda x: (
        x.d.log_prob_between(x.value - 1, x.value) if torch.is_tensor(x.value) else x.d.cdf(x.value)
    ),
    "skewness": _asking("skewness"),
    **{name: _asking(name, "value") for name in ("log_hazard", "crps")},
}
SAMPLERS = {
    "sample": lambda x: x.d.sample(),
    "samples": lambda x: x.d.sample((2,)),
    "rsample_and_log_prob": lambda x: x.d.rsample_and_log_prob(),
}


# One for each route: by a density, by quantiles, by steps and with atoms.
ROUTES = [case for case in ORDINARY if case.name in ("Weibull", "Gamma", "Bernoulli", "ClampedNormal")]
HOT = ("log_prob", "kl", "entropy", *SAMPLERS)


def answerable(x, names=(*QUESTIONS, *SAMPLERS)):
    """Those of these questions to which a family has an answer."""
    found = {}
    for name in names:
        with suppress(NotImplementedError):
            ask = (QUESTIONS | DERIVED | SAMPLERS)[name]
            ask(x)
            found[name] = ask
    return found


class Budget(TorchDispatchMode):
    def __init__(self, operations):
        super().__init__()
        self.left = operations

    def __torch_dispatch__(self, operation, types, arguments=(), options=None):
        self.left -= 1
        if self.left < 0:
            raise NotImplementedError
        return operation(*arguments, **(options or {}))


def affordable(x, names=(*QUESTIONS, *SAMPLERS)):
    """Without the long searches, which a tracer takes many seconds to unroll. They have a test of their own."""
    found = {}
    for name in names:
        with Budget(1000):
            found |= answerable(x, [name])
    return found


def answers(x, questions):
    return {name: tensors_of(ask(x)) for name, ask in questions.items()}


def learning(x):
    return tree_map_only(torch.Tensor, lambda t: t.detach().requires_grad_(t.is_floating_point()), x)


def with_gradients(found, x):
    """The answers, and the gradient of all of them in each leaf of `x.d` and `x.other`."""
    learned = [leaf for leaf in tensors_of((x.d, x.other)) if leaf.requires_grad]
    terms = [y.nan_to_num(0.0, 0.0, 0.0).sum() for y in tensors_of(found) if y.requires_grad]
    if not terms:
        return found
    return found | {
        "gradients": list(torch.autograd.grad(sum(terms), learned, retain_graph=True, materialize_grads=True))
    }


def assert_agree(got, want, **tolerances):
    got, want = tree_map(lambda y: y.detach().cpu(), (got, want))
    torch.testing.assert_close(got, want, equal_nan=True, **tolerances)

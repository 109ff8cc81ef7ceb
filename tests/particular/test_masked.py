"""Masked over every family, against the base on the rows that count."""

import math

import pytest
import torch
from torch.testing import assert_close
from torch.utils import _pytree
from torch.utils._python_dispatch import TorchDispatchMode

import tensordist as td
from tensordist.testing._subject import answer
from tests.cases import ORDINARY
from tests.families.crossing import each, tensors_of

KEEP = torch.tensor([True, False, True])


def gradients(total, d):
    leaves = [leaf for leaf in tensors_of(d) if leaf.requires_grad]
    if not total.requires_grad:
        return [torch.zeros_like(leaf) for leaf in leaves]
    return torch.autograd.grad(2 * total, leaves, allow_unused=True, materialize_grads=True)


def spoilt(leaf):
    leaf = leaf.clone()
    leaf[1] = math.nan if leaf.is_floating_point() else -100
    return leaf


@each(ORDINARY)
def test_a_row_that_does_not_count_adds_nothing(case):
    base = case.build().reshape(-1)[[0, -1, -1]].clone().requires_grad_()
    value = _pytree.tree_map(spoilt, base.sample())
    d, kept, other = td.Masked(base, KEEP), base[KEEP], base.detach().flip(0)
    pairs = [(d.log_prob(value), kept.log_prob(value[KEEP]))]
    if answer(base, "entropy") is not None:
        pairs.append((d.entropy(), base[KEEP].entropy()))
    if td.has_kl(base, other):
        pairs.append((td.kl_divergence(d, other), td.kl_divergence(base[KEEP], other[KEEP])))
    for got, want in pairs:
        assert got[1] == 0
        assert_close(got[KEEP], want)
        assert_close(gradients(got.sum(), base), gradients(want.sum(), base), equal_nan=True)


@pytest.mark.parametrize(
    "family",
    [
        lambda x: td.Normal(x, x.exp().detach(), event_dims=1, validate_args=False),
        lambda x: td.Categorical(logits=x, validate_args=False),
        lambda x: td.Dirichlet(x, validate_args=False),
    ],
)
@pytest.mark.parametrize("route", ["backward", "func", "graph"])
def test_its_parameters_may_be_nan_too(family, route):
    x = spoilt(1 + torch.rand(3, 4)).requires_grad_()
    value = family(torch.ones(3, 4)).sample()

    def loss(x):
        d = td.Masked(family(x), KEEP)
        return (d.log_prob(value) + d.entropy() + td.kl_divergence(family(torch.ones(4)), d)).sum()

    if route == "func":
        gradient = torch.func.grad(loss)(x)
    else:
        (gradient,) = torch.autograd.grad(loss(x), x, create_graph=route == "graph")
    assert loss(x).isfinite() and gradient.isfinite().all()
    assert not gradient[1].any() and gradient[KEEP].all()


def test_a_value_gets_no_gradient_there_and_broadcasts():
    value = torch.tensor([[1.0, math.inf, 2.0]] * 2, requires_grad=True)
    log_probs = td.Masked(td.Normal(0.0, 1.0), KEEP, event_dims=1).log_prob(value)
    assert_close(log_probs, torch.full((2,), -2.5 - math.log(2 * math.pi)))
    assert torch.autograd.grad(log_probs.sum(), value)[0].tolist() == [[-1, 0, -2]] * 2


def test_labels_match_cross_entropy():
    logits, labels = torch.randn(2, 3, 7, requires_grad=True), torch.tensor([[1, -100, 6], [-100, -100, 0]])
    ours = -td.Masked(td.Categorical(logits=logits), labels != -100).log_prob(labels).sum()
    theirs = torch.nn.functional.cross_entropy(logits.flatten(0, 1), labels.flatten(), reduction="sum")
    assert_close(ours, theirs)
    assert_close(torch.autograd.grad(ours, logits), torch.autograd.grad(theirs, logits))


class LargeResults(TorchDispatchMode):
    """Counts the new tensors of at least `size` elements."""

    def __init__(self, size):
        super().__init__()
        self.size, self.count = size, 0

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        result = function(*args, **(kwargs or {}))
        if not any(x.alias_info for x in function._schema.returns):
            self.count += sum(leaf.numel() >= self.size for leaf in tensors_of(result))
        return result


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize(
    "work", [lambda p, q: p.log_prob(torch.arange(3)), lambda p, q: p.entropy(), td.kl_divergence]
)
def test_a_table_is_never_copied(work, dtype):
    logits, counts = torch.randn(3, 5000, dtype=dtype, requires_grad=True), []
    p, q = td.Categorical(logits=logits), td.Categorical(logits=logits.detach().flip(0))
    for d in (p, td.Masked(p, KEEP)):
        with LargeResults(logits.numel()) as mode:
            torch.autograd.grad(work(d, q).sum(), logits)
        counts.append(mode.count)
    assert counts[1] <= counts[0]


def test_a_kl_counts_the_rows_that_both_sides_count():
    p, q = td.Uniform(torch.zeros(3), torch.tensor([1.0, 9.0, 9.0])), td.Uniform(0.0, 2.0)
    left, right = td.Masked(p, KEEP), td.Masked(q, torch.tensor([True, True, False]))
    want = torch.tensor([math.log(2), 0, 0])
    for kl in (td.kl_divergence, torch.distributions.kl_divergence, lambda *pair: td.estimate_kl(*pair, 5)):
        assert_close(kl(left, right), want)
        assert_close(kl(p[:2], td.Masked(q, KEEP[:2])), want[:2])
        assert_close(kl(left[:2], q.to_torch()), want[:2])
        assert_close(kl(td.Independent(left, 1), right.to_event(1)), want.sum())
    assert_close(p.cross_entropy(td.Masked(td.Uniform(0.0, 10.0), KEEP)), KEEP * math.log(10))
    assert not td.has_kl(left, td.Categorical(torch.ones(2)))


def test_it_nests_and_takes_a_class_of_torch():
    class Waiting(torch.distributions.Exponential):
        def log_prob(self, value):
            return 2 * super().log_prob(value)

    inner = td.Masked(Waiting(torch.ones(3)), KEEP)
    d = td.Masked(inner, torch.tensor([False, True, True]))
    assert d.log_prob(torch.tensor([-1.0, math.nan, 3.0])).tolist() == [0, 0, -6]
    assert td.pad(td.Masked(td.Normal(0.0, 1.0), KEEP), 1).mask.tolist() == [True, False, True, False]


def test_errors():
    base = td.Categorical(logits=torch.zeros(3, 4))
    with pytest.raises(ValueError, match=r"support.*-100 at index \(2,\)"):
        td.Masked(base, KEEP).log_prob(torch.tensor([0, -100, -100]))
    with pytest.raises(ValueError, match=r"'a'.*support"):
        td.Masked(td.Joint({"a": base}), KEEP).log_prob({"a": torch.tensor([4, -100, 0])})
    with pytest.raises(TypeError, match="where must be bool"):
        td.Masked(base, KEEP.long())
    with pytest.raises(td.MismatchError, match="broadcast"):
        td.Masked(base, KEEP[:2])
    with pytest.raises(TypeError, match="mask the result"):
        td.TransformedDistribution(td.Masked(td.Normal(0.0, 1.0), KEEP), td.ExpTransform())

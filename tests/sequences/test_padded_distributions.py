import pytest
import torch

import tensordist as td
from tensordist.testing._subject import answer
from tests.cases import ORDINARY
from tests.containers.kinds import assert_same
from tests.families.crossing import each, tensors_of


def rows_of(case):
    d = case.build()
    return d.expand(2) if d.ndim == 0 else d


def check_valid(d):
    if d._declared:
        d._check_values()
    for leaf in d._data.values():
        if isinstance(leaf, td.TensorDistribution):
            check_valid(leaf)


def check_finite(d):
    """Scores, entropies, KLs and their gradients, in every row."""
    check_valid(d)
    d = d.detach().clone().requires_grad_()
    terms = [d.log_prob(d.sample((2,))), answer(d, "entropy")]
    terms = [
        term for term in [*terms, td.kl_divergence(d, d) if td.has_kl(d, d) else None] if term is not None
    ]
    assert all(term.isfinite().all() for term in terms)
    total = sum(term.sum() for term in terms)
    if total.requires_grad:
        leaves = [leaf for leaf in tensors_of(d) if leaf.requires_grad]
        gradients = torch.autograd.grad(total, leaves, allow_unused=True)
        assert all(gradient.isfinite().all() for gradient in gradients if gradient is not None)


@each(ORDINARY)
def test_padded_rows_are_valid(case):
    d = rows_of(case)
    batch, mask = td.pad_sequence([d, d[:0], d[:1]], value=-1)
    assert_same(batch[mask], torch.cat([d, d[:1]]))
    check_finite(batch[~mask])
    assert_same(td.stack_nt([d, d[:0], d[:1]]).to_padded(), batch)
    check_finite(td.pad(d[:0].float(), 2))


@each(ORDINARY)
def test_padded_rows_send_no_gradient_to_real_ones(case):
    d = rows_of(case).detach().clone().requires_grad_()
    added = tensors_of(td.pad(d, 1)[len(d) :])
    total = sum(leaf.sum() for leaf in added if leaf.requires_grad)
    leaves = [leaf for leaf in tensors_of(d) if leaf.requires_grad]
    assert not any(gradient.any() for gradient in torch.autograd.grad(total, leaves))


@pytest.mark.parametrize(
    "build",
    [
        lambda x: td.Categorical(logits=x, mask=torch.tensor([False, True, True])),
        lambda x: td.TanhNormal(x, 1.0, low=2.0, high=3.0),
        lambda x: td.TruncatedNormal(x, 1.0, 2.0, 3.0),
        lambda x: td.Uniform(x + 2, 9.0),
        lambda x: td.Beta(x + 2, 3.0),
        lambda x: td.Gamma(x + 2, 3.0),
    ],
)
def test_a_masked_loss_of_actions_padded_with_zero_is_that_of_the_episodes(build):
    x = torch.rand(5, 3, requires_grad=True)
    steps = td.TensorDict({"policy": build(x), "action": build(x).sample()}, shape=(5,))
    batch, mask = td.pad_sequence(steps.split([1, 4]))
    got = (batch["policy"].log_prob(batch["action"]).view(2, 4, -1).sum(-1) * mask).sum()
    want = build(x).log_prob(steps["action"]).sum()
    torch.testing.assert_close(got, want)
    torch.testing.assert_close(*(torch.autograd.grad(y, x, materialize_grads=True) for y in (got, want)))


def test_named_parameters_are_used_and_validated():
    s = td.TensorSet(policy=td.Normal(torch.ones(2), 3.0))
    added = s.pad(1, 0, {("policy", "scale"): 5})["policy"][2]
    assert (added.loc, added.scale) == (0, 5)
    with pytest.raises(ValueError, match=r"key 'policy'.*scale"):
        s.pad(1, 0, {"policy": {"scale": 0}})
    with pytest.raises(KeyError, match="probs"):
        s.pad(1, 0, {"policy": {"probs": 0.5}})


def test_a_transform_keeps_a_base_that_its_domain_holds():
    base = td.Uniform(torch.tensor([3.0, 4.0]), 5.0)
    d = td.TransformedDistribution(base, [td.AffineTransform(-2.0, 1.0), td.ExpTransform().inv])
    assert td.pad(d, 1).sample((20,)).isfinite().all()


class Ordered(td.TensorDistribution):
    first: td.Parameter = td.parameter(td.constraints.real)
    second: td.Parameter = td.parameter(td.constraints.real)

    def _check_values(self):
        self._require(self.first < self.second, "first", "first < second")


def test_a_family_with_a_condition_of_its_own_is_padded_with_a_real_row():
    d = Ordered(torch.tensor([3.0, 4.0]), 5.0)
    assert_same(td.pad(d, 1), d[[0, 1, 0]])
    with pytest.raises(ValueError, match="give valid pad values"):
        td.pad(d[:0], 1)
    assert td.pad(d[:0], 1, value={"second": 2}).second.tolist() == [2]


def test_forms_of_one_family_pad_together():
    items = [td.Bernoulli(probs=torch.tensor([0.2, 0.9])), td.Bernoulli(logits=torch.tensor([0.0]))]
    torch.testing.assert_close(td.pad_sequence(items)[0].probs, torch.tensor([[0.2, 0.9], [0.5, 0.5]]))


def test_padding_compiles_as_one_graph():
    def scores(x):
        steps = td.TensorSet(
            action=x, move=td.Uniform(x - 1, x + 2), pick=td.Categorical(logits=x), shape=(3,)
        )
        batch, mask = td.pad_sequence([steps.pad(1, 0, {"action": 0.5}), steps[:1]])
        return batch["move"].log_prob(batch["action"]), batch["pick"].entropy(), mask

    x = torch.rand(3, 2)
    torch.testing.assert_close(torch.compile(scores, fullgraph=True, backend="eager")(x), scores(x))

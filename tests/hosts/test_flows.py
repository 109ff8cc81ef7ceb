"""Conditional flows of zuko and Pyro as rows, against those libraries' own distributions."""

import copy
import pickle

import pytest
import torch
from torch.testing import assert_close

import tensordist as td
from tensordist.testing import check_distribution

zuko = pytest.importorskip("zuko")
pyro = pytest.importorskip("pyro")
layers = pyro.distributions.transforms
SIZE, CONTEXT = 3, 2


def of_zuko(kind):
    return lambda: getattr(zuko.flows, kind)(SIZE, CONTEXT, transforms=2, hidden_features=[8]).transform


def stack_of_pyro():
    parts = [layers.conditional_affine_coupling(SIZE, CONTEXT, [8]), layers.conditional_spline(SIZE, CONTEXT)]
    return pyro.distributions.conditional.ConditionalComposeTransformModule(parts, cache_size=1)


FLOWS = {
    **{kind: of_zuko(kind) for kind in ("MAF", "NSF", "NICE")},
    "autoregressive": lambda: layers.conditional_affine_autoregressive(SIZE, CONTEXT, [8]),
    "coupling": lambda: layers.conditional_affine_coupling(SIZE, CONTEXT, [8]),
    "spline": lambda: layers.conditional_spline(SIZE, CONTEXT),
    "stack": stack_of_pyro,
}


def noise(dtype=torch.float32):
    return td.Normal(torch.zeros(SIZE, dtype=dtype), 1.0, event_dims=1)


def flow_of(make, context, inverted=False):
    transform = td.ConditionalTransform(make, context)
    return td.TransformedDistribution(noise(), transform.inv if inverted else transform)


def gradients(total, leaves):
    return torch.autograd.grad(total.sum(), leaves, allow_unused=True, materialize_grads=True)


@pytest.mark.parametrize("inverted", [False, True])
@pytest.mark.parametrize("name", FLOWS)
def test_a_flow_is_its_librarys_own_and_has_rows(name, inverted):
    # As many rows as elements, so that mistaking one for the other raises no error.
    flow, context = FLOWS[name](), torch.randn(SIZE, CONTEXT, requires_grad=True)
    q, leaves = flow_of(flow, context, inverted), [context, *flow.parameters()]
    assert (q.shape, q.event_shape) == ((SIZE,), (SIZE,))
    z, log_probs = q.rsample_and_log_prob((2,))
    assert_close(q.log_prob(z), log_probs, atol=1e-4, rtol=1e-4)

    z, made = z.detach(), getattr(flow, "condition", flow)(context)
    base = noise().expand(SIZE).to_torch()
    theirs = torch.distributions.TransformedDistribution(base, [made.inv if inverted else made]).log_prob(z)
    assert_close(q.log_prob(z), theirs, atol=1e-4, rtol=1e-4)
    assert_close(gradients(q.log_prob(z), leaves), gradients(theirs, leaves), atol=1e-3, rtol=1e-3)
    assert_close(q.log_prob(z[0, 0]), q.log_prob(z[0, :1].expand(SIZE, SIZE)))
    assert_close(torch.stack([q[2], q[0]]).log_prob(z[0, [2, 0]]), theirs[0, [2, 0]], atol=1e-4, rtol=1e-4)
    assert check_distribution(q, laws=["shapes_and_dtypes", "generator", "batch_operations"])


@pytest.mark.parametrize("wrap", [lambda f: f, lambda f: lambda c: getattr(f, "condition", f)(c).inv])
@pytest.mark.parametrize("name", FLOWS)
def test_detaching_cuts_the_gradient_to_the_weights(name, wrap):
    flow, context = FLOWS[name](), torch.randn(4, CONTEXT, requires_grad=True)
    q = flow_of(wrap(flow), context)
    z = q.sample().requires_grad_()
    log_probs = q.detach().log_prob(z)
    *others, slope = gradients(log_probs, [context, *flow.parameters(), z])
    assert not any(gradient.any() for gradient in others)
    assert_close((log_probs, slope), (q.log_prob(z), *gradients(q.log_prob(z), [z])))
    assert any(gradient.any() for gradient in gradients(q.log_prob(z), list(flow.parameters())))


@pytest.mark.parametrize(
    "make", [lambda: zuko.flows.MAF(SIZE).transform(), lambda: layers.affine_autoregressive(SIZE)]
)
def test_an_unconditional_flow_detaches_too(make):
    q = td.TransformedDistribution(noise(), make())
    z = q.rsample().detach()
    assert q.log_prob(z).requires_grad and not q.detach().log_prob(z).requires_grad
    assert not q.detach().rsample().requires_grad
    assert_close(q.detach().log_prob(z), q.log_prob(z))


def test_a_layer_without_an_inverse_evaluates_its_own_samples():
    flow, context = layers.conditional_planar(SIZE, CONTEXT), torch.randn(4, CONTEXT)
    torch.manual_seed(1)
    z, log_probs = flow_of(flow, context).rsample_and_log_prob()
    torch.manual_seed(1)
    theirs = pyro.distributions.TransformedDistribution(
        noise().expand(4).to_torch(), [flow.condition(context)]
    )
    sample = theirs.rsample()
    assert_close((z, log_probs), (sample, theirs.log_prob(sample)))


@pytest.mark.parametrize("name", ["MAF", "coupling"])
def test_casts_copies_modules_and_sites(name):
    flow = FLOWS[name]()
    q = flow_of(flow, torch.randn(4, CONTEXT), inverted=True)
    z = q.sample()
    module = td.DistributionModule(q)
    for twin in (q.double(), copy.deepcopy(q), pickle.loads(pickle.dumps(q)), module(), q.to_pyro()):
        assert_close(twin.log_prob(z).float(), q.log_prob(z))
    assert next(flow.parameters()).dtype == torch.float32
    module().log_prob(z).sum().backward()
    assert sum(x.grad is not None for x in module.parameters()) == 2 + len(list(flow.parameters()))
    assert all(x.grad is None for x in flow.parameters())
    with pytest.raises(td.MismatchError, match="make"):
        torch.stack([q, flow_of(FLOWS[name](), q.transforms[0].inv.context, inverted=True)])


def affine(context):
    return td.AffineTransform(context[..., 0], context[..., 1].exp())


def test_known_transforms_keep_their_mathematics():
    context = torch.randn(4, 2, dtype=torch.float64)
    transform = td.ConditionalTransform(affine, context)
    q = td.TransformedDistribution(td.Normal(0.0, 1.0), transform)
    same = td.Normal(context[:, 0], context[:, 1].exp())
    assert_close(
        (q.mean, q.entropy(), q.cdf(0.3), q.icdf(0.1)),
        (same.mean, same.entropy(), same.cdf(0.3), same.icdf(0.1)),
    )
    assert_close(td.kl_divergence(q, same.flip(0)), td.kl_divergence(same, same.flip(0)))
    assert_close(transform.inv[1:](transform(torch.tensor(0.5))[1:]), torch.full((3,), 0.5).double())
    assert check_distribution(q[:2], num_samples=4000)


def test_a_shared_flow_leaves_the_kl_of_the_bases():
    transform = td.ConditionalTransform(FLOWS["MAF"](), torch.randn(4, CONTEXT))
    other = td.Normal(torch.ones(SIZE), 2.0, event_dims=1)
    p, q = (td.TransformedDistribution(base, transform) for base in (noise(), other))
    assert_close(td.kl_divergence(p, q), td.kl_divergence(noise(), other).expand(4))
    assert not td.has_kl(p, q.flip(0))


class Shift(torch.nn.Linear):
    def forward(self, context):
        return td.AffineTransform(super().forward(context), 2.0)


def test_it_compiles():
    make, context, z = Shift(CONTEXT, SIZE), torch.randn(4, CONTEXT), torch.randn(3, SIZE)

    def work(context, z):
        return flow_of(make, context)[1:].log_prob(z)

    assert_close(torch.compile(work, backend="eager", fullgraph=True)(context, z), work(context, z))


def test_errors():
    context = torch.randn(4, CONTEXT)
    for error, words, work in (
        (TypeError, "only the transform", lambda: flow_of(zuko.flows.MAF(SIZE, CONTEXT), context)),
        (TypeError, "for a context", lambda: td.ConditionalTransform(td.ExpTransform(), context)),
        (TypeError, "make must be", lambda: td.ConditionalTransform(3, context)),
        (td.MismatchError, "context needs", lambda: td.ConditionalTransform(affine, 1.0)),
        (ValueError, "event_dim", lambda: td.ConditionalTransform(affine, context, event_dim=-1)),
    ):
        with pytest.raises(error, match=words):
            work()


@pytest.mark.parametrize("context", [0, 5])
def test_a_detached_clone_is_a_snapshot(context):
    flow = zuko.flows.MAF(features=3, context=context).transform
    transform = td.ConditionalTransform(flow, torch.randn(8, 5)) if context else flow()
    q = td.TransformedDistribution(td.Normal(torch.zeros(3), 1.0, event_dims=1), transform.inv)
    z, snapshot = q.sample(), q.detach().clone()
    before = q.log_prob(z).detach()
    for weight in flow.parameters():
        weight.data.add_(0.01)
    assert not torch.allclose(q.log_prob(z), before)
    torch.testing.assert_close(snapshot.log_prob(z), before)

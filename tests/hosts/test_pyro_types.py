"""What Pyro decides by a distribution's type, and masked observations."""

import math

import pytest
import torch
from torch.testing import assert_close

import tensordist as td
from tests.hosts.test_pyro_families import cases, dist, has_pyro_twin, poutine, pyro, pyro_twin

reparam, autoguide = pytest.importorskip("pyro.infer.reparam"), pytest.importorskip("pyro.infer.autoguide")


def inner(fn):
    return fn.base_dist if isinstance(fn, dist.Independent) else fn


def auxiliary_sites(fn):
    pyro.clear_param_store()
    trace = poutine.trace(reparam.AutoReparam()(lambda: pyro.sample("z", fn))).get_trace()
    return {name: site["value"].shape for name, site in trace.nodes.items() if site["type"] == "sample"}


@cases(has_pyro_twin)
def test_pyro_takes_an_adapter_for_its_own_class(case):
    d = case.build()
    ours, theirs = d.to_pyro(), pyro_twin(d)
    assert isinstance(inner(ours), type(inner(theirs)))
    assert auxiliary_sites(ours) == auxiliary_sites(theirs)


@cases(lambda d: all(isinstance(leaf, torch.Tensor) for leaf in d.params.values()))
def test_infer_shapes(case):
    fn = inner(case.build().to_pyro())
    shapes = {name: leaf.shape for name, leaf in fn.distribution.params.items()}
    declared = fn.family._declared
    settings = {
        name: () for name, value in fn.distribution._static.items() if value is not declared[name].default
    }
    shapes |= settings
    if settings and fn.family is not td.Multinomial:
        with pytest.raises(NotImplementedError, match="depend on the value of"):
            type(fn).infer_shapes(**shapes)
    else:
        assert type(fn).infer_shapes(**shapes) == (fn.batch_shape, fn.event_shape)


def test_a_log_normal_is_reparameterised_as_its_normal():
    loc, config = torch.tensor([0.5, 1.0]), {"z": reparam.TransformReparam()}
    model = poutine.reparam(lambda: pyro.sample("z", td.LogNormal(loc, 2.0, event_dims=1).to_pyro()), config)
    sites = poutine.trace(model).get_trace().nodes
    base = sites["z_base"]
    assert_close(sites["z"]["value"], base["value"].exp())
    assert_close(base["fn"].log_prob(base["value"]), dist.Normal(loc, 2.0).log_prob(base["value"]).sum())


def test_gumbel_softmax_reparam_needs_one_temperature():
    def value(fn):
        torch.manual_seed(0)
        return poutine.reparam(lambda: pyro.sample("z", fn), {"z": reparam.GumbelSoftmaxReparam()})()

    logits, half = torch.randn(2, 2), torch.tensor(0.5)
    ours = td.RelaxedOneHotCategorical(half, logits=logits).to_pyro()
    assert_close(value(ours), value(dist.RelaxedOneHotCategorical(half, logits=logits)))
    with pytest.raises(AssertionError):
        value(td.RelaxedOneHotCategorical(torch.tensor([0.5, 2.0]), logits=logits).to_pyro())


@pytest.mark.parametrize("name", ["Bernoulli", "Categorical", "OneHotCategorical"])
def test_auto_discrete_parallel(name):
    def loss(make):
        def model():
            z = pyro.sample("z", make(probs=torch.tensor(0.3 if name == "Bernoulli" else [0.7, 0.3])))
            pyro.sample(
                "x", dist.Normal(z[..., 1] if "OneHot" in name else z.float(), 1.0), obs=torch.ones(())
            )

        pyro.clear_param_store()
        elbo = pyro.infer.TraceEnum_ELBO(max_plate_nesting=0)
        svi = pyro.infer.SVI(model, autoguide.AutoDiscreteParallel(model), pyro.optim.Adam({"lr": 0.1}), elbo)
        return [svi.step() for _ in range(3)]

    assert loss(lambda probs: getattr(td, name)(probs=probs).to_pyro()) == pytest.approx(
        loss(getattr(dist, name))
    )


def test_pyros_composites_and_conjugates():
    def parts(make):
        normal, x = make("Normal", torch.zeros(2), 1.0), torch.tensor([[0.5, 1.0], [2.0, 0.0]])
        mixture = dist.MixtureSameFamily(make("Categorical", torch.tensor([0.2, 0.8])), normal)
        full = make("MultivariateNormal", torch.ones(2), 2 * torch.eye(2))
        chain = dist.GaussianHMM(full, torch.eye(2), normal.to_event(1), torch.eye(2), full, duration=2)
        updated, log_normalizer = make("Beta", 2.0, 3.0).conjugate_update(make("Beta", 4.0, 1.0))
        return mixture.log_prob(x), chain.log_prob(x), updated.mean, log_normalizer

    assert_close(
        parts(lambda name, *x: getattr(td, name)(*x).to_pyro()),
        parts(lambda name, *x: getattr(dist, name)(*x)),
    )
    with pytest.raises(NotImplementedError, match="no conjugate_update"):
        td.Normal(0.0, 1.0).to_pyro().conjugate_update(dist.Normal(0.0, 1.0))


def by_method(fn, mask, value):
    pyro.sample("x", fn.mask(mask), obs=value)


def by_handler(fn, mask, value):
    with poutine.mask(mask=mask):
        pyro.sample("x", fn, obs=value)


def by_both(fn, mask, value):
    by_handler(fn.mask(torch.ones_like(mask)), mask, value)


def log_joint(observe, fn, mask, value):
    def model():
        with pyro.plate_stack("plate", value.shape[: value.ndim - fn.event_dim]):
            observe(fn, mask, value)

    return poutine.trace(model).get_trace().log_prob_sum()


@pytest.mark.parametrize("observe", [by_method, by_handler, by_both])
@pytest.mark.parametrize("validate", [True, False])
def test_a_masked_observation_of_nan(observe, validate):
    loc, mask = torch.zeros((), requires_grad=True), torch.tensor([True, False])
    fn = td.Normal(loc, 1.0, validate).to_pyro()
    assert torch.autograd.grad(log_joint(observe, fn, mask, torch.tensor([2, math.nan])), loc) == (2,)
    if validate:
        with pytest.raises(ValueError, match="support"):
            log_joint(observe, fn, ~mask, torch.tensor([2, math.nan]))


@cases()
def test_a_masked_observation_of_any_family(case):
    d = case.build().detach().clone().requires_grad_()
    value, leaves = d.sample((2,)), [x for _, x in d._tensors() if x.requires_grad]
    expected = d.log_prob(value[0].clone()).sum()
    value[1] = math.nan if value.is_floating_point() else -100
    got = log_joint(by_handler, d.to_pyro(), torch.tensor([True, False]).view(2, *[1] * d.ndim), value)
    assert_close(got, expected)
    if expected.requires_grad:
        slopes = (torch.autograd.grad(x, leaves, materialize_grads=True) for x in (got, expected))
        assert_close(*slopes, equal_nan=True)

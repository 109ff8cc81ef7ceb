"""Users' own wrappers and transforms: `component()`, `shared()` and `TensorTransform`."""

import pickle

import pytest
import torch
import torch.distributions as D
from torch import nn
from torch.testing import assert_close

import tensordist as td
from tensordist import Parameter, constraints, parameter
from tests.particular.test_composite import OPERATIONS, Unknown


class Tempered(td.TensorDistribution):
    base: td.TensorDistribution = td.component()
    power: Parameter = parameter(constraints.positive, default=1.0)

    def _rsample(self, shape, generator):
        return self.base.rsample(self._sample_shape(shape), generator)

    def _log_prob(self, value):
        return self.power * self.base.log_prob(value)


class Regression(td.TensorDistribution):
    features: Parameter = parameter(constraints.real_vector, 1)
    model: object = td.shared()
    _support = constraints.real

    def _mean(self):
        is_tensor = isinstance(self.model, torch.Tensor)
        return self.features @ self.model if is_tensor else self.model(self.features).squeeze(-1)


class Stretch(td.TensorTransform):
    scale: Parameter = parameter(constraints.positive)
    shift: Parameter = parameter(constraints.real, default=0.0)
    domain = codomain = constraints.real
    sign = 1

    def _call(self, x):
        return self.shift + self.scale * x

    def _inverse(self, y):
        return (y - self.shift) / self.scale

    def log_abs_det_jacobian(self, x, y):
        return self.scale.log().expand(y.shape)


class Coupling(td.TensorTransform):
    context: Parameter = parameter(constraints.real_vector, 1)
    network: nn.Module = td.shared()
    domain = codomain = constraints.real_vector

    def _call(self, x):
        return x + self.network(self.context)

    def _inverse(self, y):
        return y - self.network(self.context)

    def log_abs_det_jacobian(self, x, y):
        return y.new_zeros(y.shape[:-1])


@pytest.mark.parametrize("lib", [td, D])
def test_a_wrapper_has_its_components_event_dtype_and_support(lib):
    d = Tempered(lib.Dirichlet(torch.ones(4, 3).double()), 2.0)
    assert (d.shape, d.event_shape, d.dtype, d.support) == ((4,), (3,), torch.float64, constraints.simplex)
    x = d.sample((2,))
    assert_close(d[1:].log_prob(x[:, 1:]), 2 * D.Dirichlet(torch.ones(3, 3).double()).log_prob(x[:, 1:]))
    with pytest.raises(ValueError, match="support"):
        d.log_prob(2 * x)


def test_a_component_takes_the_parameters_dtype_and_rows():
    d = Tempered(td.Normal(0.0, 1.0), torch.ones(3).double())
    assert (d.base.shape, d.base.dtype) == ((3,), torch.float64)
    with pytest.raises(TypeError, match="base must be a distribution"):
        Tempered(torch.ones(3))


def test_a_component_of_an_unknown_class_is_held_whole():
    d = Tempered(Unknown(torch.zeros(3)), 2.0)
    x = d.rsample((2,))
    assert_close(d.log_prob(x), 2 * D.Laplace(0.0, 1.0).log_prob(x))


MODELS = [lambda: torch.randn(3, requires_grad=True), lambda: nn.Linear(3, 1)]


def weights_of(model):
    return model if isinstance(model, torch.Tensor) else model.weight


@pytest.mark.parametrize("make", MODELS, ids=["tensor", "module"])
def test_a_shared_object_follows_no_rows_and_is_never_changed(make):
    model = make()
    d = Regression(torch.randn(4, 3), model)
    for op in OPERATIONS:
        assert op(d).model is model
        assert_close(op(d).mean, op(d.mean))
    assert d[0].mean.requires_grad and not d.detach().mean.requires_grad
    wide = d.double().mean
    assert_close(wide.float(), d.mean)
    assert_close(*(torch.autograd.grad(x.sum(), weights_of(model)) for x in (wide, d.mean)))
    assert weights_of(model).dtype is torch.float32 and weights_of(model).requires_grad
    assert_close(pickle.loads(pickle.dumps(d)).mean, d.mean)


@pytest.mark.parametrize("make", MODELS, ids=["tensor", "module"])
def test_joining_needs_the_same_shared_object(make):
    d = Regression(torch.randn(4, 3), make())
    assert not torch.cat([d.detach(), d.detach()]).mean.requires_grad
    for other in (Regression(d.features, make()), d.detach(), d.double()):
        with pytest.raises(td.MismatchError, match="model"):
            torch.stack([d, other])


def test_a_shared_tensor_is_saved_and_a_module_is_refused(tmp_path):
    d = Regression(torch.randn(4, 3), torch.randn(3))
    td.save(td.TensorDict(a=d, b=d.flip(0)), tmp_path / "d")
    loaded = td.load(tmp_path / "d")
    assert_close(torch.cat([loaded["a"], loaded["b"]]).mean, torch.cat([d.mean, d.mean.flip(0)]))
    with pytest.raises(TypeError, match="Linear"):
        td.save(Regression(d.features, nn.Linear(3, 1)), tmp_path / "d")


def test_weights_in_a_closure_are_not_silently_left_attached():
    layer = nn.Linear(3, 1)
    d = Regression(torch.randn(4, 3), lambda x: layer(x))
    assert not d.detach().mean.requires_grad and d.mean.requires_grad
    assert d.double().mean.dtype == torch.float64 and layer.weight.dtype == torch.float32
    scope = {"layers": [layer]}
    exec("def first(x): return layers[0](x)\ndef model(x): return [first(x) for _ in 'a'][0]", scope)
    assert not Regression(d.features, scope["model"]).detach().mean.requires_grad
    layer.__deepcopy__ = lambda memo: layer
    with pytest.raises(TypeError, match="cannot detach"):
        d.detach()
    del layer.__deepcopy__
    assert not Regression(d.features, layer.forward).detach().mean.requires_grad


@pytest.mark.parametrize("make", MODELS, ids=["tensor", "module"])
def test_a_module_trains_its_own_copy_of_a_shared_object(make):
    model = make()
    module = td.DistributionModule(Regression(torch.randn(4, 3), model), ["model"])
    before = module().mean
    before.sum().backward()
    torch.optim.SGD(module.parameters(), 0.1).step()
    assert module().mean.sum() < before.sum() and weights_of(model).grad is None


CHAINS = {
    "rows": lambda: [Stretch(torch.rand(4, 1) + 0.5, torch.randn(2))],
    "inverse": lambda: [Stretch(torch.rand(4, 2) + 0.5).inv, D.ExpTransform()],
    "inside torch's": lambda: [
        D.ComposeTransform([Stretch(torch.rand(4, 1) + 0.5), D.TanhTransform()]).inv.inv
    ],
    "vectors": lambda: [Coupling(torch.randn(4, 3), NETWORK).inv],
}
NETWORK = nn.Linear(3, 2)


@pytest.mark.parametrize("name", CHAINS)
def test_a_transform_with_rows_obeys_the_one_law(name):
    base, chain = D.Normal(torch.zeros(4, 2), 0.5), CHAINS[name]()
    d, other = td.TransformedDistribution(base, chain), td.TransformedDistribution(base, CHAINS[name]())
    x, y = d.sample(), other.sample()
    log_probs = D.TransformedDistribution(base, chain).log_prob(x)
    for op in OPERATIONS:
        assert_close(op(d).log_prob(op(x)), op(log_probs))
    assert_close(torch.stack([d, other]).log_prob(torch.stack([x, y]))[1], other.log_prob(y))
    assert_close(torch.vmap(lambda row, value: row.log_prob(value))(d, x), log_probs)
    assert_close(
        torch.compile(lambda d, x: d[1:].log_prob(x[1:]), fullgraph=True, backend="eager")(d, x),
        log_probs[1:],
    )
    assert_close(td.DistributionModule(d)().log_prob(x), log_probs)
    assert not d.detach().log_prob(x).requires_grad
    assert not td.kl_divergence(d, d.detach()).any() and not td.has_kl(d, other)
    assert td.pad(d, 1).sample().isfinite().all()
    d = d.detach().clone()
    d[1] = other[0].detach()
    assert_close(d[1].log_prob(y[0]), other.log_prob(y)[0])


def test_a_transform_with_rows_widens_the_batch_maps_the_support_and_is_saved(tmp_path):
    d = td.TransformedDistribution(td.Exponential(1.0), Stretch(2.0, torch.tensor([1.0, 5.0])))
    td.save(d, tmp_path / "d")
    assert td.load(tmp_path / "d").icdf(0.0).tolist() == [1, 5]
    with pytest.raises(ValueError, match="support"):
        d.log_prob(2.0)
    with pytest.raises(ValueError, match="scale"):
        Stretch(-1.0)


class Window(td.TensorDistribution):
    start: Parameter = parameter(constraints.real)
    stop: Parameter = parameter(constraints.real, above="start")
    focus: Parameter = parameter(constraints.positive, trained=False, pad=7.0)


def test_declarations_order_train_and_pad_under_any_names():
    with pytest.raises(ValueError, match="start < stop"):
        Window(1.0, 1.0, 1.0)
    d = Window(torch.zeros(2), 1.0, 2.0)
    added = td.pad(d, 1)[2]
    assert (added.start, added.stop, added.focus) == (0, 1, 7)
    module = td.DistributionModule(d)
    assert [name for name, _ in module.named_buffers()] == ["focus"]
    (module().stop - module().start).sum().backward()
    torch.optim.SGD(module.parameters(), 100.0).step()
    assert (module().start < module().stop).all()


def test_half_precision_keeps_a_users_samples_inside_and_its_atoms():
    class Tiny(td.TensorDistribution):
        width: Parameter = parameter(constraints.nonnegative)
        _support = constraints.nonnegative

        def _sample(self, shape, generator):
            return self.width * 1e-20

    assert (Tiny(torch.tensor([0.0, 1.0]).half()).sample() > 0).tolist() == [False, True]

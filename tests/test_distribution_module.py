import copy
import io
import math

import pytest
import torch
from torch import nn
from torch.distributions import constraints
from torch.testing import assert_close

import tensordist as td
from tests.cases import ORDINARY
from tests.cases.table import Case, t

INF = math.inf
ON_AN_END = [
    Case("masked-logits", lambda: td.Categorical(logits=t([0, -INF, 1], [-INF, -INF, 2]))),
    Case("zero-probs", lambda: td.OneHotCategorical(t([0.5, 0, 0.5], [0, 0, 1]))),
    Case("sure-coins", lambda: td.Bernoulli(t(0, 0.3, 1))),
    Case("sure-success", lambda: td.Geometric(t(0.3, 1))),
    Case("zero-rate", lambda: td.Poisson(t(0, 2))),
    Case("open-bounds", lambda: td.TruncatedNormal(0, 1, t(-INF, 1, -INF, -2), t(INF, INF, -1, 3))),
]
every_family = pytest.mark.parametrize("case", ORDINARY + ON_AN_END, ids=str)


def names(tensors):
    return [name for name, _ in tensors]


def step(module, optimiser, value):
    optimiser.zero_grad()
    loss = -module().log_prob(value).mean()
    loss.backward()
    optimiser.step()
    return loss.item()


def scramble(module, size):
    with torch.no_grad():
        for free in module.parameters():
            free.copy_(size * torch.randn_like(free))


@every_family
@pytest.mark.parametrize("trainable", [True, False])
def test_it_gives_the_distribution_back(case, trainable):
    d = case.build()
    module, value = td.DistributionModule(d, trainable), d.sample((4,))
    held = module()
    assert (type(held), held.shape, held.event_shape) == (type(d), d.shape, d.event_shape)
    assert_close(held.log_prob(value), d.log_prob(value))
    assert bool(list(module.parameters())) == (trainable and "training" not in case.without)


@pytest.mark.parametrize(
    "case", [case for case in ORDINARY + ON_AN_END if "training" not in case.without], ids=str
)
def test_steps_with_weight_decay_keep_everything_finite(case):
    d = case.build()
    module = td.DistributionModule(d)
    optimiser = torch.optim.Adam(module.parameters(), 0.1, weight_decay=0.1)
    for _ in range(2):
        held = module()
        optimiser.zero_grad()
        scores = held.log_prob(held.sample((4,)))
        assert scores.isfinite().all()
        if scores.requires_grad:  # A Delta's score does not depend on its place.
            scores.sum().backward()
        optimiser.step()
    assert all(free.isfinite().all() for free in module.parameters())
    assert_close(dict(d._tensors()), dict(case.build()._tensors()))


@every_family
@pytest.mark.parametrize("dtype", [torch.float16, torch.float32, torch.float64])
def test_any_step_leaves_it_valid(case, dtype):
    module = td.DistributionModule(case.build()).to(dtype)
    for size in (10, 1e4):
        scramble(module, size)
        assert module().dtype == dtype  # The call validates.


@every_family
def test_copies_and_files(case):
    module = td.DistributionModule(case.build())
    scramble(module, 0.3)
    whole, state = io.BytesIO(), io.BytesIO()
    torch.save(module, whole)
    torch.save(module.state_dict(), state)
    fresh = td.DistributionModule(case.build())
    fresh.load_state_dict(torch.load(io.BytesIO(state.getvalue())))
    twins = [fresh, copy.deepcopy(module), torch.load(io.BytesIO(whole.getvalue()), weights_only=False)]
    value = module().sample()
    expected = module().log_prob(value)
    scramble(module, 1)
    for twin in twins:
        assert_close(twin().log_prob(value), expected)
    assert module.to("meta")().device.type == "meta"


@pytest.mark.parametrize(
    ("start", "truth"),
    [
        (td.Gamma(1.0, 1.0), td.Gamma(3.0, 0.5)),
        (td.Categorical(torch.ones(3)), td.Categorical(torch.tensor([0.1, 0.2, 0.7]))),
        (
            td.MultivariateNormal(torch.zeros(2), torch.eye(2)),
            td.MultivariateNormal(torch.ones(2), torch.tensor([[2.0, -1.0], [-1.0, 1.0]])),
        ),
        (td.Uniform(-5.0, 5.0), td.Uniform(1.0, 2.0)),
    ],
    ids=lambda d: type(d).__name__,
)
def test_it_learns_a_law(start, truth):
    module = td.DistributionModule(start)
    optimiser = torch.optim.Adam(module.parameters(), 0.1, betas=(0.8, 0.9))
    schedule = torch.optim.lr_scheduler.ExponentialLR(optimiser, 0.985)
    for _ in range(300):
        d = module()
        gap = (d.mean - truth.mean).square() + (d.stddev - truth.stddev).square()
        optimiser.zero_grad()
        (gap if isinstance(d, td.Uniform) else td.kl_divergence(truth, d)).backward()
        optimiser.step()
        schedule.step()
    assert_close(
        (module().mean, module().stddev), (truth.mean, truth.stddev), rtol=0.02, atol=0, equal_nan=True
    )


def test_keys_read_like_the_tree():
    parts = td.Normal(torch.zeros(2), 1.0)
    joint = td.Joint(
        {
            "type": td.Categorical(torch.ones(3), mask=torch.tensor([True, False, True])),
            "arm": {"tries": td.Binomial(5, 0.5), "a.b": td.TanhNormal(0.0, 1.0, -2.0, 2.0)},
            "mix": td.MixtureSameFamily(td.Categorical(logits=torch.zeros(2)), parts),
        }
    )
    module = td.DistributionModule(joint)
    assert names(module.named_parameters()) == [
        *("type_.logits", "arm.tries.logits", "arm.a_b.loc", "arm.a_b.log_scale"),
        *("mix.component_distribution.loc", "mix.component_distribution.log_scale"),
        "mix.mixture_distribution.logits",
    ]
    assert names(module.named_buffers()) == [
        "type_.mask",
        "arm.tries.total_count",
        "arm.a_b.low",
        "arm.a_b.high",
    ]
    assert list(module()["arm"].keys()) == ["tries", "a.b"]
    assert module.double().type_.mask.dtype == torch.bool


@pytest.mark.parametrize(
    ("trainable", "expected"),
    [
        (True, ["base_dist.loc", "base_dist.log_scale"]),
        ("base_dist.scale", ["base_dist.log_scale"]),
        (["base_dist", "transforms.0.loc"], ["transforms_0_loc", "base_dist.loc", "base_dist.log_scale"]),
        ([], []),
    ],
)
def test_trainable_names_what_to_train(trainable, expected):
    d = td.TransformedDistribution(td.Normal(0.0, 1.0), td.AffineTransform(t(1, 2), t(3, 4)))
    module = td.DistributionModule(d, trainable)
    assert names(module.named_parameters()) == expected
    assert_close(module().mean, d.mean)


def test_a_default_is_trained_only_when_named():
    assert names(td.DistributionModule(td.StudentT(3.0)).named_parameters()) == ["log_df"]
    assert names(td.DistributionModule(td.StudentT(3.0), "scale").named_parameters()) == ["log_scale"]
    module = td.DistributionModule(td.Categorical(torch.ones(3), unimix=0.1), "unimix")
    assert_close(module().unimix, torch.tensor(0.1))
    scramble(module, 1e4)
    assert 0 < module().unimix < 1


@pytest.mark.parametrize("trainable", [["low"], ["high"], ["low", "high"]])
@pytest.mark.parametrize(
    "d",
    [
        td.Uniform(torch.tensor([0.0, 1e4]), 2e4),
        td.Uniform(-1.0, torch.tensor([[0.0], [3.0]]).expand(2, 3)),
        td.TanhNormal(torch.zeros(2), 1.0),
        ON_AN_END[-1].build(),
    ],
    ids=["shared-high", "shared-low", "defaults", "infinite"],
)
def test_named_bounds_move_and_never_cross(d, trainable):
    module = td.DistributionModule(d, trainable)
    width = (d.high - d.low).nan_to_num(posinf=0).max().item()  # A bound is rounded as its distance is.
    assert_close((module().low, module().high), (d.low, d.high), rtol=0, atol=1e-6 * width)
    module().rsample().sum().backward()
    assert all(free.grad.isfinite().all() and free.grad.any() for free in module.parameters())
    for size in (1, 30, 1e6, 1e6, 1e6):
        scramble(module, size)
        low, high = module().low, module().high
        assert (low < high).all()
        assert torch.equal(low.isinf(), d.low.isinf()) and torch.equal(high.isinf(), d.high.isinf())


def test_an_entry_on_an_end_stays_there():
    module = td.DistributionModule(td.Bernoulli(t(0, 0.3, 1)))
    step(module, torch.optim.SGD(module.parameters(), 1.0, weight_decay=0.1), t(0, 1, 1))
    first, middle, last = module().probs
    assert (first, last) == (0, 1)
    assert middle > 0.3


def test_a_broadcast_parameter_stays_shared_unless_cloned():
    d = td.MultivariateNormal(torch.zeros(5, 4, 2), torch.eye(2).repeat(5, 1, 1, 1))
    assert td.DistributionModule(d).unconstrained_scale_tril.shape == (5, 1, 2, 2)
    assert td.DistributionModule(d.clone()).unconstrained_scale_tril.shape == (5, 4, 2, 2)
    coins = td.Categorical(torch.ones(()).expand(7, 3))
    assert td.DistributionModule(coins).logits.shape == (3,)


def test_it_converts_torchs_classes_and_holds_empty_and_meta_batches():
    assert type(td.DistributionModule(torch.distributions.Beta(1.0, 2.0))()) is td.Beta
    assert td.DistributionModule(td.Normal(torch.zeros(0, 2), 1.0))().sample().shape == (0, 2)
    assert td.DistributionModule(td.Gamma(1.0, 1.0, device="meta"))().rate.is_meta


class Custom(td.TensorDistribution):
    weights: td.Parameter = td.parameter(constraints.simplex, 1)
    slope: td.Parameter = td.parameter(constraints.less_than(2.0))
    angle: td.Parameter = td.parameter(constraints.interval(-1.0, 3.0))
    other: td.Parameter = td.parameter(constraints.dependent, default=None)


def test_a_users_family_is_trained_by_its_declarations():
    d = Custom(t(0.2, 0.8), -1.0, 2.5)
    module = td.DistributionModule(d)
    assert_close(module().params.to_dict(), d.params.to_dict())
    scramble(module, 1e4)
    assert module().slope < 2 and -1 < module().angle < 3


class Shift(td.Transform):
    domain = codomain = constraints.real

    def __init__(self):
        super().__init__()
        self.by = torch.ones(())


@pytest.mark.parametrize(
    ("d", "trainable", "error", "message"),
    [
        (torch.zeros(3), True, TypeError, "must be a distribution"),
        (td.Normal(0.0, 1.0), None, TypeError, "bool or a list of names"),
        (td.Normal(0.0, 1.0), ["sigma"], ValueError, r"'sigma', but Normal has \['loc', 'scale'\]"),
        (td.Binomial(3, 0.5), ["total_count"], TypeError, "total_count, which is discrete"),
        (td.Categorical(torch.ones(2)), ["mask"], TypeError, "mask, which is discrete"),
        (td.TwoHot(torch.zeros(2), torch.arange(2.0)), ["bins"], TypeError, "cannot keep bins valid"),
        (td.Normal(0.0, -1.0, validate_args=False), True, ValueError, "cannot train scale"),
        (Custom(t(0.2, 0.8), -1.0, 2.5, 1.0), True, TypeError, "cannot keep other valid"),
        (td.TransformedDistribution(td.Normal(0.0, 1.0), Shift()), False, TypeError, "inside Shift"),
    ],
)
def test_bad_input_is_named(d, trainable, error, message):
    with pytest.raises(error, match=message):
        td.DistributionModule(d, trainable)


def test_a_parameter_that_has_become_nan_is_named():
    module = td.DistributionModule(td.Normal(0.0, 1.0))
    nn.init.constant_(module.log_scale, math.nan)
    with pytest.raises(ValueError, match="scale"):
        module()


COMPILED = (
    "Normal",
    "Uniform",
    "Joint",
    "MixtureSameFamily",
    "TransformedDistribution-affine",
    "masked-logits",
)


@pytest.mark.parametrize("case", [case for case in ORDINARY + ON_AN_END if case.name in COMPILED], ids=str)
def test_it_compiles_once_and_follows_its_parameters(case):
    torch.compiler.reset()
    module, graphs = td.DistributionModule(case.build()), []

    def backend(graph, inputs):
        graphs.append(graph)
        return graph

    score = torch.compile(lambda value: module().log_prob(value), fullgraph=True, backend=backend)
    for _ in range(2):
        scramble(module, 0.3)
        value = module().sample()
        assert_close(score(value), module().log_prob(value))
    assert len(graphs) == 1
    whole = torch.compile(module, fullgraph=True, backend="eager")
    assert_close(whole().log_prob(value), module().log_prob(value))


def test_functional_call_reaches_the_parameters():
    module = td.DistributionModule(td.Normal(0.0, 1.0))
    entropy = torch.func.grad(lambda free: torch.func.functional_call(module, free, ()).entropy())
    assert entropy({"log_scale": torch.tensor(2.0)})["log_scale"] == pytest.approx(1)


def test_the_repr_tells_what_is_trained():
    module = td.DistributionModule(td.Normal(torch.zeros(3), 1.0), trainable=["loc"])
    assert repr(module) == "DistributionModule(Normal, loc=(3,), fixed scale=())"

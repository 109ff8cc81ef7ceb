"""The public kit catches families that are wrong on purpose."""

import math

import pytest
import torch

import tensordist as td
from tensordist.testing import LAWS, check_distribution, to_scipy


def altered(family, formula, change):
    def wrong(self, *arguments):
        return change(self, getattr(family, formula)(self, *arguments))

    return type(f"Wrong{family.__name__}", (family,), {formula: wrong})


def normal(formula, change):
    return altered(td.Normal, formula, change)(torch.tensor([0.5, -1.0]), torch.tensor([1.0, 2.0]))


def forgetful(self, shape, generator):
    return self.loc + self.scale * torch.randn(shape)


def lacking(*formulas, **changed):
    gone = {name: getattr(td.TensorDistribution, name) for name in formulas}
    return type("Sparse", (td.Normal,), gone | changed)(0.5, 2.0)


def with_shared_noise(family, *parameters):
    def first_row_only(self, shape, generator):
        return family._sample(self, shape, generator)[..., :1].expand(shape)

    return type("Shared", (family,), {"_sample": first_row_only})(*parameters)


def uncorrelated(d, x):
    return torch.stack([x[..., 0], x[..., 1].roll(1, 0)], -1)


FAULTS = {
    "noise shared by rows": ("independent_rows", lambda: with_shared_noise(td.Normal, 0.0, 1.0)),
    "a coin shared by rows": ("independent_rows", lambda: with_shared_noise(td.Bernoulli, 0.9)),
    "right marginals without their correlation": (
        "sampler_fit",
        lambda: altered(td.MultivariateNormal, "_rsample", uncorrelated)(torch.zeros(2), torch.eye(2) + 1),
    ),
    "a mean that does not exist": (
        "moments",
        lambda: altered(td.Pareto, "_mean", lambda d, x: d.alpha / (d.alpha - 1))(1.0, 0.7),
    ),
    "a variance that does not exist": (
        "moments",
        lambda: altered(td.StudentT, "_variance", lambda d, x: d.df / (2 - d.df))(1.5),
    ),
    "a variance without a mean": ("moments", lambda: lacking("_mean", _variance=lambda d: d.scale)),
    "a quantile without a cdf": (
        "quantiles",
        lambda: lacking("_cdf", "_log_cdf", "_survival", "_log_survival", _icdf=lambda d, p: d.loc + p),
    ),
    "a lost constant": ("normalisation", lambda: normal("_log_prob", lambda d, x: x + 1e-4)),
    "a wide sampler": ("sampler_fit", lambda: normal("_rsample", lambda d, x: d.loc + 1.1 * (x - d.loc))),
    "clipped tails": (
        "sampler_fit",
        lambda: normal("_rsample", lambda d, x: x.clamp(max=d.loc + 2 * d.scale)),
    ),
    "a shifted mean": ("moments", lambda: normal("_mean", lambda d, x: x + 1e-3)),
    "a scale for a variance": ("moments", lambda: normal("_variance", lambda d, x: x.sqrt())),
    "a false infinity": ("moments", lambda: normal("_variance", lambda d, x: x * math.inf)),
    "entropy in bits": ("entropy", lambda: normal("_entropy", lambda d, x: x / math.log(2))),
    "a shifted mode": ("mode", lambda: normal("_mode", lambda d, x: x + 0.01)),
    "a skewed cdf": ("cdf", lambda: normal("_cdf", lambda d, x: x**1.001)),
    "a clamped quantile": (
        "quantiles",
        lambda: normal("_icdf", lambda d, x: x.clamp(min=d.loc - 5 * d.scale)),
    ),
    "a detached score": ("gradients", lambda: normal("_log_prob", lambda d, x: x.detach())),
    "a detached draw": ("pathwise_gradient", lambda: normal("_rsample", lambda d, x: x.detach())),
    "a score of the batch": ("batch_operations", lambda: normal("_log_prob", lambda d, x: x + d.loc.sum())),
    "an overflow": ("own_samples", lambda: normal("_rsample", lambda d, x: x.masked_fill(x > 4, math.inf))),
    "a widened dtype": ("shapes_and_dtypes", lambda: normal("_entropy", lambda d, x: x.double())),
    "an exception": ("entropy", lambda: normal("_entropy", lambda d, x: 1 / 0)),
    "the global generator": (
        "generator",
        lambda: type("Forgetful", (td.Normal,), {"_rsample": forgetful})(0.0, 1.0),
    ),
    "counts off by one": ("sampler_fit", lambda: altered(td.Poisson, "_sample", lambda d, x: x + 1)(20.0)),
    "masses that are too large": (
        "normalisation",
        lambda: altered(td.Poisson, "_log_prob", lambda d, x: x + 1e-3)(3.0),
    ),
    "swapped marginals": (
        "sampler_fit",
        lambda: altered(td.Dirichlet, "_rsample", lambda d, x: x.flip(-1))(torch.tensor([2.0, 3.0, 2.5])),
    ),
    "a vector's lost constant": (
        "normalisation",
        lambda: altered(td.Dirichlet, "_log_prob", lambda d, x: x + 0.1)(torch.tensor([2.0, 3.0, 2.5])),
    ),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_a_wrong_family_is_caught(fault):
    law, build = FAULTS[fault]
    report = check_distribution(build(), laws=[law])
    assert not report
    assert [outcome.law for outcome in report.failures] == [law]
    assert report[law].detail in str(report)


def test_a_right_family_passes_every_law_and_a_wrong_reference_does_not():
    d = td.Normal(torch.tensor([0.5, -1.0]), 2.0)
    assert [outcome.status for outcome in check_distribution(d, to_scipy(d)).outcomes] == ["passed"] * len(
        LAWS
    )
    assert not check_distribution(d, to_scipy(d.flip(0)), laws=["reference"])


def test_a_reference_may_have_the_parameters_before_rounding():
    stats = pytest.importorskip("scipy.stats")
    assert check_distribution(td.Normal(0.1, 0.7), stats.norm(0.1, 0.7), laws=["reference"])
    assert not check_distribution(td.Normal(0.1, 0.7), stats.norm(0.1, 0.7001), laws=["reference"])
    assert "discrete" in str(check_distribution(td.Normal(0.1, 0.7), stats.poisson(2.0), laws=["reference"]))


def test_a_right_family_with_few_formulas_passes():
    assert check_distribution(lacking("_mean", "_cdf", "_log_cdf", "_survival", "_log_survival"))


def test_the_report_says_what_to_mend():
    failures = check_distribution(lacking(_support=None)).failures
    assert {outcome.detail for outcome in failures} == {"it declares no _support"}
    report = check_distribution(normal("_entropy", lambda d, x: torch.cat([x, None])), laws=["entropy"])
    assert "TypeError in <lambda> (test_law_kit.py:" in str(report)


def test_the_kit_does_not_rely_on_the_inverse_that_torchs_identity_has_cached(monkeypatch):
    monkeypatch.setattr(torch.distributions.identity_transform, "_inv", "what another library's patch left")
    d = td.MultivariateNormal(torch.zeros(2), torch.eye(2))
    assert check_distribution(d, laws=["normalisation", "gradients"])


def test_a_wrong_part_of_a_joint_is_named():
    joint = td.Joint({"fine": td.Normal(torch.zeros(2), 1.0), "odd": normal("_mode", lambda d, x: x + 1)})
    assert check_distribution(joint, laws=["mode"])["mode"].detail.startswith("odd, row 0")


def test_bad_input_is_refused():
    d = td.Normal(torch.zeros(2), 1.0)
    with pytest.raises(TypeError, match="from_torch"):
        check_distribution(d.to_torch())
    with pytest.raises(TypeError, match="frozen SciPy"):
        check_distribution(d, d.to_torch())
    with pytest.raises(ValueError, match="no law 'typo'"):
        check_distribution(d, laws=["typo"])
    with pytest.raises(ValueError, match="no row"):
        check_distribution(d[:0])
    with pytest.raises(NotImplementedError, match="TanhNormal"):
        to_scipy(td.TanhNormal(0.0, 1.0))

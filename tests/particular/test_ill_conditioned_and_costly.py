"""Inputs on which a plain algorithm breaks down, takes too much, or never ends."""

import math
import subprocess
import sys

import mpmath as mp
import pytest
import torch
from torch.testing import assert_close
from torch.utils._python_dispatch import TorchDispatchMode

import tensordist as td
from tests.cases.table import t
from tests.families.crossing import tensors_of

FACTOR = t([1, 0.5], [0.25, 1], [1, 1])


def test_the_right_values():
    low_rank = td.LowRankMultivariateNormal(t(0, 0, 0), FACTOR, t(1e-18, 1, 1))
    assert low_rank.log_prob(t(1, 2, 3)).item() == pytest.approx(-5.169189205, abs=1e-9)
    smoothed = td.Dirichlet(torch.full((3,), 2.0), validate_args=False).log_prob(
        torch.tensor([0.2, 0.3, 0.50001])
    )
    assert smoothed.item() == pytest.approx(1.281, abs=1e-3)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=["float32", "float64"])
@pytest.mark.parametrize(
    "diagonal", [(1e-18, 1, 1), (1, 1e-9, 2), (1e-30, 1e-20, 1), (1, 1e-36, 1e-6), (1e-5, 1, 1)]
)
def test_a_low_rank_normal_with_a_few_tiny_variances_is_the_dense_one(diagonal, dtype):
    def results(dtype, is_dense):
        factor, variances = (x.to(dtype).requires_grad_() for x in (FACTOR.clone(), t(diagonal, (1, 2, 3))))
        loc, other = torch.zeros(3, dtype=dtype), td.Normal(torch.ones(3, dtype=dtype), 2.0, event_dims=1)
        d = td.LowRankMultivariateNormal(loc, factor, variances)
        if is_dense:
            d = td.MultivariateNormal(loc, factor @ factor.mT + variances.diag_embed())
        values = [
            d.log_prob(t(1, 2, 3).to(dtype)),
            d.entropy(),
            td.kl_divergence(other, d),
            d.precision_matrix,
        ]
        return [*values, *torch.autograd.grad(sum(x.sum() for x in values), (factor, variances))]

    tolerance = 1e-9 if dtype is torch.float64 else 1e-4
    got, want = results(dtype, False), results(torch.float64, True)
    assert_close(got[:4], want[:4], rtol=tolerance, atol=tolerance, check_dtype=False)
    assert_close(got[4:], want[4:], rtol=100 * tolerance, atol=100 * tolerance, check_dtype=False)


class Sizes(TorchDispatchMode):
    """The number of elements in the result of each operation that is not a view."""

    def __init__(self):
        super().__init__()
        self.seen = []

    def __torch_dispatch__(self, operation, types, arguments=(), options=None):
        result = operation(*arguments, **(options or {}))
        self.seen += [tensor.numel() for tensor in tensors_of(result) if not operation.is_view]
        return result


@pytest.mark.parametrize(
    "build",
    [lambda x: td.LogisticNormal(x, 1.0), lambda x: td.Multinomial(50, logits=x)],
    ids=["LogisticNormal", "Multinomial"],
)
def test_the_largest_temporary_of_an_entropy_does_not_grow_with_the_batch(build):
    largest = []
    for rows in (1100, 2200):
        with Sizes() as sizes:
            build(torch.randn(rows, 4, requires_grad=True)).entropy().sum().backward()
        largest.append(max(sizes.seen))
    assert largest[0] == largest[1]


@pytest.mark.parametrize(
    ("work", "counts"),
    [
        (lambda p: td.Binomial(10, p).entropy(), 12),
        (lambda p: td.kl_divergence(td.Binomial(10, p), td.Binomial(12, p)), 3 * 12),
        (lambda p: td.Poisson(p).entropy(), 50),
    ],
    ids=["Binomial", "Binomial's KL", "Poisson"],
)
def test_a_sum_over_counts_stops_where_the_mass_does(work, counts):
    with Sizes() as sizes:
        work(torch.rand(1000))
    assert max(sizes.seen) <= 1000 * counts


@pytest.mark.parametrize("totals", [(0, 1, 10, 64), (10, 64, 65, 200)])
@pytest.mark.parametrize("logit", [-80, -3, 0, 12])
def test_binomial_entropy_on_both_sides_of_few_trials(totals, logit):
    def exact(total):
        p, q = 1 / (1 + mp.exp(-logit)), 1 / (1 + mp.exp(logit))
        masses = [mp.binomial(total, k) * p**k * q ** (total - k) for k in range(total + 1)]
        return float(-mp.fsum(mass * mp.log(mass) for mass in masses))

    with mp.workdps(80):
        assert_close(
            td.Binomial(t(*totals), logits=t(logit)).entropy(), t(*map(exact, totals)), rtol=1e-9, atol=0
        )


INVALID_SAMPLING = """
import contextlib, math, torch
from tests.cases import ORDINARY
from tests.families.crossing import tensors_of

for case in {type(case.build()): case for case in ORDINARY}.values():
    for place in range(len(tensors_of(case.build()))):
        for value in (math.nan, math.inf, -math.inf, -1.0):
            d = case.build().clone()._unvalidated()
            leaf = tensors_of(d)[place]
            if leaf.is_floating_point():
                print(case, place, value, flush=True)
                leaf.data = torch.full_like(leaf, value).contiguous()
                with contextlib.suppress(RuntimeError, ValueError, IndexError):
                    d.sample()
"""


def test_no_sampler_hangs_on_invalid_parameters():
    subprocess.run([sys.executable, "-c", INVALID_SAMPLING], check=True, timeout=180, capture_output=True)
    for count, probability in [(math.nan, 0.5), (math.inf, 0.5), (100.0, math.nan)]:
        assert td.Binomial(count, probability, validate_args=False).sample().isnan()

"""Derivatives at points where a plain formula, or one of torch's own rules, gets them wrong."""

import math

import pytest
import torch
from torch import func
from torch.testing import assert_close

import tensordist as td
from tensordist._kernels import quadrature
from tests.cases.table import t


def backward(function):
    def slope(x):
        x = x if x.requires_grad else x.clone().requires_grad_()
        return torch.autograd.grad(function(x).sum(), x, create_graph=True)[0]

    return slope


def forward(function):
    return lambda x: func.jvp(function, (x,), (torch.ones_like(x),))[1]


def functional(function):
    return func.grad(lambda x: function(x).sum())


SECOND_ORDER = {
    "backward twice": lambda function: backward(backward(function)),
    "forward twice": lambda function: forward(forward(function)),
    "forward over backward": lambda function: forward(functional(function)),
    "backward over forward": lambda function: functional(forward(function)),
}


def test_a_rule_first_used_under_torch_func_outlives_the_call():
    quadrature._cached_legendre_tensors.cache_clear()
    hessian = func.hessian(lambda loc: td.TruncatedNormal(loc, 1.0, -1.0, 1.0).entropy())
    assert hessian(torch.tensor(0.3)) == hessian(torch.tensor(0.3)) != 0


@pytest.mark.parametrize("mode", SECOND_ORDER)
@pytest.mark.parametrize("size", [4096, 4097])
def test_chunks_keep_second_derivatives(size, mode):
    curvature = SECOND_ORDER[mode](lambda loc: td.TanhNormal(loc, 0.7).entropy())(t(0.3).repeat(size))
    assert_close(curvature, t(-1.4012).expand(size), rtol=0, atol=5e-5)


def test_chunks_work_under_saved_tensor_hooks_and_with_batched_gradients():
    loc = t(0.3).repeat(4097).requires_grad_()
    want = backward(lambda loc: td.TanhNormal(loc, 0.7).entropy())(t(0.3)).expand(4097)
    with torch.autograd.graph.save_on_cpu():
        td.TanhNormal(loc, 0.7).entropy().sum().backward()
    assert_close(loc.grad, want)
    entropy, weights = td.TanhNormal(loc, 0.7).entropy(), t([1], [2]).expand(2, 4097)
    assert_close(torch.vmap(lambda row: torch.autograd.grad(entropy, loc, row)[0])(weights), weights * want)


@pytest.mark.parametrize("logit", [-19.0, -25.0, -60.0])
@pytest.mark.parametrize("family", [td.Categorical, td.OneHotCategorical, td.Multinomial])
def test_kl_keeps_the_slope_of_a_rare_class(family, logit):
    slope = backward(lambda logits: td.kl_divergence(family(logits=logits), family(logits=torch.zeros(2))))
    assert slope(torch.tensor([0, logit]))[1].item() == pytest.approx(logit * math.exp(logit), 1e-4, 0)

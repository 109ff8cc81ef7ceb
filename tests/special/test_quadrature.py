import math

import pytest
import torch

from tensordist._kernels.quadrature import gauss_legendre, tanh_sinh

DOUBLE = torch.zeros((), dtype=torch.float64)


@pytest.mark.parametrize("order", [1, 5, 32, 64])
def test_gauss_legendre_is_exact_for_polynomials(order):
    nodes, weights = gauss_legendre(order, DOUBLE)
    degrees = torch.arange(2 * order, dtype=torch.float64)
    torch.testing.assert_close(nodes ** degrees[:, None] @ weights, 1 / (degrees + 1), rtol=1e-12, atol=0)


def test_tanh_sinh_integrates_a_singularity_at_each_end():
    nodes, complements, weights = tanh_sinh(65, DOUBLE, reach=4.0)
    assert (weights / (nodes * complements).sqrt()).sum().item() == pytest.approx(math.pi, rel=1e-13)


def integral_of_exp(rate, order):
    nodes, weights = gauss_legendre(order, rate)
    return (torch.exp(rate * nodes) * weights).sum()


@pytest.mark.parametrize(
    ("order", "first_use"),
    [
        (11, torch.inference_mode()),
        (12, torch.func.grad),
        (13, lambda function: torch.compile(function, fullgraph=True, backend="aot_eager")),
    ],
)
def test_a_rule_survives_the_mode_in_which_it_was_first_used(order, first_use):
    first_use(lambda rate: integral_of_exp(rate, order))(torch.tensor(1.0))
    rate = torch.tensor(1.0, requires_grad=True)
    integral_of_exp(rate, order).backward()
    assert rate.grad.item() == pytest.approx(1.0)
    compiled = torch.compile(lambda rate: integral_of_exp(rate, order), fullgraph=True, backend="eager")
    assert compiled(rate).item() == pytest.approx(math.e - 1)

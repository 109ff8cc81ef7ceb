import math

import pytest
import torch
from torch.testing import assert_close

import tensordist as td
from tests.cases import ORDINARY
from tests.storage.samples import Step, assert_same, rollout

DIMS = [None, 0, -1, 1, 2, -3, (0, 1), (-1,), (0, 0)]


def plain(shape):
    x = torch.randn(*shape, 4)
    return td.TensorDict(
        x=x, n={"i": (9 * x[..., 0]).long(), "s": Step(x, shape=shape)}, name="a", shape=shape
    )


def outcome(function):
    try:
        return function()
    except (IndexError, RuntimeError) as error:
        return type(error)


@pytest.mark.parametrize("reduce", [torch.sum, torch.mean])
@pytest.mark.parametrize("shape", [(), (3,), (2, 3), (0, 2)])
def test_reductions_go_over_batch_dimensions(reduce, shape):
    c = plain(shape)
    for dim in DIMS:
        for keepdim in (False, True):
            expected = outcome(lambda: [reduce(x, dim, keepdim) for x in c["x"].unbind(-1)])  # noqa: B023
            got = outcome(lambda: reduce(c, dim, keepdim))  # noqa: B023
            if isinstance(expected, type):
                assert got is expected
                continue
            assert got.shape == got["n", "s"].shape == got._data["name"].shape == expected[0].shape
            assert_close([got["x"], got["n", "s"].obs], [torch.stack(expected, -1)] * 2, equal_nan=True)
            assert_close(got["n", "i"].float(), reduce(c["n", "i"].float(), dim, keepdim), equal_nan=True)


def test_what_cannot_be_reduced_is_named():
    with pytest.raises(TypeError, match=r"key 'name': torch\.sum is not defined for a NonTensorData"):
        torch.sum(rollout())
    with pytest.raises(TypeError, match=r"key 'policy': torch\.mean is not defined for a Normal"):
        torch.mean(rollout().exclude("name"), 0)
    ragged = td.stack_nt([td.TensorSet(x=torch.ones(n)) for n in (2, 3)])
    assert torch.sum(ragged, 1)["x"].tolist() == [2, 3]


@pytest.mark.parametrize("shape", [(), (3,), (2, 3)])
def test_repeat_interleave_obeys_the_one_law(shape):
    count = math.prod(shape)
    flat, rows = rollout(count), torch.arange(count).view(shape)
    for repeats in (0, 2, -1, torch.tensor([2]), torch.tensor([1, 0, 2]), torch.tensor([3, 1])):
        for dim in (None, 0, -1, 2):
            expected = outcome(lambda: torch.repeat_interleave(rows, repeats, dim))  # noqa: B023
            got = outcome(lambda: torch.repeat_interleave(flat.view(shape), repeats, dim))  # noqa: B023
            if isinstance(expected, type):
                assert got is expected
            else:
                assert_same(got, flat[expected])


def test_zeros_like_and_its_kin():
    c = plain((2,)).expand(3, 2)
    for make, number in [
        (torch.zeros_like, 0),
        (torch.ones_like, 1),
        (lambda x, **k: torch.full_like(x, 7, **k), 7),
    ]:
        got = make(c, dtype=torch.float64, requires_grad=True)
        assert_close(got["n", "s"].obs, torch.full((3, 2, 4), number, dtype=torch.float64))
        assert_close(got["n", "i"], torch.full((3, 2), number))
        assert got["x"].requires_grad
        assert got["name"].item() == "a"
    assert torch.zeros_like(c.to("cpu"), device="meta").device.type == "meta"
    assert torch.zeros_like(rollout().exclude("policy"))["name"].tolist() == [None] * 4
    with pytest.raises(TypeError, match=r"key 'policy': torch\.zeros_like .* Normal.* empty_like"):
        torch.zeros_like(rollout())


def test_empty_like_makes_a_buffer():
    steps = rollout()
    buffer = torch.empty_like(steps[0].expand(4))
    for i in range(4):
        buffer[i] = steps[i]
    assert_same(buffer, rollout())
    assert_same(steps, rollout())


def test_lerp_lines_its_weight_up_with_the_rows():
    a, b = (
        td.TensorDict(x=x, d=td.TruncatedNormal(x, x.exp(), 0.0, math.inf), shape=(2,))
        for x in torch.randn(2, 2, 2)
    )
    for weight in (0.25, torch.tensor([0.0, 0.5], dtype=torch.float64)):
        got, share = torch.lerp(a, b, weight), torch.as_tensor(weight).float().reshape(-1, 1)
        assert_close([got["x"], got["d"].loc], [a["x"] + share * (b["x"] - a["x"])] * 2)
        assert_close(got["d"].scale, (1 - share) * a["d"].scale + share * b["d"].scale)
        assert (got["d"].high == math.inf).all()
    with pytest.raises(ValueError, match=r"torch\.lerp of a Binomial gives no valid one.* total_count"):
        torch.lerp(td.Binomial(1, 0.5, validate_args=False), td.Binomial(2, 0.5), 0.5)
    masks = torch.tensor([[True, True], [True, False]])
    with pytest.raises(ValueError, match=r"'mask': torch\.lerp of a Categorical needs it equal"):
        torch.lerp(*td.Categorical(logits=torch.zeros(2), mask=masks), 0.5)
    with pytest.raises(ValueError, match="key 'i'"):
        torch.lerp(td.TensorDict(i=1), td.TensorDict(i=2), 0.5)


@pytest.mark.parametrize("case", ORDINARY, ids=str)
def test_a_distribution_takes_the_forms_that_keep_it_valid(case):
    d = case.build()[None]
    value = d.sample()
    expected = d.log_prob(value)
    assert_close(torch.repeat_interleave(d, 2, 0).log_prob(value), expected.repeat_interleave(2, 0))
    assert_close(torch.lerp(d, d, 0.25).log_prob(value), expected)
    assert torch.empty_like(d).log_prob(value).isfinite().all()
    for function in (torch.zeros_like, torch.ones_like, torch.sum, torch.mean):
        with pytest.raises(
            TypeError, match=f"torch.{function.__name__} is not defined for a {type(d).__name__}"
        ):
            function(d)

"""`dtype=` and autocast give what a wider copy of the distribution gives."""

import pytest
import torch
from torch.testing import assert_close
from torch.utils import _pytree

import tensordist as td
from tests.cases import ORDINARY
from tests.families.crossing import each, has

ONE_EACH = list({type(case.build()): case for case in reversed(ORDINARY)}.values())


def results(d, value, **options):
    found = [d.log_prob(value, **options)]
    if has(d, "entropy"):
        found.append(d.entropy(**options))
    if td.has_kl(d, d):
        found.append(td.kl_divergence(d, d.flip(0) if d.ndim else d, **options))
    return found


@each(ONE_EACH)
def test_dtype_and_autocast(case):
    d = case.build().to(torch.bfloat16)._unvalidated()
    value = _pytree.tree_map(lambda x: x.float() if x.is_floating_point() else x, d.sample())
    expected = results(d.float(), value)
    assert_close(results(d, value, dtype=torch.float32), expected, equal_nan=True)
    with torch.autocast("cpu"):
        assert_close(results(d, value), expected, equal_nan=True)
    for dtype in (torch.float64, torch.float16):
        assert d.float().log_prob(value, dtype=dtype).dtype is dtype


def test_a_long_sequence_keeps_its_digits():
    logits, tokens = (3 * torch.randn(2, 512, 50)).bfloat16(), torch.randint(50, (2, 512))
    table = logits.double().log_softmax(-1)
    expected = table.gather(-1, tokens[..., None]).sum((1, 2)), -(table.exp() * table).sum((1, 2))
    plain = td.Categorical(logits=logits)
    for d in (plain.to_event(1), td.Independent(plain, 1), td.Masked(plain, tokens >= 0, event_dims=1)):
        assert d.log_prob(tokens).dtype is torch.bfloat16
        assert_close((d.log_prob(tokens, dtype=torch.float64), d.entropy(dtype=torch.float64)), expected)
        assert_close(d.cross_entropy(d, dtype=torch.float64), expected[1])
        with torch.autocast("cpu"):
            assert_close(d.log_prob(tokens), expected[0].float())
            assert_close(d.cross_entropy(d), expected[1].float())


def test_autocast_leaves_float64_and_samples_alone():
    d = td.TanhNormal(torch.zeros(3, dtype=torch.bfloat16), 1.0)
    with torch.autocast("cpu"):
        assert d.double().entropy().dtype is torch.float64
        for pair in (d.rsample_and_log_prob(), d.sample_and_log_prob()):
            assert [x.dtype for x in pair] == [torch.bfloat16, torch.float32]


class Doubling:
    def log_prob(self, value):
        return 2 * super().log_prob(value)


class Old(Doubling, td.Normal):
    """Its overrides know nothing of the keyword."""

    def entropy(self, factor=2):
        self.was_called = True
        return factor * super().entropy()


class Aware(td.Normal):
    def log_prob(self, value, dtype="its own"):
        return dtype


def test_overrides_get_the_keyword():
    scale = torch.tensor([0.3, 7.0], dtype=torch.bfloat16)
    d, wide = Old(0.0, scale), td.Normal(0.0, scale.float())
    assert d.log_prob(value=1.0).dtype is d.entropy(3).dtype is torch.bfloat16
    assert_close(d.log_prob(1.0, dtype=torch.float32), 2 * wide.log_prob(1.0))
    assert_close(d.entropy(3, dtype=torch.float32), 3 * wide.entropy())
    assert_close(td.Independent(d, 1).log_prob(scale, dtype=torch.float32), 2 * wide.log_prob(scale).sum())
    assert_close(d.cross_entropy(wide, dtype=torch.float32), 2 * wide.entropy())
    with torch.autocast("cpu"):
        fresh = Old(0.0, scale)
        assert_close(fresh.entropy(), 2 * wide.entropy())
        assert fresh.was_called
        assert Aware(0.0, scale).log_prob(1.0) == "its own"


@pytest.mark.parametrize("dtype", [torch.int64, torch.complex64, "float32"])
def test_only_floating_dtypes_are_taken(dtype):
    d = td.Normal(0.0, 1.0)
    for call in (lambda: d.log_prob(0.0, dtype=dtype), lambda: td.kl_divergence(d, d, dtype=dtype)):
        with pytest.raises(TypeError, match="dtype must be"):
            call()

"""A real model's logits lie near -100, and some rows are almost certain. This never downloads the model."""

import pytest
import torch

import tensordist as td

TEXT = (
    "The United States of America has fifty states. One, two, three, four, five, six, seven, eight. "
    "Violet marmalade negotiates quietly."
)


@pytest.fixture(scope="module")
def model_outputs():
    """The features before each token, the weights of the head, and the tokens."""
    hub = pytest.importorskip("huggingface_hub")
    name = "distilbert/distilgpt2"
    if not isinstance(hub.try_to_load_from_cache(name, "model.safetensors"), str):
        pytest.skip(f"{name} is not cached; examples/grpo.py downloads it")
    transformers = pytest.importorskip("transformers")
    model = transformers.AutoModelForCausalLM.from_pretrained(name, local_files_only=True).requires_grad_(
        False
    )
    tokens = torch.tensor(
        transformers.AutoTokenizer.from_pretrained(name, local_files_only=True).encode(TEXT)
    )
    return model.transformer(tokens[None]).last_hidden_state[0, :-1], model.lm_head.weight, tokens[1:]


def ours(p, q, tokens):
    f32 = torch.float32
    return p.log_prob(tokens, dtype=f32), p.entropy(dtype=f32), td.kl_divergence(p, q, dtype=f32)


def plainly(p, q, tokens):
    log_p, log_q = p.log_softmax(-1), q.log_softmax(-1)
    picked = log_p.gather(-1, tokens[:, None])[:, 0]
    return picked, -(log_p.exp() * log_p).sum(-1), (log_p.exp() * (log_p - log_q)).sum(-1)


def assert_match(found, expected, leaves, wide, value_error, gradient_error):
    for name, result, reference in zip(("log_prob", "entropy", "KL"), found, expected):
        slopes = torch.autograd.grad(result.sum(), leaves, retain_graph=True)
        references = torch.autograd.grad(reference.sum(), wide, retain_graph=True)
        error = (result - reference).abs().max().item()
        relative = max(((a - b).norm() / b.norm()).item() for a, b in zip(slopes, references))
        print(f"{name}: values within {error:.1e}, gradients within {relative:.1e} of their norm")
        assert error < value_error
        assert relative < gradient_error


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
def test_stored_logits(model_outputs, dtype, either_backend):
    features, weight, tokens = model_outputs
    logits, other = (
        (x @ weight.T).to(dtype) for x in (features, features + 0.05 * torch.randn_like(features))
    )
    wide = logits.double().requires_grad_()
    p, q = (td.Categorical(logits=x).with_temperature(0.7) for x in (logits.requires_grad_(), other))
    expected = plainly(wide / 0.7, other.double() / 0.7, tokens)
    # A gradient in bfloat16 has 8 bits.
    assert_match(
        ours(p, q, tokens), expected, [logits], [wide], 1e-5, 1e-5 if dtype is torch.float32 else 2**-8
    )


def test_linear_logits(model_outputs):
    """A float32 product near -100 is itself off by up to 1e-4."""
    features, weight, tokens = model_outputs
    other = features + 0.05 * torch.randn_like(features)
    leaves = [x.detach().requires_grad_() for x in (features, weight)]
    wide = [x.double().requires_grad_() for x in (features, weight)]
    found = ours(td.LinearCategorical(*leaves), td.LinearCategorical(other, weight), tokens)
    expected = plainly(wide[0] @ wide[1].T, other.double() @ wide[1].detach().T, tokens)
    assert_match(found, expected, leaves, wide, 2e-4, 1e-3)

import runpy
from pathlib import Path

import pytest
import torch

pytest.importorskip("sklearn")
pytest.importorskip("tqdm")
pytest.importorskip("zuko")
example = runpy.run_path(str(Path(__file__).parents[2] / "examples" / "vae.py"))


def test_a_short_run_learns():
    figures = example["train"](epochs=10, samples=2)
    assert figures["independent pixels"] + 80 < figures["ELBO"] < figures["IWAE bound"] < 0


def test_the_gradient_is_that_of_the_plain_bound_on_average():
    vae, image = example["VAE"]().double(), torch.randint(17, (64,)).double()
    with torch.no_grad():  # Weights that are nearly even, since one that dominates would hide a bias.
        vae.decoder[-1].weight *= 0.1
        vae.encoder[-1].bias += 0.3
    images, bias = image.expand(3000, 64), vae.encoder[-1].bias

    (ours,) = torch.autograd.grad(vae.bound(images, 3).mean(), bias)
    q = vae.posterior(images)
    z = q.rsample((3,))
    log_weights = vae.likelihood(z).log_prob(images) + vae.prior().log_prob(z) - q.log_prob(z)
    (plain,) = torch.autograd.grad(log_weights.logsumexp(0).mean(), bias)
    assert (ours - plain).norm() < 0.15 * plain.norm()

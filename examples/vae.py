"""A variational autoencoder with a flow posterior on scikit-learn's digits, judged by the IWAE bound."""

import argparse
import math

import torch
import zuko
from sklearn.datasets import load_digits
from torch import Tensor, nn
from tqdm import trange

import tensordist as td

PIXELS, HIDDEN, LATENTS, CONTEXT = 64, 128, 8, 16
INK = 16  # A pixel counts how many cells of a 4 x 4 block are inked.
BATCH, HELD_OUT, LEARNING_RATE = 100, 297, 5e-3


def network(inputs: int, outputs: int) -> nn.Sequential:
    return nn.Sequential(nn.Linear(inputs, HIDDEN), nn.SiLU(), nn.Linear(HIDDEN, outputs))


class VAE(nn.Module):
    def __init__(self, flow_layers: int = 2) -> None:
        super().__init__()
        self.encoder = network(PIXELS, 2 * LATENTS + (CONTEXT if flow_layers else 0))
        self.decoder, self.flow = network(LATENTS, PIXELS), None
        if flow_layers:  # Coupling layers invert in one pass, and the detached posterior needs the inverse.
            self.flow = zuko.flows.NICE(LATENTS, CONTEXT, flow_layers, hidden_features=[32]).transform
        self.prior = td.DistributionModule(td.Normal(torch.zeros(LATENTS), torch.ones(LATENTS), event_dims=1))

    def posterior(self, images: Tensor) -> td.TensorDistribution:
        loc, scale, context = self.encoder(images / INK).tensor_split([LATENTS, 2 * LATENTS], -1)
        normal = td.Normal(loc, nn.functional.softplus(scale), event_dims=1)
        if self.flow is None:
            return normal
        return td.TransformedDistribution(normal, td.ConditionalTransform(self.flow, context))

    def likelihood(self, z: Tensor) -> td.Binomial:
        return td.Binomial(INK, logits=self.decoder(z), event_dims=1)

    def log_weights(self, images: Tensor, samples: int) -> tuple[Tensor, Tensor]:
        """Draws z from q(z | x), and log p(x, z) - log q(z | x) of shape (draws, images)."""
        q = self.posterior(images)
        z = q.rsample((samples,))
        # Sticking the landing: q's weights get their gradient only through z, so it vanishes when q is exact.
        return z, self.likelihood(z).log_prob(images) + self.prior().log_prob(z) - q.detach().log_prob(z)

    def bound(self, images: Tensor, samples: int) -> Tensor:
        """The IWAE lower bound on log p(x), for each image. With one draw it is the ELBO."""
        z, log_weights = self.log_weights(images, samples)
        if z.requires_grad:
            # With several draws, the detached q needs each one's weight once more, or the gradient is biased.
            weights = log_weights.detach().softmax(0).unsqueeze(-1)
            z.register_hook(lambda gradient: gradient * weights)
        return log_weights.logsumexp(0) - math.log(samples)


def independent_pixels(training: Tensor, held_out: Tensor) -> float:
    """The held-out log likelihood of a model with no latents, which is the figure to beat."""
    ink = (training.sum(0) + 0.5) / (INK * len(training) + 1)
    return td.Binomial(INK, ink, event_dims=1).log_prob(held_out).mean().item()


def train(seed: int = 0, epochs: int = 200, samples: int = 5, flow_layers: int = 2) -> dict[str, float]:
    """Figures after training, in nats per image. All but the last are for the held-out images."""
    torch.manual_seed(seed)
    digits = torch.as_tensor(load_digits().data, dtype=torch.float32)
    held_out, training = digits[torch.randperm(len(digits))].tensor_split([HELD_OUT])
    vae = VAE(flow_layers)
    optimiser = torch.optim.Adam(vae.parameters(), LEARNING_RATE)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, epochs)
    for _ in (progress := trange(epochs, desc="VAE")):
        for images in training[torch.randperm(len(training))].split(BATCH):
            bound = vae.bound(images, samples).mean()
            optimiser.zero_grad()
            (-bound).backward()
            optimiser.step()
        schedule.step()
        progress.set_postfix(bound=f"{bound.item():.1f}")
    with torch.no_grad():
        return {
            "independent pixels": independent_pixels(training, held_out),
            "ELBO": vae.log_weights(held_out, 100)[1].mean().item(),
            "IWAE bound": vae.bound(held_out, 100).mean().item(),
            "IWAE bound in training": vae.bound(training, 100).mean().item(),
        }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--epochs", type=int, default=200)
    parser.add_argument(
        "--draws", dest="samples", type=int, default=5, help="for each image; 1 trains the ELBO"
    )
    parser.add_argument("--flow-layers", type=int, default=2, help="0 gives a plain Normal posterior")
    options = parser.parse_args()
    if options.epochs < 1 or options.samples < 1 or options.seed < 0 or options.flow_layers < 0:
        parser.error("--epochs and --draws must be at least 1, and --seed and --flow-layers at least 0")
    torch.set_num_threads(1)  # The networks are too small to gain from more.
    for name, figure in train(**vars(options)).items():
        print(f"{name}: {figure:.1f} nats per image")

"""Every other family that torch has: construct, `sample` and `log_prob`."""

from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor

import tensordist
from benchmarks.timing import OURS, Work

WIDTH = 4  # Of a vector event. Its family gets as many numbers as a scalar one, in fewer rows.


def _recipes(count: int, device: torch.device) -> dict[str, Callable[[Any], Any]]:
    """For each family, a function that builds it from the module that it is given."""

    def between(low: float, high: float, *shape: int) -> Tensor:
        return low + (high - low) * torch.rand(shape or (count,), device=device)

    real, first, second, probability = between(-2, 2), between(0.5, 5), between(0.5, 5), between(0.05, 0.95)
    rows, matrices = count // WIDTH, count // WIDTH**2
    vector, weights, trials = (
        between(-2, 2, rows, WIDTH),
        between(0.5, 5, rows, WIDTH),
        between(1, 40).round(),
    )
    factor = between(-0.5, 0.5, matrices, WIDTH, WIDTH).tril(-1) + torch.eye(WIDTH, device=device)
    mean, df, high, heat = (
        vector[:matrices],
        first[:matrices] + WIDTH + 2,
        real + first,
        between(0.5, 0.5, 1)[0],
    )
    low_rank, diagonal, shape = between(-1, 1, matrices, WIDTH, 2), weights[:matrices], between(-0.4, 0.4)
    arguments: dict[str, tuple[Any, ...]] = {
        **dict.fromkeys(["Cauchy", "Gumbel", "Laplace", "LogNormal", "VonMises"], (real, first)),
        **dict.fromkeys(["Beta", "FisherSnedecor", "Gamma", "InverseGamma"], (first, second)),
        **dict.fromkeys(["Kumaraswamy", "Pareto", "Weibull"], (first, second)),
        **dict.fromkeys(["Chi2", "Exponential", "HalfCauchy", "HalfNormal", "Poisson"], (first,)),
        **dict.fromkeys(["Bernoulli", "ContinuousBernoulli", "Geometric"], (probability,)),
        **dict.fromkeys(["Binomial", "NegativeBinomial"], (trials, probability)),
        "Dirichlet": (weights,),
        "GeneralizedPareto": (real, first, shape),
        "LKJCholesky": (WIDTH, df),
        "LogisticNormal": (vector, weights / 4),
        "LowRankMultivariateNormal": (mean, low_rank, diagonal),
        "Multinomial": (10, weights),
        "MultivariateNormal": (mean, None, None, factor),
        "OneHotCategorical": (None, vector),
        "RelaxedBernoulli": (heat, probability),
        "RelaxedOneHotCategorical": (heat, None, vector),
        "StudentT": (first, real, second),
        "Uniform": (real, high),
        "Wishart": (df, None, None, factor),
    }
    recipes = {
        name: lambda module, name=name, given=given: getattr(module, name)(*given)
        for name, given in arguments.items()
    }
    return recipes | {
        "Independent": lambda m: m.Independent(m.Laplace(vector, weights), 1),
        "MixtureSameFamily": lambda m: m.MixtureSameFamily(
            m.Categorical(logits=vector), m.Normal(vector, weights)
        ),
        "TransformedDistribution": lambda m: m.TransformedDistribution(
            m.Normal(real, probability), [m.SigmoidTransform(), m.AffineTransform(real, first)]
        ),
    }


def _sample_and_log_prob(d: Any) -> Tensor:
    return d.log_prob(d.sample())


def works(device: torch.device) -> Iterator[Work]:
    recipes = {count: _recipes(count, device) for count in (256, 100_000)}
    for name in sorted(recipes[256]):
        for count, builders in recipes.items():
            runners = {
                library: lambda module=module, build=builders[name]: _sample_and_log_prob(build(module))
                for library, module in ((OURS, tensordist), ("torch", torch.distributions))
            }
            yield Work(name, f"{count:,}", 0.9, runners, "other families")

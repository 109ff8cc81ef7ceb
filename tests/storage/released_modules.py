"""Modules and wrappers whose pickles name classes by their path. The first release wrote `format-1.modules`."""

import torch
from gymnasium import spaces

import tensordist as td


class Bend(td.Transform):
    domain = codomain = td.constraints.real
    bijective = True

    def _call(self, x):
        return x.sinh()

    def _inverse(self, y):
        return y.asinh()

    def log_abs_det_jacobian(self, x, y):
        return x.cosh().log()


class Tempered(td.TensorDistribution):
    """Its names alone say what is not trained, and which bounds are ordered."""

    low: td.Parameter = td.parameter(td.constraints.real)
    high: td.Parameter = td.parameter(td.constraints.real)
    temperature: td.Parameter = td.parameter(td.constraints.positive)

    def _log_prob(self, value):
        return -(self.high - self.low).log() / self.temperature + 0 * value


def contents():
    torch.manual_seed(0)
    x = torch.tensor([0.5, 1.5, 2.0])
    normal = td.Normal(x, 2.0)
    chain = [td.TanhTransform(), td.ComposeTransform([td.AffineTransform(x, 2.0), td.ExpTransform()])]
    squashed = td.TransformedDistribution(normal, chain)
    mixture = td.MixtureSameFamily(td.Categorical(x), td.Uniform(0.0, x + 1))
    space = spaces.Dict(pick=spaces.Discrete(3), push=spaces.Box(0.0, 1.0, (2,)))
    return {
        "head": td.PolicyHead(3, space),
        "supports": [mixture.support, squashed.support],
        "bent": td.TransformedDistribution(normal, Bend()),
        "modules": [
            td.DistributionModule(squashed, ["base_dist", "transforms.1.0.loc"]),
            td.DistributionModule(
                td.Independent(td.TruncatedNormal(x, 1.0, 0.0, 3.0), 1), ["base_dist.high"]
            ),
            td.DistributionModule(mixture),
            td.DistributionModule(Tempered(x, 4.0, 2.0)),
            td.DistributionModule(Tempered(x, 4.0, 2.0), ["high"]),
        ],
    }

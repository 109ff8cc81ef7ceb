import mpmath as mp
import torch

import tensordist as td
from tests.cases.table import Case, Exact, Pair, t


def normals():
    return td.Normal(t([0, 1], [-0.7, 0.5], [0.3, -0.4]), t(0.5, 0.8))


def weights():
    return td.Categorical(logits=t([0, 1], [0.5, -1], [0, 0]))


def mixture(parts):
    return td.MixtureSameFamily(weights(), parts)


def transformed(name, base, *transforms, **without):
    def build():
        return td.TransformedDistribution(base(), [make() for make in transforms])

    without["kl"] = "rows with different transforms have none"
    return Case(f"TransformedDistribution-{name}", build, without=without)


def rescale():
    return td.AffineTransform(t(0.5, -1, 2), t(2, -0.5, 1.5))


def joint():
    return td.Joint({"move": normals(), "arm": {"kind": weights(), "turn": normals()[:, 1]}}, shape=(3,))


CASES = [
    Case("Independent", lambda: td.Independent(normals(), 1)),
    Case("Independent-Bernoulli", lambda: td.Independent(td.Bernoulli(logits=normals().loc), 1)),
    Case("Joint", joint),
    Case("MixtureSameFamily", lambda: mixture(td.Normal(t([0, 3], [-2, 0.5], [1, 1]), t(0.5, 2)))),
    Case(
        "MixtureSameFamily-Uniform",
        lambda: mixture(td.Uniform(t(0, 1), t([2, 3], [1.5, 2], [4, 2]))),
        without={"round_trip_through_torch": "torch refuses a value that any component lacks"},
    ),
    Case("MixtureSameFamily-Poisson", lambda: mixture(td.Poisson(t([1, 9], [0.5, 3], [20, 4])))),
    Case("MixtureSameFamily-Bernoulli", lambda: mixture(td.Bernoulli(logits=normals().loc))),
    Case(
        "MixtureSameFamily-events",
        lambda: mixture(td.Normal(normals().loc.unsqueeze(-1) * t(1, -2), t(1, 0.5), event_dims=1)),
    ),
    transformed("affine", lambda: normals()[:, 0], rescale),
    transformed("tanh", lambda: normals()[:, 0], td.TanhTransform, rescale),
    transformed("power", lambda: td.Exponential(t(1, 0.5, 3)), lambda: td.PowerTransform(t(0.5, 0.8, -0.2))),
    transformed("events", normals, lambda: td.AffineTransform(t(1, -1), t(0.5, 1.5), 1), td.ExpTransform),
    transformed("simplex", normals, td.StickBreakingTransform),
    transformed(
        "atoms",
        lambda: td.Censored(normals()[:, 0], 0.0),
        rescale,
        round_trip_through_torch="torch applies the Jacobian to masses too",
    ),
]


def two_normals(logit, loc, scale):
    """Weights 1 and exp(logit) on the standard normal and Normal(loc, scale)."""
    zero = torch.zeros_like(loc)
    parts = td.Normal(torch.stack([zero, loc]), torch.stack([zero + 1, scale]))
    return td.MixtureSameFamily(td.Categorical(logits=torch.stack([zero, logit])), parts)


def mixed(function, sign=1):
    def formula(x, logit, loc, scale):
        total = function(sign * x) + mp.exp(logit) * function(sign * x, sign * loc, scale)
        return total / (1 + mp.exp(logit))

    return formula


def exp_of_normal(loc, scale):
    return td.TransformedDistribution(
        td.Normal(0.0, torch.ones_like(loc)), [td.AffineTransform(loc, scale), td.ExpTransform()]
    )


EXACT = [
    Exact(
        two_normals,
        {
            "log_prob": lambda x, **params: mp.log(mixed(mp.npdf)(x, **params)),
            "cdf": mixed(mp.ncdf),
            "survival": mixed(mp.ncdf, -1),
        },
        [
            {"logit": 0.5, "loc": 1e3, "scale": 1e3},
            {"logit": -60, "loc": 0, "scale": 1e6},
            {"logit": 30, "loc": -5, "scale": 1e-2, "at": [-200, -5.0625, -5, 0, 9, 200]},
        ],
    ),
    Exact(
        exp_of_normal,
        {
            "log_prob": lambda x, loc, scale: mp.log(mp.npdf(mp.log(x), loc, scale) / x),
            "cdf": lambda x, loc, scale: mp.ncdf(mp.log(x), loc, scale) if x else 0,
            "survival": lambda x, loc, scale: mp.ncdf(-mp.log(x), -loc, scale),
        },
        [{"loc": 0, "scale": 1, "at": [1e-30, 1, 1e30]}, {"loc": -20, "scale": 3}],
    ),
]

PAIRS = [
    Pair(
        "TransformedDistribution",
        lambda: tuple(
            td.TransformedDistribution(normals()[:, i], [td.SigmoidTransform(), rescale()]) for i in (0, 1)
        ),
    )
]

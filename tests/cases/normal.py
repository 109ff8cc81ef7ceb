import mpmath as mp

import tensordist as td
from tests.cases.table import Case, Exact, Pair, t

CASES = [
    Case("Normal", lambda: td.Normal(t(0, -2.5, 4), t(1, 0.3, 7))),
    Case("Normal-event_dims", lambda: td.Normal(t([0, 1], [-2, 0.5], [3, 3]), t(0.5, 2), event_dims=1)),
    Case("Normal-extreme", lambda: td.Normal(t(0, 1e6), t(1e-15, 1e15)), extreme=True),
]


def normal_kl(p, q):
    ratio = p["scale"] / q["scale"]
    return (ratio**2 - 1 + ((p["loc"] - q["loc"]) / q["scale"]) ** 2) / 2 - mp.log(ratio)


EXACT = [
    Exact(
        td.Normal,
        {
            "log_prob": lambda x, loc, scale: mp.log(mp.npdf(x, loc, scale)),
            "cdf": lambda x, loc, scale: mp.ncdf(x, loc, scale),
            "survival": lambda x, loc, scale: mp.ncdf(-x, -loc, scale),
            "entropy": lambda loc, scale: mp.log(2 * mp.pi * mp.e * scale**2) / 2,
            "kl": normal_kl,
        },
        [
            {"loc": 0, "scale": 1e-12},
            {"loc": 0, "scale": 1, "at": [-200, -9, 0, 9, 200]},
            {"loc": 5, "scale": 1.5},
            {"loc": 1e6, "scale": 1e12},
        ],
    )
]

PAIRS = [Pair("Normal-broadcast", lambda: (td.Normal(t([0], [1]), 1.0), td.Normal(t(0, 1, 2), 2.0)))]

import tensordist as td
from tests.cases.categorical import INF, logits, mask, probs
from tests.cases.table import Case, Pair, t


def features():
    return t([1, -0.5], [0.25, 2], [-1, 0])


def weight():
    return t([0.5, 1], [-1, 0.25], [0, -0.5], [1.5, 0.5])


CASES = [
    Case("LinearCategorical", lambda: td.LinearCategorical(features(), weight(), t(0, 0.5, -1, 0.25))),
    Case(
        "LinearCategorical-temperature",
        lambda: td.LinearCategorical(features(), weight()).with_temperature(t(0.5, 1, 3)),
    ),
    Case(
        "LinearCategorical-extreme",
        lambda: td.LinearCategorical(100 * features(), weight(), t(0, -INF, 50, -INF)),
        extreme=True,
    ),
    Case(
        "Categorical-temperature",
        lambda: td.Categorical(logits=logits(), mask=mask()).with_temperature(t(0.5, 1, 3)),
    ),
    Case(
        "Categorical-probs-temperature", lambda: td.Categorical(probs(), softmax_temperature=2.0, unimix=0.1)
    ),
    Case("Categorical-top", lambda: td.Categorical(logits=logits()).top_k(3).top_p(t(0.5, 0.9, 1))),
    Case(
        "TwoHot-probs",
        lambda: td.TwoHot(probs=probs(), bins=t(-1, 0, 2, 5)),
        without={"kl": "between bins, log_prob is a loss and not the log of a mass"},
    ),
]

PAIRS = [
    Pair(
        "LinearCategorical-broadcast",
        lambda: (td.LinearCategorical(features()[0], weight()), td.Categorical(logits=logits(), unimix=0.1)),
    )
]

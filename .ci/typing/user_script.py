"""A user's script, for Pyright. A line that is marked to ignore must be an error, or the mark is one."""

import numpy as np
import torch
from torch import Tensor
from typing_extensions import assert_type

import tensordist as td

normal = td.Normal([0.0, 1.0], 1)
assert_type(normal.loc, Tensor)
assert_type(normal[0], td.Normal)
assert_type(normal.log_prob([0.5, 0.5]), Tensor)
assert_type(normal.cdf(np.zeros(2)), Tensor)
assert_type(td.Gamma(np.ones(2), (1.0, 2.0)).icdf(0.5), Tensor)
assert_type(td.Chi2([1.0, 2.0]).mean, Tensor)
assert_type(td.kl_divergence(normal, td.Normal(0.0, 2.0)), Tensor)
td.MultivariateNormal([0.0, 0.0], [[1.0, 0.5], [0.5, 1.0]])
td.LogisticNormal([0.0, 0.0], [1.0, 1.0])
td.LKJCholesky(3, [1.0, 2.0])
td.RelaxedOneHotCategorical(0.5, [0.3, 0.7])

policy = td.TanhNormal(torch.zeros(8, 2), 0.5, low=[-1, -2], high=[1, 2], event_dims=1)
action, log_prob = policy.rsample_and_log_prob()
step = td.TensorDict(policy=policy.detach(), action=action, shape=(8,))

allowed = [True, False, True]
assert_type(td.Categorical(logits=[0.0, 1.0, 2.0], mask=allowed, unimix=0.01).entropy(), Tensor)
td.OneHotCategorical([0.2, 0.3, 0.5], mask=torch.tensor(allowed))


def mistakes() -> None:
    td.Categorical(None, [0.0, 1.0, 2.0], allowed)  # pyright: ignore[reportCallIssue]
    td.OneHotCategorical(None, [0.0, 1.0, 2.0], allowed)  # pyright: ignore[reportCallIssue]
    td.Categorical(logits=[0.0, 1.0, 2.0], masks=allowed)  # pyright: ignore[reportCallIssue]
    td.Normal(0.0)  # pyright: ignore[reportCallIssue]
    td.Normal("zero", 1.0)  # pyright: ignore[reportArgumentType]

"""The variant of TruncatedNormal that PolicyHead gives for a Box with constant elements."""

import math

from tensordist._modules.policy_head.pinned_normal import PinnedNormal
from tests.cases.table import Pair, t


def pinned(loc, scale):
    return PinnedNormal(loc, scale, t(-1, 2, 0), t(1, 2, math.inf), event_dims=1)


PAIRS = [Pair("PinnedNormal", lambda: (pinned(t([0, 1, 2], [3, 0, -1]), 0.7), pinned(t(0.5, 5, 1), 1.5)))]

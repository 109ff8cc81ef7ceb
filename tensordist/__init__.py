"""Probability distributions that behave like tensors."""

from torch.distributions import Distribution, ExponentialFamily, biject_to, constraints, transform_to, transforms
from torch.distributions.transforms import *  # noqa: F403

from containers import *  # noqa: F403
from kl_registry import estimate_kl, has_kl, kl_divergence, register_kl
from tensordist import special
from tensordist._declarations import Parameter, component, parameter, setting
from tensordist._distribution import TensorDistribution
from tensordist._families import cross_kl as _cross_kl
from tensordist._families.binary import *  # noqa: F403
from tensordist._families.categorical import *  # noqa: F403
from tensordist._families.composite import *  # noqa: F403
from tensordist._families.counts import *  # noqa: F403
from tensordist._families.elementary import *  # noqa: F403
from tensordist._families.gamma_beta import *  # noqa: F403
from tensordist._families.gaussian import *  # noqa: F403
from tensordist._families.multivariate import *  # noqa: F403
from tensordist._torch_twins import from_torch

"""Probability distributions that behave like tensors."""

import importlib
from typing import TYPE_CHECKING, Any

from torch.distributions import (
    Distribution,
    ExponentialFamily,
    biject_to,
    constraints,
    transform_to,
    transforms,
)
from torch.distributions.transforms import (
    AbsTransform,
    AffineTransform,
    CatTransform,
    ComposeTransform,
    CorrCholeskyTransform,
    CumulativeDistributionTransform,
    ExpTransform,
    IndependentTransform,
    LowerCholeskyTransform,
    PositiveDefiniteTransform,
    PowerTransform,
    ReshapeTransform,
    SigmoidTransform,
    SoftmaxTransform,
    SoftplusTransform,
    StackTransform,
    StickBreakingTransform,
    TanhTransform,
    Transform,
    identity_transform,
)

from tensordist import _shadowing as _shadowing  # Before the packages that it checks.

# isort: split
from containers import (
    MismatchError,
    NestedBatch,
    NonTensorData,
    TensorContainer,
    TensorDataClass,
    TensorDict,
    TensorSet,
    cat,
    load,
    pad,
    pad_sequence,
    save,
    stack,
    stack_nt,
)
from containers import _restore as _restore  # Pickles name it.
from kl_registry import estimate_kl, has_kl, kl_divergence, register_kl
from tensordist import distributed, special
from tensordist._core import (
    IntervalWithAtoms,
    Parameter,
    TensorDistribution,
    component,
    parameter,
    setting,
    shared,
)
from tensordist._core import torch_subclasses as _torch_subclasses  # noqa: F401 (it registers a converter)
from tensordist._core.torch_conversion import from_torch
from tensordist._families import cross_kl as _cross_kl  # noqa: F401 (it registers its rules)
from tensordist._families import fused as _fused  # noqa: F401
from tensordist._families.binary import (
    Bernoulli,
    ContinuousBernoulli,
    LogitRelaxedBernoulli,
    RelaxedBernoulli,
    SoftBernoulli,
)
from tensordist._families.categorical import (
    Categorical,
    EpsilonGreedy,
    ExpRelaxedCategorical,
    LinearCategorical,
    MultiCategorical,
    Multinomial,
    OneHotCategorical,
    OneHotCategoricalStraightThrough,
    RelaxedOneHotCategorical,
    TwoHot,
)
from tensordist._families.counts import Binomial, Geometric, NegativeBinomial, Poisson
from tensordist._families.elementary import (
    Cauchy,
    Delta,
    Exponential,
    GeneralizedPareto,
    Gumbel,
    HalfCauchy,
    Kumaraswamy,
    Laplace,
    Logistic,
    Pareto,
    Uniform,
    Weibull,
)
from tensordist._families.gamma_beta import (
    Beta,
    Chi2,
    Dirichlet,
    FisherSnedecor,
    Gamma,
    InverseGamma,
    ScaledBeta,
    StudentT,
)
from tensordist._families.gaussian import (
    ClampedNormal,
    HalfNormal,
    LogNormal,
    Normal,
    SymLog,
    TanhNormal,
    TruncatedNormal,
    VonMises,
)
from tensordist._families.multivariate import (
    LKJCholesky,
    LogisticNormal,
    LowRankMultivariateNormal,
    MultivariateNormal,
    Wishart,
)
from tensordist._fitting import fit
from tensordist._hosts.pickles import keep_released_paths as _keep_released_paths
from tensordist._hosts.tensordict import from_tensordict, to_tensordict
from tensordist._hosts.torch_modules import mirror_submodules as _mirror_submodules
from tensordist._kernels.native import backend
from tensordist._modules.distribution_module import DistributionModule
from tensordist._modules.policy_head import PolicyHead
from tensordist._transforms import ConditionalTransform, TensorTransform
from tensordist._wrappers import (
    Censored,
    Discretized,
    Empirical,
    Folded,
    Hurdle,
    Independent,
    Joint,
    Masked,
    Mixture,
    MixtureSameFamily,
    OneOf,
    TransformedDistribution,
    Truncated,
    ZeroInflated,
    js_divergence,
)

if TYPE_CHECKING:
    from tensordist import tensor_distribution as tensor_distribution
    from tensordist import testing as testing
else:

    def __getattr__(name: str) -> Any:
        if name not in ("tensor_distribution", "testing"):
            raise AttributeError(f"module 'tensordist' has no attribute {name!r}")
        return importlib.import_module(f"tensordist.{name}")


_mirror_submodules(globals())
_keep_released_paths()

__all__ = [
    "AbsTransform",
    "AffineTransform",
    "Bernoulli",
    "Beta",
    "Binomial",
    "CatTransform",
    "Categorical",
    "Cauchy",
    "Censored",
    "Chi2",
    "ClampedNormal",
    "ComposeTransform",
    "ConditionalTransform",
    "ContinuousBernoulli",
    "CorrCholeskyTransform",
    "CumulativeDistributionTransform",
    "Delta",
    "Dirichlet",
    "Discretized",
    "Distribution",
    "DistributionModule",
    "Empirical",
    "EpsilonGreedy",
    "ExpRelaxedCategorical",
    "ExpTransform",
    "Exponential",
    "ExponentialFamily",
    "FisherSnedecor",
    "Folded",
    "Gamma",
    "GeneralizedPareto",
    "Geometric",
    "Gumbel",
    "HalfCauchy",
    "HalfNormal",
    "Hurdle",
    "Independent",
    "IndependentTransform",
    "IntervalWithAtoms",
    "InverseGamma",
    "Joint",
    "Kumaraswamy",
    "LKJCholesky",
    "Laplace",
    "LinearCategorical",
    "LogNormal",
    "Logistic",
    "LogisticNormal",
    "LogitRelaxedBernoulli",
    "LowRankMultivariateNormal",
    "LowerCholeskyTransform",
    "Masked",
    "MismatchError",
    "Mixture",
    "MixtureSameFamily",
    "MultiCategorical",
    "Multinomial",
    "MultivariateNormal",
    "NegativeBinomial",
    "NestedBatch",
    "NonTensorData",
    "Normal",
    "OneHotCategorical",
    "OneHotCategoricalStraightThrough",
    "OneOf",
    "Parameter",
    "Pareto",
    "Poisson",
    "PolicyHead",
    "PositiveDefiniteTransform",
    "PowerTransform",
    "RelaxedBernoulli",
    "RelaxedOneHotCategorical",
    "ReshapeTransform",
    "ScaledBeta",
    "SigmoidTransform",
    "SoftBernoulli",
    "SoftmaxTransform",
    "SoftplusTransform",
    "StackTransform",
    "StickBreakingTransform",
    "StudentT",
    "SymLog",
    "TanhNormal",
    "TanhTransform",
    "TensorContainer",
    "TensorDataClass",
    "TensorDict",
    "TensorDistribution",
    "TensorSet",
    "TensorTransform",
    "Transform",
    "TransformedDistribution",
    "Truncated",
    "TruncatedNormal",
    "TwoHot",
    "Uniform",
    "VonMises",
    "Weibull",
    "Wishart",
    "ZeroInflated",
    "backend",
    "biject_to",
    "cat",
    "component",
    "constraints",
    "distributed",
    "estimate_kl",
    "fit",
    "from_tensordict",
    "from_torch",
    "has_kl",
    "identity_transform",
    "js_divergence",
    "kl_divergence",
    "load",
    "pad",
    "pad_sequence",
    "parameter",
    "register_kl",
    "save",
    "setting",
    "shared",
    "special",
    "stack",
    "stack_nt",
    "to_tensordict",
    "transform_to",
    "transforms",
]

"""For each kernel, public calls that reach it, and how to make ordinary arguments for them."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import torch

import tensordist as td
from tensordist import special
from tensordist._kernels.categorical import categorical_divergence, categorical_entropy, categorical_log_prob
from tensordist._kernels.gamma_log_probs import student_vector_log_prob
from tensordist._kernels.gamma_sampler import dirichlet_shares


@dataclass(frozen=True)
class Argument:
    make: Callable  # From uniform float64 noise.
    is_table: bool = False
    is_learned: bool = True


def between(low, high, **options):
    return Argument(lambda u: low + (high - low) * u, **options)


def log_between(low, high, **options):
    return Argument(lambda u: low * (high / low) ** u, **options)


def whole(low, high):
    return Argument(lambda u: (low + (high - low + 1) * u).floor(), is_learned=False)


REAL, SCALE, SHAPE = between(-3, 3), log_between(0.1, 4), log_between(0.2, 400)
UNIT, LEVEL, COUNT, TRIALS = between(0.02, 0.98), between(0.001, 0.999), whole(0, 12), whole(12, 40)
LOW, HIGH = between(-3, -1, is_learned=False), between(1, 5, is_learned=False)
LOGITS, TEMPERATURE = between(-6, 6, is_table=True), log_between(0.5, 2)
MASK = Argument(lambda u: (u < 0.7) | (torch.arange(u.shape[-1]) == 0), is_table=True, is_learned=False)
FIRST_CLASS = Argument(lambda u: (0 * u).long(), is_learned=False)
WEIGHTS = log_between(0.2, 40, is_table=True)
SHARES = Argument(lambda u: (3 * u).softmax(-1), is_table=True)


@dataclass(frozen=True)
class Use:
    name: str
    kernel: str
    call: Callable  # Of `event_dims`, and then the arguments.
    arguments: tuple[Argument, ...]


def method(kernel, family, name, *value, **parameters):
    def call(event_dims, *tensors):
        d = family(**dict(zip(parameters, tensors)), validate_args=False)
        return getattr(d.to_event(min(event_dims, d.ndim)), name)(*tensors[len(parameters) :])

    label = f"{family.__name__}({', '.join(parameters)}).{name}"
    return Use(label, kernel, call, (*parameters.values(), *value))


def univariate(prefix, family, value, has_entropy=False, **parameters):
    yield method(f"{prefix}_log_prob", family, "log_prob", value, **parameters)
    for tail in ("cdf", "survival", "log_cdf", "log_survival"):
        yield method(f"{prefix}_tail", family, tail, value, **parameters)
    yield method(f"{prefix}_icdf", family, "icdf", LEVEL, **parameters)
    if has_entropy:
        yield method(f"{prefix}_entropy", family, "entropy", **parameters)


def function(kernel, call, *arguments):
    return Use(call.__name__.strip("_"), kernel, lambda _, *tensors: call(*tensors), arguments)


def _normal_kl(*tensors):
    return td.kl_divergence(*(td.Normal(*pair, validate_args=False) for pair in (tensors[:2], tensors[2:])))


def _categorical_kl(p_logits, mask, q_logits):
    p = td.Categorical(logits=p_logits, mask=mask, validate_args=False)
    return td.kl_divergence(p, td.Categorical(logits=q_logits, validate_args=False))


def _tempered_log_prob(logits, mask, temperature):
    batch = torch.broadcast_shapes(logits.shape[:-1], mask.shape[:-1], temperature.shape)
    index = torch.arange(math.prod(batch)).view(batch) % logits.shape[-1]
    return categorical_log_prob(
        logits, mask | (index[..., None] == torch.arange(logits.shape[-1])), temperature, index
    )


def _tempered_kl(p_logits, p_temperature, q_logits, q_temperature):
    return categorical_divergence(p_logits, None, p_temperature, q_logits, None, q_temperature)


def _shares(*tensors):
    return dirichlet_shares(*tensors, 1e-7)


def many_trials(**options):
    return td.Multinomial(2000, **options)


def _fisher_cdf(df1, df2, value):
    return td.FisherSnedecor(df1, df2, validate_args=False).log_cdf(value)


SQUASHED = {"loc": between(-1.5, 1.5), "scale": log_between(0.1, 1)}
USES = [
    method("normal_log_prob", td.Normal, "log_prob", REAL, loc=REAL, scale=SCALE),
    method("normal_entropy", td.Normal, "entropy", loc=between(-3, 3, is_learned=False), scale=SCALE),
    function("normal_divergence", _normal_kl, REAL, SCALE, REAL, SCALE),
    *(
        use
        for bounds in ({}, {"low": LOW, "high": HIGH}, {"high": HIGH})
        for use in (
            method(
                "tanh_normal_log_prob", td.TanhNormal, "log_prob", between(-0.99, 0.99), **SQUASHED, **bounds
            ),
            method(
                "tanh_normal_sample_and_log_prob", td.TanhNormal, "rsample_and_log_prob", **SQUASHED, **bounds
            ),
            method("tanh_normal_entropy", td.TanhNormal, "entropy", loc=REAL, scale=SCALE, **bounds),
        )
    ),
    method("categorical_log_prob", td.Categorical, "log_prob", FIRST_CLASS, logits=LOGITS, mask=MASK),
    method("categorical_entropy", td.Categorical, "entropy", logits=LOGITS),
    method("categorical_entropy", td.OneHotCategorical, "entropy", logits=LOGITS, mask=MASK),
    function("categorical_log_prob", _tempered_log_prob, LOGITS, MASK, TEMPERATURE),
    function("categorical_entropy", categorical_entropy, LOGITS, MASK, TEMPERATURE),
    function("categorical_divergence", _categorical_kl, LOGITS, MASK, LOGITS),
    function("categorical_divergence", _tempered_kl, LOGITS, TEMPERATURE, LOGITS, TEMPERATURE),
    *univariate("gamma", td.Gamma, log_between(0.01, 100), concentration=SHAPE, rate=SCALE),
    *univariate("beta", td.Beta, UNIT, concentration1=SHAPE, concentration0=SHAPE),
    *univariate("student_t", td.StudentT, REAL, df=log_between(0.7, 400), loc=REAL, scale=SCALE),
    method("student_t_log_prob", td.StudentT, "log_prob", REAL, df=SHAPE),
    method("chi2_log_prob", td.Chi2, "log_prob", SCALE, df=SHAPE),
    method("fisher_snedecor_log_prob", td.FisherSnedecor, "log_prob", SCALE, df1=SHAPE, df2=SHAPE),
    method(
        "generalized_pareto_log_prob",
        td.GeneralizedPareto,
        "log_prob",
        between(1, 2),
        loc=between(0, 1),
        scale=between(1, 3),
        concentration=between(-0.4, 1),
    ),
    method(
        "dirichlet_log_prob",
        td.Dirichlet,
        "log_prob",
        SHARES,
        concentration=WEIGHTS,
    ),
    function(
        "dirichlet_shares", _shares, WEIGHTS, WEIGHTS, between(0.01, 1, is_table=True, is_learned=False)
    ),
    method("exponential_log_prob", td.Exponential, "log_prob", SCALE, rate=SCALE),
    method("laplace_log_prob", td.Laplace, "log_prob", REAL, loc=REAL, scale=SCALE),
    method(
        "asymmetric_laplace_log_prob",
        td.AsymmetricLaplace,
        "log_prob",
        REAL,
        loc=REAL,
        scale=SCALE,
        asymmetry=SCALE,
    ),
    method("gamma_poisson_log_prob", td.GammaPoisson, "log_prob", COUNT, concentration=SHAPE, rate=SCALE),
    method(
        "negative_binomial2_log_prob",
        td.NegativeBinomial2,
        "log_prob",
        COUNT,
        mean=SHAPE,
        concentration=SHAPE,
    ),
    method(
        "beta_binomial_log_prob",
        td.BetaBinomial,
        "log_prob",
        COUNT,
        concentration1=SHAPE,
        concentration0=SHAPE,
        total_count=TRIALS,
    ),
    method(
        "dirichlet_multinomial_log_prob",
        td.DirichletMultinomial,
        "log_prob",
        replace(COUNT, is_table=True),
        concentration=WEIGHTS,
        total_count=whole(10**5, 10**6),
    ),
    function("student_vector_log_prob", student_vector_log_prob, SHAPE, LOGITS),
    method("cauchy_log_prob", td.Cauchy, "log_prob", REAL, loc=REAL, scale=SCALE),
    method("pareto_log_prob", td.Pareto, "log_prob", between(4, 90), scale=SCALE, alpha=SCALE),
    *(
        use
        for form in ({"probs": UNIT}, {"logits": REAL})
        for use in (
            method("bernoulli_log_prob", td.Bernoulli, "log_prob", whole(0, 1), **form),
            method("geometric_log_prob", td.Geometric, "log_prob", COUNT, **form),
            method(
                "relaxed_bernoulli_log_prob", td.RelaxedBernoulli, "log_prob", UNIT, temperature=SCALE, **form
            ),
        )
    ),
    *(
        use
        for form in ({"probs": WEIGHTS}, {"logits": LOGITS})
        for use in (
            method("multinomial_log_prob", many_trials, "log_prob", replace(COUNT, is_table=True), **form),
            method(
                "relaxed_one_hot_log_prob",
                td.RelaxedOneHotCategorical,
                "log_prob",
                SHARES,
                temperature=TEMPERATURE,
                **form,
            ),
        )
    ),
    *univariate("poisson", td.Poisson, COUNT, True, rate=SHAPE),
    *univariate("binomial", td.Binomial, whole(0, 11), True, total_count=TRIALS, probs=UNIT),
    *univariate("binomial", td.Binomial, whole(0, 11), True, total_count=TRIALS, logits=REAL),
    *univariate(
        "negative_binomial", td.NegativeBinomial, COUNT, True, total_count=SCALE, probs=between(0.02, 0.9)
    ),
    *univariate(
        "negative_binomial", td.NegativeBinomial, COUNT, True, total_count=SCALE, logits=between(-3, 2)
    ),
    function("log_gamma_tail", special.log_gammaincc, SHAPE, SHAPE),
    function("log_beta_tail", special.log_betainc, SHAPE, SHAPE, UNIT),
    function("log_beta_tail_at_logit", _fisher_cdf, SHAPE, SHAPE, SCALE),
    function("gamma_quantile_log_ratio", special.gammainccinv, SHAPE, LEVEL),
    function("beta_quantile_logit", special.betaincinv, SHAPE, SHAPE, LEVEL),
]

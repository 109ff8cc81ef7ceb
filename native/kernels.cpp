// The list of kernels. This file is compiled once for each instruction set, with KERNELS as the list's name.
#include "formulas/binary.h"
#include "formulas/categorical.h"
#include "formulas/checks.h"
#include "formulas/count_entropies.h"
#include "formulas/count_tails.h"
#include "formulas/counts.h"
#include "formulas/elementary.h"
#include "formulas/gamma_beta.h"
#include "formulas/normal.h"
#include "formulas/overdispersed.h"
#include "formulas/simplex.h"
#include "formulas/special.h"
#include "formulas/student_t.h"
#include "formulas/tanh_normal.h"

namespace tensordist {
namespace {

template <class Formula, class Real>
constexpr Routines routines() {
    using Loops = typename Formula::template Loops<Formula, Real>;
    if constexpr (sizeof(Real) == 4 && !Formula::kHasFloat32) {
        return {};
    } else if constexpr (length(Formula::kOutputs) == 0 || Formula::kDifferentiable == 0) {
        return {Loops::forward, nullptr};
    } else {
        return {Loops::forward, Loops::backward};
    }
}

template <class Formula>
constexpr Kernel kernel(const char* name) {
    static_assert(length(Formula::kInputs) + length(Formula::kOutputs) <= kMostOperands);
    return {name,
            Formula::kInputs,
            Formula::kOutputs,
            Formula::kDifferentiable,
            Formula::kNanoseconds,
            Formula::kScratchTables,
            routines<Formula, float>(),
            routines<Formula, double>()};
}

}  // namespace

// Each stands in for the `@native` function of its name, or for a method in `_families/fused.py`.
constinit const Kernel KERNELS[] = {
    kernel<IsWithin>("is_within"),
    kernel<IsOnSimplex>("is_on_simplex"),
    kernel<AreLogits>("are_logits"),
    kernel<NormalLogProb>("normal_log_prob"),
    kernel<NormalEntropy>("normal_entropy"),
    kernel<NormalDivergence>("normal_divergence"),
    kernel<TanhNormalSampleAndLogProb>("tanh_normal_sample_and_log_prob"),
    kernel<TanhNormalLogProb>("tanh_normal_log_prob"),
    kernel<TanhNormalEntropy>("tanh_normal_entropy"),
    kernel<CategoricalLogProb>("categorical_log_prob"),
    kernel<CategoricalEntropy>("categorical_entropy"),
    kernel<CategoricalQuantile>("categorical_quantile"),
    kernel<CategoricalDivergence>("categorical_divergence"),
    kernel<GammaLogProb>("gamma_log_prob"),
    kernel<Chi2LogProb>("chi2_log_prob"),
    kernel<FisherSnedecorLogProb>("fisher_snedecor_log_prob"),
    kernel<GeneralizedParetoLogProb>("generalized_pareto_log_prob"),
    kernel<BetaLogProb>("beta_log_prob"),
    kernel<DirichletLogProb>("dirichlet_log_prob"),
    kernel<StudentTLogProb>("student_t_log_prob"),
    kernel<PoissonLogProb>("poisson_log_prob"),
    kernel<BinomialLogProb>("binomial_log_prob"),
    kernel<NegativeBinomialLogProb>("negative_binomial_log_prob"),
    kernel<ExponentialLogProb>("exponential_log_prob"),
    kernel<GammaPoissonLogProb>("gamma_poisson_log_prob"),
    kernel<NegativeBinomial2LogProb>("negative_binomial2_log_prob"),
    kernel<BetaBinomialLogProb>("beta_binomial_log_prob"),
    kernel<DirichletMultinomialLogProb>("dirichlet_multinomial_log_prob"),
    kernel<AsymmetricLaplaceLogProb>("asymmetric_laplace_log_prob"),
    kernel<StudentVectorLogProb>("student_vector_log_prob"),
    kernel<LaplaceLogProb>("laplace_log_prob"),
    kernel<CauchyLogProb>("cauchy_log_prob"),
    kernel<ParetoLogProb>("pareto_log_prob"),
    kernel<BernoulliLogProb>("bernoulli_log_prob"),
    kernel<GeometricLogProb>("geometric_log_prob"),
    kernel<RelaxedBernoulliLogProb>("relaxed_bernoulli_log_prob"),
    kernel<MultinomialLogProb>("multinomial_log_prob"),
    kernel<RelaxedOneHotLogProb>("relaxed_one_hot_log_prob"),
    kernel<DirichletShares>("dirichlet_shares"),
    kernel<GammaTail>("gamma_tail"),
    kernel<GammaQuantile>("gamma_icdf"),
    kernel<BetaTail>("beta_tail"),
    kernel<BetaQuantile>("beta_icdf"),
    kernel<StudentTTail>("student_t_tail"),
    kernel<StudentTQuantile>("student_t_icdf"),
    kernel<PoissonTail>("poisson_tail"),
    kernel<PoissonQuantile>("poisson_icdf"),
    kernel<PoissonEntropy>("poisson_entropy"),
    kernel<BinomialTail>("binomial_tail"),
    kernel<BinomialQuantile>("binomial_icdf"),
    kernel<BinomialEntropy>("binomial_entropy"),
    kernel<NegativeBinomialTail>("negative_binomial_tail"),
    kernel<NegativeBinomialQuantile>("negative_binomial_icdf"),
    kernel<NegativeBinomialEntropy>("negative_binomial_entropy"),
    kernel<LogGammaTail>("log_gamma_tail"),
    kernel<LogBetaTail>("log_beta_tail"),
    kernel<LogBetaTailAtLogit>("log_beta_tail_at_logit"),
    kernel<GammaQuantileLogRatio>("gamma_quantile_log_ratio"),
    kernel<BetaQuantileLogit>("beta_quantile_logit"),
    {},
};

}  // namespace tensordist

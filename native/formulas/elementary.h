// Log-densities that take few operations in torch too, but many more to guard the ends of their supports.
#pragma once

#include "loops/elementwise.h"
#include "math/stirling.h"

namespace tensordist {
namespace {

struct ExponentialLogProb : Elementwise {
    static constexpr const char* kInputs = "rr";

    static auto evaluate(auto rate, auto x) { return only_where(value(x) >= 0, log(rate) - rate * x); }
};

struct LaplaceLogProb : Elementwise {
    static constexpr const char* kInputs = "rrr";

    static auto evaluate(auto loc, auto scale, auto x) {
        const auto offset = x - loc;
        return -log(2.0 * scale) - select(value(offset) == 0, 0.0, abs(offset)) / scale;
    }
};

struct AsymmetricLaplaceLogProb : Elementwise {
    static constexpr const char* kInputs = "rrrr";

    static auto evaluate(auto loc, auto scale, auto asymmetry, auto x) {
        const auto z = (x - loc) / scale;
        const auto inverse = 1.0 / asymmetry;
        const auto log_height = -log(scale * (asymmetry + inverse));
        return only_where(value(z) != 0, log_height + z * select(value(z) < 0, inverse, -asymmetry));
    }
};

struct CauchyLogProb : Elementwise {
    static constexpr const char* kInputs = "rrr";

    static auto evaluate(auto loc, auto scale, auto x) {
        const auto z = (x - loc) / scale;
        return only_where(is_moderate(scale) & is_between(z, -1e50, 1e50),
                          -log(kPi * scale * (square(z) + 1.0)));
    }
};

struct ParetoLogProb : Elementwise {
    static constexpr const char* kInputs = "rrr";

    static auto evaluate(auto scale, auto alpha, auto x) {
        const Where is_known =
            is_moderate(scale) & is_moderate(alpha) & is_moderate(x) & (value(x) >= value(scale));
        return only_where(is_known, log(alpha / x) - alpha * log1p((x - scale) / scale));
    }
};

struct GeneralizedParetoLogProb : Elementwise {
    static constexpr const char* kInputs = "rrrr";

    static auto evaluate(auto loc, auto scale, auto concentration, auto x) {
        const auto z = (x - loc) / scale;
        const auto growth = concentration * z;
        // log1p(growth) / growth, whose slope cancels near 0 in the plain form.
        const auto near =
            select(magnitude(value(growth)) < 1e-50, 0.5 * growth, log1p_shortfall(growth) / growth);
        const auto share = select(magnitude(value(growth)) < 0.25, 1.0 - near, log1p(growth) / growth);
        // The support ends where torch rounds its end to.
        const Doubles rounding = 1e-6 * (1 + magnitude(value(concentration) * value(loc) / value(scale)));
        const Where is_known =
            is_between(z, 0, 1e100) & (value(growth) > select(value(growth) < 0, rounding - 1, -1.0));
        return only_where(is_known & (value(growth) < 1e100),
                          -log(scale) - (concentration + 1.0) * z * share);
    }
};

}  // namespace
}  // namespace tensordist

// Log-densities that take few operations in torch too, but many more to guard the ends of their supports.
#pragma once

#include "loops/elementwise.h"
#include "math/elementary.h"

namespace tensordist {
namespace {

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

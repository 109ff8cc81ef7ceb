// Numbers that carry their derivatives, so that one formula gives both a value and its gradients.
// A type says which inputs its numbers depend on. The other derivatives cost nothing and never make 0 * inf.
#pragma once

#include "math/vector.h"

namespace tensordist {
namespace {

// The derivatives by the inputs whose bits are in `kInputs`.
template <class V, unsigned kInputs>
struct Tangent {
    static constexpr int kSlots = 32 - __builtin_clz(kInputs);
    V by[kSlots];

    static constexpr bool has(int input) { return kInputs >> input & 1; }
    V operator[](int input) const { return has(input) ? by[input] : V(0.0); }

    template <class Derivative>
    static Tangent of(Derivative derivative) {
        Tangent tangent;
#pragma GCC unroll 8
        for (int input = 0; input < kSlots; ++input) {
            if (has(input)) tangent.by[input] = derivative(input);
        }
        return tangent;
    }

    friend Tangent operator*(const Tangent& a, V factor) {
        return of([&](int input) { return a.by[input] * factor; });
    }
    friend Tangent operator-(const Tangent& a) {
        return of([&](int input) { return -a.by[input]; });
    }
};

struct NoTangent {
    double operator[](int) const { return 0; }
    NoTangent operator*(auto) const { return {}; }
    NoTangent operator-() const { return {}; }
};

template <class V, unsigned kA, unsigned kB>
auto operator+(const Tangent<V, kA>& a, const Tangent<V, kB>& b) {
    return Tangent<V, kA | kB>::of([&](int i) { return !b.has(i) ? a[i] : !a.has(i) ? b[i] : a[i] + b[i]; });
}
template <class V, unsigned kInputs>
auto operator+(const Tangent<V, kInputs>& a, NoTangent) {
    return a;
}
auto operator+(NoTangent, const auto& b) { return b; }

template <class V, unsigned kInputs>
struct Dual {
    V primal;
    Tangent<V, kInputs> derivatives;

    Dual() = default;
    Dual(V given, const auto& tangent)
        : primal(given), derivatives(Tangent<V, kInputs>::of([&](int input) { return tangent[input]; })) {}
    Dual(V given) : Dual(given, NoTangent{}) {}
    Dual(double number) : Dual(V(number)) {}
    template <unsigned kFewer>
    Dual(const Dual<V, kFewer>& other) : Dual(other.primal, other.derivatives) {
        static_assert((kFewer & ~kInputs) == 0, "this would lose derivatives");
    }
};

template <class T>
constexpr unsigned kInputsOf = 0;
template <class V, unsigned kInputs>
constexpr unsigned kInputsOf<Dual<V, kInputs>> = kInputs;

// The type that can hold any of these numbers.
template <class V, class... Numbers>
using Common = std::conditional_t<(kInputsOf<Numbers> | ...) == 0, V, Dual<V, (kInputsOf<Numbers> | ...)>>;

// A "number" is a double, a vector or a dual.
template <class Number>
auto value(const Number& x) {
    if constexpr (kInputsOf<Number> != 0) {
        return x.primal;
    } else {
        return x;
    }
}

template <class Number>
auto tangent(const Number& x) {
    if constexpr (kInputsOf<Number> != 0) {
        return x.derivatives;
    } else {
        return NoTangent{};
    }
}

template <class V>
V with_tangent(V primal, NoTangent) {
    return primal;
}
template <class V, unsigned kInputs>
Dual<V, kInputs> with_tangent(V primal, const Tangent<V, kInputs>& derivatives) {
    return {primal, derivatives};
}

// Input number `kInput`, as a dual if it is among `kWanted`.
template <int kInput, unsigned kWanted = ~0u, class V>
auto variable(V x) {
    if constexpr (kWanted >> kInput & 1) {
        return with_tangent(x, Tangent<V, 1u << kInput>::of([](int) { return V(1.0); }));
    } else {
        return x;
    }
}

template <class A, class B>
concept EitherIsDual = (kInputsOf<A> | kInputsOf<B>) != 0;

template <class A, EitherIsDual<A> B>
auto operator+(const A& a, const B& b) {
    return with_tangent(value(a) + value(b), tangent(a) + tangent(b));
}
template <class A, EitherIsDual<A> B>
auto operator-(const A& a, const B& b) {
    return with_tangent(value(a) - value(b), tangent(a) + -tangent(b));
}
template <class A, EitherIsDual<A> B>
auto operator*(const A& a, const B& b) {
    return with_tangent(value(a) * value(b), tangent(a) * value(b) + tangent(b) * value(a));
}
template <class A, EitherIsDual<A> B>
auto operator/(const A& a, const B& b) {
    const auto quotient = value(a) / value(b);
    return with_tangent(quotient, (tangent(a) + tangent(b) * -quotient) * (1.0 / value(b)));
}
template <class V, unsigned kInputs>
Dual<V, kInputs> operator-(const Dual<V, kInputs>& a) {
    return {-a.primal, -a.derivatives};
}

// Nothing of the other side comes through, not even a NaN in its derivatives.
template <class Real, class A, class B>
auto select(Mask<Real> mask, const A& chosen, const B& otherwise) {
    using V = Vector<Real>;
    const V primal = V::blend(mask, value(chosen), value(otherwise));
    if constexpr (EitherIsDual<A, B>) {
        return with_tangent(primal, Tangent<V, kInputsOf<A> | kInputsOf<B>>::of([&](int input) {
                                return V::blend(mask, tangent(chosen)[input], tangent(otherwise)[input]);
                            }));
    } else {
        return primal;
    }
}

// Outside its domain a formula gives NaN, which hands those elements to the torch formula.
template <class Real>
auto only_where(Mask<Real> domain, const auto& result) {
    return with_tangent(select(domain, value(result), kNaN), tangent(result));
}

// `function(arguments...)` through one of only two instances: on vectors, or on duals of its own arguments.
// That keeps the code of a long function, and the number of derivatives that it carries, small.
template <class Function, class... Arguments>
auto call_apart(Function function, const Arguments&... arguments) {
    if constexpr ((kInputsOf<Arguments> | ...) == 0) {
        return function(arguments...);
    } else {
        using Local = Dual<decltype((value(arguments) + ...)), (1u << sizeof...(Arguments)) - 1>;
        return [&]<int... kIndex>(std::integer_sequence<int, kIndex...>) {
            const Local result = function(Local(variable<kIndex>(value(arguments)))...);
            return with_tangent(result.primal, ((tangent(arguments) * result.derivatives[kIndex]) + ...));
        }(std::make_integer_sequence<int, sizeof...(Arguments)>{});
    }
}

}  // namespace
}  // namespace tensordist

// A vector of floats or doubles, as wide as the instruction set that this file is being compiled for.
// Everything built on it has internal linkage, so that the sets' copies stay apart.
#pragma once

#include <cstdint>
#include <cstring>
#include <type_traits>
#include <utility>

#ifdef __SSE2__
#include <immintrin.h>
#endif

#include "kernel.h"

namespace tensordist {
namespace {

#if defined(__AVX512F__)
constexpr int kVectorBytes = 64;
#define X86(operation) _mm512_##operation
#elif defined(__AVX2__)
constexpr int kVectorBytes = 32;
#define X86(operation) _mm256_##operation
#else
constexpr int kVectorBytes = 16;
#endif

constexpr double kInfinity = __builtin_inf(), kNaN = __builtin_nan("");

template <class Real>
struct Format;

template <>
struct Format<float> {
    typedef float Lanes __attribute__((vector_size(kVectorBytes)));
    typedef std::uint32_t Bits __attribute__((vector_size(kVectorBytes)));
    static constexpr int kFractionBits = 23, kBias = 127;
    static constexpr double kEpsilon = 0x1p-23, kLeastNormal = 0x1p-126, kLargest = 0x1.fffffep127;
};

template <>
struct Format<double> {
    typedef double Lanes __attribute__((vector_size(kVectorBytes)));
    typedef std::uint64_t Bits __attribute__((vector_size(kVectorBytes)));
    static constexpr int kFractionBits = 52, kBias = 1023;
    static constexpr double kEpsilon = 0x1p-52, kLeastNormal = 0x1p-1022, kLargest = 0x1.fffffffffffffp1023;
};

// One truth value for each lane.
template <class Real>
struct Mask {
#ifdef __AVX512F__
    using Flags = std::conditional_t<sizeof(Real) == 4, __mmask16, __mmask8>;
#else
    using Flags = typename Format<Real>::Bits;
#endif
    Flags flags{};

    friend Mask operator&(Mask a, Mask b) { return {Flags(a.flags & b.flags)}; }
    friend Mask operator|(Mask a, Mask b) { return {Flags(a.flags | b.flags)}; }
    friend Mask operator^(Mask a, Mask b) { return {Flags(a.flags ^ b.flags)}; }
    friend Mask operator~(Mask a) { return {Flags(~a.flags)}; }

    friend bool any(Mask a) {
#if defined(__AVX512F__)
        return a.flags;
#elif defined(__AVX2__)
        return _mm256_movemask_epi8(__m256i(a.flags));
#else
        const auto halves = Format<double>::Bits(a.flags);
        return halves[0] | halves[1];
#endif
    }
};

#ifdef __AVX512F__
#define DEFINE_COMPARISON(symbol, predicate)                          \
    friend Mask<Real> operator symbol(Vector a, Vector b) {           \
        if constexpr (kIsSingle) {                                    \
            return {_mm512_cmp_ps_mask(a.lanes, b.lanes, predicate)}; \
        } else {                                                      \
            return {_mm512_cmp_pd_mask(a.lanes, b.lanes, predicate)}; \
        }                                                             \
    }
#else
#define DEFINE_COMPARISON(symbol, predicate) \
    friend Mask<Real> operator symbol(Vector a, Vector b) { return {Bits(a.lanes symbol b.lanes)}; }
#endif

template <class RealType>
struct Vector : Format<RealType> {
    using Real = RealType;
    using Lanes = typename Format<Real>::Lanes;
    using Bits = typename Format<Real>::Bits;
    static constexpr bool kIsSingle = sizeof(Real) == 4;
    static constexpr int kLanes = kVectorBytes / sizeof(Real);

    Lanes lanes;

    Vector() = default;
    Vector(Lanes given) : lanes(given) {}
    Vector(double number) : lanes(static_cast<Real>(number) - Lanes{}) {}

    static Vector from_bits(Bits bits) { return Lanes(bits); }
    Bits bits() const { return Bits(lanes); }

    // Lanes past `count` repeat the first, so they are never the only ones to be slow or NaN.
    static Vector load(const Real* from, Index count) {
        Lanes loaded;
        if (count >= kLanes) {
            std::memcpy(&loaded, from, sizeof loaded);
            return loaded;
        }
        return load_part(from, count);
    }

    void store(Real* to, Index count) const {
        if (count >= kLanes) {
            std::memcpy(to, &lanes, sizeof lanes);
        } else {
            store_part(lanes, to, count);
        }
    }

    friend Vector operator+(Vector a, Vector b) { return a.lanes + b.lanes; }
    friend Vector operator-(Vector a, Vector b) { return a.lanes - b.lanes; }
    friend Vector operator*(Vector a, Vector b) { return a.lanes * b.lanes; }
    friend Vector operator/(Vector a, Vector b) { return a.lanes / b.lanes; }
    friend Vector operator-(Vector a) { return -a.lanes; }

    DEFINE_COMPARISON(<, _CMP_LT_OQ)
    DEFINE_COMPARISON(<=, _CMP_LE_OQ)
    DEFINE_COMPARISON(>, _CMP_GT_OQ)
    DEFINE_COMPARISON(>=, _CMP_GE_OQ)
    DEFINE_COMPARISON(==, _CMP_EQ_OQ)
    DEFINE_COMPARISON(!=, _CMP_NEQ_UQ)

    static Vector blend(Mask<Real> mask, Vector chosen, Vector otherwise) {
#if defined(__AVX512F__)
        if constexpr (kIsSingle) {
            return _mm512_mask_blend_ps(mask.flags, otherwise.lanes, chosen.lanes);
        } else {
            return _mm512_mask_blend_pd(mask.flags, otherwise.lanes, chosen.lanes);
        }
#elif defined(__AVX2__)
        return Lanes(_mm256_blendv_ps(__m256(otherwise.lanes), __m256(chosen.lanes), __m256(mask.flags)));
#else
        return from_bits((chosen.bits() & mask.flags) | (otherwise.bits() & ~mask.flags));
#endif
    }

    // The compiler fuses nothing by itself: formulas count on one product being rounded alike in two places.
    friend Vector multiply_add(Vector a, Vector b, Vector c) {
#ifdef X86
        if constexpr (kIsSingle) {
            return X86(fmadd_ps)(a.lanes, b.lanes, c.lanes);
        } else {
            return X86(fmadd_pd)(a.lanes, b.lanes, c.lanes);
        }
#else
        return a * b + c;
#endif
    }

    friend Vector square_root(Vector a) {
        Lanes roots;
        for (int lane = 0; lane < kLanes; ++lane) {
            if constexpr (kIsSingle) {
                roots[lane] = __builtin_sqrtf(a.lanes[lane]);
            } else {
                roots[lane] = __builtin_sqrt(a.lanes[lane]);
            }
        }
        return roots;
    }

    friend Vector magnitude(Vector a) { return from_bits(a.bits() & ~Vector(-0.0).bits()); }
    friend Vector with_sign(Vector size, Vector sign) {
        return from_bits(magnitude(size).bits() | (sign.bits() & Vector(-0.0).bits()));
    }

    // These give `a` if either is NaN.
    friend Vector larger(Vector a, Vector b) { return blend(b > a, b, a); }
    friend Vector smaller(Vector a, Vector b) { return blend(b < a, b, a); }
    friend Vector clamp(Vector a, Vector low, Vector high) { return smaller(larger(a, low), high); }

    friend Vector nearest_whole(Vector a) {
        const Vector size = magnitude(a), whole_from = 1 / Vector::kEpsilon;
        return blend(size < whole_from, with_sign((size + whole_from) - whole_from, a), a);
    }
    friend Vector round_down(Vector a) {
        const Vector nearest = nearest_whole(a);
        return blend(nearest > a, nearest - 1, nearest);
    }

    friend Mask<Real> is_finite(Vector a) { return magnitude(a) < kInfinity; }
    friend Mask<Real> is_nan(Vector a) { return a != a; }

private:
    [[gnu::noinline]] static Lanes load_part(const Real* from, Index count) {
        Lanes loaded;
        for (int lane = 0; lane < kLanes; ++lane) loaded[lane] = from[lane < count ? lane : 0];
        return loaded;
    }

    [[gnu::noinline]] static void store_part(Lanes stored, Real* to, Index count) {
        for (int lane = 0; lane < count; ++lane) to[lane] = stored[lane];
    }
};

#undef DEFINE_COMPARISON
#undef X86

using Doubles = Vector<double>;
using Where = Mask<double>;

// A Python bool arrives as a vector of zeros or of ones.
template <class Real>
bool is_set(Vector<Real> flag) {
    return flag.lanes[0] != 0;
}

// The lanes of `a` and `b` in turn, from `kFirst` on.
template <int kFirst, class V, int... kLane>
V interleave(V a, V b, std::integer_sequence<int, kLane...>) {
#ifdef __clang__
    return __builtin_shufflevector(a.lanes, b.lanes, (kLane % 2 * V::kLanes + kFirst + kLane / 2)...);
#else
    return __builtin_shuffle(a.lanes, b.lanes,
                             typename V::Bits{(kLane % 2 * V::kLanes + kFirst + kLane / 2)...});
#endif
}

// Of as many vectors as there are lanes. Each round shuffles them like two halves of a pack of cards.
template <class V, int kRounds = __builtin_ctz(V::kLanes)>
void transpose(const V* from, V* to) {
    constexpr int kHalf = V::kLanes / 2;
    constexpr std::make_integer_sequence<int, V::kLanes> kAll;
    V between[V::kLanes];
    V* mixed = kRounds > 1 ? between : to;
#pragma GCC unroll 8
    for (int index = 0; index < kHalf; ++index) {
        mixed[2 * index] = interleave<0>(from[index], from[index + kHalf], kAll);
        mixed[2 * index + 1] = interleave<kHalf>(from[index], from[index + kHalf], kAll);
    }
    if constexpr (kRounds > 1) transpose<V, kRounds - 1>(between, to);
}

// A table that the compiler fills in.
template <int kCount>
struct Numbers {
    double at[kCount];

    template <class Entry>
    constexpr explicit Numbers(Entry entry) : at{} {
        for (int index = 0; index < kCount; ++index) at[index] = entry(index);
    }
};

// `c[0] + c[1] x + ...`, with the even and the odd powers apart so that their latencies overlap.
template <class V, int kCount>
V polynomial(V x, const double (&coefficients)[kCount]) {
    const V square = x * x;
    V sums[2];
#pragma GCC unroll 16
    for (int power = kCount - 1; power >= 0; --power) {
        V& sum = sums[power % 2];
        sum = power >= kCount - 2 ? V(coefficients[power]) : multiply_add(sum, square, coefficients[power]);
    }
    return multiply_add(sums[1], x, sums[0]);
}

}  // namespace
}  // namespace tensordist

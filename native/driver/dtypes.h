// The dtypes that an operand may be stored in.
#pragma once

#include <cstdint>
#include <cstring>

namespace tensordist {

enum class Dtype { kFloat32, kFloat64, kBFloat16, kFloat16, kInt64, kBool };

template <class To, class From>
To same_bits(From from) {
    To to;
    std::memcpy(&to, &from, sizeof to);
    return to;
}

struct BFloat16 {
    std::uint16_t bits;

    explicit BFloat16(double number) {
        const auto wide = same_bits<std::uint32_t>(static_cast<float>(number));
        const std::uint32_t to_nearest_even = (wide + 0x7FFF + (wide >> 16 & 1)) >> 16;
        bits = static_cast<std::uint16_t>(number == number ? to_nearest_even : 0x7FC0);
    }
    operator float() const { return same_bits<float>(std::uint32_t{bits} << 16); }
};

struct Float16 {
    std::uint16_t bits;

    explicit Float16(double number) {
        const auto wide = same_bits<std::uint32_t>(static_cast<float>(number));
        const std::uint32_t size = wide & 0x7FFFFFFF;
        // Floats near 1/2 are as far apart as subnormal float16s, so an addition rounds to those.
        const std::uint32_t subnormal = same_bits<std::uint32_t>(same_bits<float>(size) + 0.5f) - 0x3F000000;
        const std::uint32_t normal = (size - 0x38000000 + 0xFFF + (size >> 13 & 1)) >> 13;
        const std::uint32_t too_large = size > 0x7F800000 ? 0x7E00 : 0x7C00;
        const std::uint32_t narrow = size < 0x38800000 ? subnormal : size < 0x47800000 ? normal : too_large;
        bits = static_cast<std::uint16_t>(narrow | (wide >> 16 & 0x8000));
    }
    operator float() const {
        const std::uint32_t size = bits & 0x7FFFu;
        const auto subnormal = same_bits<std::uint32_t>(same_bits<float>(size + 0x3F000000) - 0.5f);
        const std::uint32_t normal = (size << 13) + (size < 0x7C00 ? 0x38000000u : 0x70000000u);
        return same_bits<float>((size < 0x400 ? subnormal : normal) | (bits & 0x8000u) << 16);
    }
};

// Calls `use` with `data` as a pointer of a floating dtype's C++ type.
template <class Use>
void with_floats(Dtype dtype, void* data, Use use) {
    if (dtype == Dtype::kFloat32) return use(static_cast<float*>(data));
    if (dtype == Dtype::kFloat64) return use(static_cast<double*>(data));
    if (dtype == Dtype::kBFloat16) return use(static_cast<BFloat16*>(data));
    use(static_cast<Float16*>(data));
}

template <class Use>
void with_numbers(Dtype dtype, void* data, Use use) {
    if (dtype == Dtype::kInt64) return use(static_cast<std::int64_t*>(data));
    if (dtype == Dtype::kBool) return use(static_cast<std::uint8_t*>(data));
    with_floats(dtype, data, use);
}

}  // namespace tensordist

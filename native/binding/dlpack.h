// The parts of the DLPack standard (major version 1) by which torch describes a tensor's memory.
#pragma once

#include <cstdint>

namespace tensordist::dlpack {

constexpr std::int32_t kCpu = 1;
enum TypeCode : std::uint8_t { kInt = 0, kFloat = 2, kBFloat = 4, kBool = 6 };

// Also the start of what a capsule named "dltensor" holds.
struct Tensor {
    void* data;
    std::int32_t device_type, device_id;
    std::int32_t ndim;
    std::uint8_t type_code, bits;
    std::uint16_t lanes;
    const std::int64_t *shape, *strides;
    std::uint64_t byte_offset;
};

// The start of what a capsule named "dlpack_exchange_api" holds.
struct Exchange {
    std::uint32_t major, minor;
    void *older, *allocate, *to_managed, *from_managed;
    int (*describe)(void* tensor, Tensor* description);  // It may be null.
};

}  // namespace tensordist::dlpack

// Element types, and the 16-bit floats on the host.
#pragma once

#include <bit>
#include <cstdint>

namespace braid {

enum class DType { Float32, BFloat16, Float16, Int32 };

constexpr std::int64_t size_of(DType dtype) {
  return dtype == DType::BFloat16 || dtype == DType::Float16 ? 2 : 4;
}

constexpr const char* name_of(DType dtype) {
  switch (dtype) {
    case DType::Float32: return "fp32";
    case DType::BFloat16: return "bf16";
    case DType::Float16: return "fp16";
    case DType::Int32: return "int32";
  }
  return "";
}

// The upper half of a float.
struct BFloat16 {
  std::uint16_t bits = 0;

  // Rounds to nearest even. A NaN stays a NaN.
  static BFloat16 from(float value) {
    const auto wide = std::bit_cast<std::uint32_t>(value);
    const bool is_nan = (wide & 0x7fffffffU) > 0x7f800000U;
    const std::uint32_t rounded = is_nan ? wide | 0x400000U : wide + 0x7fffU + ((wide >> 16) & 1U);
    return {static_cast<std::uint16_t>(rounded >> 16)};
  }

  explicit operator float() const { return std::bit_cast<float>(static_cast<std::uint32_t>(bits) << 16); }
};

// IEEE half precision.
struct Float16 {
  std::uint16_t bits = 0;

  // Rounds to nearest even.
  static Float16 from(float value) {
    const auto wide = std::bit_cast<std::uint32_t>(value);
    const std::uint32_t magnitude = wide & 0x7fffffffU;
    std::uint32_t half = magnitude > 0x7f800000U ? 0x7e00U : 0x7c00U;  // NaN, or too large
    if (magnitude <
        0x38800000U) {  // subnormal: next to 0.5 a float's last bit is worth 2^-24, as a half's is here
      half = std::bit_cast<std::uint32_t>(std::bit_cast<float>(magnitude) + 0.5F) - 0x3f000000U;
    } else if (magnitude < 0x47800000U) {
      half = (magnitude - 0x38000000U + 0xfffU + ((magnitude >> 13) & 1U)) >> 13;
    }
    return {static_cast<std::uint16_t>(half | ((wide >> 16) & 0x8000U))};
  }

  explicit operator float() const {
    const std::uint32_t moved = (bits & 0x7fffU) << 13;
    const float magnitude = moved >= 0x0f800000U ? std::bit_cast<float>(moved | 0x7f800000U)
                                                 : std::bit_cast<float>(moved) * 0x1p112F;
    return (bits & 0x8000U) != 0 ? -magnitude : magnitude;
  }
};

}  // namespace braid

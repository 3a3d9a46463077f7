// Element types, and the 16-bit floats on the host.
#pragma once

#include <bit>
#include <cstdint>

namespace braid {

// Float64 holds only the sums of exact mode (kernel::Grid).
enum class DType { Float32, BFloat16, Float16, Int32, Float64 };

constexpr std::int64_t size_of(DType dtype) {
  if (dtype == DType::Float64) return 8;
  return dtype == DType::BFloat16 || dtype == DType::Float16 ? 2 : 4;
}

constexpr const char* name_of(DType dtype) {
  switch (dtype) {
    case DType::Float32: return "fp32";
    case DType::BFloat16: return "bf16";
    case DType::Float16: return "fp16";
    case DType::Int32: return "int32";
    case DType::Float64: return "fp64";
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
  static Float16 from(float value);

  explicit operator float() const;
};

// The nearest value that a floating type can hold.
inline float rounded_to(DType dtype, float value) {
  if (dtype == DType::BFloat16) return static_cast<float>(BFloat16::from(value));
  return dtype == DType::Float16 ? static_cast<float>(Float16::from(value)) : value;
}

}  // namespace braid

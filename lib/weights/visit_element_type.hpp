#pragma once

#include <bit>
#include <cmath>
#include <cstdint>

#include "lib/weights/element_type.hpp"

namespace shardtrain {

/// The upper half of a float.
class BFloat16 {
 public:
  BFloat16() = default;
  explicit BFloat16(double value) {
    const auto wide = std::bit_cast<std::uint32_t>(static_cast<float>(value));
    const std::uint32_t to_nearest_even = 0x7fffU + ((wide >> 16U) & 1U);
    bits_ = std::isnan(value) ? 0x7fc0 : static_cast<std::uint16_t>((wide + to_nearest_even) >> 16U);
  }
  explicit operator double() const { return std::bit_cast<float>(static_cast<std::uint32_t>(bits_) << 16U); }

 private:
  std::uint16_t bits_;
};

/// Calls `visit` with a value of the C++ type that `type` stands for.
template <class Visit>
void visit_element_type(ElementType type, const Visit& visit) {
  switch (type) {
    case ElementType::boolean:
    case ElementType::u8: return visit(std::uint8_t{});
    case ElementType::i8: return visit(std::int8_t{});
    case ElementType::u16: return visit(std::uint16_t{});
    case ElementType::i16: return visit(std::int16_t{});
    case ElementType::u32: return visit(std::uint32_t{});
    case ElementType::i32: return visit(std::int32_t{});
    case ElementType::u64: return visit(std::uint64_t{});
    case ElementType::i64: return visit(std::int64_t{});
    case ElementType::f16: return visit(_Float16{});
    case ElementType::bf16: return visit(BFloat16{});
    case ElementType::f32: return visit(float{});
    case ElementType::f64: return visit(double{});
  }
}

}  // namespace shardtrain

#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>

namespace shardtrain {

/// The 64-bit XXH3 of the bytes added so far.
class Xxh3 {
 public:
  Xxh3();
  Xxh3(Xxh3&& other) noexcept;
  ~Xxh3();

  void add(std::span<const std::byte> bytes);
  [[nodiscard]] std::uint64_t value() const;

 private:
  struct State;

  std::unique_ptr<State> state_;
};

}  // namespace shardtrain

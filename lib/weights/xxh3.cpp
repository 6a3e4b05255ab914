#include "lib/weights/xxh3.hpp"

#define XXH_INLINE_ALL
#include <xxhash.h>

namespace shardtrain {

void add_to_xxh3_with_avx2(void* state, const void* bytes, std::size_t size);

struct Xxh3::State {
  XXH3_state_t hash;
};

Xxh3::Xxh3() : state_(std::make_unique<State>()) { XXH3_64bits_reset(&state_->hash); }
Xxh3::Xxh3(Xxh3&& other) noexcept = default;
Xxh3::~Xxh3() = default;

void Xxh3::add(std::span<const std::byte> bytes) {
#ifdef __x86_64__
  if (__builtin_cpu_supports("avx2")) return add_to_xxh3_with_avx2(&state_->hash, bytes.data(), bytes.size());
#endif
  XXH3_64bits_update(&state_->hash, bytes.data(), bytes.size());
}

std::uint64_t Xxh3::value() const { return XXH3_64bits_digest(&state_->hash); }

}  // namespace shardtrain

// xxHash picks its instructions as it is compiled, so the faster variant has a file and a flag of its own.
#define XXH_INLINE_ALL
#include <xxhash.h>

namespace shardtrain {

void add_to_xxh3_with_avx2(void* state, const void* bytes, size_t size) {
  XXH3_64bits_update(static_cast<XXH3_state_t*>(state), bytes, size);
}

}  // namespace shardtrain

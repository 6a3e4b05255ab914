#pragma once

namespace shardtrain {

#ifdef __x86_64__
template <class Loops>
[[gnu::target("avx512f,avx512bw,avx512dq,avx512vl"), gnu::flatten]] void with_avx512(const Loops& loops) {
  loops();
}

template <class Loops>
[[gnu::target("avx2"), gnu::flatten]] void with_avx2(const Loops& loops) {
  loops();
}
#endif

/// Runs a copy of `loops` that is compiled for this processor. A processor without AVX2 runs `plain_loops`
/// instead, so `loops` may use AVX2 intrinsics. All copies round alike, because the build fuses no
/// multiplication with an addition.
template <class Loops, class PlainLoops>
void with_widest_vectors([[maybe_unused]] const Loops& loops, const PlainLoops& plain_loops) {
#ifdef __x86_64__
  if (__builtin_cpu_supports("avx512bw")) return with_avx512(loops);
  if (__builtin_cpu_supports("avx2")) return with_avx2(loops);
#endif
  plain_loops();
}

template <class Loops>
void with_widest_vectors(const Loops& loops) {
  with_widest_vectors(loops, loops);
}

}  // namespace shardtrain

#pragma once

/// Begins the definition of a function that takes the place of the shared libraries' `symbol`, for the
/// product and for the C++ library alike. So the product needs no hooks, and none of its calls can escape.
#define SHARDTRAIN_INTERPOSE(result, symbol, ...)                                        \
  [[gnu::visibility("default")]] result simulated##symbol(__VA_ARGS__) __asm__(#symbol); \
  result simulated##symbol(__VA_ARGS__)

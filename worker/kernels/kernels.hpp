#pragma once

#include <cstdint>
#include <span>

// These functions are the inner loops of the fused epilogue, on channels-last values. Each gives the same
// bits with and without vector instructions.
namespace shardtrain::kernels {

/// A row of pooling windows side by side. A lane is a channel; without pooling it may be a channel of one of
/// several neighbouring pixels.
struct WindowRow {
  int64_t lanes = 0;
  int64_t windows = 0;
  int64_t stride = 0;                ///< Neighbouring windows start this many values apart.
  std::span<const int64_t> members;  ///< Holds the offsets of a window's pixels from its first pixel.
  bool takes_maximum = false;        ///< If false, pooling takes the mean.
};

/// Each lane computes (x - mean) * scale + bias, and multiplies the result by `leak` unless it is positive.
struct Activation {
  const float* mean;
  const float* scale;
  const float* bias;
  float leak;
};

/// The term that a batch's own statistics subtract from each lane's gradient: level + (x - mean) * slope.
struct Correction {
  const float* level;
  const float* slope;
};

/// A row of windows in the backward pass. For max pooling, `winners` holds each maximum's member number.
struct PooledRow {
  const float* x;
  const float* winners;
  const float* gradient;
};

/// Adds x - origin to `sums` and its square to `squares`, at each value's index modulo `width`.
void add_moments(std::span<const float> x, const float* origin, int64_t width, double* sums, double* squares);

void activate_and_pool(const WindowRow& row, const Activation& activation, const float* x, float* pooled,
                       float* winners);

/// For each lane, adds the gradient before the rectifier, and its product with x - mean.
void add_gradient_moments(const WindowRow& row, const Activation& activation, const PooledRow& values,
                          double* sums, double* products);

void propagate(const WindowRow& row, const Activation& activation, const Correction& correction,
               const PooledRow& values, float* x_gradient);

/// Does the work of propagate() for pixels that lie in no window.
void propagate_unused(std::span<const float> x, int64_t lanes, const Activation& activation,
                      const Correction& correction, float* x_gradient);

}  // namespace shardtrain::kernels

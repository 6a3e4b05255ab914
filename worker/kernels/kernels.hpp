#pragma once

#include <cstdint>
#include <span>

// The inner loops of the fused epilogue, on channels-last values. Each gives the same bits with and without
// vector instructions.
namespace shardtrain::kernels {

/// A row of pooling windows side by side. A lane is a channel; without pooling it may be a channel of one of
/// several neighbouring pixels.
struct WindowRow {
  int64_t lanes = 0;
  int64_t windows = 0;
  int64_t stride = 0;                ///< From one window to the next.
  std::span<const int64_t> members;  ///< Where a window's pixels are, from its first.
  bool takes_maximum = false;        ///< Else the mean.
};

/// (x - mean) * scale + bias for each lane, and that times `leak` unless it is positive.
struct Activation {
  const float* mean;
  const float* scale;
  const float* bias;
  float leak;
};

/// What a batch's own statistics take from the gradient of each lane: level + (x - mean) * slope.
struct Correction {
  const float* level;
  const float* slope;
};

/// A row of windows in the backward pass. `winners` number the members, and matter to a maximum alone.
struct PooledRow {
  const float* x;
  const float* winners;
  const float* gradient;
};

/// Adds x - origin and its square to the sums of their places in strips of `width` values.
void add_moments(std::span<const float> x, const float* origin, int64_t width, double* sums, double* squares);

void activate_and_pool(const WindowRow& row, const Activation& activation, const float* x, float* pooled,
                       float* winners);

/// For each lane, adds the gradient before the rectifier, and its product with x - mean.
void add_gradient_moments(const WindowRow& row, const Activation& activation, const PooledRow& values,
                          double* sums, double* products);

void propagate(const WindowRow& row, const Activation& activation, const Correction& correction,
               const PooledRow& values, float* x_gradient);

/// The same for pixels that lie in no window.
void propagate_unused(std::span<const float> x, int64_t lanes, const Activation& activation,
                      const Correction& correction, float* x_gradient);

}  // namespace shardtrain::kernels

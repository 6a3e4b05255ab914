#include "worker/kernels/kernels.hpp"

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>

#include "lib/base/cpu_dispatch.hpp"

namespace shardtrain::kernels {
namespace {

// In the templates below, T is either eight lanes or one float.
using Eight = float __attribute__((vector_size(8 * sizeof(float))));

template <class T>
T load(const float* from) {
  T lanes;
  std::memcpy(&lanes, from, sizeof lanes);
  return lanes;
}

template <class T>
void store(const T& lanes, float* to) {
  std::memcpy(to, &lanes, sizeof lanes);
}

template <class T>
void add_to(double* sums, const T& lanes) {
  // NOLINTNEXTLINE(bugprone-sizeof-expression): T may be float
  constexpr std::size_t count = sizeof(T) / sizeof(float);
  for (const float lane : std::bit_cast<std::array<float, count>>(lanes)) *sums++ += lane;
}

template <class T>
T all(float value) {
  return value - T{};
}

template <class Visit>
void for_lanes(int64_t lanes, const Visit& visit) {
  int64_t lane = 0;
  for (; lane + 8 <= lanes; lane += 8) visit.template operator()<Eight>(lane);
  for (; lane < lanes; ++lane) visit.template operator()<float>(lane);
}

template <class T>
struct LaneActivation {
  LaneActivation(const Activation& of, int64_t lane)
      : mean(load<T>(of.mean + lane)),
        scale(load<T>(of.scale + lane)),
        bias(load<T>(of.bias + lane)),
        leak(all<T>(of.leak)) {}

  [[nodiscard]] T centred(const float* x) const { return load<T>(x) - mean; }
  [[nodiscard]] T slope_at(const T& centred) const { return centred * scale + bias > 0 ? all<T>(1) : leak; }
  [[nodiscard]] T of(const float* x) const { return (centred(x) * scale + bias) * slope_at(centred(x)); }

  T mean;
  T scale;
  T bias;
  T leak;
};

/// Calls `visit` with each value's index, its distance from the mean, and its gradient before the rectifier.
template <class T, class Visit>
void walk_back(WindowRow row, const Activation& activation, PooledRow values, int64_t lane,
               const Visit& visit) {
  const LaneActivation<T> activate(activation, lane);
  const float share = row.takes_maximum ? 1 : 1 / static_cast<float>(row.members.size());
  for (int64_t window = 0; window < row.windows; ++window) {
    const T gradient = load<T>(values.gradient + window * row.lanes + lane) * share;
    const T winner = row.takes_maximum ? load<T>(values.winners + window * row.lanes + lane) : T{};
    T number{};
    for (const int64_t member : row.members) {
      const int64_t place = window * row.stride + member + lane;
      const T centred = activate.centred(values.x + place);
      visit(place, centred, (winner == number ? gradient : T{}) * activate.slope_at(centred));
      if (row.takes_maximum) number += 1;
    }
  }
}

template <class T>
void pool_maximum(WindowRow row, const LaneActivation<T>& activate, const float* x, float* pooled,
                  float* winners) {
  for (int64_t window = 0; window < row.windows; ++window, x += row.stride) {
    T best = activate.of(x);
    T winner{};
    T number{};
    for (const int64_t member : row.members.subspan(1)) {
      const T value = activate.of(x + member);
      number += 1;
      // As in PyTorch, the first of equal values wins, and NaN always wins.
      const auto wins = value > best || value != value;  // NOLINT(misc-redundant-expression)
      winner = wins ? number : winner;
      best = wins ? value : best;
    }
    store(best, pooled + window * row.lanes);
    store(winner, winners + window * row.lanes);
  }
}

template <class T>
void pool_mean(WindowRow row, const LaneActivation<T>& activate, const float* x, float* pooled) {
  const float share = 1 / static_cast<float>(row.members.size());
  for (int64_t window = 0; window < row.windows; ++window, x += row.stride) {
    T sum{};
    for (const int64_t member : row.members) sum += activate.of(x + member);
    store(sum * share, pooled + window * row.lanes);
  }
}

}  // namespace

void add_moments(std::span<const float> x, const float* origin, int64_t width, double* sums,
                 double* squares) {
  with_widest_vectors([=] {
    for (int64_t strip = 0; strip < std::ssize(x); strip += width) {
      for (int64_t i = 0, end = std::min(width, std::ssize(x) - strip); i < end; ++i) {
        const double value = x[strip + i] - origin[i];
        sums[i] += value;
        squares[i] += value * value;
      }
    }
  });
}

void activate_and_pool(const WindowRow& row, const Activation& activation, const float* x, float* pooled,
                       float* winners) {
  with_widest_vectors([=] {
    for_lanes(row.lanes, [&]<class T>(int64_t lane) {
      const LaneActivation<T> activate(activation, lane);
      if (row.takes_maximum) {
        pool_maximum(row, activate, x + lane, pooled + lane, winners + lane);
      } else {
        pool_mean(row, activate, x + lane, pooled + lane);
      }
    });
  });
}

void add_gradient_moments(const WindowRow& row, const Activation& activation, const PooledRow& values,
                          double* sums, double* products) {
  with_widest_vectors([=] {
    for_lanes(row.lanes, [&]<class T>(int64_t lane) {
      T sum{};
      T product{};
      walk_back<T>(row, activation, values, lane, [&](int64_t, const T& centred, const T& gradient) {
        sum += gradient;
        product += gradient * centred;
      });
      add_to(sums + lane, sum);
      add_to(products + lane, product);
    });
  });
}

void propagate(const WindowRow& row, const Activation& activation, const Correction& correction,
               const PooledRow& values, float* x_gradient) {
  with_widest_vectors([=] {
    for_lanes(row.lanes, [&]<class T>(int64_t lane) {
      const T level = load<T>(correction.level + lane);
      const T slope = load<T>(correction.slope + lane);
      const T scale = load<T>(activation.scale + lane);
      walk_back<T>(row, activation, values, lane, [=](int64_t place, const T& centred, const T& gradient) {
        store((gradient - level - centred * slope) * scale, x_gradient + place);
      });
    });
  });
}

void propagate_unused(std::span<const float> x, int64_t lanes, const Activation& activation,
                      const Correction& correction, float* x_gradient) {
  with_widest_vectors([=] {
    for (int64_t pixel = 0; pixel < std::ssize(x); pixel += lanes) {
      for (int64_t i = 0; i < lanes; ++i) {
        x_gradient[pixel + i] =
            -(correction.level[i] + (x[pixel + i] - activation.mean[i]) * correction.slope[i]) *
            activation.scale[i];
      }
    }
  });
}

}  // namespace shardtrain::kernels

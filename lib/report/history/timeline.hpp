#pragma once

#include <array>
#include <cstdint>
#include <string_view>
#include <vector>

#include "lib/base/json.hpp"

namespace shardtrain {

/// The phases into which a worker's time is divided.
enum class Phase : std::uint8_t { compute, data_wait, merge_wait, unfinished, start_up, queue };

constexpr std::array all_phases{Phase::compute,    Phase::data_wait, Phase::merge_wait,
                                Phase::unfinished, Phase::start_up,  Phase::queue};

std::string_view name_of(Phase phase);

struct PhaseSeconds : std::array<double, all_phases.size()> {
  PhaseSeconds() : array{} {}
  PhaseSeconds(Phase phase, double seconds) : array{} { (*this)[phase] = seconds; }

  double& operator[](Phase phase) { return at(static_cast<std::size_t>(phase)); }
  double operator[](Phase phase) const { return at(static_cast<std::size_t>(phase)); }
  void add(const PhaseSeconds& other, double factor = 1);
  [[nodiscard]] double total() const;
  /// Returns the time for which a job held its device, which excludes queueing.
  [[nodiscard]] double held() const { return total() - (*this)[Phase::queue]; }
};
void to_json(Json& json, const PhaseSeconds& seconds);
void from_json(const Json& json, PhaseSeconds& seconds);

/// Holds the time of all workers, on a grid that gets coarser instead of larger. A lane holds one job at a
/// time.
struct Timeline {
  static constexpr int most_rows = 64;
  static constexpr int most_columns = 256;

  double column_seconds = 0.01;
  int lanes_per_row = 1;
  int lanes = 0;
  std::vector<std::vector<PhaseSeconds>> rows;

  /// Spreads `seconds` evenly over the time that they add up to, beginning at `start`.
  void add(int lane, double start, const PhaseSeconds& seconds);
  [[nodiscard]] PhaseSeconds totals() const;
};
SHARDTRAIN_RECORD(Timeline, column_seconds, lanes_per_row, lanes, rows)

}  // namespace shardtrain

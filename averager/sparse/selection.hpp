#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

namespace shardtrain {

/// The ways to score a feature from its values in the shards.
enum class Norm : std::uint8_t { l0, l1, l2, linfty, mean, median };

/// Which features a merge of sparse weights keeps.
struct Selection {
  static constexpr const char* usual = "l2 select_k 100000";

  Norm norm = Norm::l2;
  std::optional<int64_t> best;  ///< Keeps this many highest scores. If absent, `threshold` applies.
  double threshold = 0;

  /// Parses "NORM select_k K" or "NORM cut THRESHOLD". Throws an InputError that names `flag`.
  static Selection parse(const std::string& text, std::string_view flag);
  /// Returns the selection's canonical spelling.
  [[nodiscard]] std::string describe() const;
};

/// Returns the number, or nothing unless all of `text` is a finite decimal number.
std::optional<double> parse_finite(std::string_view text);

}  // namespace shardtrain

#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

namespace shardtrain {

/// Scores a feature by its values in the shards.
enum class Norm : std::uint8_t { l0, l1, l2, linfty, mean, median };

/// Which features a merge of sparse weights keeps.
struct Selection {
  static constexpr const char* usual = "l2 select_k 100000";

  Norm norm = Norm::l2;
  std::optional<int64_t> best;  ///< How many of the highest scores; else all that reach `threshold`.
  double threshold = 0;

  /// Reads "NORM select_k K" or "NORM cut THRESHOLD". An InputError names `flag`.
  static Selection parse(const std::string& text, std::string_view flag);
  /// The same text for all spellings.
  [[nodiscard]] std::string describe() const;
};

/// Nothing unless all of `text` is a finite decimal number.
std::optional<double> parse_finite(std::string_view text);

}  // namespace shardtrain

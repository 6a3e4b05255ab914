#include "averager/sparse/merge.hpp"

#include <algorithm>
#include <array>
#include <boost/algorithm/string/trim.hpp>
#include <boost/range/iterator_range_core.hpp>
#include <charconv>
#include <cmath>

#include "averager/sparse/index.hpp"
#include "averager/sparse/lines.hpp"
#include "lib/base/error.hpp"
#include "lib/base/text.hpp"

namespace shardtrain {
namespace {

bool is_space(char c) { return c == ' ' || (c >= '\t' && c <= '\r'); }

std::string_view trim(std::string_view text) {
  const auto kept = boost::algorithm::trim_copy_if(boost::make_iterator_range(text), is_space);
  return {kept.begin(), kept.end()};
}

/// Reads the next line that is not blank. Returns false at the end of the file.
bool read_row(LineReader& lines, SparseRow& row) {
  while (const std::optional<std::string_view> line = lines.next()) {
    // Concatenated files can have a byte order mark at the start of any line.
    const std::string_view text =
        trim(line->substr(line->starts_with(byte_order_mark) ? byte_order_mark.size() : 0));
    if (text.empty()) continue;
    // A crash can leave zero bytes in a file. One ends the name here, so that the number fails to parse.
    const auto* gap = std::ranges::find_if(text, [](char c) { return c == '\0' || is_space(c); });
    const std::optional<double> value = parse_finite(trim({gap, text.end()}));
    if (!value)
      throw InputError("{}: expected a name and a finite number, found {}", lines.place(), quote(*line));
    row.name = std::string_view(text.begin(), gap);
    row.value = *value;
    row.line = lines.line();
    return true;
  }
  return false;
}

/// The features of all inputs in order of first appearance. Only the median keeps the individual values.
class FeatureTable {
 public:
  FeatureTable(Norm norm, int shards, bool allows_repeats)
      : norm_(norm), shards_(shards), allows_repeats_(allows_repeats) {}

  void read(const fs::path& input) {
    LineReader lines(input);
    std::array<SparseRow, FeatureIndex::rows_at_once> rows;
    for (std::size_t count = rows.size(); count == rows.size();) {
      for (count = 0; count < rows.size() && read_row(lines, rows[count]);) ++count;
      index_.locate({rows.data(), count});
      for (const SparseRow& row : std::span(rows.data(), count)) add(row, input);
    }
    ++input_;
  }

  /// Returns the features with their final scores. The names live as long as this table.
  std::vector<Feature> take_features() {
    std::vector<Feature> features = std::move(index_.features());
    if (norm_ == Norm::median) score_medians(features);
    for (Feature& feature : features) {
      if (norm_ == Norm::l0) feature.score = feature.values == shards_ ? 1 : 0;
      if (norm_ == Norm::l2) feature.score = std::sqrt(feature.score);
      if (norm_ == Norm::mean) feature.score = feature.sum / shards_;
    }
    return features;
  }

 private:
  void add(const SparseRow& row, const fs::path& input) {
    const auto fault = [&](const std::string& what) {
      return InputError("{}:{}: {} {}", input.string(), row.line, quote(row.name), what);
    };
    Feature& feature = index_.features()[row.feature];
    const double value = row.value;
    if (std::exchange(feature.last_input, input_) == input_ && !allows_repeats_)
      throw fault("appears twice in one shard's weights");
    if (++feature.values > shards_) throw fault("has more values than the " + counted(shards_, "shard"));
    feature.sum += value;
    if (!std::isfinite(feature.sum)) throw fault("has a sum that is too large for 64 bits");
    if (norm_ == Norm::l1) feature.score += std::abs(value);
    if (norm_ == Norm::l2) feature.score += value * value;
    if (norm_ == Norm::linfty) feature.score = std::max(feature.score, std::abs(value));
    if (norm_ == Norm::median) values_.emplace_back(row.feature, value);
  }

  void score_medians(std::vector<Feature>& features) const {
    // A counting sort puts each feature's values side by side.
    std::vector<std::size_t> ends;
    ends.reserve(features.size());
    for (std::size_t start = 0; const Feature& feature : features)
      ends.push_back(std::exchange(start, start + feature.values));
    std::vector<double> columns(values_.size());
    for (const auto& [position, value] : values_) columns[ends[position]++] = value;

    for (std::size_t i = 0; i < features.size(); ++i) {
      const std::span column(&columns[ends[i] - features[i].values], features[i].values);
      std::ranges::sort(column);
      // Shards without the feature count as zeros, which sort between the negative values and the rest.
      const auto negatives = std::ranges::lower_bound(column, 0.0) - column.begin();
      const auto zeros = shards_ - std::ssize(column);
      const int middle = shards_ / 2;
      if (middle < negatives) features[i].score = column[middle];
      if (middle >= negatives + zeros) features[i].score = column[middle - zeros];
    }
  }

  Norm norm_;
  int shards_;
  bool allows_repeats_;
  int input_ = 0;
  FeatureIndex index_;
  std::vector<std::pair<std::size_t, double>> values_;
};

void select(std::vector<Feature>& features, const Selection& selection) {
  if (!selection.best) {
    std::erase_if(features, [&](const Feature& one) { return std::abs(one.score) < selection.threshold; });
    return;
  }
  const auto is_better = [](const Feature& a, const Feature& b) {
    return a.score != b.score ? a.score > b.score : a.name < b.name;
  };
  if (*selection.best < std::ssize(features)) {
    std::ranges::nth_element(features, features.begin() + *selection.best, is_better);
    features.resize(*selection.best);
  }
  std::ranges::sort(features, is_better);
}

void write_means(const std::vector<Feature>& features, int shards, const fs::path& output) {
  LineWriter lines(output);
  std::string line;
  std::array<char, 32> digits{};
  for (const Feature& feature : features) {
    line.assign(feature.name) += '\t';
    // to_chars writes the shortest digits that read back as the same number.
    line.append(digits.data(), std::to_chars(digits.begin(), digits.end(), feature.sum / shards).ptr);
    lines.write(line);
  }
  lines.publish();
}

}  // namespace

SparseSummary merge_sparse(const std::vector<fs::path>& inputs, int shards, const Selection& selection,
                           const fs::path& output) {
  FeatureTable table(selection.norm, shards, /*allows_repeats=*/shards > std::ssize(inputs));
  for (const fs::path& input : inputs) table.read(input);
  std::vector<Feature> features = table.take_features();
  const int64_t all = std::ssize(features);
  select(features, selection);
  write_means(features, shards, output);
  return {.features = all, .kept = std::ssize(features)};
}

void check_sparse(const fs::path& input) {
  FeatureTable(Norm::l0, /*shards=*/1, /*allows_repeats=*/false).read(input);
}

}  // namespace shardtrain

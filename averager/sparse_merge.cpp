#include "averager/sparse_merge.hpp"

#include <algorithm>
#include <array>
#include <boost/unordered/unordered_flat_map.hpp>
#include <charconv>
#include <cmath>
#include <memory_resource>

#include "averager/sparse_lines.hpp"
#include "common/error.hpp"
#include "common/text.hpp"

namespace shardtrain {
namespace {

bool is_space(char c) { return c == ' ' || (c >= '\t' && c <= '\r'); }

/// Takes the first word off `text`; empty if there is none.
std::string_view take_word(std::string_view& text) {
  const auto* begin = std::ranges::find_if_not(text, is_space);
  const auto* end = std::find_if(begin, text.end(), is_space);
  text = {end, text.end()};
  return {begin, end};
}

struct Feature {
  std::string_view name;
  double sum = 0;
  double score = 0;  ///< While inputs are read, what the norm has gathered.
  int values = 0;
  int last_input = -1;
};

/// The features of all inputs in order of first appearance. Only the median needs their single values.
class FeatureTable {
 public:
  FeatureTable(Norm norm, int shards, bool allows_repeats)
      : norm_(norm), shards_(shards), allows_repeats_(allows_repeats) {}

  void read(const fs::path& input) {
    LineReader lines(input);
    while (const std::optional<std::string_view> line = lines.next()) {
      // Files that were joined bring their marks along.
      std::string_view rest = line->substr(line->starts_with(byte_order_mark) ? byte_order_mark.size() : 0);
      const std::string_view name = take_word(rest);
      if (name.empty()) continue;
      const std::optional<double> value = parse_finite(take_word(rest));
      if (!value || !take_word(rest).empty() || name.find('\0') != std::string_view::npos)
        throw InputError("{}: expected a name and a finite number, found {}", lines.place(), quote(*line));
      add(position_of(name), *value, lines);
    }
    ++input_;
  }

  /// With their scores. The names live as long as this table.
  std::vector<Feature> take_features() {
    if (norm_ == Norm::median) score_medians();
    for (Feature& feature : features_) {
      if (norm_ == Norm::l0) feature.score = feature.values == shards_ ? 1 : 0;
      if (norm_ == Norm::l2) feature.score = std::sqrt(feature.score);
      if (norm_ == Norm::mean) feature.score = feature.sum / shards_;
    }
    return std::move(features_);
  }

 private:
  std::size_t position_of(std::string_view name) {
    if (const auto known = positions_.find(name); known != positions_.end()) return known->second;
    auto* letters = static_cast<char*>(names_.allocate(name.size(), 1));
    std::ranges::copy(name, letters);
    const Feature& feature = features_.emplace_back(std::string_view(letters, name.size()));
    return positions_.emplace(feature.name, features_.size() - 1).first->second;
  }

  void add(std::size_t position, double value, const LineReader& lines) {
    Feature& feature = features_[position];
    if (std::exchange(feature.last_input, input_) == input_ && !allows_repeats_)
      throw InputError("{}: {} appears twice in one shard's weights", lines.place(), quote(feature.name));
    if (++feature.values > shards_) {
      throw InputError("{}: {} has more values than the {}", lines.place(), quote(feature.name),
                       counted(shards_, "shard"));
    }
    feature.sum += value;
    if (!std::isfinite(feature.sum))
      throw InputError("{}: the sum of {} is too large for 64 bits", lines.place(), quote(feature.name));
    if (norm_ == Norm::l1) feature.score += std::abs(value);
    if (norm_ == Norm::l2) feature.score += value * value;
    if (norm_ == Norm::linfty) feature.score = std::max(feature.score, std::abs(value));
    if (norm_ == Norm::median) values_.emplace_back(position, value);
  }

  void score_medians() {
    // A counting sort puts each feature's values side by side.
    std::vector<std::size_t> ends;
    ends.reserve(features_.size());
    for (std::size_t start = 0; const Feature& feature : features_)
      ends.push_back(std::exchange(start, start + feature.values));
    std::vector<double> columns(values_.size());
    for (const auto& [position, value] : values_) columns[ends[position]++] = value;

    for (std::size_t i = 0; i < features_.size(); ++i) {
      const std::span column(&columns[ends[i] - features_[i].values], features_[i].values);
      std::ranges::sort(column);
      // The padding of zeros lies between the negative values and the others.
      const auto negatives = std::ranges::lower_bound(column, 0.0) - column.begin();
      const auto zeros = shards_ - std::ssize(column);
      const int middle = shards_ / 2;
      if (middle < negatives) features_[i].score = column[middle];
      if (middle >= negatives + zeros) features_[i].score = column[middle - zeros];
    }
  }

  Norm norm_;
  int shards_;
  bool allows_repeats_;
  int input_ = 0;
  std::pmr::monotonic_buffer_resource names_;
  boost::unordered_flat_map<std::string_view, std::size_t> positions_;
  std::vector<Feature> features_;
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
    // The shortest digits that read back as the same number.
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

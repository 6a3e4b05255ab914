#include "lib/report/history/timeline.hpp"

#include <algorithm>
#include <numeric>

namespace shardtrain {
namespace {

using Row = std::vector<PhaseSeconds>;

Row with_columns_paired(const Row& row) {
  Row paired((row.size() + 1) / 2);
  for (std::size_t column = 0; column < row.size(); ++column) paired[column / 2].add(row[column]);
  return paired;
}

std::vector<Row> with_rows_paired(const std::vector<Row>& rows) {
  std::vector<Row> paired((rows.size() + 1) / 2);
  for (std::size_t number = 0; number < rows.size(); ++number) {
    Row& row = paired[number / 2];
    row.resize(std::max(row.size(), rows[number].size()));
    for (std::size_t column = 0; column < rows[number].size(); ++column)
      row[column].add(rows[number][column]);
  }
  return paired;
}

}  // namespace

std::string_view name_of(Phase phase) {
  constexpr std::array names{"compute",          "data wait", "waiting for the merge",
                             "unfinished tasks", "start-up",  "queue"};
  return names.at(static_cast<std::size_t>(phase));
}

void PhaseSeconds::add(const PhaseSeconds& other, double factor) {
  for (const Phase phase : all_phases) (*this)[phase] += factor * other[phase];
}

double PhaseSeconds::total() const { return std::accumulate(begin(), end(), 0.0); }

void to_json(Json& json, const PhaseSeconds& seconds) {
  json = Json::array_t(seconds.begin(), seconds.end());
}

void from_json(const Json& json, PhaseSeconds& seconds) {
  for (std::size_t i = 0; i < seconds.size(); ++i) seconds.at(i) = json.at(i);
}

void Timeline::add(int lane, double start, const PhaseSeconds& seconds) {
  const double length = seconds.total();
  if (length <= 0) return;
  const double end = start + length;
  for (; end >= most_columns * column_seconds; column_seconds *= 2)
    std::ranges::transform(rows, rows.begin(), with_columns_paired);
  for (; lane >= most_rows * lanes_per_row; lanes_per_row *= 2) rows = with_rows_paired(rows);
  lanes = std::max(lanes, lane + 1);

  const auto last = static_cast<std::size_t>(end / column_seconds);
  rows.resize((lanes - 1) / lanes_per_row + 1);
  Row& row = rows[lane / lanes_per_row];
  row.resize(std::max(row.size(), last + 1));
  for (auto column = static_cast<std::size_t>(start / column_seconds); column <= last; ++column) {
    const double left = static_cast<double>(column) * column_seconds;
    row[column].add(seconds, (std::min(end, left + column_seconds) - std::max(start, left)) / length);
  }
}

PhaseSeconds Timeline::totals() const {
  PhaseSeconds sums;
  for (const Row& row : rows) {
    for (const PhaseSeconds& cell : row) sums.add(cell);
  }
  return sums;
}

}  // namespace shardtrain

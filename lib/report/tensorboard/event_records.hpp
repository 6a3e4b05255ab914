#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <string_view>
#include <vector>

// These functions encode and check the records of a TensorBoard event file.
namespace shardtrain {

/// Holds one step's values, keyed by tag.
struct Measurements {
  std::map<std::string, double> scalars;
  std::map<std::string, std::vector<double>> distributions;
};

std::string first_event_record();
std::string event_record(std::int64_t step, const Measurements& measurements);

struct EventPrefix {
  std::size_t bytes = 0;
  std::int64_t last_step = 0;
};

/// Returns the part of a file before the first record that is cut short, damaged or after `last_step`.
EventPrefix intact_events(std::string_view file, std::int64_t last_step);

}  // namespace shardtrain

#include "lib/report/history/history.hpp"

namespace shardtrain {

SHARDTRAIN_RECORD(History, seconds, curves, timeline, lane_hosts, devices, starts, setbacks, setback_count)

void History::add(Start start) {
  starts.push_back(std::move(start));
  if (starts.size() > most_listed) starts.pop_front();
}

void History::add(LostAttempt attempt) {
  constexpr std::size_t longest_cause = 1000;
  if (attempt.cause.size() > longest_cause) attempt.cause.replace(longest_cause, std::string::npos, "...");
  setbacks.push_back(std::move(attempt));
  if (setbacks.size() > most_listed) setbacks.pop_front();
  ++setback_count;
}

History read_history(const fs::path& file) {
  return path_exists(file) ? read_sealed(file).get<History>() : History{};
}

std::string encode_history(const History& history) { return seal(history, /*indent=*/-1); }

}  // namespace shardtrain

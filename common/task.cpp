#include "common/task.hpp"

#include "common/text.hpp"

namespace shardtrain {

std::string Task::name() const { return std::format("{}-{}", Json(kind).get<std::string>(), shard()); }

std::string Task::describe() const {
  if (kind == TaskKind::trial) return "the trial step";
  return std::format("{} of shard {} in round {}", kind == TaskKind::train ? "training" : "validation",
                     shard(), round);
}

std::string Task::id() const { return fingerprint(Json(*this).dump()); }

Tally& Tally::operator+=(const Tally& other) {
  samples += other.samples;
  loss += other.loss;
  metric += other.metric;
  seconds += other.seconds;
  data_wait_seconds += other.data_wait_seconds;
  return *this;
}

}  // namespace shardtrain

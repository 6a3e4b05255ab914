#include "common/task.hpp"

#include "common/text.hpp"

namespace shardtrain {

Range Stretch::steps(const Setup& setup) const {
  const int64_t batch_size = setup.config.train.batch_size;
  return {positions.first / batch_size, Batches(positions.last, batch_size).count()};
}

Stretch Stretch::of_shard(const Setup& setup, int shard) const {
  Stream other = stream;
  other.shard = shard;
  const Batches batches(other.size(setup), setup.config.train.batch_size);
  return {other, {batches.start(steps(setup).first), batches.start(steps(setup).last)}};
}

std::vector<std::string> Task::files_read() const {
  std::vector<std::string> files{setup, weights, optimizer_state, joint ? joint->outer_state : ""};
  std::erase(files, "");
  return files;
}

std::string Task::name() const { return std::format("{}-{}", Json(kind).get<std::string>(), shard()); }

std::string Task::describe() const {
  if (kind == TaskKind::trial) return "the trial step";
  return std::format(
      "{} {} in round {}", kind == TaskKind::train ? "training" : "validation",
      joint ? "on " + counted(samples.stream.shards, "rank") : std::format("of shard {}", shard()), round);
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

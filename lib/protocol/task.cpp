#include "lib/protocol/task.hpp"

#include "lib/base/text.hpp"
#include "lib/config/train_config.hpp"
#include "lib/plan/setup.hpp"

namespace shardtrain {

void Task::check(const Setup& of) const {
  const auto& [stream, positions] = samples;
  const auto require = [](bool holds, const char* what) {
    if (!holds) throw InputError("the task does not fit its run: expected {}", what);
  };
  require(kind != TaskKind::merge, "the part that it is to merge");
  require(kind != TaskKind::script, "the script that it is to run");
  require(stream.shards <= most_shards && Range{0, stream.shards}.contains(stream.shard),
          "a shard from 0 to below the shard count");
  require(Range{0, of.config.train.epochs + 1}.contains(stream.epoch), "one of the run's epochs");
  require(Range{0, int64_t{1} << 60}.contains(earlier_steps), "a count of earlier steps");
  require((kind == TaskKind::validate) == (stream.split == Split::valid), "the split of its kind");
  if (of.config.script() != nullptr && kind != TaskKind::train && kind != TaskKind::validate) return;
  require(kind != TaskKind::epoch_end && kind != TaskKind::finish, "a run of a PyTorch script");
  require(0 <= positions.first && positions.first < positions.last && positions.last <= stream.size(of),
          "positions within the shard");
  require(samples.of_shard(of, stream.shard) == samples, "whole batches");
  require(joint.has_value() == of.config.merge.uses_mpi(), "a joint task in an MPI mode, and only there");
  if (!joint) return;
  require(
      stream.shard == 0 && (joint->shard_states.empty() || std::ssize(joint->shard_states) == stream.shards),
      "shard 0, and a state for each shard");
}

Task read_task(const fs::path& file) {
  constexpr std::uintmax_t largest = 16 << 20;
  try {
    if (fs::file_size(file) > largest) throw Error("it has more than {}", describe_bytes(largest));
    const Json json = read_json(file);
    if (!json.contains("setup") || !json.contains("samples")) throw Error("it names no setup and samples");
    return json;
  } catch (const std::exception& error) {
    throw InputError("--task: expected a NAME.task.json from a work directory's rounds, found {}: {}",
                     file.string(), error.what());
  }
}

std::vector<std::string> Task::files_read() const {
  std::vector<std::string> files{setup, weights, optimizer_state, joint ? joint->outer_state : "",
                                 script ? script->file : ""};
  if (merge) {
    files = merge->request.inputs;
    files.insert(files.end(), {merge->request.start, merge->request.outer_state_in});
  }
  std::erase(files, "");
  return files;
}

std::string Task::name() const { return std::format("{}-{}", Json(kind).get<std::string>(), shard()); }

std::string Task::describe() const {
  if (kind == TaskKind::trial) return "the trial step";
  if (script) return script->description;
  if (kind == TaskKind::epoch_end) return std::format("the end of epoch {}", samples.stream.epoch + 1);
  if (kind == TaskKind::finish) return "the end of the script";
  if (merge) return std::format("part {} of the merge in round {}", merge->number, round);
  return std::format(
      "{} {} in round {}", kind == TaskKind::train ? "training" : "validation",
      joint ? "on " + counted(samples.stream.shards, "rank") : std::format("of shard {}", shard()), round);
}

std::string Task::id() const {
  Json fields = *this;
  // Stored results carry ids that were made without these fields.
  fields.erase("early_part");
  if (!script) fields.erase("script");
  // A training task gives the same result whether or not it was begun ahead.
  if (!context || kind == TaskKind::train) fields.erase("context");
  return fingerprint(fields.dump());
}

}  // namespace shardtrain

#include "worker/serve/partial_result.hpp"

#include "lib/weights/checksum.hpp"

namespace shardtrain {
namespace {

const std::string progress_key = "shardtrain.progress";

}  // namespace

Metadata describe_progress(const Task& task, const TaskProgress& progress) {
  return {
      {progress_key, Json{{"task", task.id()}, {"step", progress.step}, {"tally", progress.tally}}.dump()}};
}

std::optional<PartialResult> open_partial_result(const fs::path& path, const Task& task) {
  if (path.empty() || !fs::exists(status_of(path))) return std::nullopt;
  try {
    TensorFile file = open_verified(path);
    const Json progress = Json::parse(file.metadata().at(progress_key));
    if (progress.at("task") != task.id()) return std::nullopt;
    return PartialResult{std::move(file), {progress.at("step"), progress.at("tally")}};
  } catch (const std::exception&) {
    return std::nullopt;
  }
}

}  // namespace shardtrain

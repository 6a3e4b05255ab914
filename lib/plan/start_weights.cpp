#include "lib/plan/start_weights.hpp"

#include <algorithm>

#include "lib/base/error.hpp"
#include "lib/base/text.hpp"
#include "lib/weights/weights.hpp"

namespace shardtrain {
namespace {

bool is_excluded(const StartWeights& start, const std::string& tensor) {
  return std::ranges::any_of(start.exclude,
                             [&](const std::string& pattern) { return is_named_by(tensor, pattern); });
}

void check_exclusions(const StartWeights& start, const TensorFile& file, std::vector<TensorEntry> tensors) {
  tensors.insert(tensors.end(), file.tensors().begin(), file.tensors().end());
  for (const std::string& pattern : start.exclude) {
    if (std::ranges::none_of(tensors,
                             [&](const TensorEntry& tensor) { return is_named_by(tensor.name, pattern); }))
      throw InputError("exclude: {} names no tensor of the model or of {}", quote(pattern), start.file);
  }
}

}  // namespace

bool is_named_by(const std::string& tensor, const std::string& pattern) {
  return matches_glob(tensor, pattern) || matches_glob(tensor, pattern + ".*");
}

std::set<std::string> choose_start_weights(const StartWeights& start, const TensorFile& file,
                                           const std::vector<TensorEntry>& wanted,
                                           std::vector<std::string>& warnings) {
  check_exclusions(start, file, wanted);
  std::set<std::string> chosen;
  std::vector<std::string> unfit;
  for (const TensorEntry& tensor : wanted) {
    if (is_excluded(start, tensor.name)) continue;
    const TensorEntry* found = start.strict ? &file.require(tensor, "the model") : file.find(tensor.name);
    if (found != nullptr && found->shape == tensor.shape) {
      chosen.insert(tensor.name);
    } else {
      unfit.push_back(tensor.name);
    }
  }
  for (const TensorEntry& tensor : file.tensors()) {
    if (start.strict && !chosen.contains(tensor.name) && !is_optimizer_state(tensor.name) &&
        !is_excluded(start, tensor.name))
      throw InputError("{} has tensor {}, which the model lacks", start.file, quote(tensor.name));
  }
  if (chosen.empty())
    throw InputError("nothing of {} is left that has a name and shape of the model's", start.file);
  if (!unfit.empty()) {
    warnings.push_back(std::format("model.weights has no match for {}, which start anew: {}",
                                   counted(std::ssize(unfit), "tensor"), list_some(unfit)));
  }
  return chosen;
}

}  // namespace shardtrain

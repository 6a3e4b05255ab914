#include "averager/merge_files.hpp"

#include <algorithm>
#include <memory>

#include "averager/outer_state.hpp"
#include "averager/rules.hpp"
#include "common/error.hpp"
#include "common/patience.hpp"
#include "common/text.hpp"
#include "common/weights.hpp"

namespace shardtrain {
namespace {

constexpr int64_t window_elements = 1 << 20;

/// Some consecutive elements of the output's tensor number `tensor`.
struct Slice {
  std::size_t tensor;
  int64_t first;
  int64_t count;
};

/// Cuts all tensors into windows. Small tensors share one, as each window opens every input once.
std::vector<std::vector<Slice>> cut_into_windows(const std::vector<TensorEntry>& tensors) {
  std::vector<std::vector<Slice>> windows;
  int64_t room = 0;
  for (std::size_t tensor = 0; tensor < tensors.size(); ++tensor) {
    const int64_t elements = element_count(tensors[tensor].shape);
    for (int64_t first = 0; first < elements;) {
      if (room == 0) {
        windows.emplace_back();
        room = window_elements;
      }
      const int64_t count = std::min(room, elements - first);
      windows.back().push_back({tensor, first, count});
      first += count;
      room -= count;
    }
  }
  return windows;
}

/// Refuses a file with a tensor that `reference` lacks. Optimizer state may be exempt.
void refuse_extras(const TensorFile& file, const TensorFile& reference, bool with_optimizer_state) {
  for (const TensorEntry& tensor : file.tensors()) {
    if (reference.find(tensor.name) == nullptr &&
        (with_optimizer_state || !is_optimizer_state(tensor.name))) {
      throw InputError("{} has tensor {}, which {} lacks", file.file().path().string(), quote(tensor.name),
                       reference.file().path().string());
    }
  }
}

std::span<std::byte> read_slice(const InputFile& file, int64_t offset, ElementType type, const Slice& slice,
                                std::vector<std::byte>& room) {
  room.resize(std::max<std::size_t>(room.size(), slice.count * size_of(type)));
  const std::span bytes = std::span(room).first(slice.count * size_of(type));
  file.read(offset + slice.first * size_of(type), bytes);
  return bytes;
}

/// The outer optimizer's side of a merge: the start weights, and the velocity that it reads and writes.
class OuterOptimizer {
 public:
  OuterOptimizer(const MergeRequest& request, const fs::path& base, const TensorFile& first,
                 const std::vector<TensorEntry>& parameters)
      : start_(open_verified(base / request.start)),
        state_(request.outer_state_in.empty() ? fs::path() : base / request.outer_state_in, parameters,
               request.shards, first.file().path()),
        step_(state_.next_step(request.outer)) {
    (void)start_.locate(parameters, first.file().path());
    refuse_extras(start_, first, /*with_optimizer_state=*/false);
    if (!request.outer_state_out.empty()) state_out_ = state_.begin_file(base / request.outer_state_out);
  }

  [[nodiscard]] double momentum() const { return step_.momentum; }

  /// Slices must come in the order of the parameters.
  void apply(const TensorEntry& tensor, const Slice& slice, SliceMerge& merge) {
    velocity_.resize(state_out_ ? slice.count * size_of(velocity_type(tensor.type)) : 0);
    state_.read(tensor, slice.first, velocity_);
    const auto start =
        read_slice(start_.file(), start_.find(tensor.name)->offset, tensor.type, slice, start_room_);
    merge.take_outer_step(step_, start, velocity_);
    if (state_out_) state_out_->append(velocity_);
  }

  void publish_state() {
    if (state_out_) state_out_->publish();
  }

 private:
  TensorFile start_;
  OuterState state_;
  OuterStep step_;
  std::unique_ptr<WeightsWriter> state_out_;
  std::vector<std::byte> start_room_;
  std::vector<std::byte> velocity_;
};

struct Input {
  fs::path path;
  double weight;
  std::shared_ptr<const std::vector<int64_t>> offsets;  ///< Shared by inputs that are laid out alike.
};

/// Checks every input against the first, and returns those that count.
std::vector<Input> check_inputs(const MergeRequest& request, const fs::path& base, const TensorFile& first,
                                const std::vector<TensorEntry>& tensors) {
  std::vector<Input> inputs;
  for (std::size_t i = 0; i < request.inputs.size(); ++i) {
    const TensorFile file = open_verified(base / request.inputs[i]);
    auto offsets = std::make_shared<const std::vector<int64_t>>(file.locate(tensors, first.file().path()));
    refuse_extras(file, first, request.keeps_optimizer_state);
    if (!inputs.empty() && *offsets == *inputs.back().offsets) offsets = inputs.back().offsets;
    if (request.samples[i] > 0)
      inputs.push_back({file.file().path(), static_cast<double>(request.samples[i]), offsets});
  }
  if (inputs.empty()) throw InputError("every input has a weight of 0 samples");
  return inputs;
}

MergeSummary try_merge(const MergeRequest& request, const fs::path& base) {
  const TensorFile first(base / request.inputs.front());
  const RuleChooser chooser(first, request.buffer_patterns);
  std::vector<TensorEntry> tensors;
  std::vector<TensorEntry> parameters;
  std::vector<MergeRule> rules;
  for (const TensorEntry& tensor : first.tensors()) {
    if (is_optimizer_state(tensor.name) && !request.keeps_optimizer_state) continue;
    tensors.push_back(tensor);
    if (rules.emplace_back(chooser.rule_for(tensor)) == MergeRule::parameter) parameters.push_back(tensor);
  }
  const std::vector<Input> inputs = check_inputs(request, base, first, tensors);
  std::optional<OuterOptimizer> outer;
  if (!request.start.empty()) outer.emplace(request, base, first, parameters);

  MergeSummary summary{.tensors = std::ssize(tensors), .momentum = outer ? outer->momentum() : 0};
  WeightsWriter output = tensors.size() == first.tensors().size()
                             ? WeightsWriter(base / request.output, first)
                             : WeightsWriter(base / request.output, tensors, first.metadata());
  std::vector<std::byte> room;
  for (const std::vector<Slice>& window : cut_into_windows(tensors)) {
    std::vector<SliceMerge> merges;
    merges.reserve(window.size());
    for (const Slice& slice : window) merges.emplace_back(tensors[slice.tensor].type, rules[slice.tensor]);
    for (const Input& input : inputs) {
      const InputFile file(input.path);
      for (std::size_t i = 0; i < window.size(); ++i) {
        const std::size_t tensor = window[i].tensor;
        merges[i].add(read_slice(file, (*input.offsets)[tensor], tensors[tensor].type, window[i], room),
                      input.weight);
      }
    }
    for (std::size_t i = 0; i < window.size(); ++i) {
      const std::size_t tensor = window[i].tensor;
      if (outer && rules[tensor] == MergeRule::parameter) outer->apply(tensors[tensor], window[i], merges[i]);
      output.append(merges[i].finish());
      summary.values += window[i].count;
    }
  }
  output.publish();
  if (outer) outer->publish_state();
  return summary;
}

}  // namespace

MergeSummary merge_files(const MergeRequest& request, const fs::path& base) {
  // An output that replaces an input leaves nothing to try again with.
  const auto is_replaced = [&](const std::string& input) {
    std::error_code missing;
    return !input.empty() && fs::equivalent(base / input, base / request.output, missing);
  };
  if (is_replaced(request.start) || std::ranges::any_of(request.inputs, is_replaced))
    return try_merge(request, base);
  return patiently([&] { return try_merge(request, base); });
}

}  // namespace shardtrain

#include "averager/merge_files.hpp"

#include <algorithm>
#include <memory>

#include "averager/rules.hpp"
#include "common/error.hpp"
#include "common/text.hpp"
#include "common/weights.hpp"

namespace shardtrain {
namespace {

constexpr int64_t window_elements = 1 << 20;

const std::string merges_key = "shardtrain.merges";
const std::string shards_key = "shardtrain.shards";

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

/// Where the data of each of `wanted` starts in `file`, which must agree with `whose` about it.
std::vector<int64_t> locate(const std::vector<TensorEntry>& wanted, const TensorFile& file,
                            const std::string& whose) {
  std::vector<int64_t> offsets;
  for (const TensorEntry& tensor : wanted) {
    const TensorEntry& found = file.require(tensor, whose);
    if (found.type != tensor.type) {
      throw InputError("{}: tensor {} has type {}, but {} in {}", file.file().path().string(),
                       quote(tensor.name), name_of(found.type), name_of(tensor.type), whose);
    }
    offsets.push_back(found.offset);
  }
  return offsets;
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
      : start_(base / request.start) {
    locate(parameters, start_, first.file().path());
    refuse_extras(start_, first, /*with_optimizer_state=*/false);
    std::vector<TensorEntry> velocities = parameters;
    for (TensorEntry& velocity : velocities) velocity.type = velocity_type(velocity.type);

    int64_t merges = 0;
    if (!request.outer_state_in.empty()) {
      state_in_.emplace(base / request.outer_state_in);
      Metadata recorded = state_in_->metadata();
      if (!recorded.contains(merges_key)) {
        throw InputError("{} is not an outer state: its metadata has no {}", request.outer_state_in,
                         merges_key);
      }
      locate(velocities, *state_in_, first.file().path());
      if (recorded[shards_key] == std::to_string(request.shards)) {
        merges = std::strtoll(recorded[merges_key].c_str(), nullptr, 10);
      } else {
        state_in_.reset();  // momentum gathered with another shard count has another scale
      }
    }
    step_ = {request.outer.lr, request.outer.momentum.value_or(automatic_momentum(merges, request.shards))};
    if (request.outer_state_out.empty()) return;
    state_out_.emplace(base / request.outer_state_out);
    state_out_->append(encode_header(velocities, {{merges_key, std::to_string(merges + 1)},
                                                  {shards_key, std::to_string(request.shards)}}));
  }

  [[nodiscard]] double momentum() const { return step_.momentum; }

  /// Slices must come in the order of the parameters.
  void apply(const TensorEntry& tensor, const Slice& slice, SliceMerge& merge) {
    const ElementType type = velocity_type(tensor.type);
    std::span<std::byte> velocity;
    if (state_in_) {
      velocity =
          read_slice(state_in_->file(), state_in_->find(tensor.name)->offset, type, slice, velocity_room_);
    } else if (state_out_) {
      velocity_room_.assign(slice.count * size_of(type), std::byte{0});
      velocity = velocity_room_;
    }
    const auto start =
        read_slice(start_.file(), start_.find(tensor.name)->offset, tensor.type, slice, start_room_);
    merge.take_outer_step(step_, start, velocity);
    if (state_out_) state_out_->append(velocity);
  }

  void publish_state() {
    if (state_out_) state_out_->publish();
  }

 private:
  TensorFile start_;
  std::optional<TensorFile> state_in_;
  std::optional<PendingFile> state_out_;
  OuterStep step_;
  std::vector<std::byte> start_room_;
  std::vector<std::byte> velocity_room_;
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
    const TensorFile file(base / request.inputs[i]);
    auto offsets = std::make_shared<const std::vector<int64_t>>(locate(tensors, file, first.file().path()));
    refuse_extras(file, first, request.keeps_optimizer_state);
    if (!inputs.empty() && *offsets == *inputs.back().offsets) offsets = inputs.back().offsets;
    if (request.samples[i] > 0)
      inputs.push_back({file.file().path(), static_cast<double>(request.samples[i]), offsets});
  }
  if (inputs.empty()) throw InputError("every input has a weight of 0 samples");
  return inputs;
}

}  // namespace

MergeSummary merge_files(const MergeRequest& request, const fs::path& base) {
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
  PendingFile output(base / request.output);
  output.append(tensors.size() == first.tensors().size() ? first.header()
                                                         : encode_header(tensors, first.metadata()));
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

}  // namespace shardtrain

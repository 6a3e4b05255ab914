#include "averager/dense/merge_plan.hpp"

#include <sys/resource.h>

#include <algorithm>

#include "lib/base/error.hpp"
#include "lib/base/text.hpp"
#include "lib/weights/weights.hpp"

namespace shardtrain {
namespace {

using Role = MergeSource::Role;

/// Raises the open-file limit as far as `wanted` files need, and returns how many may stay open.
int64_t make_room_for_files(std::size_t wanted) {
  constexpr int64_t reserve = 32;
  const rlim_t enough = 2 * wanted + reserve;  // the rest of the process gets half
  rlimit limit{};
  ::getrlimit(RLIMIT_NOFILE, &limit);
  const rlimit raised{std::min(enough, limit.rlim_max), limit.rlim_max};
  if (limit.rlim_cur < enough && ::setrlimit(RLIMIT_NOFILE, &raised) == 0) limit = raised;
  return (static_cast<int64_t>(std::min(limit.rlim_cur, enough)) - reserve) / 2;
}

/// Throws if `file` has a model's tensor that `reference` lacks.
void refuse_extras(const TensorFile& file, const TensorFile& reference) {
  for (const TensorEntry& tensor : file.tensors()) {
    if (reference.find(tensor.name) == nullptr && !is_optimizer_state(tensor.name)) {
      throw InputError("{} has tensor {}, which {} lacks", file.file().path().string(), quote(tensor.name),
                       reference.file().path().string());
    }
  }
}

}  // namespace

void MergeOutput::append(const MergedSlice& slice) const {
  weights->append(slice.values);
  if (outer_state) outer_state->append(slice.velocity);
}

void MergeOutput::publish() const {
  weights->publish();
  if (outer_state) outer_state->publish();
}

MergePlan::MergePlan(MergeRequest request, fs::path base)
    : request_(std::move(request)),
      base_(std::move(base)),
      first_(base_ / request_.inputs.front()),
      most_open_files_(make_room_for_files(request_.inputs.size() + 2)) {
  add_inputs();
  if (!request_.start.empty()) add_outer_step();
}

void MergePlan::add_tensor(const TensorEntry& tensor, MergeRule rule) {
  std::ranges::copy(cut_into_slices(tensors_.size(), tensor, rule, request_.outer.orthogonalize == true),
                    std::back_inserter(slices_));
  tensors_.push_back(tensor);
  rules_.push_back(rule);
}

/// An optimizer has no state for a parameter that its shard has not used, so any input may bring or lack
/// some.
void MergePlan::add_inputs() {
  const RuleChooser chooser(first_, request_.buffer_patterns);
  std::set<std::string> added;
  for (std::size_t i = 0; i < request_.inputs.size(); ++i) {
    const TensorFile file(base_ / request_.inputs[i]);
    for (const TensorEntry& tensor : file.tensors()) {
      const bool is_kept = is_optimizer_state(tensor.name)
                               ? request_.keeps_optimizer_state && request_.samples[i] > 0
                               : i == 0;
      if (is_kept && added.insert(tensor.name).second) add_tensor(tensor, chooser.rule_for(tensor));
    }
    const std::string whose = first_.file().path();
    std::vector<int64_t> offsets;
    for (const TensorEntry& tensor : tensors_) {
      const bool is_absent = is_optimizer_state(tensor.name) && file.find(tensor.name) == nullptr;
      offsets.push_back(is_absent ? 0 : file.locate({tensor}, whose).front());
    }
    refuse_extras(file, first_);
    if (request_.samples[i] == 0) offsets.clear();
    add_source(file, Role::input, static_cast<double>(request_.samples[i]), std::move(offsets));
  }
  if (std::ranges::max(request_.samples) == 0) throw InputError("every input has a weight of 0 samples");
}

void MergePlan::add_outer_step() {
  std::vector<TensorEntry> parameters;
  for (std::size_t i = 0; i < tensors_.size(); ++i) {
    if (rules_[i] == MergeRule::parameter) parameters.push_back(tensors_[i]);
  }
  const auto add_parameters_of = [&](const TensorFile& file, Role role) {
    std::vector<int64_t> offsets(tensors_.size());
    for (std::size_t i = 0; i < tensors_.size(); ++i) {
      const TensorEntry* found = file.find(tensors_[i].name);
      if (rules_[i] == MergeRule::parameter && found != nullptr) offsets[i] = found->offset;
    }
    add_source(file, role, /*weight=*/0, std::move(offsets));
  };

  const TensorFile start(base_ / request_.start);
  OuterState& state =
      outer_state_.emplace(request_.outer_state_in.empty() ? fs::path() : base_ / request_.outer_state_in,
                           parameters, request_.shards, first_.file().path(), /*caller_verifies=*/true,
                           /*may_grow=*/first_.metadata().contains(script_state_key));
  step_ = state.next_step(request_.outer);
  (void)start.locate(parameters, first_.file().path());
  refuse_extras(start, first_);
  add_parameters_of(start, Role::start);
  if (const std::optional<TensorFile>& stored = state.file()) add_parameters_of(*stored, Role::velocity);
}

void MergePlan::add_source(const TensorFile& file, Role role, double weight, std::vector<int64_t> offsets) {
  // Files with the same layout share their offsets, so that memory does not grow with the number of files.
  if (!last_offsets_ || *last_offsets_ != offsets)
    last_offsets_ = std::make_shared<const std::vector<int64_t>>(std::move(offsets));
  sources_.emplace_back(file, role, weight, last_offsets_, std::ssize(sources_) < most_open_files_);
}

MergeSummary MergePlan::summary(double squared_drift) const {
  MergeSummary summary{
      .tensors = std::ssize(tensors_), .momentum = step_.momentum, .squared_drift = squared_drift};
  for (const Slice& slice : slices_) summary.values += slice.count;
  return summary;
}

int64_t MergePlan::velocity_bytes(const Slice& slice) const {
  const bool has_velocity = slice.rule == MergeRule::parameter && !request_.outer_state_out.empty();
  return has_velocity ? slice.count * size_of(velocity_type(slice.type)) : 0;
}

MergedSlice MergePlan::merge(const Slice& slice, Workspace& room, const OnRead& on_read) const {
  const auto read = [&](std::size_t source, std::vector<std::byte>& buffer) {
    const std::span<const std::byte> bytes = sources_[source].read(slice, buffer);
    on_read(source, bytes);
    return bytes;
  };

  room.merge.reset(slice.type, slice.rule);
  std::vector<SliceMerge::Addend> group;
  std::span<const std::byte> start;
  room.velocity.assign(velocity_bytes(slice), std::byte{0});
  for (std::size_t i = 0; i < sources_.size(); ++i) {
    if (sources_[i].role() == Role::start) {
      start = read(i, room.start);
    } else if (sources_[i].role() == Role::velocity) {
      read(i, room.velocity);
    } else if (const auto values = read(i, room.inputs[group.size()]); !values.empty()) {
      group.push_back({values, sources_[i].weight()});
      if (group.size() < room.inputs.size()) continue;
      room.merge.add(group);
      group.clear();
    }
  }
  room.merge.add(group);
  const double squared_drift = room.merge.squared_drift();
  const std::span velocity = std::span(room.velocity).first(velocity_bytes(slice));
  if (!start.empty()) room.merge.apply_outer_step(step_, start, velocity, slice.columns);
  return {room.merge.finish(), velocity, squared_drift};
}

MergeOutput MergePlan::begin_output() const {
  const fs::path path = base_ / request_.output;
  MergeOutput output{tensors_ == first_.tensors()
                         ? std::make_unique<WeightsWriter>(path, first_)
                         : std::make_unique<WeightsWriter>(path, tensors_, first_.metadata())};
  if (!request_.outer_state_out.empty())
    output.outer_state = outer_state_.value().begin_file(base_ / request_.outer_state_out);
  return output;
}

}  // namespace shardtrain

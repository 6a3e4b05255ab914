#include "averager/dense/merge_plan.hpp"

#include <algorithm>

#include "lib/base/error.hpp"
#include "lib/weights/weights.hpp"

namespace shardtrain {

void MergeOutput::append(const MergedSlice& slice) const {
  weights->append(slice.values);
  if (outer_state) outer_state->append(slice.velocity);
}

void MergeOutput::publish() const {
  weights->publish();
  if (outer_state) outer_state->publish();
}

MergePlan::MergePlan(MergeRequest request, fs::path base, EarlySums early)
    : request_(std::move(request)), base_(std::move(base)) {
  early.open_inputs(request_, base_);
  files_ = std::move(early.files);
  early_sums_ = std::move(early.sums);
  if (std::ranges::max(request_.samples) == 0) throw InputError("every input has a weight of 0 samples");
  tensors_.resize(files_.tensors().size());
  if (!request_.start.empty()) add_outer_step();
  if (request_.refers_to_unchanged) choose_references();

  for (std::size_t i = 0; i < tensors_.size(); ++i) {
    const MergeInputs::Tensor& tensor = files_.tensors()[i];
    if (tensors_[i].packing.coding == Coding::plain) {
      std::ranges::copy(cut_into_slices(i, tensor.entry, tensor.rule, request_.outer.orthogonalize == true),
                        std::back_inserter(slices_));
    } else if (outer_state_) {
      outer_state_->leave_out(tensor.entry.name);
    }
  }
}

void MergePlan::add_outer_step() {
  const PackedFile start(base_ / request_.start);
  std::vector<TensorEntry> parameters;
  bool has_statistics = false;
  for (const MergeInputs::Tensor& tensor : files_.tensors()) {
    if (tensor.rule == MergeRule::parameter) parameters.push_back(tensor.entry);
    has_statistics |= is_running_statistic(tensor.entry.name);
  }
  OuterState& state =
      outer_state_.emplace(request_.outer_state_in.empty() ? fs::path() : base_ / request_.outer_state_in,
                           parameters, request_.shards, files_.first().id().path, /*caller_verifies=*/true,
                           /*may_grow=*/files_.first().metadata().contains(script_state_key));
  step_ = state.next_step(request_.outer, request_.ends_epoch && has_statistics);

  const std::optional<TensorFile>& stored = state.file();
  const std::size_t source = stored ? files_.add_source(*stored) : 0;
  for (std::size_t i = 0; i < tensors_.size(); ++i) {
    const MergeInputs::Tensor& tensor = files_.tensors()[i];
    if (tensor.rule != MergeRule::parameter) continue;
    tensors_[i].start = files_.locate_values(start, tensor.entry);
    if (const TensorEntry* velocity = stored ? stored->find(tensor.entry.name) : nullptr)
      tensors_[i].velocity = {source, velocity->offset};
  }
  files_.refuse_extras(start);
}

void MergePlan::choose_references() {
  std::set<std::string> unchanged;
  for (const MergeInputs::Tensor& tensor : files_.tensors()) {
    if (tensor.base && !tensor.is_changed) unchanged.insert(tensor.entry.name);
  }
  if (outer_state_) {
    for (const std::string& name : outer_state_->moving(unchanged)) unchanged.erase(name);
  }
  std::map<std::size_t, std::vector<std::size_t>> by_source;
  for (std::size_t i = 0; i < tensors_.size(); ++i) {
    const auto& [entry, rule, base, is_changed] = files_.tensors()[i];
    if (base && unchanged.contains(entry.name) && tensors_[i].start.value_or(*base).source == base->source)
      by_source[base->source].push_back(i);
  }
  for (const auto& [source, numbers] : by_source) {
    const PackedFile& file = files_.base_file(source);
    int64_t bytes = 0;
    for (const std::size_t i : numbers) bytes += files_.tensors()[i].entry.bytes();
    if (!is_worth_a_reference(bytes, file.stored().size())) continue;
    for (const std::size_t i : numbers) tensors_[i].packing = {Coding::same, file.id()};
  }
}

MergeSummary MergePlan::summary(double squared_drift) const {
  MergeSummary summary{
      .tensors = std::ssize(tensors_), .momentum = step_.momentum, .squared_drift = squared_drift};
  for (const MergeInputs::Tensor& tensor : files_.tensors())
    summary.values += element_count(tensor.entry.shape);
  return summary;
}

int64_t MergePlan::velocity_bytes(const Slice& slice) const {
  const bool has_velocity = slice.rule == MergeRule::parameter && !request_.outer_state_out.empty();
  return has_velocity ? slice.count * size_of(velocity_type(slice.type)) : 0;
}

MergedSlice MergePlan::merge(const Slice& slice, Workspace& room, const OnRead& on_read) {
  SliceSum& sum = room.sum;
  early_sums_.take(slice, sum);
  sum.catch_up(files_, slice, room.buffers, on_read);
  const double squared_drift = sum.merge.squared_drift();

  const auto& [start, stored_velocity, packing] = tensors_[slice.tensor];
  room.velocity.assign(velocity_bytes(slice), std::byte{0});
  if (stored_velocity)
    read_slice(files_, *stored_velocity, slice, velocity_type(slice.type), room.velocity, on_read);
  const std::span velocity = std::span(room.velocity).first(velocity_bytes(slice));
  if (start) {
    const std::optional<Location>& base = files_.tensors()[slice.tensor].base;
    sum.merge.apply_outer_step(step_,
                               base && base->source == start->source
                                   ? std::span(sum.base)
                                   : read_slice(files_, *start, slice, slice.type, room.start, on_read),
                               velocity, slice.columns);
  }
  return {sum.merge.finish(), velocity, squared_drift};
}

MergeOutput MergePlan::begin_output() const {
  const fs::path path = base_ / request_.output;
  const PackedFile& first = files_.first();
  std::vector<TensorEntry> entries;
  std::vector<Packing> packings;
  for (std::size_t i = 0; i < tensors_.size(); ++i) {
    entries.push_back(files_.tensors()[i].entry);
    packings.push_back(tensors_[i].packing);
  }
  const bool is_like_first = first.is_plain() && entries == first.stored().tensors() &&
                             std::ranges::count(packings, Coding::same, &Packing::coding) == 0;
  // Only a run's own files have references, and a user's keep the checksum that every release reads.
  const Checksum checksum = request_.refers_to_unchanged ? Checksum::by_piece : Checksum::whole;
  MergeOutput output{is_like_first ? std::make_unique<WeightsWriter>(path, first.stored())
                                   : begin_packed_file(path, entries, packings, first.metadata(),
                                                       Durability::synced, checksum)};
  if (!request_.outer_state_out.empty())
    output.outer_state = outer_state_.value().begin_file(base_ / request_.outer_state_out, checksum);
  return output;
}

}  // namespace shardtrain

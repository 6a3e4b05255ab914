#include "worker/train/exchange/rank_merge.hpp"

#include <ATen/core/grad_mode.h>

#include <algorithm>

namespace shardtrain {
namespace {

std::span<std::byte> within(std::span<std::byte> slice, Range bytes) {
  return slice.subspan(bytes.first, bytes.size());
}

LentBuffer<std::byte> allocate_buffer(std::size_t size) {
  const auto bytes = std::make_shared<std::vector<std::byte>>(size);
  return {*bytes, bytes};
}

}  // namespace

RankMerge::RankMerge(ProcessGroup& group, NamedTensors tensors, std::set<std::string> buffers)
    : group_(&group), tensors_(widest_first(std::move(tensors))) {
  constexpr int64_t widest_element = 8;
  int64_t bytes = 0;
  for (const NamedTensor& named : tensors_) bytes += entry_for(named).bytes();
  slice_bytes_ = divide_up(bytes, group.size() * widest_element) * widest_element;
  whole_ = allocate_buffer(slice_bytes_ * group.size());
  dealt_ = allocate_buffer(whole_.values.size());

  const RuleChooser chooser(std::move(buffers));
  int64_t offset = 0;
  for (const NamedTensor& named : tensors_) {
    const TensorEntry tensor = entry_for(named);
    const MergeRule rule = chooser.rule_for(tensor);
    if (rule == MergeRule::parameter) parameters_.push_back(tensor);
    packed_.push_back(at::from_blob(whole_.values.data() + offset, tensor.shape, named.tensor.scalar_type()));
    add_pieces(tensor, rule, offset - group.rank() * slice_bytes_);
    offset += tensor.bytes();
  }
}

/// `offset` is where the tensor begins, from the start of this rank's slice.
void RankMerge::add_pieces(const TensorEntry& tensor, MergeRule rule, int64_t offset) {
  constexpr int64_t piece_elements = 16 << 10;  // The sums of one piece fit in the cache.
  const int64_t size = size_of(tensor.type);
  const int64_t last = std::min(element_count(tensor.shape), (slice_bytes_ - offset) / size);
  for (int64_t first = std::max<int64_t>(0, -offset / size); first < last; first += piece_elements) {
    const Range elements{first, std::min(last, first + piece_elements)};
    pieces_.push_back(
        {tensor, rule, elements, {offset + elements.first * size, offset + elements.last * size}});
  }
}

std::span<std::byte> RankMerge::slice(const LentBuffer<std::byte>& slices, int rank) const {
  return slices.values.subspan(rank * slice_bytes_, slice_bytes_);
}

void RankMerge::pack() {
  for (std::size_t i = 0; i < tensors_.size(); ++i) packed_[i].copy_(tensors_[i].tensor.detach());
}

void RankMerge::begin_outer_steps(const fs::path& outer_state, const MergeConfig& config) {
  const bool has_momentum = config.has_momentum(group_->size());
  outer_ = config.outer_for(group_->size());
  const OuterState& state = outer_state_.emplace(outer_state, parameters_, group_->size(), "the model");
  for (Piece& piece : pieces_) {
    if (piece.rule != MergeRule::parameter || !has_momentum) continue;
    piece.velocity.resize(piece.elements.size() * size_of(velocity_type(piece.tensor.type)));
    state.read(piece.tensor, piece.elements.first, piece.velocity);
  }
  pack();
  const std::span own = slice(whole_, group_->rank());
  start_.assign(own.begin(), own.end());
}

double RankMerge::merge(const std::vector<int64_t>& samples) {
  if (tensors_.empty()) return 0;
  pack();
  group_->deal_slices(whole_, dealt_);

  const std::span own = slice(whole_, group_->rank());
  const std::optional<OuterStep> step =
      outer_state_ ? std::optional(outer_state_->next_step(outer_)) : std::nullopt;
  double squared_drift = 0;
  for (Piece& piece : pieces_) {
    SliceMerge merge(piece.tensor.type, piece.rule);
    for (int rank = 0; rank < group_->size(); ++rank) {
      if (samples[rank] > 0)
        merge.add(within(slice(dealt_, rank), piece.bytes), static_cast<double>(samples[rank]));
    }
    squared_drift += merge.squared_drift();
    if (step && piece.rule == MergeRule::parameter)
      merge.apply_outer_step(*step, within(start_, piece.bytes), piece.velocity);
    std::ranges::copy(merge.finish(), within(own, piece.bytes).begin());
  }
  if (step) start_.assign(own.begin(), own.end());

  group_->share_slices(whole_);
  const at::NoGradGuard no_gradients;
  for (std::size_t i = 0; i < tensors_.size(); ++i) tensors_[i].tensor.copy_(packed_[i]);
  return squared_drift;
}

void RankMerge::save_outer_state(const fs::path& path) {
  std::string velocities;
  for (const Piece& piece : pieces_)
    velocities.append(reinterpret_cast<const char*>(piece.velocity.data()), piece.velocity.size());
  if (group_->rank() != 0) return group_->collect(velocities, {});

  // In rank order, the slices hold the parameters from first to last.
  const std::unique_ptr<WeightsWriter> file = outer_state_.value().begin_file(path);
  group_->collect(velocities, [&](std::string_view bytes) { file->append(std::as_bytes(std::span(bytes))); });
  file->publish();
}

}  // namespace shardtrain

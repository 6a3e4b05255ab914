#include "averager/dense/merge_source.hpp"

#include <algorithm>

namespace shardtrain {

MergeSource::MergeSource(const TensorFile& file, Role role, double weight, Offsets offsets, bool stays_open)
    : path_(file.file().path()), role_(role), weight_(weight), offsets_(std::move(offsets)), verifier_(file) {
  if (stays_open) kept_open_ = open();
}

std::shared_ptr<const InputFile> MergeSource::open() const {
  return kept_open_ ? kept_open_ : std::make_shared<const InputFile>(path_);
}

int64_t MergeSource::element_size(const Slice& slice) const {
  return size_of(role_ == Role::velocity ? velocity_type(slice.type) : slice.type);
}

int64_t MergeSource::offset_of(const Slice& slice) const {
  return (*offsets_)[slice.tensor] + slice.first * element_size(slice);
}

std::span<std::byte> MergeSource::read(const Slice& slice, std::vector<std::byte>& room) const {
  if (slice.tensor >= offsets_->size() || (*offsets_)[slice.tensor] == 0) return {};
  const auto size = static_cast<std::size_t>(slice.count * element_size(slice));
  room.resize(std::max(room.size(), size));
  const std::span bytes(room.data(), size);
  open()->read(offset_of(slice), bytes);
  return bytes;
}

void MergeSource::verify(const Slice& slice, std::span<const std::byte> bytes) {
  if (!bytes.empty()) verifier_.take(*open(), offset_of(slice), bytes);
}

void MergeSource::finish_verifying() { verifier_.finish(*open()); }

}  // namespace shardtrain

#include "averager/dense/merge_parts.hpp"

#include <algorithm>

#include "averager/dense/merge_plan.hpp"
#include "lib/base/error.hpp"
#include "lib/base/interrupt.hpp"
#include "lib/base/overlapped_io.hpp"

namespace shardtrain {
namespace {

void check(const MergePart& part) {
  const MergeRequest& request = part.request;
  if (!Range{0, part.count}.contains(part.number) || request.inputs.empty() ||
      request.samples.size() != request.inputs.size() || std::ranges::min(request.samples) < 0 ||
      (request.start.empty() && !request.outer_state_out.empty()))
    throw InputError("the task is no part of a merge that a run could have asked for");
}

std::span<const Slice> slices_of(const MergePlan& plan, int64_t parts, int64_t part) {
  const Range range = even_part(std::ssize(plan.slices()), parts, part);
  return std::span(plan.slices()).subspan(range.first, range.size());
}

int64_t value_bytes(const Slice& slice) { return slice.count * size_of(slice.type); }

/// A part's file has one tensor, which holds each slice's values and velocity and then the part's squared
/// drift.
TensorEntry tensor_for(const MergePlan& plan, std::span<const Slice> slices) {
  int64_t bytes = sizeof(double);
  for (const Slice& slice : slices) bytes += value_bytes(slice) + plan.velocity_bytes(slice);
  return {"part", ElementType::u8, {bytes}};
}

/// Returns the part's squared drift.
double append_part(const MergePlan& plan, std::span<const Slice> slices, const TensorFile& part,
                   const MergeOutput& output) {
  Verifier verifier(part);
  int64_t offset = part.locate({tensor_for(plan, slices)}, "this merge").front();
  const auto read_on = [&](std::span<std::byte> bytes) {
    part.file().read(offset, bytes);
    verifier.take(part.file(), offset, bytes);
    offset += std::ssize(bytes);
  };

  std::vector<std::byte> bytes;
  for (const Slice& slice : slices) {
    bytes.resize(value_bytes(slice) + plan.velocity_bytes(slice));
    read_on(bytes);
    output.append({std::span(bytes).first(value_bytes(slice)), std::span(bytes).subspan(value_bytes(slice))});
    throw_if_interrupted();
  }
  double squared_drift = 0;
  read_on(std::as_writable_bytes(std::span(&squared_drift, 1)));
  verifier.finish(part.file());
  return squared_drift;
}

}  // namespace

void merge_part(const MergePart& part, const fs::path& base, const fs::path& output,
                const std::function<void()>& after_slice, EarlySums early) {
  check(part);
  MergePlan plan(part.request, base, std::move(early));
  const std::span<const Slice> slices = slices_of(plan, part.count, part.number);
  std::optional<WeightsWriter> file;
  if (!output.empty())
    file.emplace(output, std::vector{tensor_for(plan, slices)}, Metadata{}, Durability::cached);

  MergePlan::Workspace room;
  double squared_drift = 0;
  for (const Slice& slice : slices) {
    const MergedSlice merged = plan.merge(slice, room, [&](std::size_t source, int64_t offset, auto bytes) {
      plan.sources()[source].verify(offset, bytes);
    });
    squared_drift += merged.squared_drift;
    if (file) {
      file->append(merged.values);
      file->append(merged.velocity);
    }
    after_slice();
  }
  for (MergeSource& source : plan.sources()) {
    source.finish_verifying();
    after_slice();
  }
  if (!file) return;
  file->append(std::as_bytes(std::span(&squared_drift, 1)));
  file->publish();
}

MergeSummary join_parts(const MergeRequest& request, const fs::path& base,
                        const std::vector<fs::path>& parts) {
  const MergePlan plan(request, base);
  std::vector<std::optional<TensorFile>> files(parts.size());
  for_each_overlapped(parts.size(), [&](std::size_t part) { files[part].emplace(parts[part]); });
  const MergeOutput output = plan.begin_output();
  double squared_drift = 0;
  for (int64_t part = 0; part < std::ssize(parts); ++part)
    squared_drift += append_part(plan, slices_of(plan, std::ssize(parts), part), files[part].value(), output);
  output.publish();
  return plan.summary(squared_drift);
}

}  // namespace shardtrain

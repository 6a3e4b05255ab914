#include "averager/dense/merge_parts.hpp"

#include <algorithm>

#include "averager/dense/merge_plan.hpp"
#include "lib/base/error.hpp"
#include "lib/base/interrupt.hpp"
#include "lib/plan/shard_plan.hpp"

namespace shardtrain {
namespace {

using Balance = std::uint64_t;

struct PartSums {
  Balance balance = 0;
  double squared_drift = 0;
};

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

/// A part's file has one tensor, which holds each slice's values and velocity and then the PartSums.
TensorEntry tensor_for(const MergePlan& plan, std::span<const Slice> slices) {
  int64_t bytes = sizeof(PartSums);
  for (const Slice& slice : slices) bytes += value_bytes(slice) + plan.velocity_bytes(slice);
  return {"part", ElementType::u8, {bytes}};
}

Balance hash_of(std::size_t source, const Slice& slice, std::span<const std::byte> bytes) {
  const std::array<std::size_t, 3> place{source, slice.tensor, static_cast<std::size_t>(slice.first)};
  Xxh3 hash;
  hash.add(std::as_bytes(std::span(place)));
  hash.add(bytes);
  return hash.value();
}

PartSums append_part(const MergePlan& plan, std::span<const Slice> slices, const fs::path& path,
                     const MergeOutput& output) {
  const TensorFile part(path);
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
  PartSums sums;
  read_on(std::as_writable_bytes(std::span(&sums, 1)));
  verifier.finish(part.file());
  return sums;
}

}  // namespace

void merge_part(const MergePart& part, const fs::path& base, const fs::path& output,
                const std::function<void()>& after_slice) {
  check(part);
  MergePlan plan(part.request, base);
  const std::span<const Slice> slices = slices_of(plan, part.count, part.number);
  std::optional<WeightsWriter> file;
  if (!output.empty())
    file.emplace(output, std::vector{tensor_for(plan, slices)}, Metadata{}, Durability::cached);
  PartSums sums;

  MergePlan::Workspace room;
  for (const Slice& slice : slices) {
    const MergedSlice merged = plan.merge(
        slice, room, [&](std::size_t source, auto bytes) { sums.balance += hash_of(source, slice, bytes); });
    sums.squared_drift += merged.squared_drift;
    if (file) {
      file->append(merged.values);
      file->append(merged.velocity);
    }
    after_slice();
  }

  // Part k tends to go to the worker of shard k, whose cache may still hold input k.
  for (std::size_t number = part.number; number < plan.sources().size(); number += part.count) {
    MergeSource& source = plan.sources()[number];
    for (const Slice& slice : plan.slices()) {
      const std::span<const std::byte> bytes = source.read(slice, room.start);
      source.verify(slice, bytes);
      sums.balance -= hash_of(number, slice, bytes);
      after_slice();
    }
    source.finish_verifying();
  }
  if (!file) return;
  file->append(std::as_bytes(std::span(&sums, 1)));
  file->publish();
}

MergeSummary join_parts(const MergeRequest& request, const fs::path& base,
                        const std::vector<fs::path>& parts) {
  const MergePlan plan(request, base);
  const MergeOutput output = plan.begin_output();
  PartSums total;
  for (int64_t part = 0; part < std::ssize(parts); ++part) {
    const PartSums sums = append_part(plan, slices_of(plan, std::ssize(parts), part), parts[part], output);
    total = {total.balance + sums.balance, total.squared_drift + sums.squared_drift};
  }
  if (total.balance != 0) throw Error("its parts have read different bytes from the same file");
  output.publish();
  return plan.summary(total.squared_drift);
}

}  // namespace shardtrain

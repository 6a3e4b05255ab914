#include "common/history/event_records.hpp"

#include <algorithm>
#include <bit>
#include <boost/crc.hpp>
#include <boost/endian/conversion.hpp>
#include <chrono>
#include <cmath>
#include <numeric>

#include "event.pb.h"

namespace shardtrain {
namespace {

using Length = std::uint64_t;
using Checksum = std::uint32_t;

template <class Number>
std::string little_endian(Number number) {
  boost::endian::native_to_little_inplace(number);
  return {reinterpret_cast<const char*>(&number), sizeof number};
}

/// Followed by its CRC-32C, masked as the format asks.
std::string with_checksum(std::string_view bytes) {
  boost::crc_optimal<32, 0x1EDC6F41, 0xFFFFFFFF, 0xFFFFFFFF, true, true> crc;
  crc.process_bytes(bytes.data(), bytes.size());
  return std::string(bytes) +
         little_endian(std::rotr(static_cast<Checksum>(crc.checksum()), 15) + 0xA282EAD8U);
}

std::string framed(std::string_view payload) {
  return with_checksum(little_endian(Length{payload.size()})) + with_checksum(payload);
}

std::string record_of(tensorboard::Event& event) {
  event.set_wall_time(
      std::chrono::duration<double>(std::chrono::system_clock::now().time_since_epoch()).count());
  return framed(event.SerializeAsString());
}

void fill(tensorboard::Histogram& histogram, std::vector<double> values) {
  constexpr int buckets = 30;
  std::ranges::sort(values);
  histogram.set_lowest(values.front());
  histogram.set_highest(values.back());
  histogram.set_count(static_cast<double>(values.size()));
  histogram.set_sum(std::accumulate(values.begin(), values.end(), 0.0));
  histogram.set_sum_of_squares(std::inner_product(values.begin(), values.end(), values.begin(), 0.0));
  auto uncounted = values.begin();
  for (int bucket = 1; uncounted != values.end(); ++bucket) {
    const double limit = std::lerp(values.front(), values.back(), static_cast<double>(bucket) / buckets);
    const auto above = std::ranges::upper_bound(values, limit);
    histogram.add_upper_limits(limit);
    histogram.add_counts(static_cast<double>(above - uncounted));
    uncounted = above;
  }
}

}  // namespace

std::string first_event_record() {
  tensorboard::Event event;
  event.set_file_version("brain.Event:2");
  return record_of(event);
}

std::string event_record(std::int64_t step, const Measurements& measurements) {
  tensorboard::Event event;
  event.set_step(step);
  const auto add = [&](const std::string& tag) {
    tensorboard::Value* value = event.mutable_summary()->add_values();
    value->set_tag(tag);
    return value;
  };
  for (const auto& [tag, scalar] : measurements.scalars) add(tag)->set_scalar(static_cast<float>(scalar));
  for (const auto& [tag, values] : measurements.distributions) fill(*add(tag)->mutable_histogram(), values);
  return record_of(event);
}

EventPrefix intact_events(std::string_view file, std::int64_t last_step) {
  constexpr std::size_t heading_bytes = sizeof(Length) + sizeof(Checksum);
  EventPrefix prefix;
  while (file.size() > heading_bytes) {
    const Length length = boost::endian::load_little_u64(reinterpret_cast<const unsigned char*>(file.data()));
    const std::string_view payload = file.substr(heading_bytes, length);
    const std::string record = framed(payload);
    tensorboard::Event event;
    if (!file.starts_with(record) || !event.ParseFromString(std::string(payload)) || event.step() > last_step)
      break;
    prefix = {prefix.bytes + record.size(), event.step()};
    file.remove_prefix(record.size());
  }
  return prefix;
}

}  // namespace shardtrain

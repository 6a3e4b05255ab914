#include "lib/report/tensorboard/event_records.hpp"

#include <algorithm>
#include <bit>
#include <boost/crc.hpp>
#include <boost/endian/conversion.hpp>
#include <chrono>
#include <cmath>
#include <numeric>

namespace shardtrain {
namespace {

using Length = std::uint64_t;
using Checksum = std::uint32_t;

template <class Number>
std::string little_endian(Number number) {
  boost::endian::native_to_little_inplace(number);
  return {reinterpret_cast<const char*>(&number), sizeof number};
}

/// Returns the bytes followed by their CRC-32C, masked as the format requires.
std::string with_checksum(std::string_view bytes) {
  boost::crc_optimal<32, 0x1EDC6F41, 0xFFFFFFFF, 0xFFFFFFFF, true, true> crc;
  crc.process_bytes(bytes.data(), bytes.size());
  return std::string(bytes) +
         little_endian(std::rotr(static_cast<Checksum>(crc.checksum()), 15) + 0xA282EAD8U);
}

std::string framed(std::string_view payload) {
  return with_checksum(little_endian(Length{payload.size()})) + with_checksum(payload);
}

// TensorBoard's messages are Protocol Buffers. The protobuf library is not linked, because its symbols would
// clash with those of the version in a host's LibTorch.

std::string varint(std::uint64_t number) {
  std::string bytes;
  for (; number >= 0x80; number >>= 7) bytes += static_cast<char>(number | 0x80);
  return bytes + static_cast<char>(number);
}

std::string field(unsigned number, std::int64_t value) { return varint(number << 3) + varint(value); }
std::string field(unsigned number, double value) {
  return varint(number << 3 | 1) + little_endian(std::bit_cast<std::uint64_t>(value));
}
std::string field(unsigned number, const std::string& bytes) {
  return varint(number << 3 | 2) + varint(bytes.size()) + bytes;
}
std::string field(unsigned number, float value) {
  return varint(number << 3 | 5) + little_endian(std::bit_cast<std::uint32_t>(value));
}

// These are each message's field numbers, under TensorBoard's names.
namespace event {
constexpr unsigned wall_time = 1, step = 2, file_version = 3, summary = 5;
}
namespace summary {
constexpr unsigned value = 1, tag = 1, simple_value = 2, histo = 5;
}
namespace histogram {
constexpr unsigned min = 1, max = 2, num = 3, sum = 4, sum_squares = 5, bucket_limit = 6, bucket = 7;
}

std::string record_of(const std::string& fields) {
  const std::chrono::duration<double> now = std::chrono::system_clock::now().time_since_epoch();
  return framed(field(event::wall_time, now.count()) + fields);
}

std::string histogram_of(std::vector<double> values) {
  constexpr int buckets = 30;
  std::ranges::sort(values);
  std::string fields =
      field(histogram::min, values.front()) + field(histogram::max, values.back()) +
      field(histogram::num, static_cast<double>(values.size())) +
      field(histogram::sum, std::accumulate(values.begin(), values.end(), 0.0)) +
      field(histogram::sum_squares, std::inner_product(values.begin(), values.end(), values.begin(), 0.0));
  auto uncounted = values.begin();
  for (int bucket = 1; uncounted != values.end(); ++bucket) {
    const double limit = std::lerp(values.front(), values.back(), static_cast<double>(bucket) / buckets);
    const auto above = std::ranges::upper_bound(values, limit);
    fields += field(histogram::bucket_limit, limit) +
              field(histogram::bucket, static_cast<double>(above - uncounted));
    uncounted = above;
  }
  return fields;
}

/// The step follows the wall time in every event that has one.
std::int64_t step_of(std::string_view message) {
  constexpr std::size_t place = 1 + sizeof(double);
  if (message.size() <= place || message[place] != event::step << 3) return 0;
  std::uint64_t step = 0;
  for (unsigned shift = 0; const unsigned char byte : message.substr(place + 1, 9)) {
    step |= std::uint64_t{byte & 0x7FU} << shift;
    if (byte < 0x80) break;
    shift += 7;
  }
  return static_cast<std::int64_t>(step);
}

}  // namespace

std::string first_event_record() { return record_of(field(event::file_version, "brain.Event:2")); }

std::string event_record(std::int64_t step, const Measurements& measurements) {
  std::string values;
  const auto add = [&](const std::string& tag, const std::string& content) {
    values += field(summary::value, field(summary::tag, tag) + content);
  };
  for (const auto& [tag, scalar] : measurements.scalars)
    add(tag, field(summary::simple_value, static_cast<float>(scalar)));
  for (const auto& [tag, numbers] : measurements.distributions)
    add(tag, field(summary::histo, histogram_of(numbers)));
  return record_of(field(event::step, step) + field(event::summary, values));
}

EventPrefix intact_events(std::string_view file, std::int64_t last_step) {
  constexpr std::size_t heading_bytes = sizeof(Length) + sizeof(Checksum);
  EventPrefix prefix;
  while (file.size() > heading_bytes) {
    const Length length = boost::endian::load_little_u64(reinterpret_cast<const unsigned char*>(file.data()));
    const std::string_view payload = file.substr(heading_bytes, length);
    const std::string record = framed(payload);
    if (!file.starts_with(record) || step_of(payload) > last_step) break;
    prefix = {prefix.bytes + record.size(), step_of(payload)};
    file.remove_prefix(record.size());
  }
  return prefix;
}

}  // namespace shardtrain

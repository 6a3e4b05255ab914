#include "common/checksum.hpp"

#define XXH_INLINE_ALL
#include <xxhash.h>

#include <algorithm>

#include "common/error.hpp"

namespace shardtrain {
namespace {

const std::string checksum_key = "shardtrain.xxh3";
const std::string zeros(16, '0');

class Checksum {
 public:
  explicit Checksum(std::string header) : header_(std::move(header)) {
    const std::string opening = '"' + checksum_key + R"(":")";
    const std::size_t key = header_.find(opening);
    if (key != std::string::npos && key + opening.size() + zeros.size() < header_.size()) {
      place_ = key + opening.size();
      header_.replace(*place_, zeros.size(), zeros);
    }
    XXH3_64bits_reset(&hash_);
    add(std::as_bytes(std::span(header_)));
  }

  void add(std::span<const std::byte> bytes) { XXH3_64bits_update(&hash_, bytes.data(), bytes.size()); }
  [[nodiscard]] std::string digits() const { return std::format("{:016x}", XXH3_64bits_digest(&hash_)); }
  [[nodiscard]] const std::string& blank_header() const { return header_; }
  /// Of the digits in the file.
  [[nodiscard]] std::optional<std::size_t> place() const { return place_; }

 private:
  XXH3_state_t hash_{};
  std::string header_;
  std::optional<std::size_t> place_;
};

}  // namespace

void verify_checksum(const TensorFile& file) {
  const auto stated = file.metadata().find(checksum_key);
  if (stated == file.metadata().end()) return;
  Checksum checksum(file.header());
  file.file().for_each_piece(std::bind_front(&Checksum::add, &checksum), std::ssize(file.header()));
  if (checksum.digits() != stated->second)
    throw InputError("{} is damaged: it does not match the checksum in its metadata, {}",
                     file.file().path().string(), checksum_key);
}

std::string checksum_of(const fs::path& path) {
  Checksum checksum("");
  InputFile(path).for_each_piece(std::bind_front(&Checksum::add, &checksum));
  return checksum.digits();
}

TensorFile open_verified(const fs::path& path) {
  TensorFile file(path);
  verify_checksum(file);
  return file;
}

struct WeightsWriter::State : Checksum {
  using Checksum::Checksum;
};

WeightsWriter::WeightsWriter(const fs::path& path, const std::vector<TensorEntry>& tensors, Metadata metadata,
                             Durability durability)
    : file_(path, durability) {
  metadata[checksum_key] = zeros;
  state_ = std::make_unique<State>(encode_header(tensors, metadata));
  file_.append(state_->blank_header());
}

WeightsWriter::WeightsWriter(const fs::path& path, const TensorFile& like)
    : file_(path), state_(std::make_unique<State>(like.header())) {
  file_.append(state_->blank_header());
}

WeightsWriter::~WeightsWriter() = default;

void WeightsWriter::append(std::span<const std::byte> bytes) {
  state_->add(bytes);
  file_.append(bytes);
}

void WeightsWriter::publish() {
  if (const auto place = state_->place()) file_.overwrite(static_cast<int64_t>(*place), state_->digits());
  file_.publish();
}

}  // namespace shardtrain

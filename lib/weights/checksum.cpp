#include "lib/weights/checksum.hpp"

#include "lib/base/error.hpp"

namespace shardtrain {
namespace {

const std::string checksum_key = "shardtrain.xxh3";
const std::string blank_checksum(16, '0');

/// Sets the checksum's digits to zeros, and returns their offset if the header has a checksum.
std::optional<std::size_t> blank_out(std::string& header) {
  const std::string opening = '"' + checksum_key + R"(":")";
  const std::size_t key = header.find(opening);
  if (key == std::string::npos || key + opening.size() + blank_checksum.size() >= header.size())
    return std::nullopt;
  header.replace(key + opening.size(), blank_checksum.size(), blank_checksum);
  return key + opening.size();
}

std::string digits_of(const Xxh3& hash) { return std::format("{:016x}", hash.value()); }

}  // namespace

Verifier::Verifier(const TensorFile& file) : position_(std::ssize(file.header())) {
  const auto stated = file.metadata().find(checksum_key);
  if (stated == file.metadata().end()) return;
  stated_ = stated->second;
  std::string header = file.header();
  blank_out(header);
  hash_.add(std::as_bytes(std::span(header)));
}

void Verifier::take(const InputFile& file, int64_t offset, std::span<const std::byte> bytes) {
  if (!stated_ || offset < position_) return;
  read_up_to(file, offset);
  hash_.add(bytes);
  position_ += std::ssize(bytes);
}

void Verifier::finish(const InputFile& file) {
  if (!stated_) return;
  read_up_to(file, file.size());
  if (digits_of(hash_) != stated_)
    throw InputError("{} is damaged: it does not match the checksum in its metadata, {}",
                     file.path().string(), checksum_key);
}

void Verifier::read_up_to(const InputFile& file, int64_t offset) {
  file.for_each_piece(std::bind_front(&Xxh3::add, &hash_), position_, offset - position_);
  position_ = offset;
}

std::string checksum_of(const fs::path& path) {
  Xxh3 hash;
  InputFile(path).for_each_piece(std::bind_front(&Xxh3::add, &hash));
  return digits_of(hash);
}

TensorFile open_verified(const fs::path& path) {
  TensorFile file(path);
  Verifier(file).finish(file.file());
  return file;
}

WeightsWriter::WeightsWriter(const fs::path& path, const std::vector<TensorEntry>& tensors, Metadata metadata,
                             Durability durability)
    : file_(path, durability) {
  metadata[checksum_key] = blank_checksum;
  begin(encode_header(tensors, metadata));
}

WeightsWriter::WeightsWriter(const fs::path& path, const TensorFile& like) : file_(path) {
  begin(like.header());
}

void WeightsWriter::begin(std::string header) {
  place_ = blank_out(header);
  append(std::as_bytes(std::span(header)));
}

void WeightsWriter::append(std::span<const std::byte> bytes) {
  hash_.add(bytes);
  file_.append(bytes);
}

void WeightsWriter::publish() {
  if (place_) file_.overwrite(static_cast<int64_t>(*place_), digits_of(hash_));
  file_.publish();
}

}  // namespace shardtrain

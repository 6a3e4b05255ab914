#pragma once

#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "lib/base/files.hpp"
#include "lib/base/shape.hpp"
#include "lib/weights/element_type.hpp"

namespace shardtrain {

struct TensorEntry {
  std::string name;
  ElementType type = ElementType::f32;
  Shape shape;
  int64_t offset = 0;  ///< The offset counts from the start of the file. The reader sets it.
  bool is_complex =
      false;  ///< If set, the last axis holds the real and the imaginary part of the file's C64.

  [[nodiscard]] int64_t bytes() const { return element_count(shape) * size_of(type); }
  bool operator==(const TensorEntry&) const = default;
};

using Metadata = std::map<std::string, std::string>;

/// A safetensors file whose header has been checked against its size. A malformed file is an InputError.
class TensorFile {
 public:
  explicit TensorFile(const fs::path& path);
  explicit TensorFile(InputFile file);

  [[nodiscard]] const InputFile& file() const { return file_; }
  /// Returns the tensors in the order of their data.
  [[nodiscard]] const std::vector<TensorEntry>& tensors() const { return tensors_; }
  [[nodiscard]] const Metadata& metadata() const { return metadata_; }
  /// Returns the bytes before the data, as they are stored.
  [[nodiscard]] const std::string& header() const { return header_; }

  [[nodiscard]] const TensorEntry* find(const std::string& name) const;
  /// Returns the tensor with `wanted`'s name and shape, or throws. `whose` names the source of `wanted`.
  [[nodiscard]] const TensorEntry& require(const TensorEntry& wanted, std::string_view whose) const;
  /// Returns the offset of each wanted tensor. Throws unless the names, shapes and types all match.
  [[nodiscard]] std::vector<int64_t> locate(const std::vector<TensorEntry>& wanted,
                                            const std::string& whose) const;

 private:
  void parse_header();
  void check_spans() const;

  InputFile file_;
  std::string header_;
  std::vector<TensorEntry> tensors_;
  std::map<std::string, std::size_t> positions_;
  Metadata metadata_;
};

/// Returns the header of a file that stores the data of `tensors` in their order.
std::string encode_header(const std::vector<TensorEntry>& tensors, const Metadata& metadata);

}  // namespace shardtrain

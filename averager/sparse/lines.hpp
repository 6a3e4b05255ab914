#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "lib/base/files.hpp"

// Text files as dtrain and its users write them: plain or gzipped.
namespace shardtrain {

constexpr std::string_view gzip_magic = "\x1f\x8b\x08";
constexpr std::string_view byte_order_mark = "\xef\xbb\xbf";

/// Reads a file of any size, or a pipe, line by line. What cannot be read as text is an InputError.
class LineReader {
 public:
  explicit LineReader(fs::path path);
  LineReader(const LineReader&) = delete;
  LineReader& operator=(const LineReader&) = delete;
  ~LineReader();

  /// Without its LF or CRLF, or the file's byte order mark. Valid until the next call.
  std::optional<std::string_view> next();
  /// The number of the line last read, from 1.
  [[nodiscard]] int64_t line() const { return line_; }
  /// "weights.0:12", for that line.
  [[nodiscard]] std::string place() const;

 private:
  class Source;

  bool read_more();

  fs::path path_;
  std::unique_ptr<Source> source_;
  std::string text_;
  std::size_t start_ = 0;  ///< Of the next line in `text_`.
  int64_t line_ = 0;
};

/// Writes a file that appears whole or not at all, gzipped if its name ends in .gz.
class LineWriter {
 public:
  explicit LineWriter(const fs::path& path) : file_(path), is_gzipped_(path.extension() == ".gz") {}

  void write(std::string_view line);
  void publish();

 private:
  void flush();

  PendingFile file_;
  bool is_gzipped_;
  std::string text_;
};

}  // namespace shardtrain

#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "lib/base/files.hpp"

// These classes read and write plain or gzipped text files, as dtrain and its users do.
namespace shardtrain {

constexpr std::string_view gzip_magic = "\x1f\x8b\x08";
constexpr std::string_view byte_order_mark = "\xef\xbb\xbf";

/// Reads a file of any size, or a pipe, line by line. Throws an InputError if the input is not text.
class LineReader {
 public:
  explicit LineReader(fs::path path);
  LineReader(const LineReader&) = delete;
  LineReader& operator=(const LineReader&) = delete;
  ~LineReader();

  /// Returns the next line without its LF, CRLF or byte order mark. The view is valid until the next call.
  std::optional<std::string_view> next();
  /// Returns the number of the last line read, counted from 1.
  [[nodiscard]] int64_t line() const { return line_; }
  /// Returns the path and the number of the last line read, as in "weights.0:12".
  [[nodiscard]] std::string place() const;

 private:
  class Source;

  bool read_more();

  fs::path path_;
  std::unique_ptr<Source> source_;
  std::string text_;
  std::size_t start_ = 0;  ///< The next line starts at this position in `text_`.
  int64_t line_ = 0;
};

/// Writes a file atomically, and gzips it if its name ends in .gz.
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

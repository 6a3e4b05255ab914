#include "averager/sparse/lines.hpp"

#include <fcntl.h>
#include <unistd.h>
#include <zlib.h>

#include "lib/base/error.hpp"
#include "lib/base/interrupt.hpp"
#include "lib/base/retry.hpp"

namespace shardtrain {
namespace {

constexpr std::size_t block_bytes = 256 << 10;
constexpr int gzip_window = MAX_WBITS + 16;

Bytef* zlib_bytes(std::string& text) { return reinterpret_cast<Bytef*>(text.data()); }

Descriptor open_text(const fs::path& path) {
  try {
    return retry_transient_io([&] {
      if (fs::is_directory(path))
        throw InputError("{}: expected a text file, found a directory", path.string());
      return open_file(path, O_RDONLY);
    });
  } catch (const std::system_error& error) {
    if (Failure::of(error).kind == FailureKind::transient_io) throw;
    throw InputError("cannot open {}: {}", path.string(), error.code().message());
  }
}

/// Compresses `text` into one complete gzip stream. A file may hold several streams in a row.
std::string gzip(std::string text) {
  constexpr int memory_level = 8;
  z_stream stream{};
  if (deflateInit2(&stream, Z_BEST_SPEED, Z_DEFLATED, gzip_window, memory_level, Z_DEFAULT_STRATEGY) != Z_OK)
    throw std::bad_alloc();
  std::string packed(deflateBound(&stream, text.size()), '\0');
  stream.next_in = zlib_bytes(text);
  stream.avail_in = text.size();
  stream.next_out = zlib_bytes(packed);
  stream.avail_out = packed.size();
  deflate(&stream, Z_FINISH);
  packed.resize(stream.total_out);
  deflateEnd(&stream);
  return packed;
}

}  // namespace

/// Reads a file's text in blocks. It avoids gzread(), which silently drops what follows a gzip stream.
class LineReader::Source {
 public:
  explicit Source(const fs::path& path) : path_(path), file_(open_text(path)), raw_(read_block()) {
    is_gzipped_ = raw_.starts_with(gzip_magic);
    if (inflateInit2(&stream_, gzip_window) != Z_OK) throw std::bad_alloc();
    stream_.next_in = zlib_bytes(raw_);
    stream_.avail_in = raw_.size();
  }
  Source(const Source&) = delete;
  Source& operator=(const Source&) = delete;
  ~Source() { inflateEnd(&stream_); }

  /// Returns the next block, which is empty at the end of the file.
  std::string next() {
    if (is_gzipped_) return inflate_block();
    return raw_.empty() ? read_block() : std::exchange(raw_, {});
  }

 private:
  std::string read_block() {
    std::string block(block_bytes, '\0');
    std::size_t filled = 0;
    for (ssize_t count = 1; count > 0 && filled < block.size(); filled += count) {
      count = TEMP_FAILURE_RETRY(::read(file_.number(), &block[filled], block.size() - filled));
      if (count < 0) throw_file_error("read", path_);
    }
    block.resize(filled);
    return block;
  }

  std::string inflate_block() {
    std::string block(block_bytes, '\0');
    stream_.next_out = zlib_bytes(block);
    stream_.avail_out = block.size();
    while (stream_.avail_out > 0) {
      if (stream_.avail_in == 0) {
        raw_ = read_block();
        stream_.next_in = zlib_bytes(raw_);
        stream_.avail_in = raw_.size();
      }
      if (stream_.avail_in == 0 && stream_.total_in == 0) break;  // the file ends after a complete stream
      const int status = inflate(&stream_, Z_NO_FLUSH);
      if (status == Z_STREAM_END) {
        inflateReset(&stream_);
      } else if (status != Z_OK) {
        throw InputError("cannot read {} as gzip: {}", path_.string(),
                         stream_.msg != nullptr ? stream_.msg : "it is cut short");
      }
    }
    block.resize(block.size() - stream_.avail_out);
    return block;
  }

  fs::path path_;
  Descriptor file_;
  std::string raw_;
  bool is_gzipped_ = false;
  z_stream stream_{};
};

LineReader::LineReader(fs::path path) : path_(std::move(path)), source_(std::make_unique<Source>(path_)) {
  read_more();
  if (text_.starts_with(byte_order_mark)) start_ = byte_order_mark.size();
  constexpr std::size_t telling_bytes = 1024;
  const std::string_view head = std::string_view(text_).substr(0, telling_bytes);
  if (const std::size_t zero = head.find('\0'); zero != std::string_view::npos) {
    line_ = 1 + std::ranges::count(head.substr(0, zero), '\n');
    throw InputError("{}: expected text, plain or gzipped, and found a zero byte; is it UTF-16, or binary?",
                     place());
  }
}

LineReader::~LineReader() = default;

bool LineReader::read_more() {
  throw_if_interrupted();
  const std::string block = source_->next();
  text_.erase(0, std::exchange(start_, 0));
  text_ += block;
  return !block.empty();
}

std::optional<std::string_view> LineReader::next() {
  std::size_t end = text_.find('\n', start_);
  while (end == std::string::npos) {
    const std::size_t searched = text_.size() - start_;
    if (!read_more()) {
      if (text_.empty()) return std::nullopt;
      text_ += '\n';
    }
    end = text_.find('\n', searched);
  }
  std::string_view line(&text_[start_], end - start_);
  if (line.ends_with('\r')) line.remove_suffix(1);
  start_ = end + 1;
  ++line_;
  return line;
}

std::string LineReader::place() const { return std::format("{}:{}", path_.string(), line_); }

void LineWriter::write(std::string_view line) {
  if (text_.size() >= block_bytes) flush();
  text_ += line;
  text_ += '\n';
}

void LineWriter::flush() {
  file_.append(is_gzipped_ ? gzip(text_) : text_);
  text_.clear();
}

void LineWriter::publish() {
  flush();
  file_.publish();
}

}  // namespace shardtrain

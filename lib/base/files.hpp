#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "lib/base/json.hpp"

namespace shardtrain {

namespace fs = std::filesystem;

/// Owns a file descriptor.
class Descriptor {
 public:
  explicit Descriptor(int number = -1) : number_(number) {}
  Descriptor(Descriptor&& other) noexcept : number_(std::exchange(other.number_, -1)) {}
  Descriptor& operator=(Descriptor&& other) noexcept {
    std::swap(number_, other.number_);
    return *this;
  }
  ~Descriptor();

  [[nodiscard]] int number() const { return number_; }
  /// Closes now and says whether that worked: NFS reports a failed write only here.
  [[nodiscard]] bool close();

 private:
  int number_;
};

/// Throws "cannot <action> <path>: <errno's text>" as a std::system_error.
[[noreturn]] void throw_file_error(std::string_view action, const fs::path& path);
Descriptor open_file(const fs::path& path, int flags);
/// `path` is for the message.
void write_all(const Descriptor& file, std::span<const std::byte> bytes, const fs::path& path);

/// Throws an InputError for a named pipe, which a library that opens it would wait on for ever.
void refuse_pipe(const fs::path& path);

/// A file that is read at any offset, and so is no pipe.
class InputFile {
 public:
  explicit InputFile(fs::path path);

  [[nodiscard]] const fs::path& path() const { return path_; }
  [[nodiscard]] std::int64_t size() const;
  /// Fills all of `out`, or throws.
  void read(std::int64_t offset, std::span<std::byte> out) const;
  /// Reads `bytes` from `offset`, by default to the end, in pieces that fit a CPU's cache.
  void for_each_piece(const std::function<void(std::span<const std::byte>)>& use, std::int64_t offset = 0,
                      std::optional<std::int64_t> bytes = std::nullopt) const;

 private:
  fs::path path_;
  Descriptor descriptor_;
};

/// Whether a file must outlast a power cut, or only be seen whole by other processes.
enum class Durability : std::uint8_t { synced, cached };

/// A file that appears whole under its name, or not at all.
class PendingFile {
 public:
  static constexpr std::string_view temporary_suffix = ".shardtrain-tmp";

  explicit PendingFile(fs::path target, Durability durability = Durability::synced);
  PendingFile(const PendingFile&) = delete;
  PendingFile& operator=(const PendingFile&) = delete;
  ~PendingFile();

  void append(std::span<const std::byte> bytes);
  void append(std::string_view text) { append(std::as_bytes(std::span(text))); }
  void overwrite(std::int64_t offset, std::string_view text);
  /// Gives the file its name, replacing any other of that name.
  void publish();
  /// Gives the file its name unless that is taken. Of several racing processes, exactly one succeeds.
  [[nodiscard]] bool publish_if_first();

 private:
  void write_behind();
  void finish_writing();
  void finish_naming() const;

  fs::path target_;
  fs::path temporary_;
  Durability durability_;
  Descriptor descriptor_;
  std::int64_t size_ = 0;
  std::int64_t sent_to_disk_ = 0;
};

/// Makes a file's contents, or a directory's names, outlast a power cut.
void sync_to_disk(const fs::path& path);

std::string read_text(const fs::path& path);
/// The last lines of a log, indented; empty if there is no such file.
std::string read_tail(const fs::path& path, int lines);
Json read_json(const fs::path& path);
void write_text(const fs::path& path, std::string_view text, Durability durability = Durability::synced);
void write_json(const fs::path& path, const Json& json, Durability durability = Durability::synced);

/// A JSON object with a checksum, for records whose damage must not go unnoticed.
std::string seal(Json record, int indent = 1);
Json read_sealed(const fs::path& path);

// Like the functions above that take a path, these ride out ESTALE and EIO, which std::filesystem's do not.

/// Throws if the answer is not known, as when a directory on the way cannot be read.
bool path_exists(const fs::path& path);
/// Whether `path` is a directory, and no link to one.
bool is_real_directory(const fs::path& path);
/// Removes a file, a link or an empty directory, if there is one.
void remove_path(const fs::path& path);
/// Does the same for what may as well stay, and so ignores the file system's refusal.
void try_remove_path(const fs::path& path);

/// Makes a directory that its owner alone can write, and says whether it is new. Refuses a link in its place.
bool make_directory(const fs::path& path);

/// The published names in a directory, sorted; none if it is missing. On NFS, listing shows new files
/// sooner than asking for them by name does, as a failed look-up is cached.
std::vector<std::string> list_names(const fs::path& directory);

/// Whether a file that another host has written can be seen from this one yet.
bool has_appeared(const fs::path& path);
/// Waits for such a file, and throws if it is more than `grace` seconds late.
void await_file(const fs::path& path, double grace);

}  // namespace shardtrain

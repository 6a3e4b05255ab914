#include "averager/dense/stored_sums.hpp"

#include <fcntl.h>
#include <linux/magic.h>
#include <sys/vfs.h>
#include <unistd.h>

#include <algorithm>

#include "lib/base/host.hpp"

namespace shardtrain {
namespace {

/// A file that the page cache cannot keep would slow the merge, and one on tmpfs would count as memory.
int64_t room_for_file() {
  std::error_code missing;
  struct statfs disk{};
  if (::statfs(fs::temp_directory_path(missing).c_str(), &disk) != 0 || disk.f_type == TMPFS_MAGIC) return 0;
  return std::min(static_cast<int64_t>(disk.f_bavail) * disk.f_bsize / 2,
                  static_cast<int64_t>(host_memory() / 4));
}

}  // namespace

StoredSums::Place StoredSums::place_of(const Slice& slice) {
  const std::pair key{slice.tensor, slice.first};
  if (const auto known = entries_.find(key); known != entries_.end())
    return known->second.offset ? Place::file : Place::memory;
  // An element has a sum, a flag, its first value and its base.
  const int64_t bytes = slice.count * (8 + 1 + 2 * size_of(slice.type));
  if (bytes <= memory_left_) {
    memory_left_ -= bytes;
    entries_[key];
    return Place::memory;
  }
  if (!file_limit_) file_limit_ = room_for_file();
  if (file_size_ + bytes > *file_limit_) return Place::none;
  entries_[key].offset = std::exchange(file_size_, file_size_ + bytes);
  return Place::file;
}

void StoredSums::open_file() {
  std::string name = fs::temp_directory_path() / "shardtrain-sums-XXXXXX";
  output_ = Descriptor(::mkostemp(name.data(), O_CLOEXEC));
  if (output_.number() < 0) throw_file_error("make", name);
  input_.emplace(name);
  remove_path(name);  // The file then ends with the process, however that ends.
}

void StoredSums::take(const Slice& slice, SliceSum& sum) {
  const auto found = entries_.find({slice.tensor, slice.first});
  if (found == entries_.end() || !found->second.sum) return sum.reset(slice);
  Entry& entry = found->second;
  sum = std::exchange(entry.sum, std::nullopt).value();
  if (!entry.offset) return;
  int64_t offset = *entry.offset;
  auto size = entry.sizes.begin();
  Xxh3 hash;
  sum.for_each_array([&](auto& array) {
    array.resize(*size++);
    const std::span bytes = std::as_writable_bytes(std::span(array));
    input_.value().read(offset, bytes);
    hash.add(bytes);
    offset += std::ssize(bytes);
  });
  if (hash.value() != entry.checksum) sum.reset(slice);
}

void StoredSums::put(const Slice& slice, SliceSum& sum) {
  Entry& entry = entries_.at({slice.tensor, slice.first});
  SliceSum& kept = entry.sum.emplace(std::exchange(sum, {}));
  if (!entry.offset) return;
  if (!input_) open_file();
  ::lseek(output_.number(), *entry.offset, SEEK_SET);
  entry.sizes.clear();
  Xxh3 hash;
  kept.for_each_array([&]<class Array>(Array& array) {
    entry.sizes.push_back(array.size());
    write_all(output_, std::as_bytes(std::span(array)), input_->path());
    hash.add(std::as_bytes(std::span(array)));
    array = Array();
  });
  entry.checksum = hash.value();
}

}  // namespace shardtrain

// With LD_PRELOAD, slows and counts what a process reads of files named *.h5.
//   STORAGE_BYTES_PER_SECOND  the rate that each process gets
//   STORAGE_LOG               a file that gets a line with the size of each read
#include <dlfcn.h>
#include <fcntl.h>
#include <sys/uio.h>
#include <unistd.h>

#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <filesystem>
#include <mutex>
#include <string>
#include <thread>

namespace {

using Clock = std::chrono::steady_clock;

bool is_data(int file) {
  std::error_code unknown;
  return std::filesystem::read_symlink("/proc/self/fd/" + std::to_string(file), unknown).extension() == ".h5";
}

/// When the storage has delivered a read that was asked for at `start`. It serves one at a time.
Clock::time_point delivery(Clock::time_point start, std::chrono::duration<double> takes) {
  static std::mutex mutex;
  static Clock::time_point busy_until;
  const std::scoped_lock lock(mutex);
  return busy_until = std::max(busy_until, start) + std::chrono::duration_cast<Clock::duration>(takes);
}

template <class... Rest>
ssize_t metered(void* real, int file, Rest... rest) {
  static const char* const rate = std::getenv("STORAGE_BYTES_PER_SECOND");
  static const char* const log_name = std::getenv("STORAGE_LOG");
  static const int log =
      log_name == nullptr ? -1 : ::open(log_name, O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0644);

  const Clock::time_point start = Clock::now();
  const ssize_t bytes = reinterpret_cast<ssize_t (*)(int, Rest...)>(real)(file, rest...);
  if (bytes <= 0 || !is_data(file)) return bytes;
  if (log >= 0) ::dprintf(log, "%zd\n", bytes);
  if (rate != nullptr) {
    thread_local Clock::duration overslept{};  // is made up for, so that the rate holds for small reads
    const double seconds = static_cast<double>(bytes) / std::strtod(rate, nullptr);
    const Clock::time_point due = delivery(start - overslept, std::chrono::duration<double>(seconds));
    std::this_thread::sleep_until(due);
    overslept = Clock::now() - due;
  }
  return bytes;
}

}  // namespace

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name): the C library's names are reserved
extern "C" {

ssize_t pread(int file, void* out, size_t bytes, off_t offset) {
  static void* const real = ::dlsym(RTLD_NEXT, "pread");
  return metered(real, file, out, bytes, offset);
}

ssize_t pread64(int file, void* out, size_t bytes, off64_t offset) { return pread(file, out, bytes, offset); }

ssize_t preadv(int file, const iovec* places, int count, off_t offset) {
  static void* const real = ::dlsym(RTLD_NEXT, "preadv");
  return metered(real, file, places, count, offset);
}
}
// NOLINTEND(readability-inconsistent-declaration-parameter-name)

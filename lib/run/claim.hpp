#pragma once

#include <atomic>
#include <optional>

#include "lib/base/ticker.hpp"
#include "lib/base/write_guard.hpp"
#include "lib/protocol/work_dir.hpp"

namespace shardtrain {

struct ClaimHolder {
  int64_t claim = 0;
  std::string host;
  int pid = 0;
  std::string space;    ///< See process_space().
  std::string started;  ///< See process_start_time().
};

/// Returns the last claim's holder if it is alive. A holder on another host is watched for up to `patience`.
std::optional<ClaimHolder> live_holder(const WorkDir& work, Seconds patience);

/// Returns the last claim's holder unless it is known to have ended. A holder on another host may be dead.
std::optional<ClaimHolder> possible_holder(const WorkDir& work);

/// Returns the heartbeat, which a live holder changes every few seconds, or an empty object if it has none.
Json read_heartbeat(const WorkDir& work);

/// The right to commit to a work directory. Claims need no file locks and no synchronised clocks: the
/// highest-numbered claim wins, and its holder keeps changing a heartbeat file. A process that has lost its
/// claim can write nothing more in the directory.
class Claim {
 public:
  /// Takes over from a holder that has ended. Throws an InputError if the holder is alive.
  /// Losing the claim stops writes under `guarded`: by default the work directory, and everywhere if empty.
  explicit Claim(WorkDir work, const std::optional<fs::path>& guarded = std::nullopt);
  Claim(const Claim&) = delete;
  Claim& operator=(const Claim&) = delete;
  ~Claim();

  [[nodiscard]] int64_t number() const { return number_; }
  [[nodiscard]] bool is_held() const;
  /// Returns whether the last heartbeat found the claim lost, without touching the disk.
  [[nodiscard]] bool seems_lost() const { return seems_lost_; }
  /// Throws if another process has taken over, which can happen while this process is frozen.
  void require_held() const;

 private:
  void beat(bool released) noexcept;

  WorkDir work_;
  int64_t number_;
  std::string record_;  ///< The text tells this claim from one with its number in a recreated directory.
  int64_t beats_ = 0;
  std::atomic<bool> seems_lost_ = false;
  std::optional<WriteGuard> guard_;
  std::optional<Ticker> heartbeat_;
};

}  // namespace shardtrain

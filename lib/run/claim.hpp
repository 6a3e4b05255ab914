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

/// The process that holds the last claim, if it lives. One on another host is watched for up to `patience`.
std::optional<ClaimHolder> live_holder(const WorkDir& work, Seconds patience);

/// The holder of the last claim, unless it is known to have ended. One on another host may have died.
std::optional<ClaimHolder> possible_holder(const WorkDir& work);

/// Changes every few seconds while a holder lives. Empty if there is none.
Json read_heartbeat(const WorkDir& work);

/// The right to commit to a work directory. It needs no file locks and no agreeing clocks: the highest
/// numbered claim holds, and its holder keeps a heartbeat file changing. Once a claim is lost, its process
/// can write nothing more there.
class Claim {
 public:
  /// Takes over from a holder that has ended. Throws an InputError if the holder lives.
  explicit Claim(WorkDir work);
  Claim(const Claim&) = delete;
  Claim& operator=(const Claim&) = delete;
  ~Claim();

  [[nodiscard]] int64_t number() const { return number_; }
  [[nodiscard]] bool is_held() const;
  /// As of the last heartbeat, and so without touching the disk.
  [[nodiscard]] bool seems_lost() const { return seems_lost_; }
  /// Throws if another process has taken over, as it may while this one is frozen.
  void require_held() const;

 private:
  void beat(bool released) noexcept;

  WorkDir work_;
  int64_t number_;
  std::string record_;  ///< Tells this claim from one of its number in a directory that was made anew.
  int64_t beats_ = 0;
  std::atomic<bool> seems_lost_ = false;
  std::optional<WriteGuard> guard_;
  std::optional<Ticker> heartbeat_;
};

}  // namespace shardtrain

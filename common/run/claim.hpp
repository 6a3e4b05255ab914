#pragma once

#include <optional>

#include "common/run/work_dir.hpp"
#include "common/ticker.hpp"

namespace shardtrain {

/// The right to commit to a work directory. It needs no file locks and no agreeing clocks: the highest
/// numbered claim holds, and its holder keeps a heartbeat file changing.
class Claim {
 public:
  /// Takes over from a holder that has ended. Throws an InputError if the holder lives.
  explicit Claim(WorkDir work);
  Claim(const Claim&) = delete;
  Claim& operator=(const Claim&) = delete;
  ~Claim();

  [[nodiscard]] int64_t number() const { return number_; }
  [[nodiscard]] bool is_held() const { return work_.last_claim() == number_; }
  /// Throws if another process has taken over, as it may while this one is frozen.
  void require_held() const;

 private:
  void beat(bool released) noexcept;

  WorkDir work_;
  int64_t number_;
  int64_t beats_ = 0;
  std::optional<Ticker> heart_;
};

}  // namespace shardtrain

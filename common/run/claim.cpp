#include "common/run/claim.hpp"

#include <unistd.h>

#include <iostream>

#include "common/error.hpp"
#include "common/host.hpp"
#include "common/interrupt.hpp"

namespace shardtrain {
namespace {

constexpr Seconds beat_interval{2};
constexpr Seconds silence_of_the_dead{20};

struct Holder {
  std::string host;
  int pid = 0;
  std::string space;
  std::string started;
};
SHARDTRAIN_RECORD(Holder, host, pid, space, started)

/// Empty if there is none, or if a power cut has left it damaged.
Json read_heartbeat(const WorkDir& work) {
  try {
    return read_json(work.heartbeat());
  } catch (const std::exception&) {
    return Json::object();
  }
}

bool is_alive(const WorkDir& work, int64_t claim, const Holder& holder) {
  const auto is_released = [&](const Json& beat) { return beat.value("released", int64_t{0}) == claim; };
  const Json first = read_heartbeat(work);
  if (is_released(first)) return false;
  if (holder.space == process_space()) return process_start_time(holder.pid) == holder.started;

  std::cerr << std::format(
      "{} was last used by process {} on {}; watching for {} s whether that still runs\n",
      work.root().string(), holder.pid, holder.host, silence_of_the_dead.count());
  for (const Stopwatch watched; watched.seconds() < silence_of_the_dead.count();) {
    sleep_interruptibly(beat_interval / 4);
    const Json beat = read_heartbeat(work);
    if (!beat.empty() && beat != first) return !is_released(beat);
  }
  return false;
}

}  // namespace

Claim::Claim(WorkDir work) : work_(std::move(work)), number_(work_.last_claim().value_or(0) + 1) {
  if (number_ > 1) {
    const Holder holder = read_json(work_.claim(number_ - 1));
    if (is_alive(work_, number_ - 1, holder)) {
      throw InputError("{} is in use by process {} on {}; stop that, or choose another directory with -w",
                       work_.root().string(), holder.pid, holder.host);
    }
  }
  PendingFile file(work_.claim(number_));
  file.append(Json(Holder{host_name(), ::getpid(), process_space(), process_start_time(::getpid())}).dump());
  if (!file.publish_if_first())
    throw InputError("{} has just been claimed by another process", work_.root().string());
  beat(/*released=*/false);
  heart_.emplace(beat_interval, [this] { beat(/*released=*/false); });
}

Claim::~Claim() {
  heart_.reset();
  beat(/*released=*/true);
}

void Claim::require_held() const {
  if (!is_held()) throw Error("another process has taken over {}", work_.root().string());
}

void Claim::beat(bool released) noexcept {
  try {
    if (!is_held()) return;
    write_json(work_.heartbeat(), {{released ? "released" : "held", number_}, {"beat", ++beats_}},
               Durability::cached);
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): lasting trouble fails the next commit
  }
}

}  // namespace shardtrain

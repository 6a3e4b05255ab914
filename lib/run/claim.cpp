#include "lib/run/claim.hpp"

#include <unistd.h>

#include "lib/base/error.hpp"
#include "lib/base/host.hpp"
#include "lib/base/log.hpp"
#include "lib/base/retry.hpp"

namespace shardtrain {
namespace {

constexpr Seconds beat_interval{2};
constexpr Seconds takeover_timeout{20};

bool is_released(const Json& beat, const ClaimHolder& holder) {
  return beat.value("released", int64_t{0}) == holder.claim;
}

bool has_heartbeat(const WorkDir& work, const ClaimHolder& holder, Seconds patience) {
  const Json first = read_heartbeat(work);
  bool has_told = false;
  for (const Stopwatch watched; watched.seconds() < patience.count();) {
    sleep_interruptibly(beat_interval / 8);
    (void)work.last_claim();  // A listing makes an NFS client notice that the file has been replaced.
    const Json beat = read_heartbeat(work);
    if (!beat.empty() && beat != first) return !is_released(beat, holder);
    if (watched.seconds() > 2 * beat_interval.count() && !std::exchange(has_told, true)) {
      log_warning(std::format("watching for {} s whether process {} on {} still runs", patience.count(),
                              holder.pid, holder.host));
    }
  }
  return false;
}

}  // namespace

SHARDTRAIN_RECORD(ClaimHolder, claim, host, pid, space, started)

Json read_heartbeat(const WorkDir& work) {
  try {
    const Json beat = read_json(work.heartbeat());
    return beat.is_object() ? beat : Json::object();
  } catch (const std::exception&) {  // A power cut may have damaged the file.
    return Json::object();
  }
}

std::optional<ClaimHolder> possible_holder(const WorkDir& work) {
  const std::optional<int64_t> claim = work.last_claim();
  if (!claim) return std::nullopt;
  ClaimHolder holder{.claim = *claim, .host = "an unknown host"};
  const Json record = Json::parse(read_text(work.claim(*claim)), nullptr, /*allow_exceptions=*/false);
  if (record.is_object()) holder = record;  // If the record is damaged, the heartbeat alone decides.
  const bool has_died = holder.space == process_space() && process_start_time(holder.pid) != holder.started;
  return has_died || is_released(read_heartbeat(work), holder) ? std::nullopt : std::optional(holder);
}

std::optional<ClaimHolder> live_holder(const WorkDir& work, Seconds patience) {
  const std::optional<ClaimHolder> holder = possible_holder(work);
  return holder && (holder->space == process_space() || has_heartbeat(work, *holder, patience))
             ? holder
             : std::nullopt;
}

Claim::Claim(WorkDir work, const std::optional<fs::path>& guarded)
    : work_(std::move(work)), number_(work_.last_claim().value_or(0) + 1) {
  if (const auto holder = live_holder(work_, takeover_timeout)) {
    throw InputError(
        "{} is in use by process {} on {}; stop that with `orchestrate cancel`, or choose another directory "
        "with -w",
        work_.root().string(), holder->pid, holder->host);
  }
  record_ =
      Json(ClaimHolder{number_, host_name(), ::getpid(), process_space(), process_start_time(::getpid())})
          .dump();
  try {
    retry_transient_io([&] {
      PendingFile file(work_.claim(number_));
      file.append(record_);
      if (!WorkDir::exists(work_.root())) throw Error("{} has been removed", work_.root().string());
      (void)file.publish_if_first();
    });
  } catch (const std::system_error&) {
    // A process that came first may have removed the temporary file.
    if (work_.last_claim().value_or(0) < number_) throw;
  }
  if (read_text(work_.claim(number_)) != record_)
    throw InputError("{} has just been claimed by another process", work_.root().string());
  guard_.emplace(guarded.value_or(work_.root()), [this] { require_held(); });
  beat(/*released=*/false);
  heartbeat_.emplace(beat_interval, [this] { beat(/*released=*/false); });
}

Claim::~Claim() {
  heartbeat_.reset();
  beat(/*released=*/true);
}

bool Claim::is_held() const {
  try {
    return work_.last_claim() == number_ && read_text(work_.claim(number_)) == record_;
  } catch (const std::system_error& error) {
    if (error.code() != std::errc::no_such_file_or_directory) throw;
    return false;
  }
}

void Claim::require_held() const {
  if (!is_held())
    throw Error("another process has taken over {}, or it has been removed", work_.root().string());
}

void Claim::beat(bool released) noexcept {
  try {
    seems_lost_ = !is_held();
    if (seems_lost_) return;
    write_json(work_.heartbeat(), {{released ? "released" : "held", number_}, {"beat", ++beats_}},
               Durability::cached);
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): lasting trouble fails the next commit
  }
}

}  // namespace shardtrain

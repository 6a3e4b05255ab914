#include "worker/mpi/rank_watchdog.hpp"

#include <mpi.h>

#include <algorithm>
#include <format>

#include "lib/base/text.hpp"

namespace shardtrain {
namespace {

constexpr int watchdog_tag = 1;

}  // namespace

struct RankWatchdog::Sending {
  std::string text;
  MPI_Request request = MPI_REQUEST_NULL;
};

RankWatchdog::RankWatchdog(int rank, int size) : rank_(rank), size_(size) {}

RankWatchdog::~RankWatchdog() = default;

std::string RankWatchdog::label(int rank) const {
  return rank < std::ssize(hosts_) ? std::format("rank {} on {}", rank, hosts_[rank])
                                   : std::format("rank {}", rank);
}

void RankWatchdog::check_in() {
  ++progress_;
  waited_ = 0;
  has_asked_ = false;
  earlier_answers_.clear();
  read_messages();
  watch_.step();
}

void RankWatchdog::keep_watch() {
  read_messages();
  if (timeout_ == 0) return;
  waited_ += watch_.step();
  if (!has_asked_ && waited_ > timeout_ / 4) {
    has_asked_ = true;
    answers_.clear();
    for (auto rank = static_cast<int>(watched().first); rank < watched().last; ++rank)
      send(rank, {{"asks", true}});
  }
  // The deadlines are staggered by rank, so that one rank reports the failure for all.
  if (waited_ > timeout_ + std::min(rank_, 10)) judge();
}

void RankWatchdog::judge() {
  constexpr std::size_t most_named = 8;
  std::vector<std::string> missing;
  for (auto rank = static_cast<int>(watched().first); rank < watched().last; ++rank) {
    if (!answers_.contains(rank)) missing.push_back(label(rank));
  }
  if (missing.size() > most_named) {
    missing[most_named - 1] = counted(std::ssize(missing) - static_cast<int64_t>(most_named) + 1, "other");
    missing.resize(most_named);
  }
  const std::string limit = "launch.worker_timeout, " + describe_seconds(timeout_);
  if (!missing.empty())
    throw RankFailure{{.message = std::format("no answer from {} within {}", join(missing), limit)}};
  if (rank_ == 0 && answers_ == earlier_answers_)
    throw RankFailure{
        {.message = std::format("all ranks answer, but their collective has not moved within {}", limit)}};
  // The other ranks are only slow, so the wait starts again.
  earlier_answers_ = answers_;
  waited_ = 0;
  has_asked_ = false;
}

void RankWatchdog::send_failure(Failure failure) {
  constexpr std::size_t longest = 3000;  // MPI sends a message of this size at once, with no handshake.
  failure.message.resize(std::min(failure.message.size(), longest));
  send(0, {{"failure", failure}});
}

void RankWatchdog::send(int rank, const Json& message) {
  Sending& sending = outbox_.emplace_back(json_text(message));
  MPI_Isend(sending.text.data(), static_cast<int>(sending.text.size()), MPI_CHAR, rank, watchdog_tag,
            MPI_COMM_WORLD, &sending.request);
}

void RankWatchdog::read_messages() {
  if (size_ == 1) return;
  std::erase_if(outbox_, [](Sending& sending) {
    int is_sent = 0;
    MPI_Test(&sending.request, &is_sent, MPI_STATUS_IGNORE);
    return is_sent != 0;
  });
  while (true) {
    int has_come = 0;
    MPI_Status status;
    MPI_Iprobe(MPI_ANY_SOURCE, watchdog_tag, MPI_COMM_WORLD, &has_come, &status);
    if (has_come == 0) return;
    int length = 0;
    MPI_Get_count(&status, MPI_CHAR, &length);
    std::string text(length, '\0');
    const int sender = status.MPI_SOURCE;
    MPI_Recv(text.data(), length, MPI_CHAR, sender, watchdog_tag, MPI_COMM_WORLD, MPI_STATUS_IGNORE);

    const Json message = Json::parse(text);
    if (message.contains("asks")) {
      send(sender, {{"progress", progress_}});
    } else if (message.contains("progress")) {
      answers_[sender] = message["progress"];
    } else {
      const Failure failure = message["failure"];
      throw RankFailure{{failure.kind, label(sender) + ": " + failure.message}};
    }
  }
}

}  // namespace shardtrain

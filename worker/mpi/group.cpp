#include "worker/mpi/group.hpp"

#include <mpi.h>
#if __has_include(<mpi-ext.h>)
#include <mpi-ext.h>
#endif

#include <algorithm>
#include <cstdlib>
#include <iostream>
#include <limits>
#include <thread>

#include "lib/base/error.hpp"
#include "lib/base/host.hpp"
#include "lib/base/interrupt.hpp"

namespace shardtrain {
namespace {

constexpr int transfer_tag = 0;
constexpr int values_tag = 2;  // the roll call has 1

int count_for_mpi(std::size_t count) {
  if (count > std::numeric_limits<int>::max())
    throw Error("{} values are too many for one MPI message", count);
  return static_cast<int>(count);
}

}  // namespace

std::optional<int> launched_copies() {
  const auto number_in = [](const char* variable) {
    const char* text = std::getenv(variable);
    return text == nullptr ? 0 : static_cast<int>(std::strtol(text, nullptr, 10));
  };
  for (const char* variable : {"OMPI_COMM_WORLD_SIZE", "JSM_NAMESPACE_SIZE"}) {
    if (const int copies = number_in(variable); copies > 0) return copies;
  }
  // The shell of `srun --pty` has its step's variables, and so has every program that is typed into it.
  if (std::getenv("SLURM_PTY_PORT") != nullptr) return std::nullopt;
  const int copies = std::max(number_in("PMI_SIZE"), number_in("SLURM_STEP_NUM_TASKS"));
  return copies > 1 || std::getenv("PMIX_RANK") != nullptr ? std::optional(std::max(copies, 1))
                                                           : std::nullopt;
}

struct ProcessGroup::Requests {
  std::vector<MPI_Request> pending;

  MPI_Request* add() { return &pending.emplace_back(MPI_REQUEST_NULL); }
  bool are_done() {
    int done = 1;
    if (!pending.empty())
      MPI_Testall(static_cast<int>(pending.size()), pending.data(), &done, MPI_STATUSES_IGNORE);
    if (done != 0) pending.clear();
    return done != 0;
  }
};

ProcessGroup::ProcessGroup()
    : watchdog_(std::make_unique<RankWatchdog>(0, 1)), requests_(std::make_unique<Requests>()) {}

ProcessGroup::~ProcessGroup() = default;

void ProcessGroup::connect(int copies) {
  int granted = 0;
  // On a GPU, the backward pass calls from a thread of its own.
  MPI_Init_thread(nullptr, nullptr, MPI_THREAD_SERIALIZED, &granted);
  is_connected_ = true;
  MPI_Comm_rank(MPI_COMM_WORLD, &rank_);
  MPI_Comm_size(MPI_COMM_WORLD, &size_);
  watchdog_ = std::make_unique<RankWatchdog>(rank_, size_);
  if (size_ < copies) {
    throw InputError(
        "{} copies were started, but MPI makes this one rank {} of {}, so they are not connected; start them "
        "with `srun --mpi=pmix`, or with the mpirun of the MPI that shardtrain was built with",
        copies, rank_, size_);
  }
  MPI_Comm host = MPI_COMM_NULL;
  MPI_Comm_split_type(MPI_COMM_WORLD, MPI_COMM_TYPE_SHARED, rank_, MPI_INFO_NULL, &host);
  MPI_Comm_rank(host, &rank_on_host_);
  MPI_Comm_free(&host);

  const Json own{host_name(), allowed_cpu_list()};
  const std::vector<Json> seats = gather_outcomes(own);
  std::vector<std::string> hosts;
  hosts.reserve(seats.size());
  for (const Json& seat : seats) hosts.push_back(seat[0]);
  watchdog_->set_hosts(std::move(hosts));
  if (rank_ == 0) cpus_ = std::max(1, allowed_cpus() / static_cast<int>(std::ranges::count(seats, own)));
}

void ProcessGroup::leave(int status) {
  if (!is_connected_) return;
  try {
    if (rank_ == 0 && is_between_tasks_) pass_order();
    if (has_parted_) {
      MPI_Ibarrier(MPI_COMM_WORLD, requests_->add());  // MPI_Finalize would wait without a timeout
      wait(/*is_idle=*/true);
      MPI_Finalize();
      return;
    }
  } catch (const RankFailure& trouble) {
    std::cerr << "shardtrain-worker: while leaving: " + trouble.failure.message + "\n";
  }
  std::this_thread::sleep_for(Seconds(0.1));  // for the launcher to pass our last words on
  MPI_Abort(MPI_COMM_WORLD, status == 0 ? 1 : status);
}

Json ProcessGroup::pass_order(const Json& order) {
  is_between_tasks_ = false;
  text_ = json_text(order);
  number_ = std::ssize(text_);
  if (size_ > 1) {
    MPI_Ibcast(&number_, 1, MPI_INT64_T, 0, MPI_COMM_WORLD, requests_->add());
    wait(/*is_idle=*/true);
    text_.resize(number_);
    MPI_Ibcast(text_.data(), count_for_mpi(text_.size()), MPI_CHAR, 0, MPI_COMM_WORLD, requests_->add());
    wait(/*is_idle=*/false);
  }
  Json passed = Json::parse(text_);
  has_parted_ = passed.is_null();
  return passed;
}

std::vector<Json> ProcessGroup::gather_outcomes(const Json& outcome) {
  std::vector<Json> outcomes;
  collect(json_text(outcome), [&](std::string_view text) { outcomes.push_back(Json::parse(text)); });
  is_between_tasks_ = true;
  return outcomes;
}

void ProcessGroup::collect(std::string bytes, const std::function<void(std::string_view)>& take) {
  text_ = std::move(bytes);
  if (rank_ != 0) return transfer(0, /*sends=*/true);
  take(text_);
  for (int rank = 1; rank < size_; ++rank) {
    transfer(rank, /*sends=*/false);
    take(text_);
  }
}

void ProcessGroup::transfer(int peer, bool sends) {
  const auto move = [&](void* bytes, std::size_t count) {
    if (sends) {
      MPI_Isend(bytes, count_for_mpi(count), MPI_BYTE, peer, transfer_tag, MPI_COMM_WORLD, requests_->add());
    } else {
      MPI_Irecv(bytes, count_for_mpi(count), MPI_BYTE, peer, transfer_tag, MPI_COMM_WORLD, requests_->add());
    }
    wait(/*is_idle=*/false);
  };
  number_ = std::ssize(text_);
  move(&number_, sizeof number_);
  text_.resize(number_);
  move(text_.data(), text_.size());
}

bool ProcessGroup::agree(bool opinion) {
  number_ = opinion ? 1 : 0;
  if (size_ > 1) MPI_Ibcast(&number_, 1, MPI_INT64_T, 0, MPI_COMM_WORLD, requests_->add());
  wait(/*is_idle=*/false);
  return number_ != 0;
}

void ProcessGroup::begin_sum(std::span<float> values) {
  if (size_ == 1) return;
  MPI_Iallreduce(MPI_IN_PLACE, values.data(), count_for_mpi(values.size()), MPI_FLOAT, MPI_SUM,
                 MPI_COMM_WORLD, requests_->add());
}

bool ProcessGroup::reaches_gpus() const {
#if defined(OMPI_HAVE_MPI_EXT_CUDA) || defined(MPIX_GPU_SUPPORT_CUDA)
  return is_connected_ && MPIX_Query_cuda_support() != 0;
#else
  return false;
#endif
}

void ProcessGroup::begin_send(std::span<const float> values, int rank) {
  MPI_Isend(values.data(), count_for_mpi(values.size()), MPI_FLOAT, rank, values_tag, MPI_COMM_WORLD,
            requests_->add());
}

void ProcessGroup::begin_receive(std::span<float> values, int rank) {
  MPI_Irecv(values.data(), count_for_mpi(values.size()), MPI_FLOAT, rank, values_tag, MPI_COMM_WORLD,
            requests_->add());
}

void ProcessGroup::advance() { requests_->are_done(); }

void ProcessGroup::deal_slices(std::span<const std::byte> whole, std::span<std::byte> dealt) {
  if (size_ == 1) return (void)std::ranges::copy(whole, dealt.begin());
  const int words = count_for_mpi(whole.size() / size_ / sizeof(int64_t));
  MPI_Ialltoall(whole.data(), words, MPI_INT64_T, dealt.data(), words, MPI_INT64_T, MPI_COMM_WORLD,
                requests_->add());
  wait(/*is_idle=*/false);
}

void ProcessGroup::share_slices(std::span<std::byte> whole) {
  if (size_ == 1) return;
  const int words = count_for_mpi(whole.size() / size_ / sizeof(int64_t));
  MPI_Iallgather(MPI_IN_PLACE, 0, MPI_DATATYPE_NULL, whole.data(), words, MPI_INT64_T, MPI_COMM_WORLD,
                 requests_->add());
  wait(/*is_idle=*/false);
}

void ProcessGroup::wait(bool is_idle) {
  watchdog_->check_in();
  // MPI moves data only while it is called, so a rank sleeps only when nothing is under way.
  for (const Stopwatch waited; !requests_->are_done(); watchdog_->keep_watch()) {
    if (!is_idle) throw_if_interrupted();
    if (is_idle) {
      std::this_thread::sleep_for(Seconds(std::clamp(waited.seconds() / 16, 1e-4, 0.02)));
    } else {
      std::this_thread::yield();
    }
  }
}

}  // namespace shardtrain

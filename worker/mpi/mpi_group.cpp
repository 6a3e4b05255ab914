// This file is the entry point of libshardtrain-mpi.so. This folder holds every call to MPI.
#include <mpi.h>
#if __has_include(<mpi-ext.h>)
#include <mpi-ext.h>
#endif

#include <thread>

#include "lib/base/error.hpp"
#include "lib/base/host.hpp"
#include "lib/base/interrupt.hpp"
#include "lib/base/log.hpp"
#include "worker/mpi/rank_watchdog.hpp"

namespace shardtrain {
namespace {

constexpr int transfer_tag = 0;
constexpr int values_tag = 2;  // The watchdog has tag 1.

int count_for_mpi(std::size_t count) {
  if (count > std::numeric_limits<int>::max())
    throw Error("{} values are too many for one MPI message", count);
  return static_cast<int>(count);
}

/// Every operation is non-blocking, so that a waiting rank can watch the others.
class MpiGroup : public ProcessGroup {
 public:
  void connect(int copies) override {
    int granted = 0;
    // On a GPU, the backward pass calls from a thread of its own.
    MPI_Init_thread(nullptr, nullptr, MPI_THREAD_SERIALIZED, &granted);
    is_connected_ = true;
    MPI_Comm_rank(MPI_COMM_WORLD, &rank_);
    MPI_Comm_size(MPI_COMM_WORLD, &size_);
    watchdog_ = std::make_unique<RankWatchdog>(rank_, size_);
    if (size_ < copies) {
      throw InputError(
          "{} copies were started, but MPI makes this one rank {} of {}, so they are not connected; start "
          "them "
          "with `srun --mpi=pmix`, or with the mpirun of the MPI that shardtrain was built with",
          copies, rank_, size_);
    }
    MPI_Comm host = MPI_COMM_NULL;
    MPI_Comm_split_type(MPI_COMM_WORLD, MPI_COMM_TYPE_SHARED, rank_, MPI_INFO_NULL, &host);
    MPI_Comm_rank(host, &rank_on_host_);
    MPI_Comm_free(&host);

    const Json own{host_name(), allowed_cpu_list()};
    const std::vector<Json> placements = gather_outcomes(own);
    std::vector<std::string> hosts;
    hosts.reserve(placements.size());
    for (const Json& placement : placements) hosts.push_back(placement[0]);
    watchdog_->set_hosts(std::move(hosts));
    if (rank_ == 0)
      cpus_ = std::max(1, allowed_cpus() / static_cast<int>(std::ranges::count(placements, own)));
  }

  void leave(int status) override {
    try {
      if (rank_ == 0 && is_between_tasks_) pass_order({});
      if (has_ended_orders_) {
        MPI_Ibarrier(MPI_COMM_WORLD, add_request());  // MPI_Finalize would wait without a timeout.
        wait(/*is_idle=*/true);
        MPI_Finalize();
        return;
      }
    } catch (const RankFailure& other) {
      log_error("shardtrain-worker: while leaving: " + other.failure.message);
    }
    std::this_thread::sleep_for(Seconds(0.1));  // The launcher needs a moment to pass the last lines on.
    MPI_Abort(MPI_COMM_WORLD, status == 0 ? 1 : status);
  }

  void set_timeout(double seconds) override { watchdog_->set_timeout(seconds); }
  void check_in() override { watchdog_->check_in(); }

  void report_failure(const Failure& failure) override {
    watchdog_->send_failure(failure);
    for (check_in();; sleep_interruptibly(Seconds(0.01))) watchdog_->keep_watch();
  }

  Json pass_order(const Json& order) override {
    is_between_tasks_ = false;
    text_ = json_text(order);
    number_ = std::ssize(text_);
    MPI_Ibcast(&number_, 1, MPI_INT64_T, 0, MPI_COMM_WORLD, add_request());
    wait(/*is_idle=*/true);
    text_.resize(number_);
    MPI_Ibcast(text_.data(), count_for_mpi(text_.size()), MPI_CHAR, 0, MPI_COMM_WORLD, add_request());
    finish();
    Json passed = Json::parse(text_);
    has_ended_orders_ = passed.is_null();
    return passed;
  }

  std::vector<Json> gather_outcomes(const Json& outcome) override {
    std::vector<Json> outcomes;
    collect(json_text(outcome), [&](std::string_view text) { outcomes.push_back(Json::parse(text)); });
    is_between_tasks_ = true;
    return outcomes;
  }

  void collect(std::string_view bytes, const std::function<void(std::string_view)>& use) override {
    if (rank_ != 0) {
      text_ = bytes;
      return transfer(0, MPI_Isend);
    }
    use(bytes);
    for (int rank = 1; rank < size_; ++rank) {
      transfer(rank, MPI_Irecv);
      use(text_);
    }
  }

  bool agree(bool opinion) override {
    number_ = opinion ? 1 : 0;
    MPI_Ibcast(&number_, 1, MPI_INT64_T, 0, MPI_COMM_WORLD, add_request());
    finish();
    return number_ != 0;
  }

  void begin_sum(const LentBuffer<float>& buffer) override {
    MPI_Iallreduce(MPI_IN_PLACE, borrow(buffer), count_for_mpi(buffer.values.size()), MPI_FLOAT, MPI_SUM,
                   MPI_COMM_WORLD, add_request());
  }

  [[nodiscard]] bool reaches_gpus() const override {
#if defined(OMPI_HAVE_MPI_EXT_CUDA) || defined(MPIX_GPU_SUPPORT_CUDA)
    return MPIX_Query_cuda_support() != 0;
#else
    return false;
#endif
  }

  void begin_send(const LentBuffer<float>& buffer, int rank) override {
    MPI_Isend(borrow(buffer), count_for_mpi(buffer.values.size()), MPI_FLOAT, rank, values_tag,
              MPI_COMM_WORLD, add_request());
  }

  void begin_receive(const LentBuffer<float>& buffer, int rank) override {
    MPI_Irecv(borrow(buffer), count_for_mpi(buffer.values.size()), MPI_FLOAT, rank, values_tag,
              MPI_COMM_WORLD, add_request());
  }

  void advance() override { test_requests(); }
  void finish() override { wait(/*is_idle=*/false); }

  void deal_slices(const LentBuffer<std::byte>& whole, const LentBuffer<std::byte>& dealt) override {
    const int words = words_per_slice(whole);
    MPI_Ialltoall(borrow(whole), words, MPI_INT64_T, borrow(dealt), words, MPI_INT64_T, MPI_COMM_WORLD,
                  add_request());
    finish();
  }

  void share_slices(const LentBuffer<std::byte>& whole) override {
    MPI_Iallgather(MPI_IN_PLACE, 0, MPI_DATATYPE_NULL, borrow(whole), words_per_slice(whole), MPI_INT64_T,
                   MPI_COMM_WORLD, add_request());
    finish();
  }

 private:
  MPI_Request* add_request() { return &requests_.emplace_back(MPI_REQUEST_NULL); }

  template <class T>
  T* borrow(const LentBuffer<T>& buffer) {
    owners_.push_back(buffer.owner);
    return buffer.values.data();
  }

  [[nodiscard]] int words_per_slice(const LentBuffer<std::byte>& whole) const {
    return count_for_mpi(whole.values.size() / size_ / sizeof(int64_t));
  }

  /// Returns whether all transfers have ended, and if so releases their memory.
  bool test_requests() {
    int done = 0;
    MPI_Testall(static_cast<int>(requests_.size()), requests_.data(), &done, MPI_STATUSES_IGNORE);
    if (done == 0) return false;
    requests_.clear();
    owners_.clear();
    return true;
  }

  /// Moves text_ from one rank to another. One of the two passes MPI_Isend, and the other MPI_Irecv.
  void transfer(int peer, const auto& begin) {
    number_ = std::ssize(text_);
    begin(&number_, 1, MPI_INT64_T, peer, transfer_tag, MPI_COMM_WORLD, add_request());
    finish();
    text_.resize(number_);
    begin(text_.data(), count_for_mpi(text_.size()), MPI_BYTE, peer, transfer_tag, MPI_COMM_WORLD,
          add_request());
    finish();
  }

  void wait(bool is_idle) {
    watchdog_->check_in();
    // MPI moves data only while it is being called, so a rank sleeps only when it is idle.
    for (const Stopwatch waited; !test_requests(); watchdog_->keep_watch()) {
      if (is_idle) {
        std::this_thread::sleep_for(Seconds(std::clamp(waited.seconds() / 16, 1e-4, 0.02)));
      } else {
        throw_if_interrupted();
        std::this_thread::yield();
      }
    }
  }

  bool is_between_tasks_ = true;
  bool has_ended_orders_ = false;
  std::unique_ptr<RankWatchdog> watchdog_;
  std::vector<MPI_Request> requests_;
  std::vector<std::shared_ptr<const void>> owners_;
  // MPI may still use these two buffers after an exception, so they are not on the stack.
  int64_t number_ = 0;
  std::string text_;
};

std::unique_ptr<ProcessGroup> make_mpi_group() { return std::make_unique<MpiGroup>(); }

}  // namespace

extern "C" const auto shardtrain_mpi_entry = make_mpi_group;

}  // namespace shardtrain

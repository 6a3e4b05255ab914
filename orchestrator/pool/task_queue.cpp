#include "orchestrator/pool/task_queue.hpp"

#include <algorithm>

namespace shardtrain {
namespace {

const std::string nobody;

}  // namespace

void TaskQueue::reset(const std::vector<Task>& tasks, std::vector<Stretch> later) {
  entries_.clear();
  positions_.clear();
  for (const Task& task : tasks) {
    positions_[task.id()] = entries_.size();
    entries_.push_back({task});
    owners_.resize(std::max<std::size_t>(owners_.size(), task.shard() + 1));
  }
  later_ = std::move(later);
  unfinished_ = static_cast<int>(tasks.size());
  finished_samples_ = 0;
}

std::vector<TaskQueue::Assignment> TaskQueue::assign(const std::vector<Worker>& workers) {
  for (Entry& entry : entries_) {
    if (entry.state == State::running) entry.state = State::waiting;
  }
  std::vector<std::string> idle;
  for (const Worker& worker : workers) {
    if (worker.task_id.empty()) idle.push_back(worker.name);
    if (find_unfinished(worker.task_id) != nullptr)
      entries_[positions_.at(worker.task_id)].state = State::running;
  }
  if (std::ranges::count(entries_, State::waiting, &Entry::state) == 0) return {};

  std::vector<Assignment> assignments;
  const auto start = [&](const std::string& worker, Entry& entry) {
    entry.state = State::running;
    owners_[entry.task.shard()] = worker;
    assignments.push_back({worker, entry.task});
  };
  // Owners choose first, so that nobody takes a shard from a worker that is ready for it.
  std::vector<std::string> without_task;
  for (const std::string& worker : idle) {
    if (Entry* own = first_waiting_of(worker)) {
      start(worker, *own);
    } else {
      without_task.push_back(worker);
    }
  }
  for (const std::string& worker : without_task) {
    // From another worker, take the task that it would have reached last.
    const auto last = std::ranges::find(entries_.rbegin(), entries_.rend(), State::waiting, &Entry::state);
    if (last == entries_.rend()) break;
    Entry* unowned = first_waiting_of(nobody);
    start(worker, unowned != nullptr ? *unowned : *last);
  }
  for (Assignment& assignment : assignments) assignment.upcoming = upcoming_for(assignment.worker);
  return assignments;
}

bool TaskQueue::complete(const Result& result) {
  if (find_unfinished(result.task_id) == nullptr) return false;
  Entry& entry = entries_[positions_.at(result.task_id)];
  entry.state = State::finished;
  entry.result = result;
  --unfinished_;
  finished_samples_ += result.tally.samples;
  return true;
}

int TaskQueue::count_failure(const std::string& task_id, bool is_unexplained) {
  Entry& entry = entries_[positions_.at(task_id)];
  return ++(is_unexplained ? entry.unexplained_losses : entry.failures);
}

int64_t TaskQueue::samples_done(const std::vector<Worker>& workers) const {
  int64_t samples = finished_samples_;
  for (const Worker& worker : workers)
    samples += find_unfinished(worker.task_id) != nullptr ? worker.samples_done : 0;
  return samples;
}

void TaskQueue::forget(const std::string& worker) { std::ranges::replace(owners_, worker, nobody); }

const Task* TaskQueue::find_unfinished(const std::string& task_id) const {
  const auto position = positions_.find(task_id);
  if (position == positions_.end() || entries_[position->second].state == State::finished) return nullptr;
  return &entries_[position->second].task;
}

std::vector<Result> TaskQueue::results() const {
  std::vector<Result> results(entries_.size());
  std::ranges::transform(entries_, results.begin(), &Entry::result);
  return results;
}

const std::string& TaskQueue::owner(int shard) const {
  return shard < std::ssize(owners_) ? owners_[shard] : nobody;
}

TaskQueue::Entry* TaskQueue::first_waiting_of(const std::string& owner_name) {
  const auto found = std::ranges::find_if(entries_, [&](const Entry& entry) {
    return entry.state == State::waiting && owner(entry.task.shard()) == owner_name;
  });
  return found == entries_.end() ? nullptr : &*found;
}

std::vector<Stretch> TaskQueue::upcoming_for(const std::string& worker) {
  // With more shards than workers, promise it one that nobody has had yet, so that it can read ahead.
  Entry* unowned = first_waiting_of(nobody);
  if (unowned != nullptr && first_waiting_of(worker) == nullptr) owners_[unowned->task.shard()] = worker;

  std::vector<Stretch> upcoming;
  const auto add_if_owned = [&](const Stretch& stretch) {
    if (upcoming.size() < most_upcoming && owner(stretch.stream.shard) == worker) upcoming.push_back(stretch);
  };
  for (const Entry& entry : entries_) {
    if (entry.state == State::waiting) add_if_owned(entry.task.samples);
  }
  std::ranges::for_each(later_, add_if_owned);
  return upcoming;
}

}  // namespace shardtrain

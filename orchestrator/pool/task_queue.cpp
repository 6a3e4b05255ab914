#include "orchestrator/pool/task_queue.hpp"

#include <algorithm>
#include <ranges>

#include "orchestrator/pool/median.hpp"

namespace shardtrain {
namespace {

const std::string nobody;

}  // namespace

void TaskQueue::reset(const std::vector<Task>& tasks, std::vector<SampleRange> later) {
  if (!entries_.empty() && entries_.front().task.kind == TaskKind::train) {
    std::erase_if(late_rounds_, [&](const auto& entry) { return !late_now_.contains(entry.first); });
    for (const std::string& worker : late_now_) ++late_rounds_[worker];
  }
  if (!tasks.empty() && tasks.front().kind == TaskKind::train) gone_ahead_.clear();
  late_now_.clear();
  entries_.clear();
  positions_.clear();
  add_ahead(tasks, std::move(later));
  awaited_ = tasks.size();
  unfinished_ = static_cast<int>(tasks.size());
  finished_samples_ = 0;
}

void TaskQueue::add_ahead(const std::vector<Task>& tasks, std::vector<SampleRange> later) {
  if (tasks.empty()) return;
  for (const Task& task : tasks) {
    positions_[task.id()] = entries_.size();
    entries_.push_back({task});
    owners_.resize(std::max<std::size_t>(owners_.size(), task.shard() + 1));
  }
  later_ = std::move(later);
}

bool TaskQueue::is_ahead(const std::string& task_id) const {
  const auto position = positions_.find(task_id);
  return position != positions_.end() && position->second >= awaited_;
}

int64_t TaskQueue::waiting() const { return std::ranges::count(entries_, State::waiting, &Entry::state); }

int TaskQueue::jobs_needed() const {
  return static_cast<int>(std::ssize(entries_) -
                          std::ranges::count(entries_, State::finished, &Entry::state));
}

std::vector<const TaskQueue::Worker*> TaskQueue::find_idle_workers(const std::vector<Worker>& workers) {
  for (Entry& entry : entries_) {
    if (entry.state == State::running) entry.state = State::waiting;
  }
  std::vector<const Worker*> idle;
  for (const Worker& worker : workers) {
    if (worker.task_id.empty()) idle.push_back(&worker);
    if (find_unfinished(worker.task_id) != nullptr)
      entries_[positions_.at(worker.task_id)].state = State::running;
  }
  return idle;
}

std::vector<TaskQueue::Assignment> TaskQueue::assign(const std::vector<Worker>& workers) {
  std::vector<const Worker*> idle = find_idle_workers(workers);
  std::ranges::stable_sort(idle, std::greater(), &Worker::pace);
  std::vector<Assignment> assignments;
  const std::span due = std::span(entries_).first(awaited_);
  // A script that has gone ahead must be started again to go back, so its worker is the last choice.
  std::vector<const Worker*> ahead;
  std::erase_if(idle, [&](const Worker* worker) {
    const bool is_past = !due.empty() && due.front().task.context && gone_ahead_.contains(worker->name);
    if (is_past) ahead.push_back(worker);
    return is_past;
  });
  assign_whole(due, workers, idle, assignments);
  idle.insert(idle.end(), ahead.begin(), ahead.end());
  if (!ahead.empty()) assign_whole(due, workers, idle, assignments);
  if (std::ranges::count(due, State::waiting, &Entry::state) == 0)
    assign_whole(std::span(entries_).subspan(awaited_), workers, idle, assignments);
  assign_rests(workers, idle, assignments);
  std::erase_if(idle, [](const Worker* worker) { return worker->is_writing; });  // It may be the straggler.
  if (!idle.empty()) {
    for (const Task* task : stragglers(workers)) {
      if (idle.empty()) break;
      assignments.push_back({.worker = idle.front()->name, .task = *task, .is_backup = true});
      idle.erase(idle.begin());
    }
  }
  for (Assignment& assignment : assignments) {
    if (!assignment.task.merge && !assignment.task.script)
      assignment.upcoming = upcoming_for(assignment.worker);
  }
  return assignments;
}

void TaskQueue::assign_whole(std::span<Entry> entries, const std::vector<Worker>& workers,
                             std::vector<const Worker*>& idle, std::vector<Assignment>& assignments) {
  auto waiting = std::ranges::count_if(
      entries, [](const Entry& entry) { return entry.state == State::waiting && entry.samples_done == 0; });
  // Owners choose first, so that nobody takes a shard from a worker that is ready for it.
  for (const bool takes_any : {false, true}) {
    std::erase_if(idle, [&](const Worker* worker) {
      Entry* entry = waiting > 0 ? choose_for(*worker, entries, workers, takes_any) : nullptr;
      if (entry == nullptr) return false;
      --waiting;
      entry->state = State::running;
      if (!entry->task.merge && entry->task.kind != TaskKind::epoch_end)
        owners_[entry->task.shard()] = worker->name;
      if (std::cmp_greater_equal(entry - entries_.data(), awaited_)) gone_ahead_.insert(worker->name);
      assignments.push_back({worker->name, entry->task});
      return true;
    });
  }
}

TaskQueue::Entry* TaskQueue::choose_for(const Worker& worker, std::span<Entry> entries,
                                        const std::vector<Worker>& workers, bool takes_any) {
  const auto suits = [&](const Entry& entry) {
    const auto has_failed_it = [&](const Worker& other) {
      return other.name.empty() || std::ranges::count(entry.failed_hosts, other.host) > 0;
    };
    return entry.state == State::waiting && entry.samples_done == 0 &&
           (!has_failed_it(worker) || std::ranges::all_of(workers, has_failed_it));
  };
  const std::string& wanted_owner = takes_any ? nobody : worker.name;
  const auto first = std::ranges::find_if(
      entries, [&](const Entry& entry) { return suits(entry) && owner(entry.task) == wanted_owner; });
  if (first != entries.end()) return &*first;
  return takes_any ? take_over(worker, entries, workers, suits) : nullptr;
}

/// Moving a shard wastes its prefetched buffers, so it stays with an owner that is late only by chance.
TaskQueue::Entry* TaskQueue::take_over(const Worker& taker, std::span<Entry> entries,
                                       const std::vector<Worker>& workers,
                                       const std::function<bool(const Entry&)>& suits) {
  constexpr double longest_wait_seconds = 1;
  constexpr int most_late_rounds = 16;
  const auto takers_shards = std::ranges::count(owners_, taker.name);
  std::set<std::string> awaited;
  // The search runs backwards, to take the task that its owner would have reached last.
  for (Entry& entry : std::views::reverse(entries)) {
    if (!suits(entry)) continue;
    const bool reads_ahead = entry.task.kind == TaskKind::train || entry.task.kind == TaskKind::validate;
    if (!reads_ahead || !entry.failed_hosts.empty()) return &entry;
    const std::string& name = owner(entry.task.shard());
    if (!awaited.insert(name).second) continue;
    const auto holder = std::ranges::find(workers, name, &Worker::name);
    if (holder == workers.end() ||
        holder->seconds + seconds_left(*holder).value_or(0) > longest_wait_seconds ||
        std::ranges::count(owners_, name) > takers_shards + 1 || late_rounds_[name] >= most_late_rounds) {
      late_rounds_.erase(name);
      return &entry;
    }
  }
  late_now_.merge(awaited);
  return nullptr;
}

std::vector<const Task*> TaskQueue::stragglers(const std::vector<Worker>& workers) const {
  constexpr double seconds_of_jitter = 3;
  std::vector<double> durations;
  for (const Entry& entry : std::span(entries_).first(awaited_)) {
    if (entry.state == State::finished && !entry.result.has_fault())
      durations.push_back(entry.result.tally.seconds);
  }
  if (durations.empty()) return {};
  const double usual = median(durations);

  std::vector<const Task*> tasks;
  for (const Worker& worker : workers) {
    const Task* task = find_unfinished(worker.task_id);
    if (task == nullptr || task->script || is_ahead(worker.task_id) ||
        worker.seconds < 2 * usual + seconds_of_jitter)
      continue;
    const auto done = static_cast<double>(worker.samples_done);
    const bool ends_sooner_elsewhere =
        worker.seconds * (static_cast<double>(task->samples.positions.size()) - done) > usual * done;
    const bool has_stalled = worker.seconds > 10 * (usual + seconds_of_jitter);
    if ((ends_sooner_elsewhere || has_stalled) &&
        std::ranges::count(workers, worker.task_id, &Worker::task_id) == 1)
      tasks.push_back(task);
  }
  return tasks;
}

bool TaskQueue::complete(const Result& result) {
  if (find_unfinished(result.task_id) == nullptr) return false;
  Entry& entry = entries_[positions_.at(result.task_id)];
  entry.state = State::finished;
  entry.result = result;
  if (is_ahead(result.task_id)) return true;
  --unfinished_;
  finished_samples_ += result.tally.samples;
  return true;
}

int TaskQueue::count_failure(const std::string& task_id, const std::string& host, bool is_unexplained) {
  Entry& entry = entries_[positions_.at(task_id)];
  if (is_unexplained) return ++entry.unexplained_losses;
  entry.failed_hosts.push_back(host);
  entry.samples_done = 0;  // A rest is then placed as a whole task is, away from this host.
  return static_cast<int>(entry.failed_hosts.size());
}

int64_t TaskQueue::samples_done(const std::vector<Worker>& workers) const {
  int64_t samples = finished_samples_;
  for (const Entry& entry : entries_) samples += entry.state == State::waiting ? entry.samples_done : 0;
  for (const Worker& worker : workers)
    samples += find_unfinished(worker.task_id) != nullptr ? worker.samples_done : 0;
  return samples;
}

std::optional<int> TaskQueue::part_of(const std::string& worker, int parts) {
  part_owners_.resize(parts);
  auto part = std::ranges::find(part_owners_, worker);
  if (part == part_owners_.end()) part = std::ranges::find(part_owners_, nobody);
  if (part == part_owners_.end()) return std::nullopt;
  *part = worker;
  return static_cast<int>(part - part_owners_.begin());
}

void TaskQueue::forget(const std::string& worker) {
  std::ranges::replace(owners_, worker, nobody);
  std::ranges::replace(part_owners_, worker, nobody);
}

const Task* TaskQueue::find_unfinished(const std::string& task_id) const {
  const auto position = positions_.find(task_id);
  if (position == positions_.end() || entries_[position->second].state == State::finished) return nullptr;
  return &entries_[position->second].task;
}

std::vector<Result> TaskQueue::results() const {
  std::vector<Result> results(awaited_);
  std::ranges::transform(std::span(entries_).first(awaited_), results.begin(), &Entry::result);
  return results;
}

const std::string& TaskQueue::owner(int shard) const {
  return shard < std::ssize(owners_) ? owners_[shard] : nobody;
}

const std::string& TaskQueue::owner(const Task& task) const {
  const int shard = task.shard();
  return task.merge && shard < std::ssize(part_owners_) ? part_owners_[shard] : owner(shard);
}

TaskQueue::Entry* TaskQueue::first_waiting_of(const std::string& owner_name) {
  const auto found = std::ranges::find_if(entries_, [&](const Entry& entry) {
    return entry.state == State::waiting && entry.samples_done == 0 &&
           owner(entry.task.shard()) == owner_name;
  });
  return found == entries_.end() ? nullptr : &*found;
}

std::vector<SampleRange> TaskQueue::upcoming_for(const std::string& worker) {
  // With more shards than workers, the worker is given an unowned shard now, so that it can prefetch.
  Entry* unowned = first_waiting_of(nobody);
  if (unowned != nullptr && first_waiting_of(worker) == nullptr) owners_[unowned->task.shard()] = worker;

  std::vector<SampleRange> upcoming;
  const auto add_if_owned = [&](const SampleRange& range) {
    if (upcoming.size() < most_upcoming && owner(range.stream.shard) == worker) upcoming.push_back(range);
  };
  for (const Entry& entry : entries_) {
    if (entry.state == State::waiting && entry.samples_done == 0) add_if_owned(entry.task.samples);
  }
  std::ranges::for_each(later_, add_if_owned);
  return upcoming;
}

}  // namespace shardtrain

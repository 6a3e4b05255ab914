#include "common/run/round.hpp"

#include "common/run/work_dir.hpp"

namespace shardtrain {
namespace {

Tally sum(const std::vector<Result>& results) {
  Tally total;
  for (const Result& result : results) total += result.tally;
  return total;
}

}  // namespace

int64_t steps_per_epoch(const Setup& setup, int shards) {
  return Batches(Stream{.shards = shards}.size(setup), setup.config.train.batch_size).count();
}

Round::Round(const Setup& setup, std::string setup_name, Commit previous, int64_t claim)
    : setup_(&setup),
      setup_name_(std::move(setup_name)),
      previous_(std::move(previous)),
      claim_(claim),
      start_(begin_round(previous_.position)),
      end_(end_round(start_)) {}

Position Round::begin_round(Position position) const {
  if (position.step == 0) position.shards = setup_->config.train.shards;
  return position;
}

Position Round::end_round(Position start) const {
  const int64_t steps = steps_per_epoch(*setup_, start.shards);
  start.step += setup_->config.merge.every.value_or(steps);
  if (start.step < steps) return start;
  return {.epoch = start.epoch + 1, .earlier_steps = start.earlier_steps + steps, .shards = start.shards};
}

std::vector<Stretch> Round::training_reads(const Position& start) const {
  const Position end = end_round(start);
  std::vector<Stretch> reads;
  for (int shard = 0; shard < start.shards; ++shard) {
    const Stream stream{Split::train, start.epoch, start.shards, shard};
    const Batches batches(stream.size(*setup_), setup_->config.train.batch_size);
    const Range positions{batches.start(start.step),
                          batches.start(end.step == 0 ? batches.count() : end.step)};
    if (positions.size() > 0) reads.push_back({stream, positions});
  }
  return reads;
}

/// Cut by the shard count and not by the workers at hand, so that sums round alike on any pool.
std::vector<Stretch> Round::validation_reads() const {
  std::vector<Stretch> reads;
  for (int shard = 0; ends_epoch() && shard < start_.shards; ++shard) {
    const Stream stream{Split::valid, 0, start_.shards, shard};
    if (const int64_t size = stream.size(*setup_); size > 0) reads.push_back({stream, {0, size}});
  }
  return reads;
}

std::vector<Stretch> Round::reads_after(TaskKind kind) const {
  if (kind == TaskKind::trial) return training_reads(start_);
  std::vector<Stretch> reads = kind == TaskKind::train ? validation_reads() : std::vector<Stretch>{};
  if (end_.epoch < setup_->config.train.epochs) {
    const std::vector<Stretch> next = training_reads(begin_round(end_));
    reads.insert(reads.end(), next.begin(), next.end());
  }
  return reads;
}

std::vector<Task> Round::training_tasks() const {
  const std::vector<std::string>& kept = previous_.shard_states;
  std::vector<Task> tasks;
  for (const Stretch& samples : training_reads(start_)) {
    Task& task = tasks.emplace_back(TaskKind::train, number(), setup_name_, samples, start_.earlier_steps,
                                    previous_.weights);
    if (setup_->config.merge.optimizer_state == OptimizerStateRule::average && previous_.round > 0) {
      task.optimizer_state = previous_.weights;
    } else if (!kept.empty()) {
      task.optimizer_state = kept[task.shard() % kept.size()];  // an added shard borrows another's
    }
  }
  return tasks;
}

bool Round::has_momentum() const {
  const std::optional<double>& momentum = setup_->config.merge.outer.momentum;
  return momentum ? *momentum > 0 : start_.shards > 1;
}

MergeRequest Round::merge_request(const std::vector<Result>& trained) const {
  const MergeConfig& merge = setup_->config.merge;
  MergeRequest request{.output = WorkDir::merged(number(), claim_),
                       .keeps_optimizer_state = merge.optimizer_state == OptimizerStateRule::average,
                       .outer = {merge.outer.lr, has_momentum() ? merge.outer.momentum : 0.0},
                       .shards = start_.shards,
                       .start = previous_.weights};
  for (const Result& result : trained) {
    request.inputs.push_back(result.weights);
    request.samples.push_back(result.tally.samples);
  }
  if (has_momentum()) {
    request.outer_state_in = previous_.outer_state;
    request.outer_state_out = WorkDir::outer_state(number(), claim_);
  }
  return request;
}

std::vector<Task> Round::validation_tasks() const {
  std::vector<Task> tasks;
  for (const Stretch& samples : validation_reads()) {
    tasks.emplace_back(TaskKind::validate, number(), setup_name_, samples, 0,
                       WorkDir::merged(number(), claim_));
  }
  return tasks;
}

Commit Round::commit(const std::vector<Result>& trained, const std::vector<Result>& validated, double seconds,
                     int retries) const {
  Commit next{.round = number(),
              .setup = setup_name_,
              .data_fingerprint = previous_.data_fingerprint,
              .position = end_,
              .weights = WorkDir::merged(number(), claim_),
              .outer_state = has_momentum() ? WorkDir::outer_state(number(), claim_) : "",
              .last_round = sum(trained),
              .epoch = start_.step == 0 ? EpochRecord{} : previous_.epoch,
              .best = previous_.best};
  next.epoch.training += next.last_round;
  next.epoch.validation = sum(validated);
  next.epoch.seconds += seconds;
  next.epoch.retries += retries;

  if (setup_->config.merge.optimizer_state == OptimizerStateRule::keep) {
    next.shard_states = previous_.shard_states;
    next.shard_states.resize(start_.shards);
    for (const Result& result : trained) next.shard_states[result.shard] = result.weights;
  }
  if (!validated.empty()) {
    const double loss = next.epoch.validation.mean_loss();
    if (!next.best || loss < next.best->valid_loss) next.best = {end_.epoch, loss};
  }
  return next;
}

}  // namespace shardtrain

#include "lib/run/round.hpp"

#include <algorithm>

#include "lib/base/text.hpp"
#include "lib/plan/metrics.hpp"
#include "lib/plan/shard_plan.hpp"
#include "lib/protocol/work_dir.hpp"

namespace shardtrain {
namespace {

Tally sum(const std::vector<Result>& results) {
  Tally total;
  for (const Result& result : results) total += result.tally;
  return total;
}

/// Returns the mean loss of each shard that has trained.
std::map<int, double> losses_of(const std::vector<Result>& results) {
  std::map<int, double> losses;
  for (const Result& result : results) {
    int shard = result.shard;
    for (const Tally& part : result.parts.empty() ? std::vector{result.tally} : result.parts) {
      if (part.samples > 0) losses[shard] = part.mean_loss();
      ++shard;
    }
  }
  return losses;
}

double lower_median(const std::map<int, double>& losses) {
  std::vector<double> values;
  values.reserve(losses.size());
  for (const auto& [shard, loss] : losses) values.push_back(loss);
  std::ranges::sort(values);
  return values[(values.size() - 1) / 2];
}

/// Records whether the epoch is the best so far, and whether early stopping counts it as an improvement.
void update_best_epoch(Commit& commit, const Setup& setup) {
  const TrainConfig& train = setup.config.train;
  const int epoch = commit.position.epoch;
  if (commit.last_gain) ++commit.last_gain->validations_since;
  const std::optional<double> value = monitored(train, metrics_of(setup, commit.epoch.validation));
  if (!value) return;
  if (!commit.best || gain(train, *value, commit.best->value) > 0)
    commit.best = {epoch, *value, commit.weights};
  const double min_delta = train.early_stopping.value_or(EarlyStopping{}).min_delta;
  if (!commit.last_gain || gain(train, *value, commit.last_gain->value) > min_delta)
    commit.last_gain = {epoch, *value};
}

}  // namespace

int64_t steps_per_epoch(const Setup& setup, int shards) {
  return Batches(Stream{.shards = shards}.size(setup), setup.config.train.batch_size).count();
}

int64_t merges_per_epoch(const Setup& setup) {
  const int64_t steps = steps_per_epoch(setup, setup.config.train.shards);
  return divide_up(steps, setup.config.merge.every.value_or(steps));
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
  const std::optional<int64_t> every = setup_->config.merge.interval_in(start.epoch);
  return position_at(start,
                     every && !is_joint() ? start.step + *every : steps_per_epoch(*setup_, start.shards));
}

Position Round::position_at(Position start, int64_t step) const {
  const int64_t steps = steps_per_epoch(*setup_, start.shards);
  start.step = step;
  if (start.step < steps) return start;
  return {.epoch = start.epoch + 1, .earlier_steps = start.earlier_steps + steps, .shards = start.shards};
}

std::vector<SampleRange> Round::training_reads(const Position& start) const {
  const Position end = end_round(start);
  std::vector<SampleRange> reads;
  for (int shard = 0; shard < tasks_for(start.shards); ++shard) {
    const Stream stream{Split::train, start.epoch, start.shards, shard};
    const Batches batches(stream.size(*setup_), setup_->config.train.batch_size);
    const Range positions{batches.start(start.step),
                          batches.start(end.step == 0 ? batches.count() : end.step)};
    if (positions.size() > 0) reads.push_back({stream, positions});
  }
  return reads;
}

/// Validation is split by the shard count and not the worker count, so that sums round alike on any pool.
std::vector<SampleRange> Round::validation_reads() const {
  std::vector<SampleRange> reads;
  for (int shard = 0; ends_epoch() && shard < tasks_for(start_.shards); ++shard) {
    const Stream stream{Split::valid, 0, start_.shards, shard};
    if (const int64_t size = stream.size(*setup_); size > 0) reads.push_back({stream, {0, size}});
  }
  return reads;
}

std::vector<SampleRange> Round::reads_after(TaskKind kind) const {
  if (kind == TaskKind::trial) return training_reads(start_);
  std::vector<SampleRange> reads = kind == TaskKind::train ? validation_reads() : std::vector<SampleRange>{};
  if (end_.epoch < setup_->config.train.epochs) {
    const std::vector<SampleRange> next = training_reads(begin_round(end_));
    reads.insert(reads.end(), next.begin(), next.end());
  }
  return reads;
}

std::string Round::optimizer_state_of(int shard) const {
  const MergeConfig& merge = setup_->config.merge;
  const std::vector<std::string>& kept = previous_.shard_states;
  if (previous_.round == 0) return setup_->config.model.optimizer_state ? previous_.weights : "";
  if (merge.optimizer_state == OptimizerStateRule::average) return previous_.weights;
  if (kept.empty() || (merge.optimizer_state == OptimizerStateRule::reset && !merge.shares_optimizer_state()))
    return "";
  return kept[merge.shares_optimizer_state() ? 0 : shard % kept.size()];  // A new shard copies a state.
}

std::vector<Task> Round::training_tasks() const {
  const Config& config = setup_->config;
  std::vector<Task> tasks;
  for (const SampleRange& samples : training_reads(start_)) {
    tasks.emplace_back(TaskKind::train, number(), setup_name_, samples, start_.earlier_steps,
                       previous_.weights, optimizer_state_of(samples.stream.shard), std::nullopt,
                       !config.worker || config.script() != nullptr);
    if (config.script() != nullptr) tasks.back().context = {start_.epoch, previous_.metrics};
  }
  if (!is_joint()) return tasks;

  JointTerms& joint = tasks.front().joint.emplace();
  joint.seconds = config.launch.seconds_between_saves();
  if (config.merge.has_outer_state(start_.shards)) joint.outer_state = previous_.outer_state;
  for (int shard = 0; shard < start_.shards && !config.merge.shares_optimizer_state(); ++shard)
    joint.shard_states.push_back(optimizer_state_of(shard));
  return tasks;
}

std::vector<std::string> Round::accept_results(const std::vector<Result>& trained) {
  losses_ = losses_of(trained);
  if (losses_.empty()) {
    throw Error("no shard of round {} is fit to merge; shard {}: {}", number(), trained.front().shard,
                trained.front().training().fault);
  }
  const double typical_loss = lower_median(losses_);
  // Late in training a few hard samples stand out by far, but are still not much worse than at the start.
  const double limit = std::max(10 * typical_loss, 2 * previous_.first_loss.value_or(0));
  std::map<int, std::string> faults;
  for (const auto& [shard, loss] : losses_) {
    // A model's own loss may be negative, and then a ratio means nothing.
    if (loss > limit && typical_loss >= 0)
      faults[shard] =
          std::format("its loss is {}, against {} for a typical shard", figure(loss), figure(typical_loss));
  }

  const bool skips = setup_->config.merge.skips_bad_shards();
  for (const Result& result : trained) {
    if (result.has_fault()) faults[result.shard] = result.training().fault;
    if (!skips || !faults.contains(result.shard)) trained_.push_back(result);
  }
  left_out_ = static_cast<int>(trained.size() - trained_.size());
  if (is_joint()) end_ = position_at(start_, trained_.front().training().end_step);

  std::vector<std::string> warnings;
  warnings.reserve(faults.size());
  for (const auto& [shard, fault] : faults)
    warnings.push_back(std::format("shard {} {} round {}: {}", shard,
                                   skips ? "is left out of" : "stands out in", number(), fault));
  return warnings;
}

std::string Round::merged_outer_state() const {
  if (is_joint()) return trained_.front().training().outer_state;
  return setup_->config.merge.has_outer_state(start_.shards) ? WorkDir::outer_state(number(), claim_) : "";
}

std::string Round::merged_weights() const {
  return is_joint() ? trained_.front().weights : WorkDir::merged(number(), claim_);
}

std::optional<MergeRequest> Round::merge_request() const {
  if (is_joint()) return std::nullopt;
  const MergeConfig& merge = setup_->config.merge;
  MergeRequest request{.output = merged_weights(),
                       .keeps_optimizer_state = merge.shares_optimizer_state(),
                       .outer = merge.outer_for(start_.shards),
                       .shards = start_.shards,
                       .start = previous_.weights,
                       .outer_state_in = merge.has_outer_state(start_.shards) ? previous_.outer_state : "",
                       .outer_state_out = merged_outer_state(),
                       .ends_epoch = ends_epoch(),
                       .refers_to_unchanged = true};
  for (const Result& result : trained_) {
    request.inputs.push_back(result.weights);
    request.samples.push_back(result.tally.samples);
  }
  return request;
}

std::vector<Task> Round::validation_tasks() const {
  std::vector<Task> tasks;
  TaskContext context{start_.epoch, previous_.metrics};
  if (setup_->config.script() != nullptr) context.metrics.update(metrics({}));
  for (const SampleRange& samples : validation_reads()) {
    Task& task = tasks.emplace_back(TaskKind::validate, number(), setup_name_, samples, end_.earlier_steps,
                                    merged_weights());
    if (is_joint()) task.joint.emplace();
    if (setup_->config.worker) task.context = context;
  }
  return tasks;
}

std::optional<Round> Round::likely_successor() const {
  const TrainConfig& train = setup_->config.train;
  const bool may_stop = train.early_stopping && previous_.last_gain &&
                        previous_.last_gain->validations_since + 1 >= train.early_stopping->patience;
  Commit next = commit({}, 0, 0);
  if (may_stop || end_.epoch >= train.epochs || next.stopped_within > 0 || is_joint()) return std::nullopt;
  return Round(*setup_, setup_name_, std::move(next), claim_);
}

Json Round::metrics(const std::vector<Result>& validated) const {
  Tally training = start_.step == 0 ? Tally{} : previous_.epoch.training;
  return epoch_metrics(*setup_, training += sum(trained_), sum(validated));
}

std::optional<Task> Round::epoch_end_task(const std::vector<Result>& validated) const {
  if (!ends_epoch() || setup_->config.script() == nullptr) return std::nullopt;
  return Task{.kind = TaskKind::epoch_end,
              .round = number(),
              .setup = setup_name_,
              .samples = {{Split::train, start_.epoch, start_.shards}, {0, 1}},
              .earlier_steps = end_.earlier_steps,
              .weights = merged_weights(),
              .context = TaskContext{start_.epoch, metrics(validated)}};
}

std::optional<Task> Round::early_epoch_end_task() const {
  std::optional<Task> task = epoch_end_task({});
  // Only the script can know that no file of its main worker feeds the next epoch.
  if (!task || start_.shards == 1 || !setup_->config.script()->facts.value("trains_ahead", false))
    return std::nullopt;
  task->samples.stream.shard = 1;  // Its files need other names than the main worker's.
  task->context.value().is_ahead = true;
  return task;
}

std::vector<std::string> Round::shard_states() const {
  const MergeConfig& merge = setup_->config.merge;
  if (merge.optimizer_state == OptimizerStateRule::average) return {};
  if (merge.shares_optimizer_state()) return {merged_weights()};
  if (merge.optimizer_state == OptimizerStateRule::reset) return {};
  if (is_joint()) return trained_.front().training().shard_states;

  std::vector<std::string> states(start_.shards);
  for (int shard = 0; shard < start_.shards; ++shard) states[shard] = optimizer_state_of(shard);
  for (const Result& result : trained_) states[result.shard] = result.weights;
  return states;
}

Commit Round::commit(const std::vector<Result>& validated, double seconds, int retries) const {
  Commit next = previous_;
  next.round = number();
  next.setup = setup_name_;
  next.position = end_;
  next.weights = merged_weights();
  next.outer_state = merged_outer_state();
  next.shard_states = shard_states();
  next.last_round = sum(trained_);
  next.last_round.squared_drift += squared_drift_;
  next.round_seconds = seconds;
  next.shard_losses = losses_;

  if (start_.step == 0) next.epoch = {};
  next.epoch.training += next.last_round;
  next.epoch.validation = sum(validated);
  next.epoch.seconds += seconds;
  next.epoch.retries += retries;
  next.epoch.left_out += left_out_;
  if (!next.first_loss && !losses_.empty()) next.first_loss = lower_median(losses_);
  next.stopped_within = 0;
  if (epoch_end_) {
    next.weights = epoch_end_->weights;
    next.metrics = metrics(validated);
    if (std::get<EpochEndResult>(epoch_end_->details).stops)
      next.stopped_within = setup_->config.train.epochs;
  }
  if (!validated.empty()) update_best_epoch(next, *setup_);
  return next;
}

}  // namespace shardtrain

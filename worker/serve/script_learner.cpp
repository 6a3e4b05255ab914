#include "worker/serve/script_learner.hpp"

#include <fcntl.h>
#include <unistd.h>

#include "lib/base/activity.hpp"
#include "lib/base/interrupt.hpp"
#include "lib/base/log.hpp"
#include "lib/plan/metrics.hpp"
#include "lib/plan/random.hpp"
#include "lib/plan/shard_plan.hpp"

namespace shardtrain {

struct ScriptLearner::Attempt {
  const Task& task;
  const TaskFiles& files;
  const std::vector<SampleRange>& upcoming;
  const OnProgress& on_progress;
  const HostWeights& start;
  SampleRange rest;  ///< These samples are left after the partial result, if there is one.
  HostWeights partial;
  Tally earlier;
  Stopwatch clock;
  std::optional<int64_t> samples_done;  ///< The count is absent until the first batch has ended.
  std::exception_ptr reason_to_leave;   ///< The worker leaves once the script has saved the task.
  Stopwatch since_reason;
  bool is_save_due = false;
  bool is_superseded = false;  ///< The script is told so at its next report.
  bool is_handed_over = false;

  [[nodiscard]] bool has_batches() const {
    return task.kind == TaskKind::train || task.kind == TaskKind::validate;
  }

  void report() {
    try {
      is_save_due |= on_progress(earlier.samples + samples_done.value_or(0));
    } catch (const Superseded&) {
      is_superseded = true;
    } catch (const HandedOver&) {
      is_handed_over = true;
    }
  }

  /// Returns the tally of the task's first `samples`, from the script's sums.
  [[nodiscard]] Tally tally(const Json& message, int64_t samples) const {
    Tally tally{.samples = samples,
                .seconds = earlier.seconds + clock.seconds(),
                .data_wait_seconds = earlier.data_wait_seconds + message.value("data_wait", 0.0),
                .exchange_seconds = earlier.exchange_seconds + message.value("exchange", 0.0)};
    if (!has_batches()) return tally;
    if (message.at("sums").at("loss").is_null()) throw DivergenceError("the script's loss is not finite");
    tally.reported = message["sums"];
    const double counted = std::max(1.0, tally.reported[std::string("loss") + counted_suffix]);
    tally.loss = tally.reported["loss"] * (static_cast<double>(samples) / counted);
    tally.learning_rate = message.value("lr", 0.0) * static_cast<double>(samples);
    return tally;
  }
};

TaskProgress ScriptLearner::run(const Task& task, SampleRange samples, const TaskFiles& files,
                                const std::vector<SampleRange>& upcoming, const OnProgress& on_progress) {
  Attempt attempt{task, files, upcoming, on_progress, *files.start, samples};
  answer_ = Json::object();
  (void)files.read_start(/*with_optimizer_state=*/true);
  if (const std::optional<PartialResult> partial = files.read_partial(task)) {
    attempt.partial = partial->weights;
    attempt.earlier = partial->progress.tally;
    attempt.rest.positions.first = partial->progress.step * setup_.config.train.batch_size;
    log_info(std::format("{}: continuing after batch {}", task.describe(), partial->progress.step));
  }
  try {
    while (!try_task(attempt)) host_.script->reset();
  } catch (const Superseded&) {
    throw;  // The script stays, or one that starts more slowly than a round lasts would never join.
  } catch (const HandedOver&) {
    throw;
  } catch (...) {
    host_.script->reset();  // The script may be in the middle of the task.
    throw;
  }
  return {samples.steps(setup_).last, attempt.tally(answer_, samples.positions.size())};
}

bool ScriptLearner::start_script(Attempt& attempt) {
  std::unique_ptr<ScriptProcess>& running = *host_.script;
  const bool is_trial = attempt.task.kind == TaskKind::trial;
  const Json& expected = setup_.config.script()->facts;
  Json greeting = greeting_for(setup_, host_.slot);
  const bool is_greeted = running && !is_trial && running->greeting == greeting;
  if (is_greeted && running->facts == expected) return true;

  if (!is_greeted || !running->facts.is_null()) {
    if (const WorkerConfig& config = setup_.config.worker.value();
        !running || !running->is_waiting_as(config)) {
      running.reset();
      running = std::make_unique<ScriptProcess>(config);
    }
    running->greeting = greeting;
    greeting.update({{"is_main", is_trial}, {"work", host_.work.string()}});
    running->process.send(greeting);
  }
  const std::optional<Json> facts = receive(attempt);
  if (!facts) running->fail();
  if (!is_trial) require_same_script(expected, *facts);
  running->facts = is_trial ? *facts : expected;
  return false;
}

Json ScriptLearner::describe_batches(const SampleRange& range) const {
  const auto& [split, epoch, shards, shard] = range.stream;
  Json batches{{"split", split},
               {"data_epoch", epoch},
               {"shard", shard},
               {"seed", Random(setup_.config.train.seed, RandomUse::step, {epoch, shard}).next()},
               {"first_step", range.steps(setup_).first},
               {"count", range.positions.size()}};
  if (!reads_config_data()) batches["samples"] = SampleOrder(setup_, range.stream).samples(range.positions);
  return batches;
}

Json ScriptLearner::describe(const Attempt& attempt) const {
  constexpr int64_t batches_read_ahead = 128;
  const Task& task = attempt.task;
  const auto& start = setup_.config.model.weights;
  const MergeConfig& merge = setup_.config.merge;
  const int shards = task.samples.stream.shards;
  Json request{{"kind", task.kind},
               {"epoch", task.context.value().epoch},
               {"metrics", task.context.value().metrics},
               {"is_ahead", task.context.value().is_ahead},
               {"shards", shards},
               {"has_outer_step", merge.has_outer_state(shards) || merge.outer.lr != 1},
               {"earlier_steps", task.earlier_steps},
               {"weights", script().files.show(attempt.start).string()},
               {"partial", script().files.show(attempt.partial).string()},
               {"opens_epoch", task.kind == TaskKind::train && task.samples.positions.first == 0},
               {"start_weights", start ? start->file : ""},
               {"sums", attempt.earlier.reported},
               {"upcoming", Json::array()}};
  if (!attempt.has_batches()) return request;
  request.update(describe_batches(attempt.rest));
  int64_t room = batches_read_ahead * setup_.config.train.batch_size;
  for (SampleRange range : attempt.upcoming) {
    if (range.stream.split != task.samples.stream.split || room == 0 || reads_config_data()) continue;
    range.positions.last = std::min(range.positions.last, range.positions.first + room);
    room -= range.positions.size();
    request["upcoming"].push_back(describe_batches(range));
  }
  return request;
}

bool ScriptLearner::try_task(Attempt& attempt) {
  const bool was_running = start_script(attempt);
  WorkerProcess& process = script().process;
  const TaskKind kind = attempt.task.kind;
  if (kind != TaskKind::trial) process.take_lines(0);
  if (attempt.has_batches() && reads_config_data())
    (feed_ ? *feed_ : feed_.emplace(setup_)).begin(attempt.rest, attempt.upcoming);

  const fs::path output = attempt.task.yields_weights() ? script().files.new_output() : "";
  Json request = describe(attempt);
  request["output"] = output.string();
  process.send(request);
  if (!await_answer(attempt)) {
    if (was_running && !attempt.samples_done && process.status().is_success() &&
        !WorkerProcess::is_attached())
      return false;
    script().fail();
  }
  process.note_answer();
  if (feed_ && attempt.has_batches()) feed_->end();
  // A loss that is not finite is the cause to name, before any tensor.
  const double seconds = attempt.tally(answer_, 1).seconds;
  if (!output.empty()) attempt.files.save_result(ProgramFiles::take_output(output, attempt.start), seconds);

  if (kind == TaskKind::finish && !WorkerProcess::is_attached()) {
    while (receive(attempt)) {
    }
    if (!process.status().is_success()) script().fail();
  }
  printed_ = attempt.has_batches() ? "" : script().take_printed();
  if (kind == TaskKind::finish) host_.script->reset();
  return true;
}

bool ScriptLearner::await_answer(Attempt& attempt) {
  for (answer_ = Json::object(); !answer_.contains("gpus");) {
    const std::optional<Json> message = receive(attempt);
    if (!message) return false;
    if (message->contains("samples_done")) {
      handle_progress(attempt, *message);
    } else if (message->contains("read")) {
      hand_over_samples(attempt, *message);
    } else if (message->contains("needs_metrics")) {
      script().process.note_answer();
      attempt.on_progress(0);
      throw HandedOver();
    } else {
      answer_ = *message;
    }
  }
  return true;
}

std::optional<Json> ScriptLearner::receive(Attempt& attempt) const {
  const auto while_waiting = [&] {
    if (attempt.reason_to_leave) {
      if (attempt.since_reason.seconds() > seconds_to_stop) std::rethrow_exception(attempt.reason_to_leave);
    } else if (!attempt.samples_done) {
      if (attempt.clock.seconds() < host_.startup_timeout) note_activity();
      attempt.report();
      if (attempt.is_superseded && script().facts.is_null()) throw Superseded();
    } else {
      throw_if_interrupted();
    }
  };
  try {
    std::optional<Json> message = script().process.receive(while_waiting);
    if (attempt.reason_to_leave && (!message || message->contains("gpus")))
      std::rethrow_exception(attempt.reason_to_leave);
    return message;
  } catch (const Interrupted&) {
    if (attempt.reason_to_leave || !attempt.samples_done || attempt.files.partial.empty()) throw;
    attempt.reason_to_leave = std::current_exception();
    attempt.since_reason.restart();
    return receive(attempt);
  }
}

void ScriptLearner::handle_progress(Attempt& attempt, const Json& message) {
  const auto samples_done = message["samples_done"].get<int64_t>();
  attempt.samples_done = samples_done;
  try {
    attempt.report();
  } catch (const Interrupted&) {
    attempt.reason_to_leave = std::current_exception();
  } catch (const Paused&) {
    attempt.reason_to_leave = std::current_exception();
  }
  attempt.since_reason.restart();
  WorkerProcess& process = script().process;
  if (attempt.reason_to_leave && attempt.files.partial.empty())
    std::rethrow_exception(attempt.reason_to_leave);
  const bool wants_save = (attempt.is_save_due || attempt.is_handed_over || attempt.reason_to_leave) &&
                          !attempt.files.partial.empty();
  if (attempt.is_superseded && message["can_pause"] == true) {
    process.send({{"save", ""}, {"drop", true}});
    process.note_answer();
    throw Superseded();
  }
  if (!wants_save || message["can_pause"] == false)
    return process.send({{"save", ""}, {"ask_again", wants_save || attempt.is_superseded}});

  const fs::path output = script().files.new_output();
  const bool hands_over = attempt.is_handed_over && !attempt.reason_to_leave;
  Json reply{{"save", output.string()}, {"ask_again", false}};
  if (hands_over) reply["drop"] = true;
  process.send(reply);
  const std::optional<Json> saved = process.receive([] {});
  if (!saved) script().fail();
  const int64_t done = attempt.earlier.samples + samples_done;
  const int64_t step = (attempt.task.samples.positions.first + done) / setup_.config.train.batch_size;
  const TaskProgress progress{step, attempt.tally(*saved, done)};
  const HostWeights state = ProgramFiles::take_output(output, attempt.start);
  if (hands_over) {
    process.note_answer();
    attempt.files.hand_over(attempt.task, state, progress);
    throw HandedOver();
  }
  attempt.files.save_partial(attempt.task, state, progress);
  attempt.is_save_due = false;
  if (attempt.reason_to_leave) std::rethrow_exception(attempt.reason_to_leave);
}

void ScriptLearner::hand_over_samples(Attempt& attempt, const Json& message) {
  const int64_t count = message["read"];
  const std::vector<std::byte*> values = feed_.value().next(count, throw_if_interrupted);
  const std::string path = message["memory"];
  const Descriptor memory = open_file(path, O_WRONLY);
  const std::vector<StoredColumn>& columns = setup_.index(attempt.rest.stream.split).columns;
  for (std::size_t i = 0; i < columns.size(); ++i) {
    ::lseek(memory.number(), message["offsets"].at(i), SEEK_SET);
    write_all(memory, {values[i], static_cast<std::size_t>(count * columns[i].sample_bytes())}, path);
  }
  script().process.send({{"read", count}});
}

void ScriptLearner::complete(Result& result) const {
  result.printed = printed_;
  if (auto* trial = std::get_if<TrialResult>(&result.details)) trial->script_facts = script().facts;
  if (auto* end = std::get_if<EpochEndResult>(&result.details)) end->stops = answer_.value("stops", false);
}

}  // namespace shardtrain

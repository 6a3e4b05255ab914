#include "lib/report/run_log.hpp"

#include "lib/report/descriptions.hpp"
#include "lib/run/advice.hpp"

namespace shardtrain {

RunLog::RunLog(Run& run, LogLevel merge_level) : run_(&run), merge_level_(merge_level) {
  run.add_observer(*this);
  if (run.setup().config.script() == nullptr) log_plan();
}

void RunLog::log_plan() const {
  log_info(describe_setup(run_->setup()));
  std::ranges::for_each(run_->resume_notes(), log_info);
}

void RunLog::on_trial(const TrialResult& /*trial*/) {
  if (run_->setup().config.script() == nullptr) return;
  log_plan();
  if (const auto doubt = doubt_merge_interval(run_->setup())) log_warning(*doubt);
}

void RunLog::on_commit() {
  const Setup& setup = run_->setup();
  const Commit& commit = run_->last_commit();
  if (commit.round == 0) return;
  if (is_merge_news(setup, commit)) log_message(merge_level_, describe_merge(setup, commit));
  if (commit.ends_epoch()) log_info(describe_epoch(setup, commit));
}

void RunLog::log_outcome(const History& history) const {
  log_info(describe_outcome(run_->work(), run_->setup(), run_->last_commit(), history));
}

}  // namespace shardtrain

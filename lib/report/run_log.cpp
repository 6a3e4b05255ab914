#include "lib/report/run_log.hpp"

#include "lib/report/descriptions.hpp"

namespace shardtrain {

RunLog::RunLog(Run& run, LogLevel merge_level) : run_(&run), merge_level_(merge_level) {
  run.add_observer(*this);
  log_info(describe_setup(run.setup()));
  std::ranges::for_each(run.resume_notes(), log_info);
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

#pragma once

#include <boost/program_options/value_semantic.hpp>
#include <string>

#include "lib/base/program.hpp"
#include "worker/serve/pool_member.hpp"

namespace shardtrain {

/// The flags with which a job script starts a worker.
struct ServeOptions {
  /// Adds the flags to `options`; parsing then fills this object.
  explicit ServeOptions(po::options_description& options);
  ServeOptions(const ServeOptions&) = delete;
  ServeOptions& operator=(const ServeOptions&) = delete;

  [[nodiscard]] WorkerOptions terms() const { return Json::parse(terms_json); }

  std::string work;
  std::string job;
  double job_age = 0;
  int slot = 0;
  int ranks = 0;
  std::string terms_json = "{}";
};

inline ServeOptions::ServeOptions(po::options_description& options) {
  // clang-format off
  options.add_options()
      ("serve", po::value(&work)->value_name("WORK_DIR"), "take orders from this run")
      ("job", po::value(&job)->value_name("NAME"), "the run's name for this job")
      ("job-age", po::value(&job_age)->value_name("SECONDS"), "how long the job has run")
      ("slot", po::value(&slot)->value_name("N"), "which of the host's GPUs to take")
      ("ranks", po::value(&ranks)->value_name("N"), "serve as this many MPI ranks together")
      ("terms", po::value(&terms_json)->value_name("JSON"), "heartbeat, time limit and timeouts");
  // clang-format on
}

}  // namespace shardtrain

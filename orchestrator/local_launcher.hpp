#pragma once

#include <map>

#include "common/run/work_dir.hpp"
#include "orchestrator/launcher.hpp"
#include "orchestrator/process.hpp"

namespace shardtrain {

/// Runs workers as children of this process.
class LocalLauncher : public Launcher {
 public:
  LocalLauncher(WorkDir work, int64_t claim) : work_(std::move(work)), claim_(claim) {}

  std::vector<std::string> submit(int count) override;
  std::vector<JobEnd> poll() override;
  void cancel(const std::vector<std::string>& jobs) override;
  void nudge(const std::string& job) override;
  void wait(Seconds patience) override;

 private:
  struct Child {
    int slot;
    Descriptor doorbell;
    Descriptor log;
    ChildProcess process;
    Stopwatch age;
  };

  [[nodiscard]] int free_slot() const;
  Child start(const std::string& job);

  WorkDir work_;
  int64_t claim_;
  int64_t jobs_started_ = 0;
  std::map<std::string, Child> children_;
};

}  // namespace shardtrain

#pragma once

#include <map>

#include "lib/base/process.hpp"
#include "lib/config/launch_config.hpp"
#include "lib/launch/job_script.hpp"
#include "lib/launch/launcher.hpp"
#include "lib/protocol/work_dir.hpp"

namespace shardtrain {

/// Runs workers as children of this process: on this host, or through srun, jsrun or blaunch as steps of the
/// job that this process is in.
class ChildLauncher : public Launcher {
 public:
  /// Throws an InputError if steps are asked for outside a job.
  ChildLauncher(WorkDir work, LaunchConfig launch, int64_t claim);
  ~ChildLauncher() override;

  std::vector<std::string> submit(int count) override;
  std::vector<JobStatus> poll() override;
  void cancel(const std::string& job) override;
  void avoid(const std::string& host) override;
  void wake(const std::string& job) override;
  void wait() override;

  /// Returns the script that every worker runs. Its arguments are the job's name and its slot on the host.
  static std::string script(const WorkDir& work, const LaunchConfig& launch);
  static fs::path script_file(const WorkDir& work, int64_t claim);
  /// Returns the command that starts a worker. `slot` counts across the whole pool.
  static Command command(const LaunchConfig& launch, const fs::path& script_file, const std::string& job,
                         int slot);
  static void require_allocation(const LaunchConfig& launch);

 private:
  struct Child {
    int slot;
    Descriptor wakeup_socket;
    Descriptor log;
    ChildProcess process;
    Stopwatch age;
  };

  [[nodiscard]] int free_slot() const;
  Child start(const std::string& job);

  WorkDir work_;
  LaunchConfig launch_;
  int64_t claim_;
  fs::path script_;
  std::map<std::string, Child> children_;
  std::vector<JobStatus> changes_;
  std::vector<std::string> avoided_;
  std::string exclusion_;
  Stopwatch since_wake_;
};

}  // namespace shardtrain

#include "lib/launch/scheduler.hpp"

#include "tests/unit/support/support.hpp"

namespace shardtrain {
namespace {

using Reply = Submission::Reply;

std::unique_ptr<Scheduler> scheduler_named(const std::string& name,
                                           std::optional<double> time = std::nullopt) {
  LaunchConfig launch;
  launch.launcher = name;
  launch.time = time;
  return make_scheduler(launch);
}

JobRequest full_request() {
  return {.name = "st-x",
          .array_size = 8,
          .resources = {.gpus = 1,
                        .cpus = 4,
                        .memory = 32768,
                        .time = 93'601,
                        .queue = "gpu",
                        .account = "lab",
                        .warn_signal = Warning{}}};
}

CommandOutcome failure(const std::string& errors) { return {.status = {.code = 1}, .errors = errors}; }

TEST_CASE("resources are asked for in each scheduler's words, with explicit units") {
  CHECK(scheduler_named("slurm")->script_header(full_request()).ends_with(R"(
#SBATCH --array=1-8
#SBATCH --partition=gpu
#SBATCH --account=lab
#SBATCH --gres=gpu:1
#SBATCH --cpus-per-task=4
#SBATCH --mem=32768M
#SBATCH --time=26:00:01
#SBATCH --signal=B:USR1@120
)"));
  CHECK(scheduler_named("lsf")->script_header(full_request()) == R"(#!/bin/bash
#BSUB -J "st-x[1-8]"
#BSUB -o /dev/null
#BSUB -q gpu
#BSUB -P lab
#BSUB -gpu num=1:j_exclusive=yes
#BSUB -n 4
#BSUB -R "span[hosts=1]"
#BSUB -M 32768MB
#BSUB -R "rusage[mem=32768MB]"
#BSUB -W 26:01
#BSUB -wa USR1 -wt 0:02
)");
  CHECK(scheduler_named("sge")->script_header(full_request()).ends_with(R"(
#$ -t 1-8
#$ -q gpu
#$ -A lab
#$ -pe smp 4
#$ -l gpu=1
#$ -l mem_free=8192M
#$ -l h_rt=26:00:01
#$ -l s_rt=25:58:01
)"));
}

TEST_CASE("nothing is asked for that the config does not") {
  CHECK(scheduler_named("slurm")->script_header({.name = "n"}) ==
        "#!/bin/bash\n#SBATCH --job-name=n\n#SBATCH --output=/dev/null\n#SBATCH --open-mode=append\n");
  CHECK(scheduler_named("lsf")->script_header({.name = "n"}) ==
        "#!/bin/bash\n#BSUB -J n\n#BSUB -o /dev/null\n");
  CHECK(scheduler_named("sge")->script_header({.name = "n"}).find("-l") == std::string::npos);
}

TEST_CASE("a submission's answer is found among a site's banners") {
  CHECK(scheduler_named("slurm")->read_submission({.output = "You have 12 hours left\n18;cluster\n"}).id ==
        "18");
  CHECK(scheduler_named("sge")->read_submission({.output = "18.1-8:1\n"}).id == "18");
  CHECK(scheduler_named("lsf")
            ->read_submission({.output = "Memory is in MB\nJob <18> is submitted to queue <q>.\n"})
            .id == "18");
}

TEST_CASE("a full queue, a lost answer and a refusal are told apart") {
  const auto slurm = scheduler_named("slurm");
  const std::string policy =
      "\nsbatch: error: Job violates accounting/QOS policy (job submit limit, user's size and/or time "
      "limits)";
  CHECK(slurm->read_submission(failure("sbatch: error: QOSMaxSubmitJobPerUserLimit" + policy)).reply ==
        Reply::queue_full);
  CHECK(slurm->read_submission(failure("sbatch: error: AssocMaxSubmitJobLimit" + policy)).reply ==
        Reply::queue_full);
  CHECK(slurm->read_submission(failure("sbatch: error: QOSMaxWallDurationPerJobLimit" + policy)).reply ==
        Reply::refused);
  CHECK(slurm->read_submission(failure("Socket timed out on send/recv operation")).reply == Reply::unsure);
  CHECK(slurm->read_submission({.output = "no number here"}).reply == Reply::unsure);
}

TEST_CASE("Slurm's states") {
  const auto entries = scheduler_named("slurm")
                           ->read_query({.output = R"(18_1|OUT_OF_MEMORY|253|st-x|None|
18_2|TIMEOUT|15|st-x|TimeLimit|
18_3|PREEMPTED|0|st-x|None|
18_4|FAILED|768|st-x|NonZeroExitCode|
18_5|FAILED|11|st-x|RaisedSignal|
18_6|COMPLETING|0|st-x|None|
18_7|PENDING|0|st-x|ReqNodeNotAvail, UnavailableNodes:n[1-4]|
19|RUNNING|0|another job|of the user's|None|
)"})
                           .value();
  REQUIRE(entries.size() == 7);
  CHECK(entries[0].status.ending == Ending::out_of_memory);
  CHECK(entries[1].status.ending == Ending::out_of_time);
  CHECK(entries[2].status.ending == Ending::evicted);
  CHECK(entries[3].status.detail == "exited with status 3");
  CHECK(entries[4].status.detail.starts_with("was killed by signal 11"));
  CHECK(entries[5].status.state == JobState::running);
  CHECK(entries[6].status == JobStatus{.id = "18_7", .detail = "ReqNodeNotAvail, UnavailableNodes:n[1-4]"});
}

TEST_CASE("later Slurm gives CODE:SIGNAL, and a row of ours in any other form fails the query") {
  const auto slurm = scheduler_named("slurm");
  const auto entries = slurm
                           ->read_query({.output = "18_1|FAILED|3:0|st-x|None|\n18_2|FAILED|0:9|st-x|None|\n"
                                                   "18_3|PENDING|0:0|st-x|launch failed requeued held|\n"})
                           .value();
  CHECK(entries.at(0).status.detail == "exited with status 3");
  CHECK(entries.at(1).status.detail.starts_with("was killed by signal 9"));
  CHECK(entries.at(2).is_parked);
  CHECK_FALSE(slurm->read_query({.output = "18_1|RUNNING|st-0123456789ab-1|None|\n"}));
}

TEST_CASE("an exit code of -1, or none, fails no query") {
  const auto entries =
      scheduler_named("slurm")
          ->read_query({.output = "18_1|RUNNING|-1|st-0123456789ab-1|None|\n18_2|FAILED||st-0123456789ab-1|"
                                  "NodeDown|\n18_3|PENDING|N/A|st-0123456789ab-1|None|\n"})
          .value();
  CHECK(entries.at(0).status.state == JobState::running);
  CHECK(entries.at(1).status.detail == "failed: NodeDown");
  CHECK(entries.at(2).status.state == JobState::pending);
}

TEST_CASE("a job that a person holds is waited for, and any other held job is given up") {
  const auto entry = [](const char* state, const char* reason) {
    return scheduler_named("slurm")
        ->read_query({.output = std::format("18_1|{}|0|st-x|{}|\n", state, reason)})
        .value()
        .at(0);
  };
  for (const char* reason : {"JobHeldUser", "JobHeldAdmin"})
    CHECK(entry("PENDING", reason).status == JobStatus{.id = "18_1", .detail = reason, .is_held = true});
  for (const char* reason :
       {"user env retrieval failed requeued held", "JobHoldMaxRequeue", "job requeued in held state"})
    CHECK(entry("PENDING", reason).is_parked);
  for (const char* state : {"REQUEUE_HOLD", "SPECIAL_EXIT", "RESV_DEL_HOLD"})
    CHECK(entry(state, "JobHeldUser").is_parked);
  CHECK(entry("SPECIAL_EXIT", "JobHeldUser").status.ending == Ending::crashed);
  CHECK(entry("REQUEUED", "BeginTime").status == JobStatus{.id = "18_1", .detail = "BeginTime"});
}

TEST_CASE("LSF's job that a person has stopped in the queue is held, and one that waits is not") {
  for (const std::string state : {"PSUSP", "PEND"}) {
    const std::string row = R"({"RECORDS":[{"JOBID":"18","JOBINDEX":"1","STAT":")" + state + R"("}]})";
    const auto entry = scheduler_named("lsf")->read_query({.output = row}).value().at(0);
    CHECK(entry.status.is_held == (state == "PSUSP"));
    CHECK_FALSE(entry.is_parked);
  }
}

TEST_CASE("Slurm is asked for a warning signal that srun passes on, wherever srun starts the worker") {
  const auto asked = [](const std::string& signal, int ranks, const std::string& prefix) {
    JobRequest request = full_request();
    request.ranks = ranks;
    request.resources.prefix = prefix;
    request.resources.warn_signal = Warning{.signal = signal};
    const std::string header = scheduler_named("slurm")->script_header(request);
    return header.substr(header.rfind(':') + 1);
  };
  for (const std::string signal : {"URG", "XCPU"}) {
    CHECK(asked(signal, 0, "") == signal + "@120\n");
    CHECK(asked(signal, 2, "") == "USR1@120\n");
    CHECK(asked(signal, 0, "srun --container-image=a") == "USR1@120\n");
  }
  CHECK(asked("USR2", 2, "") == "USR2@120\n");
}

TEST_CASE("Grid Engine's GPUs are asked for as the site counts them") {
  const auto check = [](const char* resource, int ranks, const char* amount, const char* warning) {
    CAPTURE(resource);
    JobRequest request = full_request();
    request.ranks = ranks;
    request.site = std::format("gpus g INT <= YES JOB 0 0\n{} 0 0\n", resource);
    const auto grid_engine = scheduler_named("sge");
    CHECK(grid_engine->script_header(request).find(std::format("-l gpu={}\n", amount)) != std::string::npos);
    const std::string said = grid_engine->site_warning(request);
    CHECK((*warning == 0 ? said.empty() : said.find(warning) != std::string::npos));
  };
  check("graphics gpu INT <= YES YES", 3, "0.25", "only whole GPUs");
  check("gpu g RSMAP <= YES YES", 0, "1", "for each slot");
  check("other o INT <= YES YES", 0, "1", "for each slot");
  check("gpu g INT <= YES JOB", 0, "1", "");
  check("gpu g RSMAP <= YES HOST", 0, "1", "");
  check("gpu g INT <= YES HOST", 3, "1", "for each rank");
}

TEST_CASE("hosts that are set aside are excluded in each scheduler's words") {
  const JobRequest request{.name = "n", .avoided_hosts = {"a", "b"}};
  CHECK(scheduler_named("slurm")->script_header(request).ends_with("#SBATCH --exclude=a,b\n"));
  CHECK(scheduler_named("lsf")->script_header(request).ends_with(
      "#BSUB -R \"select[hname!='a' && hname!='b']\"\n"));
  CHECK(scheduler_named("sge")->script_header(request).ends_with("#$ -l h=!a&!b\n"));
}

TEST_CASE("an empty queue is told from a query that failed") {
  const auto lsf = scheduler_named("lsf");
  CHECK(lsf->read_query(failure("No unfinished job found")).value().empty());
  CHECK(lsf->read_query({.output = R"({"RECORDS":[{"JOBID":"1","ERROR":"Job <1> is not found"}]})"})
            .value()
            .empty());
  CHECK_FALSE(lsf->read_query({.errors = "LSF is down. Please wait ..."}));
  CHECK_FALSE(lsf->read_query({.output = R"({"RECORDS":[{"JOBID":"1","STAT":"RU)"}));
  CHECK_FALSE(scheduler_named("sge")->read_query({.output = "<comunication_error></comunication_error>"}));
  CHECK_FALSE(lsf->read_query({.output = R"({"RECORDS":[{"JOBID":"0","STAT":"RUN"}]})"}));
  CHECK_FALSE(scheduler_named("sge")->read_query({}));
  CHECK_FALSE(scheduler_named("slurm")->read_query({.timed_out = true}));
}

TEST_CASE("Grid Engine's accounting says which limit a job exceeded") {
  const auto ending_after = [](const char* seconds) {
    const std::string record = std::format(
        "failed       37  : qmaster enforced h_rt, h_cpu, or h_vmem limit\nexit_status  137\nru_wallclock "
        "{}\n",
        seconds);
    return scheduler_named("sge", 3600)->read_explanation({}, {.output = record}).value().ending;
  };
  CHECK(ending_after("3601s") == Ending::out_of_time);
  CHECK(ending_after("20s") == Ending::out_of_memory);
}

TEST_CASE("no cancellation can mean all of the user's jobs") {
  CHECK_THROWS_AS((void)scheduler_named("lsf")->cancel({"18[1]", "0"}), Error);
  CHECK_THROWS_AS((void)scheduler_named("lsf")->cancel({}), Error);
}

}  // namespace
}  // namespace shardtrain

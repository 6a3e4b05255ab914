#pragma once

#include <array>
#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "common/json.hpp"
#include "common/layer.hpp"
#include "common/shape.hpp"

// The config as the programs use it. Names are the config's keys, initialisers its defaults, and an empty
// optional is "auto" or "not given". docs/config.md explains each.
namespace shardtrain {

constexpr int most_shards = 10'000;

/// An input or a target: its datasets, and the steps between the file and the model.
struct ColumnConfig {
  std::vector<std::string> dataset;  ///< Names or globs, as are the next two.
  std::vector<std::string> fields;
  std::vector<std::string> exclude;
  std::string sample_axis = "first";
  Json missing = "error";  ///< Or "mean", or a number.
  std::string channels = "first";
  std::optional<Shape> shape;
  std::string transform = "none";
  double scale = 1;
  double offset = 0;
  bool standardize = false;
  std::string dtype = "auto";
  std::optional<bool> spatial;

  [[nodiscard]] bool keeps_values() const {
    return transform == "none" && scale == 1 && offset == 0 && !standardize && missing == "error";
  }
};

struct SplitConfig {
  std::vector<std::string> files;  ///< Names or globs, as typed.
  std::vector<ColumnConfig> inputs;
  std::vector<ColumnConfig> targets;
  std::optional<double> fraction;
  std::optional<int64_t> samples;  ///< In place of files, for a worker that reads its own data.
};

struct PluginConfig {
  std::string file;
  std::map<std::string, std::string> options;
};

struct AugmentConfig {
  Json flip = false;  ///< Or true, or a list of axes; as is the next.
  Json rotate = false;
  Shape crop;
  std::optional<bool> crop_validation;
};

struct DataConfig {
  SplitConfig train;
  std::optional<SplitConfig> valid;
  bool shuffle = true;
  bool reshard = true;
  std::optional<int64_t> buffer_samples;
  int prefetch = 2;
  std::optional<int> decode_threads;
  std::optional<PluginConfig> plugin;
  std::optional<AugmentConfig> augment;

  bool is_null = false;  ///< Not a key, but --null-data.
};

struct StartWeights {
  std::string file;
  bool strict = true;
  std::vector<std::string> exclude;
};

struct ModelConfig {
  std::vector<Layer> layers;
  std::optional<std::string> builtin;
  std::optional<std::string> torchscript;
  std::optional<PluginConfig> plugin;
  std::optional<StartWeights> weights;
  std::optional<std::string> optimizer_state;
  std::vector<std::string> freeze;

  /// Whether its shapes and tensors are known without running it.
  [[nodiscard]] bool is_layer_list() const { return !layers.empty() || builtin; }
};

struct WorkerConfig {
  std::string command;  ///< Shell code.
  // Not keys:
  std::string directory;
  bool gets_learning_rates = false;
};

enum class Loss : std::uint8_t { cross_entropy, mse, mae, huber, bce_with_logits, model };

struct LossConfig {
  Loss name = Loss::cross_entropy;
  double factor = 1;
  std::vector<double> weight;
  std::vector<double> pos_weight;
  std::optional<int64_t> ignore_index;

  [[nodiscard]] bool classifies() const {
    return name == Loss::cross_entropy || name == Loss::bce_with_logits;
  }
};

enum class OptimizerName : std::uint8_t { sgd, adam, adamw };
enum class ScheduleName : std::uint8_t { constant, cosine, piecewise };
enum class Precision : std::uint8_t { fp32, bf16, fp16 };

struct OptimizerConfig {
  OptimizerName name = OptimizerName::adam;
  double lr = 1e-3;
  double weight_decay = 0;
  std::array<double, 2> betas{0.9, 0.999};
  double eps = 1e-8;
  bool amsgrad = false;
  double momentum = 0;
  double dampening = 0;
  bool nesterov = false;
};

struct ScheduleConfig {
  ScheduleName name = ScheduleName::constant;
  int64_t warmup_steps = 0;
  std::vector<int64_t> boundaries;
  std::vector<double> values;
};

struct EarlyStopping {
  int patience = 0;
  double min_delta = 0;
};

struct TrainConfig {
  int shards = 1;
  int epochs = 10;
  int64_t batch_size = 64;
  std::vector<LossConfig> loss;  ///< One for each target, or the model's own alone; none for worker.command.
  std::vector<std::string> metrics;
  std::string monitor = "loss";
  OptimizerConfig optimizer;
  ScheduleConfig schedule;
  std::optional<double> clip_grad_norm;
  std::optional<double> clip_grad_value;
  int64_t seed = 0;
  int keep_epochs = 0;
  std::optional<EarlyStopping> early_stopping;
  Precision precision = Precision::fp32;
  std::optional<bool> tf32;
  bool cudnn_autotune = false;

  [[nodiscard]] bool has_own_loss() const { return loss.empty() || loss.front().name == Loss::model; }
  [[nodiscard]] bool asks_for(std::string_view metric) const;
};

enum class MergeMode : std::uint8_t { files, mpi_weights, mpi_gradients };

enum class OptimizerStateRule : std::uint8_t { average, keep, reset };

struct OuterConfig {
  double lr = 1;
  std::optional<double> momentum;
};
SHARDTRAIN_RECORD(OuterConfig, lr, momentum)

struct MergeWarmup {
  int64_t every = 0;
  int epochs = 1;
};

struct MergeConfig {
  MergeMode mode = MergeMode::files;
  std::optional<int64_t> every;  ///< Batches per shard; else once an epoch.
  OptimizerStateRule optimizer_state = OptimizerStateRule::average;
  OuterConfig outer;
  std::string bad_shards = "stop";
  std::optional<MergeWarmup> warmup;
  std::optional<int64_t> split_above;  ///< MiB

  [[nodiscard]] std::optional<int64_t> interval_in(int epoch) const {
    return warmup && epoch < warmup->epochs ? warmup->every : every;
  }

  [[nodiscard]] bool skips_bad_shards() const { return bad_shards == "skip"; }
  [[nodiscard]] bool uses_mpi() const { return mode != MergeMode::files; }
  [[nodiscard]] bool has_momentum(int shards) const {
    return mode != MergeMode::mpi_gradients && outer.momentum.value_or(shards - 1) > 0;
  }
  [[nodiscard]] OuterConfig outer_for(int shards) const {
    return {outer.lr, has_momentum(shards) ? outer.momentum : 0.0};
  }
  /// Whether there is one optimizer state for all shards, which is stored with the weights.
  [[nodiscard]] bool shares_optimizer_state() const {
    return mode == MergeMode::mpi_gradients || optimizer_state == OptimizerStateRule::average;
  }
};

enum class WorkerLifetime : std::uint8_t { run, epoch, task };

struct Warning {
  std::string signal = "USR1";
  double seconds = 120;  ///< Before the time limit.
};

/// What a job asks its scheduler for, and how it starts its program.
struct JobConfig {
  std::optional<int> gpus;
  std::optional<int> cpus;
  std::optional<int64_t> memory;  ///< MiB
  std::optional<double> time;     ///< Seconds, as are all durations.
  std::optional<std::string> queue;
  std::optional<std::string> account;
  std::optional<Warning> warn_signal;
  std::optional<int> max_jobs;
  std::vector<std::string> setup;
  std::string prefix;  ///< Shell code.
  std::vector<std::string> scheduler_args;

  [[nodiscard]] bool has_gpu_in_scheduler_args() const;
};

/// Grid Engine leaves these names to each site.
struct GridEngineNames {
  std::string gpu = "gpu";
  std::string memory = "mem_free";
  std::string parallel_environment = "smp";
  std::string mpi_environment = "mpi";
};

struct LaunchConfig : JobConfig {
  std::string launcher = "local";
  std::optional<int> at_once;
  std::optional<int> threads;
  std::string device = "auto";
  WorkerLifetime worker_lifetime = WorkerLifetime::run;
  int retries = 3;
  JobConfig orchestrator;
  std::string mpi_command;  ///< Shell code.
  int ranks = 0;            ///< Not a key. In an MPI mode, the orchestrator sets how many a job has.

  bool runs_command = false;  ///< Not a key. The device is then worker.command's to check.

  double save_interval = 300;
  double poll_interval = 5;
  double command_timeout = 60;
  double file_grace = 90;
  double startup_timeout = 1800;
  double worker_timeout = 300;
  double orphan_timeout = 600;
  bool script_as_argument = false;
  GridEngineNames sge;

  /// Well within a job's time limit.
  [[nodiscard]] double seconds_between_saves() const {
    return time && *time / 4 < save_interval ? *time / 4 : save_interval;
  }
  [[nodiscard]] bool is_local() const { return launcher == "local"; }
  /// Whether each worker is a job in a queue, and not a child process or a step of this job.
  [[nodiscard]] bool is_batch() const {
    return launcher == "slurm" || launcher == "lsf" || launcher == "sge";
  }
};

struct Config {
  DataConfig data;
  ModelConfig model;
  TrainConfig train;
  MergeConfig merge;
  LaunchConfig launch;
  std::optional<WorkerConfig> worker;

  [[nodiscard]] Json as_json() const;
  static Config from(const Json& json);
};

}  // namespace shardtrain

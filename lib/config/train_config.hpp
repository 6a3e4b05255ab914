#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace shardtrain {

constexpr int most_shards = 10'000;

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
  std::vector<LossConfig> loss;  ///< Each target has one. `model` stands alone; worker.command has none.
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
  std::optional<int64_t> steps_per_epoch;
  std::optional<std::string> monitor_direction;  ///< The value is "min" or "max", from `monitor.direction`.
  /// A script sets this for drop_last or accumulation. All batches are then full, and epochs and merge
  /// intervals are multiples of this many.
  std::optional<int64_t> batch_multiple;

  [[nodiscard]] bool has_own_loss() const { return loss.empty() || loss.front().name == Loss::model; }
  [[nodiscard]] bool asks_for(std::string_view metric) const;
  [[nodiscard]] bool monitors_built_in_metric() const;
};

}  // namespace shardtrain

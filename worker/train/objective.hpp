#pragma once

#include "worker/models/model.hpp"
#include "worker/train/score_sums.hpp"

namespace shardtrain {

/// What an output says about its target.
enum class Meaning : std::uint8_t { class_scores, yes_or_no_scores, values, unknown };

/// The losses and the metrics of all targets. Nothing is ever broadcast.
class Objective {
 public:
  /// `setup` and `model` must outlive this.
  Objective(const Setup& setup, Model& model, at::Device device);

  /// The mean loss of a batch.
  [[nodiscard]] at::Tensor loss(const Tensors& outputs, const Tensors& targets) const;
  /// For each target.
  [[nodiscard]] std::vector<ScoreSums> score(const Tensors& outputs, const Tensors& targets) const;
  /// With a loss of the model's own, this goes by the target's type and shape.
  [[nodiscard]] Meaning meaning(std::size_t target) const;

 private:
  struct Term {
    LossConfig config;
    at::Tensor weight;  ///< Undefined if there is none, as is the next.
    at::Tensor pos_weight;
  };
  /// An output with a channel axis, and its target in the shape that the losses take.
  struct Pair {
    at::Tensor output;
    at::Tensor target;
  };

  [[nodiscard]] Pair pair(std::size_t number, const Tensors& outputs, const Tensors& targets) const;
  static at::Tensor mean_loss(const Term& term, const Pair& pair);
  /// What that mean divides by.
  static at::Tensor loss_weight(const Term& term, const Pair& pair);

  const Setup* setup_;
  Model* model_;
  std::vector<Term> terms_;
  std::vector<Meaning> meanings_;
};

}  // namespace shardtrain

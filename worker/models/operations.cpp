#include "worker/models/operations.hpp"

#include <algorithm>
#include <span>

#include "worker/kernels/convolutions.hpp"
#include "worker/kernels/epilogue.hpp"

namespace shardtrain {
namespace {

/// The stages that are yet to be planned. Each `take_` function removes the stages that its operation covers,
/// and returns an empty operation if the stages do not begin with its pattern.
using Stages = std::span<Stage>;

bool has_images_or_volumes(const Stage& stage) { return stage.input.size() == 3 || stage.input.size() == 4; }

bool is_dense_convolution(const Stage& stage) {
  return (stage.kind == LayerKind::conv2d || stage.kind == LayerKind::conv3d) && stage.groups == 1;
}

bool pools_tiles(const Stage& stage) {
  constexpr int64_t largest_window = 1 << 12;  // a sum of this many values is accurate in 32 bits
  return (stage.kind == LayerKind::max_pool || stage.kind == LayerKind::avg_pool) &&
         stage.stride == stage.kernel && std::ranges::max(stage.margins) == 0 &&
         element_count(stage.kernel) <= largest_window;
}

/// Returns whether the stage's gradients are computed without its output.
bool forgets_output(const Stage& stage) {
  return stage.weights.defined() || stage.kind == LayerKind::max_pool;
}

BatchNorm batch_norm_of(const Stage& stage) {
  return {stage.weights, stage.biases, stage.running_mean, stage.running_var, stage.momentum, stage.eps};
}

Operation take_normalised_input(Stages& stages) {
  if (stages.size() < 2 || stages[0].kind != LayerKind::batch_norm || !is_dense_convolution(stages[1]))
    return {};
  Operation operation = std::bind_front(convolve_normalised_input, batch_norm_of(stages[0]), stages[1]);
  stages = stages.subspan(2);
  return operation;
}

Operation take_epilogue(Stages& stages) {
  if (!has_images_or_volumes(stages.front())) return {};
  Epilogue epilogue;
  auto next = stages.begin();
  const auto comes = [&](LayerKind kind) { return next != stages.end() && next->kind == kind; };
  if (comes(LayerKind::batch_norm)) epilogue.norm = batch_norm_of(*next++);
  if (comes(LayerKind::relu) || comes(LayerKind::leaky_relu)) {
    epilogue.leak = next->kind == LayerKind::relu ? 0 : next->negative_slope;
    ++next;
  }
  if (next != stages.end() && pools_tiles(*next)) {
    epilogue.takes_maximum = next->kind == LayerKind::max_pool;
    epilogue.window = next++->kernel;
  }
  if (!epilogue.norm && epilogue.window.empty()) return {};
  stages = {next, stages.end()};
  return std::bind_front(&Epilogue::apply, epilogue);
}

Operation take_convolution(Stages& stages) {
  if (!is_dense_convolution(stages.front())) return {};
  Operation operation = CpuConvolution(stages.front());
  stages = stages.subspan(1);
  return operation;
}

Operation take_one(Stages& stages, bool owns_input) {
  // ReLU commutes with max pooling, and has far fewer values to process after it.
  if (stages.size() > 1 && stages[0].kind == LayerKind::relu && stages[1].kind == LayerKind::max_pool)
    std::swap(stages[0], stages[1]);
  stages.front().owns_input = owns_input;
  Operation operation = std::bind_front(&Stage::apply, stages.front());
  stages = stages.subspan(1);
  return operation;
}

}  // namespace

std::vector<Operation> plan_operations(std::vector<Stage> stages, at::Device device) {
  std::vector<Operation> operations;
  for (Stages rest = stages; !rest.empty();) {
    Operation next;
    if (device.is_cpu()) {
      if (operations.empty()) next = take_normalised_input(rest);
      if (!next) next = take_epilogue(rest);
      if (!next) next = take_convolution(rest);
    }
    const bool owns_input = !operations.empty() && forgets_output(*(rest.data() - 1));
    operations.push_back(next ? next : take_one(rest, owns_input));
  }
  return operations;
}

}  // namespace shardtrain
